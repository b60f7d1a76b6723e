"""What an error-budget experiment found."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from truth.intervals import Interval, figures_json, mean_interval


@dataclass(frozen=True)
class Line:
    """A row of a table: what was done, and figures over networks. A figure is None where it is undefined."""

    labels: dict[str, str | float]
    figures: dict[str, Interval | None]
    by_network: list[float]
    """The first figure for each network."""

    @classmethod
    def of(cls, values: np.ndarray, name: str = "added_mse", /, **labels: str | float) -> Line:
        return cls(labels, {name: mean_interval(values)}, values.tolist())

    def beside(self, **figures: Interval | None) -> Line:
        return replace(self, figures=self.figures | figures)

    def as_json(self) -> dict[str, Any]:
        return self.labels | figures_json(**self.figures) | {"by_network": self.by_network}


@dataclass(frozen=True)
class Conclusions:
    rows: list[Line]
    summary: list[Line]


@dataclass(frozen=True)
class Budget:
    experiment: str
    settings: dict[str, Any]
    """The experiment's, with its defaults filled in."""
    description: str
    preset: str
    networks: list[str]
    rows: list[Line]
    summary: list[Line]
    notes: list[str]
    unfinished: int = 0
    """The networks that were left when the job was stopped."""

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {
            name: list(map(Line.as_json, getattr(self, name))) for name in ("rows", "summary")
        }
