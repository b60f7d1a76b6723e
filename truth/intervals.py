"""95% intervals over networks, for one figure or for the ratio of two that are paired.

Errors vary between networks by a factor, and are skewed to the right. So the interval for a positive
mean is Student's on its logarithm, by the delta method. A ratio of means gets Fieller's interval, which
holds even where the numerator is lost in noise; where the denominator scatters too much for that, a few
networks make up both means, and the interval inverts the sign-flip test. That test is exact, whatever
the tails, for two methods whose errors are exchangeable. Under six networks it cannot reach 95%, and
the interval is Student's on the logarithms of the networks' own ratios.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

LEVEL = 0.95
MAX_LOG_SPREAD = 50.0
FIELLER_LIMIT = 0.5
"""The largest relative half-width of a denominator."""
FEWEST_TO_FLIP = 6
SUBSET_BITS = 12
"""Up to this many networks every subset is taken, and past it as many at random."""


@dataclass(frozen=True)
class Interval:
    """One network gives a value and no ends."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def ends(self) -> list[float | None] | None:
        return None if self.low is None else [self.low, self.high]

    def excludes(self, value: float) -> bool:
        return self.low is not None and self.high is not None and not self.low <= value <= self.high

    def __format__(self, spec: str) -> str:
        ends = "" if self.low is None else f" [{self.low:{spec}}, {self.high:{spec}}]"
        return f"{self.value:{spec}}{ends}"


@dataclass(frozen=True)
class Ratio:
    """One figure over another, on the same networks.

    >>> print(paired_ratio([0.8, 1.6, 3.1, 2.4], [1.0, 2.0, 4.0, 3.0]))
    x0.79 [0.77, 0.81], lower on 4 of 4
    """

    interval: Interval | None
    """None where the noise floor leaves no ratio."""
    lower: int
    networks: int

    @property
    def significant(self) -> bool:
        return self.interval is not None and self.interval.excludes(1)

    def as_json(self) -> dict[str, Any]:
        figures = {
            "ratio": self.interval and self.interval.value,
            "interval": self.interval and self.interval.ends,
        }
        return figures | {"lower_on": self.lower, "networks": self.networks, "significant": self.significant}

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


def figures_json(**figures: Interval | None) -> dict[str, Any]:
    """NAME and NAME_interval for each.

    >>> figures_json(mse=Interval(2.0, 1.0, 3.0), seconds=Interval(0.5))
    {'mse': 2.0, 'mse_interval': [1.0, 3.0], 'seconds': 0.5, 'seconds_interval': None}
    """
    found: dict[str, Any] = {}
    for name, figure in figures.items():
        found |= {name: figure and figure.value, f"{name}_interval": figure and figure.ends}
    return found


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


def fitted_exponent(xs: ArrayLike, groups: Sequence[ArrayLike]) -> Interval:
    """The p of the least-squares line ``log mean(group) = p log x + c``. Each group has a positive mean.

    The interval is Welch's, from the scatter inside the groups, with the degrees of freedom that equal
    relative scatter would give. Where a group has one value, it is from the scatter about the line.

    >>> round(fitted_exponent([2, 4], [[0.9, 1.1], [0.2, 0.3]]).value, 3)
    -2.0
    """
    from scipy.special import stdtrit

    samples, logs = [np.asarray(group, dtype=np.float64) for group in groups], np.log(xs)
    logs -= logs.mean()
    shares, means = logs / (logs @ logs), np.log([sample.mean() for sample in samples])
    value, counts = float(shares @ means), np.array(list(map(len, samples)))
    if counts.min() > 1:
        parts = shares**2 / counts
        variance = parts @ [sample.var(ddof=1) / sample.mean() ** 2 for sample in samples]
        degrees = parts.sum() ** 2 / np.sum(parts**2 / (counts - 1))
    elif degrees := len(logs) - 2:
        variance = np.sum((means - means.mean() - value * logs) ** 2) / degrees / (logs @ logs)
    else:
        return Interval(value)
    half = float(stdtrit(degrees, (1 + LEVEL) / 2)) * math.sqrt(variance)
    return Interval(value, value - half, value + half)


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
    low, high = (_flipped_ends if len(above) >= FEWEST_TO_FLIP else _logarithmic_ends)(above, below)
    value = max(value, 0)
    return Interval(value, min(max(low, 0), value), max(min(high, math.exp(MAX_LOG_SPREAD)), value))


def _flipped_ends(above: np.ndarray, below: np.ndarray) -> tuple[float, float]:
    """Hartigan's typical values: the test rejects a ratio that nearly all subsets' own lie to one side of."""
    pairs, count = np.column_stack([above, below]), len(above)
    if count <= SUBSET_BITS:
        tops, bottoms = ((np.arange(1, 2**count)[:, None] >> np.arange(count) & 1) @ pairs).T
    else:
        rng, blocks = np.random.default_rng(0), np.array_split(pairs, -(-count // 256))
        sums = [rng.integers(2, size=(2**SUBSET_BITS - 1, len(block))) @ block for block in blocks]
        tops, bottoms = np.sum(sums, axis=0).T
    # A denominator that is lost in the noise allows any large ratio.
    ratios = np.divide(tops, bottoms, out=np.full(len(tops), np.inf), where=bottoms > 0)
    rank = int((1 - LEVEL) / 2 * (len(ratios) + 1))
    return float(np.sort(np.where(tops > 0, ratios, 0))[rank - 1]), float(np.sort(ratios)[-rank])


def _logarithmic_ends(above: np.ndarray, below: np.ndarray) -> tuple[float, float]:
    """Around both the ratio of means and the typical ratio, so that neither decides alone.

    A figure at or under zero shows the size of the noise. Adding that to both sides draws every ratio
    toward one, so only the end that faces one is then known.
    """
    least = min(above.min(), below.min())
    noise = 0.0 if least > 0 else max(-2 * least, 1e-12)
    logs = np.log((above + noise) / (below + noise))
    centres = float(logs.mean()), math.log((above.mean() + noise) / (below.mean() + noise))
    spread = min(_half_width(logs), MAX_LOG_SPREAD)
    low, high = math.exp(min(centres) - spread), math.exp(max(centres) + spread)
    return (low if not noise or low > 1 else 0), (
        high if not noise or high < 1 or below.min() > 0 else np.inf
    )


def _half_width(values: np.ndarray) -> float:
    return quantile(len(values)) * float(values.std(ddof=1)) / math.sqrt(len(values))
