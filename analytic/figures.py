"""Intervals as JSON, in the form that `mlptruth score` uses."""

from __future__ import annotations

from typing import Any

from truth.intervals import Interval


def figures_json(**figures: Interval | None) -> dict[str, Any]:
    """NAME and NAME_interval for each. One network gives no interval."""
    found: dict[str, Any] = {}
    for name, figure in figures.items():
        ends = None if figure is None or figure.low is None else [figure.low, figure.high]
        found |= {name: figure and figure.value, f"{name}_interval": ends}
    return found
