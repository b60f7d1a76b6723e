"""Dead, band and always-on neurons, by their saturation: the pre-activation's mean over its deviation."""

from __future__ import annotations

from collections import deque

import numpy as np

from sampling.network import Network

STATES = ("dead", "band", "on")
EDGE = 2.0
"""The band holds saturations from -2 to 2, as in Yoo's write-up."""
PILOT_POINTS = 1024


def saturation(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """From the first two `pre_cumulants`. A constant neuron is dead or on."""
    deviation = np.sqrt(np.maximum(variance, 0))
    constant = np.where(mean > 0, np.inf, -np.inf)
    return np.divide(mean, deviation, out=constant, where=deviation > 0)


def sampled_saturation(network: Network) -> np.ndarray:
    """The last layer's, to about 0.05, for truth that has only means."""
    points = np.random.default_rng(0).standard_normal((PILOT_POINTS, network.sizes[0]), dtype=np.float32)
    ((before, _),) = deque(network.forward(points), maxlen=1)
    return saturation(before.mean(axis=0, dtype=np.float64), before.var(axis=0, dtype=np.float64))


def split_by_state(values: np.ndarray, saturations: np.ndarray) -> np.ndarray:
    """The parts of the mean of one layer's `values` that lie in each of `STATES`."""
    states = (saturations >= -EDGE).astype(int) + (saturations > EDGE)
    return np.bincount(states, weights=values, minlength=len(STATES)) / len(values)


def shares(parts: np.ndarray) -> dict[str, float]:
    """Each state's share of the total of `parts`, (networks, states). A negative total counts as zero."""
    totals = np.maximum(np.sum(parts, axis=0), 0)
    return dict(zip(STATES, (totals / (totals.sum() or 1)).tolist(), strict=True))
