"""One replicate's truth in memory, and as an engine would hold it, which may be for input on the sphere.

Without biases z(r u) = r z(u), and a Gaussian's radius r is independent of its direction u. So a raw
moment of order p is E[r^p] times the sphere's. Cumulants do not scale so simply: they go through raw moments.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.special

from analytic.experiments.channels import SLICES, Anatomy
from analytic.frames import to_frame
from analytic.portable.engine import mean_radius, tilt
from analytic.portable.settings import Settings
from analytic.portable.state import Pre
from sampling import Network, UserError
from sampling.moments import (
    ACTIVE,
    NEURON_ORDERS,
    PRE,
    broadcast_pairs,
    neuron_cumulants,
    pair_terms,
    shift_neurons,
)
from sampling.portable.namespace import NumpyNamespace
from truth.reference import Reference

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


@dataclass(frozen=True)
class Oracle:
    """Plain arrays, so that it can go to a worker that cannot reach the store."""

    name: str
    weights_sha256: str
    inputs: int
    means: np.ndarray
    """(depth, width), for Gaussian input whatever `layers` are for: the reference that scores."""
    layers: Sequence[Values]

    @classmethod
    def read(
        cls, reference: Reference, slice_layers: Iterable[int] = (), precision: str = "float64"
    ) -> Oracle:
        """The means, any cumulants, and the slices of `slice_layers`, which are held in `precision`."""
        sizes, means = reference.attrs["sizes"], reference.read("means")
        stacks = {"mean": means}
        if "pre_cumulants" in reference.variables:
            stacks |= dict(zip(CUMULANTS, reference.read("pre_cumulants"), strict=True))
        layers = [
            {name: stack[layer, :width] for name, stack in stacks.items()}
            for layer, width in enumerate(sizes[1:])
        ]
        for layer in slice_layers:
            square, at = (0, *(slice(sizes[layer + 1]),) * 2), reference.pair_layers.index(layer)
            for name in SLICES:
                layers[layer][name] = reference.read(name, slice(at, at + 1))[square].astype(precision)
        return cls(reference.name, reference.attrs["weights_sha256"], sizes[0], means, layers)

    def for_engine(self, network: Network, settings: Anatomy) -> Oracle:
        """For the input that the engine carries its state for. The network must be the one that was baked."""
        if network.sha256 != self.weights_sha256:
            raise UserError(
                f"the oracle {self.name} is for other weights (digest {self.weights_sha256[:12]}, "
                f"and these have {network.sha256[:12]}): bake these weights, or use the oracle's network"
            )
        if not settings.sphere:
            return self
        factors = 1 / radius_moments(self.inputs)
        return replace(self, layers=[rescaled(values, factors) for values in self.layers])

    def at_tap(self, channel: str, layer: int) -> np.ndarray:
        true = self.layers[layer][channel]
        return np.maximum(true, 0) if channel == "variance" else true

    def in_frame(self, channel: str, pre: Pre, settings: Anatomy) -> np.ndarray:
        """What the engine's own array would be if it were right: sorted, cut, scaled and folded like it."""
        values = self.layers[pre.frame.layer]
        true = to_frame(pre.frame, channel, values[channel])
        if channel == "variance":
            return np.maximum(true, 0)
        if channel == "k21" and isinstance(settings, Settings) and settings.folds:
            # The part of k31 that the engine does not fold still reaches the rectifier by itself.
            folded = to_frame(pre.frame, "k31", values["k31"]) - (0 if pre.k31 is None else pre.k31)
            xp, kept = NumpyNamespace(np, scipy.special, pre.mean.dtype.name), len(true)
            true += tilt(xp, settings, pre.mean[:kept], pre.variance[:kept])[:, None] * folded / 3
        if channel in SLICES:
            np.fill_diagonal(true, 0)
        return true
