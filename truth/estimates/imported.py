"""Truth from elsewhere as a snapshot. Where it comes without error bars, they are those of plain sampling."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sampling.gaussian import activate
from sampling.network import Network
from truth.store.snapshot import Contents

PILOT_POINTS = 2048
RARE = 16
"""A neuron that left its level fewer times in the pilot gets its variance from its mean instead."""
ROUNDING = 1e-6
"""Of the pilot's float32 means, relative to their size."""
FAR = 25
"""Means whose squared distance from the pilot's is this many times its variance are another network's."""


@dataclass(frozen=True)
class Source:
    """One network's truth as a file gives it."""

    network: Network
    n_samples: int
    arrays: dict[str, np.ndarray]
    """Variables in the store's shapes, with NaN for the layers that are absent. `means_se` is optional."""
    known: dict[str, Any] = field(default_factory=dict)
    """Attributes that the file states: `avg_variance`, `weights_sha256`, `calibrated`, `pair_layers`,
    and `layer_noise`, each layer's mean squared standard error."""
    origin: dict[str, Any] = field(default_factory=dict)
    """Its labels there: `mlp_name`, and in a data set `split`, `mlp_id`, `mlp_seed`, `estimator_seed`."""

    @property
    def key(self) -> str:
        """The same truth always gets the same key, so importing it twice stores it once."""
        digest = hashlib.sha256(json.dumps([self.n_samples, self.origin], sort_keys=True).encode())
        for name in sorted(self.arrays):
            digest.update(np.ascontiguousarray(self.arrays[name]).data)
        return f"imported-{digest.hexdigest()[:12]}"


def far_from_its_own(name: str) -> str:
    return f"the means given for {name} are far from its own: check the seed, layer and activations"


def contents_of_source(source: Source) -> Contents:
    network, arrays, known = source.network.unloaded(), dict(source.arrays), dict(source.known)
    means = arrays["means"]
    layers = np.flatnonzero(np.isfinite(means[:, 0])).tolist()
    last = layers[-1]
    # Only a file that states its errors and its weights' digest, as an export does, is taken at its word.
    if "means_se" not in arrays or not {"avg_variance", "weights_sha256"} <= known.keys():
        pilot_means, variances, events = _pilot(network, means, source.n_samples)
        distance = np.nanmean((pilot_means - means)[layers] ** 2)
        scatter = variances * (1 / PILOT_POINTS + 1 / source.n_samples) + (ROUNDING * pilot_means) ** 2
        known["plausible"] = bool(distance <= FAR * np.nanmean(scatter[layers]))
        known.setdefault("avg_variance", float(np.nanmean(variances[last])))
        stated = {last: known["avg_variance"]}
        stated |= dict(enumerate(source.n_samples * np.array(known.pop("layer_noise", ()))))
        for layer, variance in stated.items():
            variances[layer] *= variance / (np.nanmean(variances[layer]) or 1)
        # As in a bake, a neuron that never fired is allowed one event of its own scale.
        errors = np.where(variances > 0, np.sqrt(variances / source.n_samples), events / source.n_samples)
        arrays.setdefault("means_se", np.where(np.isnan(means), np.nan, errors))
    noise = float(np.nanmean(arrays["means_se"][last] ** 2))
    attributes = {
        "n_samples": source.n_samples,
        "effective_samples": known["avg_variance"] / noise if noise else float(source.n_samples),
        "noise_floor": noise,
        "calibrated": True,
        "layers": layers,
        "pair_layers": [],
        "weights_sha256": known.get("weights_sha256") or network.sha256,
        "origin": source.origin,
    }
    return Contents(source.n_samples, arrays, attributes | known)


def _pilot(network: Network, given: np.ndarray, samples: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each neuron's mean, its variance and the size of a rare event, from a short plain run. NaN pads."""
    means, variances, events = np.full((3, *given.shape), np.nan)
    unseen = np.zeros(network.sizes[0])  # the variance of the inputs that are too rare for this run
    rng = np.random.default_rng(int(network.sha256, 16))
    points = rng.standard_normal((PILOT_POINTS, network.sizes[0]), dtype=np.float32)
    for layer, (before, after) in enumerate(network.forward(points)):
        neurons, name = (layer, slice(after.shape[1])), network.activations[layer]
        passed_on = unseen @ np.square(network.weights[layer], dtype=np.float64)
        deviation = np.sqrt(_moments(before)[1] + passed_on)
        step = np.abs(activate(name, deviation / 2) - activate(name, -deviation / 2))
        # A neuron that seldom leaves its level does so by about a step: half a deviation, for a ReLU.
        level = np.sort(after[: 2 * RARE + 1], axis=0)[RARE]
        rare = np.count_nonzero(np.abs(after - level) > step / 100, axis=0) < RARE
        means[neurons], seen = _moments(after)
        tail = np.fmax(np.abs(given[neurons] - level), 0) * step
        variances[neurons], events[neurons] = np.where(rare, tail, seen), 2 * step
        unseen = rare * np.maximum(tail, 4 * step**2 / samples)
    return means, variances, events


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance in float64, several times as fast as NumPy's own."""
    wide = values.astype(np.float64)
    wide -= (mean := np.ones(len(wide)) @ wide / len(wide))
    return mean, np.einsum("ij,ij->j", wide, wide) / len(wide)
