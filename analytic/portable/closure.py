"""From the sources' reading and the carried scalars to the cumulants of z that the rectifier needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sampling.portable.namespace import Array, Namespace

from .constants import Constants
from .linear import Linear
from .reading import Reading
from .state import Carried, Pre, Step


def close(step: Step, carried: Carried, linear: Linear, reading: Reading | None) -> Pre:
    """Fill in k3, k4 and the slices."""
    xp, pre = step.xp, linear.pre
    if not step.settings.third_order:
        return pre
    model = {"memoryless": _memoryless, "metric": _metric}.get(step.settings.fourth_order, _isotropic)
    pre = model(step, carried, linear)
    if reading is None:
        return replace(
            pre, k3=xp.zeros(len(pre.mean)), k21=None if pre.cov is None else xp.zeros(*pre.cov.shape)
        )
    parts, hub_mean = _parts(step, pre, reading)
    if carried.trace is not None:
        weights = xp.part(linear.weights, slice(len(carried.trace)))
        parts |= {"trace": carried.trace @ weights, "whole_trace": carried.whole_trace @ weights}
    own = {"v": pre.variance, "k4": pre.k4, "read": xp.indicator(len(pre.mean), pre.frame.layout.rows)}
    if step.settings.tilted and reading.chain is not None:
        own |= {
            "r": reading.r,
            "tilted_chain": xp.padded(reading.chain, pre.frame.layout.pairs, len(pre.mean)),
        }
    k3, k4, *traces = xp.pointwise(_own_cumulants, c=step.constants, hub_mean=hub_mean, **own, **parts)
    k21 = None if reading.k21 is None else _k21(step, pre, reading.k21, traces if "trace" in parts else ())
    return replace(pre, k3=k3, k4=k4, k21=k21, trace=parts.get("trace"), parts=parts)


def _parts(step: Step, pre: Pre, reading: Reading) -> tuple[dict[str, Array], Array]:
    """The sources' terms for every neuron, without what kappa holds; and what that took from the hub term."""
    xp, layout, width = step.xp, pre.frame.layout, len(pre.mean)
    found, square, hub_mean = {"young": reading.young, "old": reading.old}, pre.variance * pre.variance, 0.0
    if reading.hub is not None:
        shape = square if step.settings.hub_follows_variance else xp.indicator(width)
        found["hub"], share = _take_out(reading.hub, xp.part(shape, layout.rows))
        hub_mean = shape * share
    parts = {name: xp.padded(part, layout.rows, width) for name, part in found.items() if part is not None}
    if reading.chain is not None:
        parts["chain"] = xp.padded(
            _take_out(reading.chain, xp.part(square, layout.pairs))[0], layout.pairs, width
        )
    return parts, hub_mean


def _take_out(values: Array, shape: Array) -> tuple[Array, Array]:
    """`values` less the best multiple of `shape`; and that multiple."""
    share = (values @ shape) / (shape @ shape + 1e-30)
    return values - shape * share, share


def _own_cumulants(
    c: Constants,
    v: Array,
    k4: Array,
    read: Array,
    hub_mean: Array,
    young: Array = 0.0,
    old: Array = 0.0,
    hub: Array = 0.0,
    chain: Array = 0.0,
    r: Array = 0.0,
    tilted_chain: Array = 0.0,
    trace: Array = 0.0,
    whole_trace: Array = 0.0,
) -> list[Array]:
    """k3 and k4; the U that fills k21, and what the rows that are read add to it; and twice each of those."""
    k3 = c.k3_sources * (young + old) - c.backward_tilt * c.untilt / 6 * r * tilted_chain
    k3 = k3 + 3 * v * (read * c.k3_trace * trace + (1 - read) * c.k3_fill * whole_trace)
    k4 = k4 + c.hub_mean * hub_mean + c.hub * hub + c.chain * 2 / 3 * chain
    fill = c.k21_fill * whole_trace
    own = c.k21_trace * trace - fill
    return [k3, k4, fill, own, 2 * fill, 2 * own]


def trace_slice(
    xp: Namespace, v: Array, cov: Array, trace: Array, twice: Array, rows: slice, columns: slice
) -> Array:
    """Part of the (2,1) slice of 3 Sym(U x S), off the diagonal: v_i U_j + 2 U_i S_ij. `twice` is 2 U."""
    outer = xp.outer(xp.part(v, rows), xp.part(trace, columns))
    return outer + xp.scaled(xp.part(cov, rows, columns), xp.part(twice, rows))


def _k21(step: Step, pre: Pre, read: Array, traces: Sequence[Array]) -> Array:
    """Put the rows that were read among the rest, which get the trace part, or nothing."""
    xp, layout = step.xp, pre.frame.layout
    block = (layout.pairs, layout.alive)
    if traces:
        fill, own, twice_fill, twice_own = traces
        rest = trace_slice(xp, pre.variance, pre.cov, fill, twice_fill, layout.covered, layout.covered)
        read = read + trace_slice(xp, pre.variance, pre.cov, own, twice_own, *block)
    else:
        rest = xp.zeros(layout.kept, layout.kept)
    return xp.with_diagonal(xp.add_into(rest, block, read), 0.0)


def _isotropic(step: Step, carried: Carried, linear: Linear) -> Pre:
    """The part of k4, k22 and k31 that kappa gives."""
    xp, constants, pre, kappa = step.xp, step.constants, linear.pre, carried.fourth.kappa
    if step.exact:  # the sphere's own fourth cumulant is exactly isotropic
        constants = Constants(k31_isotropic=1.0)
    # ARC takes every variance in this term to be 2, the square of He initialisation's gain.
    arc = step.settings.fourth_order == "arc"
    variance = xp.indicator(len(pre.mean)) * 2.0 if arc else pre.variance
    weighted = variance * kappa
    k4 = weighted * variance * constants.k4_isotropic
    if pre.cov is None:
        return replace(pre, k4=k4)
    variance, weighted = (xp.part(vector, pre.frame.layout.covered) for vector in (variance, weighted))
    k22 = xp.outer(variance, weighted * (constants.k22_isotropic / 3))
    if arc:
        return replace(pre, k4=k4, k22=_hollow(xp, k22))
    k22 = k22 + pre.cov * pre.cov * (kappa * (constants.k22_square * 2 / 3))
    return replace(
        pre, k4=k4, k22=_hollow(xp, k22), k31=xp.scaled(pre.cov, weighted * constants.k31_isotropic)
    )


def _metric(step: Step, carried: Carried, linear: Linear) -> Pre:
    """ARC's isotropic term at any scale of the weights: with P = W^T W in the place of He's 2 I."""
    xp, weights, kappa = step.xp, linear.weights, carried.fourth.kappa
    norms = xp.dot(weights, weights, axis=0)
    pre = replace(linear.pre, k4=norms * norms * kappa)
    if pre.cov is None:
        return pre
    # A copy, or flopscope tags the product as symmetric, and warns when that is lost.
    metric = step.multiply.symmetric(weights.T, weights * 1.0) if step.layer else pre.cov
    k22 = xp.outer(norms, norms * (kappa / 3)) + metric * metric * (kappa * 2 / 3)
    return replace(pre, k22=_hollow(xp, k22))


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


def _hollow(xp: Namespace, matrix: Array) -> Array:
    return xp.with_diagonal(matrix, 0.0)
