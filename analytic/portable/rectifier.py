"""Cumulants through the ReLU: each neuron's own, then those of pairs."""

from __future__ import annotations

import math
from dataclasses import dataclass

from sampling.portable.namespace import Array

from .hermite import pair_slopes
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


def rectify(step: Step, pre: Pre) -> Post:
    """The Edgeworth expansion of E[h^p], in float64: the raw moments of a linear neuron nearly cancel."""
    xp, known = step.xp, [it for it in (pre.mean, pre.variance, pre.k3, pre.k4) if it is not None]
    m, v, k3, k4 = (*xp.unstack(xp.precise(xp.stack(known))), 0.0, 0.0)[:4]
    inverse = inverse_root(xp, v)
    a = m * inverse
    given = {"density": xp.normal_pdf(a) * inverse, "share": xp.normal_cdf(a), "precision": inverse * inverse}
    rows = xp.pointwise_rows(
        _edgeworth, m=m, v=v, falling=a * inverse, k3=k3, k4=k4, k3_square=step.constants.k3_square, **given
    )
    raw, slopes = xp.split(rows, [4])
    own = xp.pointwise_rows(_cumulants, **dict(zip(("h4", "h3", "h2", "mean"), xp.unstack(raw), strict=True)))
    mean, variance, k3, k4, v1, v2, v3, r, *wick = xp.unstack(xp.rounded(xp.concatenate([own, slopes])))
    corrected = (mean, v1, v2, v3)
    if step.exact:  # z is Gaussian, or that without its radius, and E[h^2] is half its variance
        mean = xp.sqrt(pre.variance) * ((2 * math.pi) ** -0.5 / step.radial)
        variance = pre.variance / 2 - mean * mean
    elif step.settings.nonnegative:
        mean, variance = xp.maximum(mean, 0.0), xp.maximum(variance, 0.0)
    return Post(mean, variance, k3, k4, wick, corrected if step.settings.corrected_slopes else wick[:4], r)


def _edgeworth(
    m: Array,
    v: Array,
    precision: Array,
    falling: Array,
    density: Array,
    share: Array,
    k3: Array,
    k4: Array,
    k3_square: float,
) -> list[Array]:
    """V(-3) to V3, then r, then w0 to w5. V(1-p) is E[h^p] / p!, and `falling` is -r.

    w(-3) to w7 are the integrals and derivatives in m of E[relu(z)], for Gaussian z.
    """
    r = -falling
    w = {0: v * density + m * share, 1: share, 2: density, 3: r * density}
    for k in range(3, 7):
        w[k + 1] = r * w[k] - (k - 2) * precision * w[k - 1]
    for k in (-1, -2, -3):
        w[k] = (m * w[k + 1] + v * w[k + 2]) / (1 - k)
    third, fourth, sixth = k3 / 6, k4 / 24, k3 * k3 * (k3_square / 72)
    slopes = [w[k] + third * w[k + 3] + fourth * w[k + 4] + sixth * w.get(k + 6, 0.0) for k in range(-3, 4)]
    return [*slopes, r, *(w[k] for k in range(6))]


def _cumulants(mean: Array, h2: Array, h3: Array, h4: Array) -> list[Array]:
    """h's first four, from E[h^p] / p!."""
    square = mean * mean
    variance = 2 * h2 - square
    k3 = 6 * h3 - mean * (3 * variance + square)
    k4 = 24 * h4 - 4 * mean * k3 - 3 * variance * variance - square * (6 * variance + square)
    return [mean, variance, k3, k4]


def rectify_pairs(step: Step, pre: Pre, post: Post) -> Pairs:
    """The covariance of h, its (2,1) slice in factors, and the fourth cumulant to carry."""
    xp, covered = step.xp, pre.frame.layout.covered
    variance = xp.part(post.variance, covered)
    if not step.settings.third_order:
        gain = xp.part(post.slopes[1], covered)
        return Pairs(xp.with_diagonal(xp.scaled(pre.cov, gain) * gain, variance), Fourth(0.0))
    table, slopes = _diagrams(step, pre), dict(zip(("v0", "v1", "v2", "v3"), post.slopes, strict=True))
    if post.square_slopes:
        v, u = pair_slopes(xp, post)
    else:
        rows = xp.pointwise_rows(_pair_slopes, covered, mean=post.mean, count=len(table), **slopes)
        v, u = xp.split(rows, [len(table)])
    columns = xp.contract("abij,bj->aij", table, v)
    cov = xp.contract("aij,ai->ij", columns, v)
    energy = xp.dot(cov, cov)
    sums = xp.dot(xp.contract("abij,bj->ai", table, u), u, axis=0) - 2 * energy + xp.part(post.k4, covered)
    trace, energy = xp.sum(post.variance) + 1e-15, xp.sum(energy)
    covariance = xp.with_diagonal(cov * 1.0, variance)
    return Pairs(covariance, project_fourth(step, post, sums, trace, energy), cov, u, columns, trace, energy)


def _pair_slopes(v0: Array, v1: Array, v2: Array, v3: Array, mean: Array, count: int) -> list[Array]:
    """The first `count` slopes of h, then those of (h - mean)^2, each over its order's factorial."""
    slopes, orders = (v0, v1, v2, v3), range(1, count + 1)
    squared = [2 * (slopes[k - 1] - mean * slopes[k]) / math.factorial(k) for k in orders]
    return [*(slopes[k] / math.factorial(k) for k in orders), *squared]


def _diagrams(step: Step, pre: Pre) -> Array:
    """Entry [a - 1, b - 1], over a! b!, multiplies the row's a-th slope and the column's b-th."""
    xp, constants, cov, k21 = step.xp, step.constants, pre.cov, pre.k21
    square = 2 * cov * cov
    table = [[cov, k21.T], [k21, square + pre.k22]]
    if step.settings.second_order_pairs:
        k31 = xp.zeros(*cov.shape) if pre.k31 is None else pre.k31
        cross, cube = cov * k21 * (6 * constants.pair_cross), cov * square * (3 * constants.pair_cube)
        table = [[*table[0], k31.T], [*table[1], cross.T], [k31, cross, cube]]
    stacked = xp.stack([entry for row in table for entry in row])
    return xp.lib.reshape(stacked, (len(table), len(table), *cov.shape))


def project_fourth(step: Step, post: Post, sums: Array, trace: Array, energy: Array) -> Fourth:
    """Project the fourth cumulant of h on the model, from the row sums of its (4) and (2,2) slices."""
    width, total = len(post.mean), step.xp.sum(sums)
    if step.settings.fourth_order in ("arc", "metric"):
        return Fourth(total * (3 / (width * (width + 2))))
    kappa = 3 * total / (trace * trace + 2 * (energy + post.variance @ post.variance))
    if step.settings.fourth_order == "isotropic":
        return Fourth(kappa)
    sums = step.xp.padded(sums, slice(len(sums)), width)
    gamma = sums * (6 / (width + 4)) - total * (3 / ((width + 2) * (width + 4)))
    multiple = (trace + post.mean @ post.mean) * (step.constants.memoryless / width**2)
    return Fourth(kappa, gamma - multiple * post.variance, multiple)
