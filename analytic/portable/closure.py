"""From the sources' reading and the carried scalars to the cumulants of z that the rectifier needs."""

from __future__ import annotations

from dataclasses import replace

from sampling.portable.namespace import Array, Namespace

from .constants import Constants
from .linear import Linear
from .reading import Reading
from .state import Carried, Pre, Step


def close(step: Step, carried: Carried, linear: Linear, reading: Reading | None) -> Pre:
    """Fill in k3, k4 and the slices."""
    if not step.settings.third_order:
        return linear.pre
    pre = _fourth_order(step, carried, linear)
    if reading is None:
        zeros = None if pre.cov is None else step.xp.zeros(*pre.cov.shape)
        return replace(pre, k3=step.xp.zeros(len(pre.mean)), k21=zeros)
    xp, constants, layout = step.xp, step.constants, pre.frame.layout
    k4, parts = pre.k4, {"young": reading.young, "old": reading.old}
    found = [part for part in parts.values() if part is not None]
    k3 = sum(found[1:], found[0]) * constants.k3_sources
    square = pre.variance * pre.variance
    if reading.hub is not None:
        shape = square if step.settings.hub_follows_variance else square * 0.0 + 1.0
        parts["hub"], share = _take_out(reading.hub, shape[layout.rows])
        k4 = xp.add_into(k4 + shape * (share * constants.hub_mean), layout.rows, parts["hub"] * constants.hub)
    if reading.chain is not None:
        parts["chain"], _ = _take_out(reading.chain, square[layout.pairs])
        k4 = xp.add_into(k4, layout.pairs, parts["chain"] * (constants.chain * 2 / 3))
        if step.settings.tilted:
            tilted = reading.r[layout.pairs_in_rows] * (constants.backward_tilt * constants.untilt / -6)
            k3 = xp.add_into(k3, layout.pairs_in_rows, reading.chain * tilted)
    return _third_order(step, carried, linear, replace(pre, k4=k4, parts=parts), k3, reading.k21)


def _take_out(values: Array, shape: Array) -> tuple[Array, Array]:
    """`values` less the best multiple of `shape`, which kappa already holds; and that multiple."""
    share = (values @ shape) / (shape @ shape + 1e-30)
    return values - shape * share, share


def trace_slice(variance: Array, cov: Array, row_trace: Array, column_trace: Array) -> Array:
    """The (2,1) slice of 3 Sym(U x S), off the diagonal: v_i U_j + 2 U_i S_ij."""
    return variance[:, None] * column_trace + (2 * row_trace)[:, None] * cov


def _third_order(step: Step, carried: Carried, linear: Linear, pre: Pre, k3: Array, k21: Array | None) -> Pre:
    """Put the rows that were read among the rest, which get the trace part, or nothing."""
    xp, constants, layout, variance = step.xp, step.constants, pre.frame.layout, pre.variance
    rows, pairs, live, kept = layout.rows, layout.pairs, layout.live, layout.kept
    if carried.trace is None or carried.whole_trace is None:
        k3 = xp.add_into(xp.zeros(len(variance)), rows, k3)
        if k21 is not None and tuple(k21.shape) != (kept, kept):
            k21 = xp.add_into(xp.zeros(kept, kept), (pairs, slice(live)), k21)
        return replace(pre, k3=k3, k21=_hollow(xp, k21))
    weights = linear.weights[: len(carried.trace)]
    trace, whole = carried.trace @ weights, carried.whole_trace @ weights
    own = (trace * constants.k3_trace - whole * constants.k3_fill)[rows]
    k3 = xp.add_into(variance * whole * (3 * constants.k3_fill), rows, k3 + 3 * variance[rows] * own)
    if k21 is not None and pre.cov is not None:
        fill = whole[:kept] * constants.k21_fill
        own = trace[:kept] * constants.k21_trace - fill
        k21 = k21 + trace_slice(variance[pairs], pre.cov[pairs, :live], own[pairs], own[:live])
        k21 = xp.add_into(trace_slice(variance[:kept], pre.cov, fill, fill), (pairs, slice(live)), k21)
    return replace(pre, k3=k3, k21=_hollow(xp, k21), trace=trace, parts={**pre.parts, "whole_trace": whole})


def _fourth_order(step: Step, carried: Carried, linear: Linear) -> Pre:
    """The part of k4, k22 and k31 that the carried model gives."""
    xp, constants, pre, model = step.xp, step.constants, linear.pre, step.settings.fourth_order
    kappa, kept = carried.fourth.kappa, pre.frame.layout.kept
    if step.exact:  # the sphere's own fourth cumulant is exactly isotropic
        constants = Constants(k31_isotropic=1.0)
    if model == "memoryless":
        return _memoryless(step, carried, linear)
    # ARC takes every variance in this term to be 2, the square of He initialisation's gain.
    variance = pre.variance if model == "isotropic" else xp.zeros(len(pre.mean)) + 2.0
    pre = replace(pre, k4=variance * variance * (kappa * constants.k4_isotropic))
    if pre.cov is None:
        return pre
    column = variance[:kept, None]
    k22 = column * (variance[:kept] * (kappa * (constants.k22_isotropic / 3)))
    if model == "arc":
        return replace(pre, k22=_hollow(xp, k22))
    k22 = k22 + pre.cov * pre.cov * (kappa * (constants.k22_square * 2 / 3))
    return replace(pre, k22=_hollow(xp, k22), k31=column * (kappa * constants.k31_isotropic) * pre.cov)


def _memoryless(step: Step, carried: Carried, linear: Linear) -> Pre:
    """504aldo's law: the core diag(gamma) + lambda C_off, through the weights, times their mean metric."""
    xp, pre, fourth, kept = step.xp, linear.pre, carried.fourth, linear.pre.frame.layout.kept
    if fourth.diagonal is None:
        zeros = None if pre.cov is None else xp.zeros(kept, kept)
        return replace(pre, k4=xp.zeros(len(pre.mean)), k22=zeros)
    weights = linear.weights
    metric = xp.sum(xp.dot(weights, weights)) / len(pre.mean)
    scaled = weights * (fourth.diagonal * metric)[:, None]
    k4 = xp.dot(weights, scaled, axis=0) + pre.variance * (fourth.multiple * metric)
    if pre.cov is None:
        return replace(pre, k4=k4)
    core = step.multiply.symmetric(weights[:, :kept].T, scaled[:, :kept]) + pre.cov * (
        fourth.multiple * metric
    )
    sixth = k4[:kept] / 6
    return replace(pre, k4=k4, k22=_hollow(xp, sixth[:, None] + sixth), k31=_hollow(xp, core / 2))


def _hollow(xp: Namespace, matrix: Array | None) -> Array | None:
    return None if matrix is None else xp.with_diagonal(matrix, 0.0)
