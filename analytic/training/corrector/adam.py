"""Adam for every run of a stack. torch's own takes one learning rate, and has no whitening."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from analytic.training.results import Curve

MOMENTUM, SQUARE_MOMENTUM, LARGEST_GRADIENT = 0.9, 0.99, 1.0
DECAY_EPOCHS = 16
"""Weights fall toward their anchor by a factor e in this many epochs, which holds small sets back more."""
RECENCY = 8
"""What is validated and kept is an average of the steps' weights, step t counting as t^RECENCY."""


@dataclass(frozen=True)
class Adam:
    """A row for each run, updated in place. This is all that a checkpoint holds."""

    rows: Tensor
    anchor: Tensor
    """The weights that the run was started from, or zero."""
    mean: Tensor
    square: Tensor
    average: Tensor
    best: Tensor
    steps: Tensor
    losses: Tensor
    """(runs, 1 + epochs, 2): the training and the validation loss; NaN where not run."""

    def update(
        self, gradient: Tensor, rates: Tensor, mask: Tensor, whiten: Callable[[Tensor], Tensor], epoch: int
    ) -> None:
        """`mask` is 1 for the parameters that train, and `epoch` the number of steps in one."""
        gradient = whiten(gradient.nan_to_num(0.0, 0.0, 0.0) * mask)
        gradient *= (LARGEST_GRADIENT / gradient.norm(dim=1, keepdim=True)).clamp(max=1)
        steps = self.steps.add_(1)
        mean = self.mean.lerp_(gradient, 1 - MOMENTUM) / (1 - MOMENTUM**steps)
        square = self.square.lerp_(gradient.square(), 1 - SQUARE_MOMENTUM) / (1 - SQUARE_MOMENTUM**steps)
        decay = (self.rows - self.anchor) / (DECAY_EPOCHS * epoch)
        self.rows.sub_(mask * (rates * whiten(mean / (square.sqrt() + 1e-8)) + decay))
        self.average.lerp_(self.rows, (RECENCY + 1) / (steps + RECENCY))

    def curves(self) -> list[Curve]:
        reached = [losses[~np.isnan(losses[:, 1])] for losses in self.losses.cpu().numpy()]
        return [Curve(tuple(losses[1:, 0].tolist()), tuple(losses[:, 1].tolist())) for losses in reached]
