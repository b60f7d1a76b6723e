"""What a run leaves besides its weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from truth.intervals import Interval, Ratio, mean_interval, paired_ratio


@dataclass(frozen=True)
class Curve:
    training: tuple[float, ...]
    """The mean loss of each epoch's steps."""
    validation: tuple[float, ...]
    """The loss before the first epoch, and after each."""

    @property
    def best_epoch(self) -> int:
        return int(np.argmin(self.validation))

    def goes_on(self, epoch: int, patience: int) -> bool:
        """Whether `epoch` is the next to run."""
        return epoch == len(self.validation) and (epoch == 0 or epoch - self.best_epoch <= patience)


@dataclass(frozen=True)
class Errors:
    """The final layer's MSE against the labels, and their noise floor, for each of some networks."""

    corrected: tuple[float, ...]
    engine: tuple[float, ...]
    floor: tuple[float, ...]

    @property
    def corrected_mse(self) -> Interval:
        return mean_interval(self.corrected, self.floor)

    @property
    def engine_mse(self) -> Interval:
        return mean_interval(self.engine, self.floor)

    @property
    def ratio(self) -> Ratio:
        return paired_ratio(self.corrected, self.engine, self.floor)
