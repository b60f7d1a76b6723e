"""WhestBench's budgets, limits and adjusted score, extended to any shape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

OFFICIAL_BUDGETS = {(256,) * 9: 68 * 10**9, (256,) * 33: 272 * 10**9, (1024,) * 17: 2**41}
BUDGET_PASSES = 2**16
"""Every official budget buys about this many forward passes."""
FLOOR = 0.1
RESIDUAL_SECONDS = 0.4
"""The official limit on time outside flopscope's calls."""
RESIDUAL_PRICES = {(256,) * 9: 1e11, (256,) * 33: 1e11}
"""The rounds of these shapes had no such limit, and billed so many FLOPs for a second."""
SETUP_SECONDS = 5.0


@dataclass(frozen=True)
class Rules:
    """What an estimator may use on one network."""

    budget: int
    seconds: float
    residual_price: float = 0.0
    setup_seconds: float = SETUP_SECONDS

    @classmethod
    def of(
        cls, sizes: Sequence[int], budget: int | None = None, seconds: float | None = None, spend: int = 0
    ) -> Rules:
        """Where the shape has no official budget, the default one is stretched to hold `spend`."""
        passes = BUDGET_PASSES * sum(2 * before * after for before, after in pairwise(sizes))
        budget = budget or OFFICIAL_BUDGETS.get(tuple(sizes), max(passes, spend))
        price, setup = RESIDUAL_PRICES.get(tuple(sizes), 0.0), max(SETUP_SECONDS, seconds or 0)
        return cls(budget, seconds or max(60.0, 120 * budget / 2**41), price, setup)

    def charge(self, residual_seconds: float) -> float:
        """To the nearest tenth of a second, so that a clock's jitter stays out of the score."""
        return self.residual_price * round(residual_seconds, 1)

    def multiplier(self, flops: float, failed: bool) -> float:
        return 1.0 if failed else max(FLOOR, flops / self.budget)
