"""What training leaves besides its weights: curves and figures, with the warnings that a reader needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from analytic.training.labels import Labels
from analytic.weights_file import FILE
from truth.intervals import Interval, Ratio, figures_json, mean_interval, paired_ratio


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

    def as_json(self) -> dict[str, Any]:
        figures = figures_json(final_mse=self.corrected_mse, engine_mse=self.engine_mse)
        return figures | {"noise_floor": float(np.mean(self.floor))} | ratio_json(self.ratio)


def ratio_json(ratio: Ratio) -> dict[str, Any]:
    return figures_json(ratio=ratio.interval) | {"lower_on": ratio.lower, "networks": ratio.networks}


@dataclass(frozen=True)
class Result:
    """What `Training` and `Sweep` share."""

    labels: Labels
    preset: str
    folder: Path
    held_out: Errors

    def notes(self) -> list[str]:
        floor, error = np.mean(self.held_out.floor), max(self.held_out.corrected_mse.value, 0)
        calibrated = all(target.calibrated for target in self.labels.part(self.labels.split.held_out))
        if floor <= error * (1 if calibrated else 0.1):
            return []
        bound = "" if calibrated else ", an upper bound, so too much may be taken out"
        return [
            f"The held-out labels are too noisy to measure the gain well: their floor is {floor:.1e}{bound}."
        ]

    def as_json(self) -> dict[str, Any]:
        split = asdict(self.labels.split)
        return {"preset": self.preset, "shape": self.labels.shape, "split": split, "notes": self.notes()}


@dataclass(frozen=True)
class Training(Result):
    validation: Errors
    ensemble: Errors
    """Of the teachers' mean, on the held-out networks."""
    teachers: tuple[Curve, ...]
    student: Curve | None

    @property
    def weights(self) -> Path:
        return self.folder / FILE

    def notes(self) -> list[str]:
        ratio = self.held_out.ratio.interval
        if ratio and ratio.value < 1 and ratio.excludes(1):
            return super().notes()
        advice = "No gain is shown on the held-out networks: bake more networks, or run mlptruth sweep."
        return [*super().notes(), advice]

    def as_json(self) -> dict[str, Any]:
        figures = {name: getattr(self, name).as_json() for name in ("held_out", "validation", "ensemble")}
        student = self.student and asdict(self.student)
        curves = {"teachers": list(map(asdict, self.teachers)), "student": student}
        return super().as_json() | {"weights": str(self.weights), **figures, "curves": curves}


@dataclass(frozen=True)
class Fitting:
    ratio: Ratio
    """Of the final MSE on the held-out networks, to that of the preset as it is shipped."""
    held_out: Sequence[str]
    file: Path
    """Holds the fit, or while there are `steps_left`, the fit so far."""
    steps_left: int

    def as_json(self) -> dict[str, Any]:
        ratio, rest = self.ratio.interval, {"file": str(self.file), "steps_left": self.steps_left}
        return {"ratio": ratio and asdict(ratio), "held_out": list(self.held_out), **rest}
