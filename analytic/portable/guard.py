"""The expansion is asymptotic. Where its higher terms stop being small, covariance propagation takes over."""

from __future__ import annotations

import math

from sampling.portable.namespace import Namespace

from .state import Post, Pre, Step

_TRUSTED, LOST = 0.8, 1.4
"""Sizes of the standardised k3 and k4. On networks of width 4 to 128, the expansion's error was a tenth of
covariance propagation's up to the first, and it began to diverge at the second."""


def trust_in(step: Step, pre: Pre, post: Post) -> float:
    """The expansion's share of a layer's means."""
    if not (step.layer and step.settings.third_order and step.settings.damped):
        return 1.0
    size = size_of_terms(step.xp, pre, post)
    return min(1.0, (LOST - size) / (LOST - _TRUSTED)) if size < LOST else 0.0


def size_of_terms(xp: Namespace, pre: Pre, post: Post) -> float:
    """The root mean square of the standardised k3 and k4 / 2, where the rectifier bends."""
    bend, variance, k3, k4 = map(xp.constant, (post.wick[2], pre.variance, pre.k3, pre.k4))
    square = variance * variance + 1e-24
    total = float(bend @ ((k3 * k3 * variance + k4 * k4 / 4) / square))
    return math.sqrt(abs(total) / (float(bend @ square) + 1e-300))
