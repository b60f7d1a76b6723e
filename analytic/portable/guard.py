"""The expansion is asymptotic: where depth / width is large its higher terms are damped, not summed."""

from __future__ import annotations

import math
from dataclasses import replace

from .linear import inverse_root
from .state import Pre, Step

LIMIT = 0.5
"""The size of the standardised k3 and k4 up to which they are used in full."""


def trust(step: Step, pre: Pre) -> float:
    """The factor, from 1 down to 0, that keeps the higher terms small where the rectifier bends."""
    xp = step.xp
    inverse = xp.precise(inverse_root(xp, pre.variance))
    a, square = pre.mean * inverse, inverse * inverse
    weight, k3, k4 = xp.exp(a * a * -0.5) * pre.variance, pre.k3 * square * inverse, pre.k4 * square * square
    size = math.sqrt(float(weight @ (k3 * k3 + k4 * k4 / 4)) / (float(xp.sum(weight)) + 1e-300))
    return 1.0 if size <= LIMIT else LIMIT / size if size < math.inf else 0.0


def damp(pre: Pre, factor: float) -> Pre:
    if factor == 1:
        return pre
    higher = {name: getattr(pre, name) for name in ("k3", "k4", "k21", "k31", "k22", "trace")}
    return replace(pre, **{name: value * factor for name, value in higher.items() if value is not None})
