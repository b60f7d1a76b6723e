"""The expansion is asymptotic: where depth / width is large its higher terms are damped, not summed."""

from __future__ import annotations

import math
from dataclasses import replace

from .sources import Source
from .state import Pre, Step

LIMIT = 1.0
"""The size of the standardised k4 up to which the higher terms are used in full."""


def trust(step: Step, pre: Pre) -> float:
    """The factor, from 1 down to 0, that keeps the higher terms small."""
    size = float(step.xp.sum(abs(pre.k4))) / (float(pre.variance @ pre.variance) + 1e-300)
    return 1.0 if size <= LIMIT else LIMIT / size if size < math.inf else 0.0


def damp(pre: Pre, factor: float) -> Pre:
    if factor == 1:
        return pre
    higher = {name: getattr(pre, name) for name in ("k3", "k4", "k21", "k31", "k22", "trace")}
    return replace(pre, **{name: value * factor for name, value in higher.items() if value is not None})


def damp_older(source: Source, factor: float) -> Source:
    """Older sources pass the newest one's gain on each of three legs, so that is where they are damped."""
    return source if factor == 1 else replace(source, gain=source.gain * factor ** (1 / 3))
