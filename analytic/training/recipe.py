"""The choices that make one training run."""

from __future__ import annotations

from dataclasses import dataclass

from analytic.portable.corrector import SQUARED
from analytic.portable.features import GROUPS
from sampling import UserError

PARTS = (*GROUPS, "messages", "carry", "memory")
"""What an ablation can take out: a group of inputs, the linear carry, or the state's way through W."""
LIMITS = {
    "hidden": 512,
    "epochs": 10**5,
    "patience": 10**5,
    "batch": 256,
    "learning_rate": 1,
    "networks": 10**6,
}


@dataclass(frozen=True)
class Recipe:
    """A GRU of size `hidden` trains for at most `epochs`, with Adam's `learning_rate`, from `seed`.

    A step takes `batch` networks. Training stops after `patience` epochs without a better validation loss.
    `networks` keeps only the first so many training networks, and `without` leaves out some of `PARTS`.
    Checkpoints are named by its `repr`, so that must not change.

    >>> Recipe(hidden=64, without=("carry",)).epochs
    60
    """

    hidden: int = 32
    epochs: int = 60
    learning_rate: float = 2e-3
    batch: int = 1
    patience: int = 12
    networks: int | None = None
    without: tuple[str, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        for name, limit in LIMITS.items():
            if (value := getattr(self, name)) is not None and not 0 < value <= limit:
                words = name.replace("_", " ")
                raise UserError(f"{words} {value:g} is out of range: use a positive number up to {limit:,}")
        if self.hidden < SQUARED:
            raise UserError(f"hidden {self.hidden} is too small: use at least {SQUARED}")
        if unknown := set(self.without) - set(PARTS):
            raise UserError(f"the corrector has no part {min(unknown)!r}: use {', '.join(PARTS)}")
        if self.seed < 0:
            raise UserError(f"seed {self.seed} is negative: use a whole number from 0")
