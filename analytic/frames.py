"""Between the engine's frame (sorted, cut and rescaled) and the network's own neurons and units."""

from __future__ import annotations

import numpy as np

from analytic.portable.state import Frame

ORDERS = {
    "mean": (1,),
    "variance": (2,),
    "k3": (3,),
    "k4": (4,),
    "cov": (1, 1),
    "k21": (2, 1),
    "k31": (3, 1),
    "k22": (2, 2),
}
"""For each statistic, how often the neuron of each axis appears in it."""


def to_network(frame: Frame, name: str, values: np.ndarray, width: int) -> np.ndarray:
    """A statistic in float64, in the network's order and units. Entries that were cut are NaN."""
    order = _order(frame, width)[: len(values)]
    result = np.full((width,) * values.ndim, np.nan)
    result[np.ix_(*(order,) * values.ndim)] = values * _units(frame, name, len(values))
    return result


def to_frame(frame: Frame, name: str, values: np.ndarray) -> np.ndarray:
    """The inverse of `to_network`, in float64. A slice keeps the diagonal that it is given."""
    order = _order(frame, len(values))[: frame.layout.kept if values.ndim == 2 else None]
    return values[np.ix_(*(order,) * values.ndim)] / _units(frame, name, len(order))


def _order(frame: Frame, width: int) -> np.ndarray:
    return np.arange(width) if frame.order is None else np.asarray(frame.order)


def _units(frame: Frame, name: str, count: int) -> np.ndarray:
    unit = frame.scale * (
        np.ones(count) if frame.unit is None else np.asarray(frame.unit[:count], np.float64)
    )
    powers = [unit**power for power in ORDERS[name]]
    return powers[0] if len(powers) == 1 else np.outer(*powers)
