"""One replicate's truth in memory, and as an engine would hold it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import scipy.special

from analytic.experiments.channels import SLICES
from analytic.experiments.oracles.sphere import CUMULANTS, Values, radius_moments, rescaled
from analytic.frames import to_frame
from analytic.portable.engine import tilt
from analytic.portable.settings import Settings
from analytic.portable.state import Pre
from sampling import Network, UserError
from sampling.portable.namespace import NumpyNamespace

if TYPE_CHECKING:
    import xarray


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
        cls, dataset: xarray.Dataset, slice_layers: Iterable[int] = (), precision: str = "float64"
    ) -> Oracle:
        """The means, any cumulants, and the slices of `slice_layers`, which are held in `precision`."""
        sizes, means = dataset.attrs["sizes"], dataset["means"].values
        stacks = {"mean": means}
        if "pre_cumulants" in dataset:
            stacks |= dict(zip(CUMULANTS, dataset["pre_cumulants"].values, strict=True))
        layers = [
            {name: stack[layer, :width] for name, stack in stacks.items()}
            for layer, width in enumerate(sizes[1:])
        ]
        for layer in slice_layers:
            square = (slice(sizes[layer + 1]),) * 2
            for name in SLICES:
                layers[layer][name] = dataset[name].sel(pair_layer=layer).values[square].astype(precision)
        return cls(dataset.attrs["name"], dataset.attrs["weights_sha256"], sizes[0], means, layers)

    def for_engine(self, network: Network, settings: Settings) -> Oracle:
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

    def in_frame(self, channel: str, pre: Pre, settings: Settings) -> np.ndarray:
        """What the engine's own array would be if it were right: sorted, cut, scaled and folded like it."""
        values = self.layers[pre.frame.layer]
        true = to_frame(pre.frame, channel, values[channel])
        if channel == "variance":
            return np.maximum(true, 0)
        if channel == "k21" and settings.folds:
            # The part of k31 that the engine does not fold still reaches the rectifier by itself.
            folded = to_frame(pre.frame, "k31", values["k31"]) - (0 if pre.k31 is None else pre.k31)
            xp, kept = NumpyNamespace(np, scipy.special, pre.mean.dtype.name), len(true)
            true += tilt(xp, settings, pre.mean[:kept], pre.variance[:kept])[:, None] * folded / 3
        if channel in SLICES:
            np.fill_diagonal(true, 0)
        return true
