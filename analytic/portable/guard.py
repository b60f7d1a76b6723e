"""The expansion is asymptotic. Where its higher terms stop being small, covariance propagation takes over."""

from __future__ import annotations

import math

from sampling.portable.namespace import Namespace

from .state import Post, Pre

_TRUSTED, _LOST = 0.8, 1.4
"""Sizes of the standardised k3 and k4. On networks of width 4 to 128, the expansion's error was a tenth of
covariance propagation's up to the first, and it began to diverge at the second."""


def trust(xp: Namespace, pre: Pre, post: Post) -> float:
    """The expansion's share of a layer's means, from the size of its terms where the rectifier bends."""
    bend, variance, k3, k4 = map(xp.constant, (post.wick[2], pre.variance, pre.k3, pre.k4))
    square = variance * variance + 1e-24
    total = float(bend @ ((k3 * k3 * variance + k4 * k4 / 4) / square))
    size = math.sqrt(abs(total) / (float(bend @ square) + 1e-300))
    return min(1.0, (_LOST - size) / (_LOST - _TRUSTED)) if size < _LOST else 0.0
