"""The linear step: means and covariances through the weights, and the cuts that follow from them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from sampling.portable.namespace import Array, Namespace

from .cuts import choose_layout
from .settings import Settings
from .state import Carried, Frame, Layout, Pre, Step

_SPREAD = 16.0
"""Neurons are rescaled when their sizes differ from one, or from each other, by more than this factor."""


@dataclass(frozen=True)
class Linear:
    """A layer's Gaussian part, and its (in, out) weights with both sides in the engine's order and units."""

    pre: Pre
    weights: Array


def transport(step: Step, carried: Carried, weights: Array) -> Linear:
    """m = W^T mu and S = W^T C W. Unless the step is `complete`, only the diagonal of S is found."""
    xp, before, unit = step.xp, carried.frame, None
    scale = before.scale if before else 1.0
    if before and before.order is not None:
        weights = xp.take(weights, before.order)
    if before and before.unit is not None:
        weights = xp.scaled(weights, before.unit)
    if step.settings.rescaled:
        weights, unit, factor = _balance(
            xp, carried, weights, None if step.bias is None else step.bias / scale
        )
        scale *= factor

    kept = len(weights) if carried.covariance is None else len(carried.covariance)
    head, *tail = xp.split(weights, [kept] * (kept < len(weights)))
    half = head if carried.covariance is None else step.multiply(carried.covariance, head)
    mean, variance = carried.mean @ weights, xp.dot(head, half, axis=0)
    if step.bias is not None:
        mean = mean + step.bias / (scale if unit is None else scale * unit)
    if tail:
        variance = variance + carried.variance[kept:] @ (tail[0] * tail[0])
    if step.settings.nonnegative or not step.settings.third_order:
        variance = xp.maximum(variance, 0.0)

    width, order = len(mean), None
    if step.settings.cuts is None:
        layout = Layout(width, width, *(slice(0, width),) * 3)
    else:
        deadness = xp.constant(mean * -inverse_root(xp, variance))
        order = xp.argsort(deadness)
        layout = choose_layout(step, step.settings.cuts, xp.take(deadness, order))
        mean, variance, weights = xp.take(mean, order), xp.take(variance, order), xp.take(weights, order, 1)
        unit = None if unit is None else xp.take(unit, order)
    cov = None
    if step.complete:
        half = half if order is None else xp.take(half, xp.part(order, layout.covered), 1)
        cov = step.multiply.symmetric(xp.part(weights, slice(kept), layout.covered).T, half)
        cov = xp.with_diagonal(cov, 0.0)
    return Linear(Pre(Frame(step.layer, layout, order, unit, scale), mean, variance, cov), weights)


def inverse_root(xp: Namespace, variance: Array) -> Array:
    """1 / sigma, kept finite where a neuron has no variance."""
    return (variance + (1e-40 if xp.dtype_name == "float64" else 1e-12)) ** -0.5


def tilt(xp: Namespace, settings: Settings, mean: Array, variance: Array) -> Array:
    """The folds' r = -a / sigma."""
    inverse, limit = inverse_root(xp, variance), settings.tilt_limit
    a = mean * inverse
    return (xp.clip(a, -limit, limit) if limit < math.inf else a) * -inverse


def _balance(
    xp: Namespace, carried: Carried, weights: Array, bias: Array
) -> tuple[Array, Array | None, float]:
    """Weights that keep every neuron near size one, with the units that undo it. He weights are left alone.

    The rectifier commutes with positive scaling, so this changes no mean.
    """
    energy = (carried.variance + carried.mean * carried.mean) @ (weights * weights)
    sizes = xp.constant(xp.sqrt(energy if bias is None else energy + bias * bias))
    largest = float(xp.lib.max(sizes))
    if not 0 < largest < math.inf:
        return weights, None, 1.0
    small = largest / _SPREAD
    if float(xp.lib.min(sizes)) < small and float(xp.sum(sizes * (sizes < small))) > 0:
        unit = xp.maximum(sizes / largest, 1e-18)
        return weights / (unit * largest), unit, largest
    if 1 / _SPREAD < largest < _SPREAD:
        return weights, None, 1.0
    return weights / largest, None, largest
