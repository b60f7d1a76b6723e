"""95% intervals over networks, for one figure or for the ratio of two that are paired.

Errors vary between networks by a factor, and are skewed to the right. So the interval for a positive
mean is Student's on its logarithm, by the delta method. A ratio of means gets Fieller's interval, which
holds even where the numerator is lost in noise; where the denominator scatters too much for that, it too
gets the logarithm's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

LEVEL = 0.95
MAX_LOG_SPREAD = 50.0
FIELLER_LIMIT = 0.5
"""The largest relative half-width of a denominator."""


@dataclass(frozen=True)
class Interval:
    """One network gives a value and no ends."""

    value: float
    low: float | None = None
    high: float | None = None

    def excludes(self, value: float) -> bool:
        return self.low is not None and self.high is not None and not self.low <= value <= self.high

    def __format__(self, spec: str) -> str:
        ends = "" if self.low is None else f" [{self.low:{spec}}, {self.high:{spec}}]"
        return f"{self.value:{spec}}{ends}"


@dataclass(frozen=True)
class Ratio:
    """One figure over another, on the same networks.

    >>> print(paired_ratio([0.8, 1.6, 3.1, 2.4], [1.0, 2.0, 4.0, 3.0]))
    x0.79 [0.76, 0.82], lower on 4 of 4
    """

    interval: Interval | None
    """None where the noise floor leaves no ratio."""
    lower: int
    networks: int

    @property
    def significant(self) -> bool:
        return self.interval is not None and self.interval.excludes(1)

    def __str__(self) -> str:
        if self.interval is None:
            return f"no ratio, lower on {self.lower} of {self.networks}"
        value, low, high = self.interval.value, self.interval.low, self.interval.high
        narrow = low is not None and high is not None and 0 < high - low < 0.015
        digits = (
            ".2g"
            if value < 0.1 or (high or 0) > 100 * value
            else ".3g"
            if value >= 10
            else ".3f"
            if narrow
            else ".2f"
        )
        return f"x{self.interval:{digits}}, lower on {self.lower} of {self.networks}"


def quantile(networks: int) -> float:
    """The number of standard errors on each side of an interval."""
    from scipy.special import stdtrit

    return float(stdtrit(networks - 1, (1 + LEVEL) / 2))


def mean_interval(values: ArrayLike, floor: ArrayLike = 0.0) -> Interval:
    """The mean of ``values - floor``, with one entry of each for a network."""
    raw = np.asarray(values, dtype=np.float64)
    net = raw - np.asarray(floor)
    value = float(net.mean())
    if len(raw) < 2:
        return Interval(value)
    half, scale = _half_width(net), float(raw.mean())
    if raw.min() < 0 or not half or not scale:
        return Interval(value, value - half, value + half)
    spread = min(half / scale, MAX_LOG_SPREAD)
    return Interval(value, value + scale * math.expm1(-spread), value + scale * math.expm1(spread))


def paired_ratio(values: ArrayLike, baseline: ArrayLike, floor: ArrayLike = 0.0) -> Ratio:
    """The mean of ``values - floor`` over that of ``baseline - floor``, with one entry for each network."""
    above, below = (np.asarray(side, dtype=np.float64) - np.asarray(floor) for side in (values, baseline))
    lower = int(np.sum(above < below))
    return Ratio(_ratio_interval(above, below), lower, len(above))


def _ratio_interval(above: np.ndarray, below: np.ndarray) -> Interval | None:
    if below.mean() <= 0:
        return None
    above, below = above / below.mean(), below / below.mean()
    value = float(above.mean())
    if len(above) < 2:
        return Interval(max(value, 0))
    rest = above - value * below
    rest_half, below_half = _half_width(rest), _half_width(below)
    if below_half < FIELLER_LIMIT:
        # The shifts s at which Student's test cannot tell the mean of ``rest - s * below`` from zero.
        cross = (_half_width(rest + below) ** 2 - _half_width(rest - below) ** 2) / 4
        curvature = 1 - below_half**2
        root = math.sqrt(cross**2 + curvature * rest_half**2)
        ends = (value + (side * root - cross) / curvature for side in (-1, 1))
        return Interval(max(value, 0), *(max(end, 0) for end in ends))
    if value <= 0:
        return None
    spread = min(rest_half / value, MAX_LOG_SPREAD)
    return Interval(value, value * math.exp(-spread), value * math.exp(spread))


def _half_width(values: np.ndarray) -> float:
    return quantile(len(values)) * float(values.std(ddof=1)) / math.sqrt(len(values))
