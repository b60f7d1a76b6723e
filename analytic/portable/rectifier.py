"""Cumulants through the ReLU: each neuron's own, then those of pairs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sampling.portable.namespace import Array, Namespace

from .linear import inverse_root
from .state import Fourth, Post, Pre, Step


@dataclass(frozen=True)
class Pairs:
    """The pair statistics of h, over the kept neurons."""

    cov: Array
    """With a zero diagonal."""
    fourth: Fourth
    square_slopes: Sequence[Array] = ()
    columns: Sequence[Array] = ()
    """The (2,1) slice of h is the sum over k of ``square_slopes[k][:, None] * columns[k]``."""


def wick(xp: Namespace, mean: Array, variance: Array) -> list[Array]:
    """w(-3) to w7: the derivatives in the mean of E[relu(z)] for Gaussian z, and its repeated integrals."""
    inverse = inverse_root(xp, variance)
    a, precision = mean * inverse, inverse * inverse
    density = xp.exp(a * a * -0.5) * inverse * (2 * math.pi) ** -0.5
    share, r = xp.normal_cdf(a), mean * -precision
    w = [variance * density + mean * share, share, density, r * density]
    for k in range(3, 7):
        w.append(r * w[k] - (k - 2) * precision * w[k - 1])
    for power in (2, 3, 4):
        w.insert(0, (mean * w[0] + variance * w[1]) / power)
    return w


def rectify(step: Step, pre: Pre) -> Post:
    """The Edgeworth expansion of E[h^p], in float64: the raw moments of a linear neuron nearly cancel."""
    xp = step.xp
    gaussian = moments = xp.stack(wick(xp, xp.precise(pre.mean), xp.precise(pre.variance)))
    if pre.k3 is not None and pre.k4 is not None:
        k3, k4 = xp.precise(pre.k3 / 6), xp.precise(pre.k4 / 24)
        moments = gaussian[:7] + k3 * gaussian[3:10] + k4 * gaussian[4:]
        moments = xp.add_into(moments, slice(5), k3 * k3 * (step.constants.k3_square / 2) * gaussian[6:])
    mean, second, third, fourth = moments[3], 2 * moments[2], 6 * moments[1], 24 * moments[0]
    square = mean * mean
    variance = second - square
    k3 = third - mean * (3 * variance + square)
    k4 = fourth - 4 * mean * k3 - 3 * variance * variance - square * (6 * variance + square)
    own, w = xp.rounded(xp.stack([mean, variance, k3, k4])), xp.rounded(gaussian[3:9])
    slopes = xp.rounded(moments[3:7]) if step.settings.higher_terms else w
    mean, variance = own[0], own[1]
    if step.settings.guarded or not step.settings.third_order:
        mean, variance = xp.maximum(mean, 0.0), xp.maximum(variance, 0.0)
    return Post(
        mean, variance, own[2], own[3], tuple(w[k] for k in range(6)), tuple(slopes[k] for k in range(4))
    )


def rectify_pairs(step: Step, pre: Pre, post: Post) -> Pairs:
    """The covariance of h, its (2,1) slice in factors, and the fourth cumulant to carry."""
    xp, kept = step.xp, pre.frame.layout.kept
    slopes = [slope[:kept] for slope in post.slopes]
    table = _diagrams(step, pre)
    columns = [_total([matrix * slopes[b] for b, matrix in row.items()]) for row in table]
    cov = _total([slopes[a][:, None] * column for a, column in enumerate(columns, 1)])
    if not step.settings.third_order:
        return Pairs(cov, Fourth(0.0))
    mean = post.mean[:kept]
    u = [2 * (slopes[k] - mean * slopes[k + 1]) for k in range(len(table))]
    energy = xp.dot(cov, cov)
    sums = _total(
        [u[a] * _total([matrix @ u[b - 1] for b, matrix in row.items()]) for a, row in enumerate(table)]
    )
    return Pairs(cov, _fourth(step, post, sums - 2 * energy + post.k4[:kept], energy), u, columns)


def _diagrams(step: Step, pre: Pre) -> list[dict[int, Array]]:
    """Entry [a - 1][b] multiplies the a-th slope of the row's neuron and the b-th slope of the column's."""
    if pre.cov is None or pre.k21 is None or pre.k22 is None:
        return [{1: pre.cov}]
    half, square = pre.k21 * 0.5, pre.cov * pre.cov * 0.5
    table = [{1: pre.cov, 2: half.T}, {1: half, 2: square + pre.k22 * 0.25}]
    if step.settings.higher_terms:
        cross = pre.cov * half * step.constants.pair_cross
        table[1][3] = cross.T
        table.append({2: cross, 3: pre.cov * square * (step.constants.pair_cube / 3)})
        if pre.k31 is not None:
            table[2][1] = pre.k31 / 6
            table[0][3] = table[2][1].T
    return table


def _fourth(step: Step, post: Post, sums: Array, energy: Array) -> Fourth:
    """Project the fourth cumulant of h on the model, from the row sums of its (4) and (2,2) slices."""
    xp, width, total = step.xp, len(post.mean), step.xp.sum(sums)
    if step.settings.fourth_order == "arc":
        return Fourth(total * (3 / (width * (width + 2))))
    trace = xp.sum(post.variance)
    kappa = 3 * total / (trace * trace + 2 * (xp.sum(energy) + post.variance @ post.variance) + 1e-30)
    if step.settings.fourth_order == "isotropic":
        return Fourth(kappa)
    gamma = sums * (6 / (width + 4)) - total * (3 / ((width + 2) * (width + 4)))
    multiple = (trace + post.mean @ post.mean) * (step.constants.memoryless / width**2)
    return Fourth(kappa, gamma - multiple * post.variance[: len(sums)], multiple)


def _total(arrays: Sequence[Array]) -> Array:
    return sum(arrays[1:], arrays[0])
