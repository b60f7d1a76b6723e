"""Cumulants through any activation, from its formula alone.

For z ~ N(m, sigma^2), the k-th derivative in m of E[g(z)] is E[g(m + sigma x) He_k(x)] / sigma^k. That needs
no derivative of g, so it holds across a kink or a jump. The integral has one Gauss-Legendre panel on each
side of z = 0, which also crowds the nodes where a smooth activation bends.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from sampling.portable.activations import ACTIVATIONS
from sampling.portable.namespace import Array, Namespace

from .linear import inverse_root
from .state import Post, Pre, Step

_NODES, _REACH = 24, 7.0
"""For each panel, and in standard deviations. ReLU's first slopes come out within 1e-6 of their formulas."""


def activate(step: Step, pre: Pre) -> Post:
    """As `rectify`, with the Gaussian slopes. Moments are about the activation of the mean, in float64."""
    xp, third_order = step.xp, pre.k3 is not None
    inverse, zero = inverse_root(xp, pre.variance), pre.mean * 0.0
    r = -pre.mean * inverse * inverse
    if step.activation == "linear":
        wick = [pre.mean, zero + 1.0, *[zero] * 4]
        k3, k4 = (pre.k3, pre.k4) if third_order else (zero, zero)
        return Post(pre.mean, pre.variance, k3, k4, wick, wick[:4], r, (zero, zero + 2.0))

    m, sigma = xp.precise(pre.mean)[:, None], xp.sqrt(xp.maximum(xp.precise(pre.variance), 0.0))[:, None]
    inverse, function = xp.precise(inverse), ACTIVATIONS[step.activation].function
    x, masses = _rule(xp, xp.clip(-m * inverse[:, None], -_REACH, _REACH))
    level = function(xp, m)
    change = function(xp, m + sigma * x) - level
    hermite = [masses, masses * x]
    for k in range(1, 5 if third_order else 2):
        hermite.append(x * hermite[k] - k * hermite[k - 1])
    if third_order:
        k3, k4 = xp.precise(pre.k3) * (inverse**3 / 6), xp.precise(pre.k4) * (inverse**4 / 24)
        masses = masses + xp.scaled(hermite[3], k3) + xp.scaled(hermite[4], k4)

    shift = xp.dot(change, masses)
    centred = change - shift[:, None]
    square = centred * centred
    variance, h3, h4 = (xp.dot(square, it) for it in (masses, masses * centred, masses * square))
    wick = [xp.dot(change, it) * inverse**k for k, it in enumerate(hermite)]
    wick[0] = wick[0] + level[:, 0]
    squares = [xp.dot(square, hermite[k]) * inverse**k for k in (1, 2)]
    rows = [level[:, 0] + shift, variance, h3, h4 - 3 * variance * variance, *squares, *wick]
    mean, variance, h3, h4, u1, u2, *wick = xp.unstack(xp.rounded(xp.stack(rows)))
    return Post(mean, variance, h3, h4, wick, wick[:4], r, (u1, u2))


def pair_slopes(xp: Namespace, post: Post) -> Sequence[Array]:
    """The first two slopes of h, and those of (h - mean)^2, each over its order's factorial."""
    return [xp.stack([first, second / 2]) for first, second in (post.slopes[1:3], post.square_slopes)]


def _rule(xp: Namespace, kink: Array) -> tuple[Array, Array]:
    """For each neuron, the nodes x and the standard normal's mass at each."""
    places, weights = xp.once(_legendre)
    below, above = kink + _REACH, _REACH - kink
    x = xp.concatenate([kink - below * places, kink + above * places], 1)
    return x, xp.concatenate([below * weights, above * weights], 1) * xp.normal_pdf(x)


def _legendre(xp: Namespace) -> Sequence[Array]:
    """Nodes and weights on [0, 1], by Newton's method: a submission has no numpy."""
    rule = []
    for index in range(_NODES):
        t = math.cos(math.pi * (index + 0.75) / (_NODES + 0.5))
        for _ in range(6):
            before, value = 1.0, t
            for k in range(1, _NODES):
                before, value = value, ((2 * k + 1) * t * value - k * before) / (k + 1)
            slope = _NODES * (t * value - before) / (t * t - 1)
            t -= value / slope
        rule.append(((1 + t) / 2, 1 / ((1 - t * t) * slope * slope)))
    return xp.unstack(xp.precise(xp.array([list(row) for row in zip(*rule, strict=True)])))
