"""When a bake is finished."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from sampling.errors import UserError
from truth.estimates.standard_errors import calibration_rounds, final_mse_parts
from truth.estimates.total import Total
from truth.store.pools import Noise
from truth.store.requests import Request

MAX_SAMPLES = 10**13
CALIBRATION_DROP = 0.7
"""What is typically left of the last layer's upper bound once it is calibrated."""


@dataclass(frozen=True)
class Goal:
    """A least number of samples, or a final-layer mean squared standard error. Both are totals."""

    samples: int | None = None
    mse: float | None = None
    pool: dict[str, Any] | None = None
    """With `mse`: the settings that a network's other bakes need to count toward it. With None, none do."""

    def __post_init__(self) -> None:
        if (self.samples is None) == (self.mse is None):
            raise UserError(
                "say how much to bake with exactly one of --samples (say 1e7) and --mse (say 1e-8)"
            )
        option, value = ("samples", self.samples) if self.mse is None else ("mse", self.mse)
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise UserError(f"--{option} must be a positive number, not {value!r}")
        if option == "samples" and float(value) > MAX_SAMPLES:
            raise UserError(f"--samples {float(value):.3g} is past the limit: use at most 1e13")
        object.__setattr__(self, option, math.ceil(value) if option == "samples" else float(value))

    @property
    def request(self) -> Request:
        """As a store remembers it."""
        return {"samples": self.samples, "mse": self.mse} | ({} if self.pool is None else {"pool": self.pool})

    def blocks(self, total: Total, others: Noise | None = None) -> int:
        """How many blocks to aim for, as far as `total` can tell. No more than it has means finished.

        An error goal is tested after each block of the first round and after each later round, so where
        a bake stops does not depend on how its work was shared out. The `others` are pooled with `total`,
        as they were when the bake began.
        """
        layout = total.layout
        if self.mse is None:
            return layout.blocks_for(self.samples or 0)
        if total.blocks < layout.min_blocks:
            return layout.min_blocks
        spread, unseen, rounding = final_mse_parts(total)
        if self.mse <= rounding:
            raise UserError(
                f"--mse {self.mse:g} is below the {rounding:.0e} that rounding leaves: ask for a larger error"
            )
        own = total.samples * total.layout.design.gain
        shortfall = (others or Noise()).shortfall(self.mse, own, spread, unseen, rounding)
        if total.scales is None:  # its errors do not allow for rare events until it has one more block
            shortfall = max(shortfall, 1 + 0.5 / total.blocks)
        if total.samples * shortfall > MAX_SAMPLES:
            raise UserError(
                f"--mse {self.mse:g} would take {total.samples * shortfall:.0e} samples, "
                "past the limit of 1e13: ask for a larger error"
            )
        blocks = total.blocks * max(1.0, shortfall)
        calibrated_at = calibration_rounds(total) * layout.round_blocks
        if total.blocks < calibrated_at < blocks:
            blocks = max(calibrated_at, CALIBRATION_DROP * blocks)
        return layout.whole_rounds(math.ceil(blocks))
