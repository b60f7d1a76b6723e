"""Cumulants through the ReLU: each neuron's own, then those of pairs."""

from __future__ import annotations

import math
from dataclasses import dataclass

from sampling.portable.namespace import Array, Namespace

from .linear import inverse_root
from .state import Fourth, Post, Pre, Step


@dataclass(frozen=True)
class Pairs:
    """The pair statistics of h, over the kept neurons."""

    covariance: Array
    fourth: Fourth
    cov: Array = None
    """The covariance with a zero diagonal."""
    square_slopes: Array = None
    columns: Array = None
    """The (2,1) slice of h is the sum over k of ``square_slopes[k][:, None] * columns[k]``."""
    trace: Array = None
    """The sum of all variances."""
    energy: Array = None
    """The sum of the squares of `cov`."""


def wick(xp: Namespace, mean: Array, variance: Array) -> list[Array]:
    """w(-3) to w7, the integrals and derivatives in the mean of E[relu(z)] for Gaussian z; and then r."""
    inverse = inverse_root(xp, variance)
    a, precision = mean * inverse, inverse * inverse
    density = xp.exp(a * a * -0.5) * inverse * (2 * math.pi) ** -0.5
    share, r = xp.normal_cdf(a), mean * -precision
    w = [variance * density + mean * share, share, density, r * density]
    for k in range(3, 7):
        w.append(r * w[k] - (k - 2) * precision * w[k - 1])
    for power in (2, 3, 4):
        w.insert(0, (mean * w[0] + variance * w[1]) / power)
    return [*w, r]


def rectify(step: Step, pre: Pre) -> Post:
    """The Edgeworth expansion of E[h^p], in float64: the raw moments of a linear neuron nearly cancel."""
    xp = step.xp
    gaussian = moments = xp.stack(wick(xp, xp.precise(pre.mean), xp.precise(pre.variance)))
    if pre.k3 is not None:
        k3, k4 = xp.precise(pre.k3 / 6), pre.k4 / 24
        moments = gaussian[:7] + k3 * gaussian[3:10] + k4 * gaussian[4:11]
        moments = xp.add_into(moments, slice(5), k3 * k3 * (step.constants.k3_square / 2) * gaussian[6:11])
    mean = moments[3]
    square = mean * mean
    variance = 2 * moments[2] - square
    thrice = 3 * variance
    spread = thrice + square
    k3 = 6 * moments[1] - mean * spread
    k4 = 24 * moments[0] - 4 * mean * k3 - thrice * variance - square * (thrice + spread)
    own, w = xp.rounded(xp.stack([mean, variance, k3, k4])), xp.rounded(gaussian[3:])
    slopes = xp.rounded(moments[3:7]) if step.settings.corrected_slopes else w[:4]
    first = xp.maximum(own[:2], 0.0) if step.settings.nonnegative else own
    if step.exact:  # z is Gaussian, or that without its radius, and E[h^2] is half its variance
        mean = xp.sqrt(pre.variance) * ((2 * math.pi) ** -0.5 / step.radial)
        first = mean, pre.variance / 2 - mean * mean
    return Post(first[0], first[1], own[2], own[3], w[:6], slopes, w[8])


def rectify_pairs(step: Step, pre: Pre, post: Post) -> Pairs:
    """The covariance of h, its (2,1) slice in factors, and the fourth cumulant to carry."""
    xp, kept = step.xp, pre.frame.layout.kept
    slopes = post.slopes[:, :kept]
    if not step.settings.third_order:
        cov = slopes[1][:, None] * pre.cov * slopes[1]
        return Pairs(xp.with_diagonal(cov, post.variance[:kept]), Fourth(0.0))
    table = _diagrams(step, pre)
    count = len(table)
    inverse_factorials = xp.table(((1.0,), (1 / 2,), (1 / 6,)))[:count]
    v = slopes[1 : count + 1] * inverse_factorials
    u = 2 * (slopes[:count] * inverse_factorials - post.mean[:kept] * v)
    columns = xp.contract("abij,bj->aij", table, v)
    cov = xp.contract("aij,ai->ij", columns, v)
    energy = xp.dot(cov, cov)
    sums = xp.dot(xp.contract("abij,bj->ai", table, u), u, axis=0) - 2 * energy + post.k4[:kept]
    trace, energy = xp.sum(post.variance) + 1e-15, xp.sum(energy)
    covariance = xp.with_diagonal(cov * 1.0, post.variance[:kept])
    return Pairs(covariance, project_fourth(step, post, sums, trace, energy), cov, u, columns, trace, energy)


def _diagrams(step: Step, pre: Pre) -> Array:
    """Entry [a - 1, b - 1], over a! b!, multiplies the row's a-th slope and the column's b-th."""
    xp, constants, cov, k21 = step.xp, step.constants, pre.cov, pre.k21
    square = cov * cov
    table = [[cov, k21.T], [k21, 2 * square + pre.k22]]
    if step.settings.second_order_pairs:
        k31 = xp.zeros(*cov.shape) if pre.k31 is None else pre.k31
        cross, cube = cov * k21 * (6 * constants.pair_cross), cov * square * (6 * constants.pair_cube)
        table = [[*table[0], k31.T], [*table[1], cross.T], [k31, cross, cube]]
    stacked = xp.stack([entry for row in table for entry in row])
    return xp.lib.reshape(stacked, (len(table), len(table), *cov.shape))


def project_fourth(step: Step, post: Post, sums: Array, trace: Array, energy: Array) -> Fourth:
    """Project the fourth cumulant of h on the model, from the row sums of its (4) and (2,2) slices."""
    width, total = len(post.mean), step.xp.sum(sums)
    if step.settings.fourth_order == "arc":
        return Fourth(total * (3 / (width * (width + 2))))
    kappa = 3 * total / (trace * trace + 2 * (energy + post.variance @ post.variance))
    if step.settings.fourth_order == "isotropic":
        return Fourth(kappa)
    sums = step.xp.add_into(step.xp.zeros(width), slice(len(sums)), sums)
    gamma = sums * (6 / (width + 4)) - total * (3 / ((width + 2) * (width + 4)))
    multiple = (trace + post.mean @ post.mean) * (step.constants.memoryless / width**2)
    return Fourth(kappa, gamma - multiple * post.variance, multiple)
