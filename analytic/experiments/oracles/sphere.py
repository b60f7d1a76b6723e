"""Cumulants under Gaussian input as cumulants under input on the sphere, and back.

Without biases z(r u) = r z(u), and a Gaussian's radius r is independent of its direction u. So a raw
moment of order p is E[r^p] times the sphere's. Cumulants do not scale so simply: they go through raw moments.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from analytic.experiments.channels import SLICES
from analytic.portable.engine import mean_radius
from sampling.moments import (
    ACTIVE,
    NEURON_ORDERS,
    PRE,
    broadcast_pairs,
    neuron_cumulants,
    pair_terms,
    shift_neurons,
)

Values = Mapping[str, np.ndarray]
"""One layer's statistics, by channel. `pre_mean` is the mean of z."""

CUMULANTS = ("pre_mean", "variance", "k3", "k4")


def radius_moments(inputs: int) -> np.ndarray:
    """E[r^p] for p = 0 to 4, where r is the length of a Gaussian input over sqrt(inputs)."""
    mean = mean_radius(inputs)
    return np.array([1, mean, 1, mean * (inputs + 1) / inputs, (inputs + 2) / inputs])


def rescaled(values: Values, factors: Sequence[float] | np.ndarray) -> Values:
    """The statistics whose raw moments of order p are ``factors[p]`` times those of `values`."""
    factors = np.asarray(factors)
    result = {"mean": values["mean"] * factors[1]}
    if "variance" not in values:
        return result
    mean, variance, k3, k4 = (values[name] for name in CUMULANTS)
    # A table has rows for h as well as z. The rows of z stand in for both.
    central = np.array([0 * mean, variance, k3, k4 + 3 * variance**2] * 2)[:, None]
    raw = (
        shift_neurons(np, central, mean[None], mean[None])
        * factors[np.array(NEURON_ORDERS[:ACTIVE]), None, None]
    )
    result |= dict(zip(CUMULANTS, neuron_cumulants(np, raw)[PRE, 0], strict=True))
    if "cov" in values:
        cov, k21, k31, k22 = (values[name].astype(np.float64) for name in SLICES)
        fourth = [k31 + 3 * variance[:, None] * cov, k22 + np.outer(variance, variance) + 2 * cov**2]
        joint, margins = (
            np.array([cov, k21, *fourth])[:, None],
            np.array([mean[None], *central[PRE], *raw[PRE][:3]]),
        )
        slices = pair_terms(*broadcast_pairs(joint, margins), tuple(factors[2:]))[4:]
        result |= {name: it[0].astype(values["cov"].dtype) for name, it in zip(SLICES, slices, strict=True)}
    return result
