"""Snapshots as one `xarray.Dataset` that reads only the layers that are used."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from truth.snapshot import Snapshot
from truth.variables import DIMENSIONS, ORDERED, PAIR

COPIED = (
    "n_samples",
    "effective_samples",
    "noise_floor",
    "avg_variance",
    "calibrated",
    "weights_sha256",
    "hardware",
)
Source = tuple[Snapshot, int] | None
"""The snapshot that supplies a layer, and the layer's chunk there."""


class _Layers(BackendArray):
    def __init__(self, name: str, sources: Sequence[Source], width: int) -> None:
        self.name, self.sources, self.dtype = name, sources, np.dtype(np.float64)
        self.axis = 1 if DIMENSIONS[name] == ORDERED else 0
        self.shape = (4,) * self.axis + (len(sources),) + (width,) * (len(DIMENSIONS[name]) - self.axis - 1)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> np.ndarray:
        before, wanted, after = key[: self.axis], key[self.axis], key[self.axis + 1 :]
        sources = self.sources[wanted] if isinstance(wanted, slice) else [self.sources[wanted]]
        values = np.full((*self.shape[: self.axis], len(sources), *self.shape[self.axis + 1 :]), np.nan)
        present = [(place, *source) for place, source in enumerate(sources) if source]
        for _, items in groupby(present, lambda item: (item[1].path, item[2] - item[0])):  # runs of chunks
            (place, snapshot, chunk), *rest = items
            run = (slice(None),) * self.axis + (slice(place, place + len(rest) + 1),)
            values[run] = snapshot.read(self.name, slice(chunk, chunk + len(rest) + 1))
        return values[(*before, slice(None) if isinstance(wanted, slice) else 0, *after)]


def dataset_of(name: str, record: dict[str, Any], snapshots: Sequence[Snapshot]) -> xarray.Dataset:
    """`snapshots` come most precise first. Each variable's attributes describe the one that it comes from."""
    depth, width = len(record["sizes"]) - 1, max(record["sizes"][1:])
    pair_layers = sorted({layer for snapshot in snapshots for layer in snapshot.attributes["pair_layers"]})
    variables = {}
    for variable, dimensions in DIMENSIONS.items():
        holders = [snapshot for snapshot in snapshots if variable in snapshot.arrays]
        if not holders:
            continue
        sources: dict[int, Source] = {}
        for snapshot in reversed(holders):
            layers = snapshot.attributes["pair_layers" if dimensions == PAIR else "layers"]
            sources |= {
                layer: (snapshot, chunk if dimensions == PAIR else layer)
                for chunk, layer in enumerate(layers)
            }
        wanted = pair_layers if dimensions == PAIR else range(depth)
        lazy = indexing.LazilyIndexedArray(_Layers(variable, [sources.get(layer) for layer in wanted], width))
        variables[variable] = xarray.Variable(dimensions, lazy, _attributes(holders[0]))

    coordinates = {
        "layer": range(depth),
        "neuron": range(width),
        "order": range(1, 5),
        "pair_layer": pair_layers,
    }
    used = {dimension for variable in variables.values() for dimension in variable.dims}
    attributes = {"name": name, "width": width, "depth": depth, "sizes": record["sizes"]}
    attributes |= {"mlp_seed": record["mlp_seed"]} if record["mlp_seed"] is not None else {}
    return xarray.Dataset(
        variables,
        {dimension: np.array(values) for dimension, values in coordinates.items() if dimension in used},
        attributes | _attributes(snapshots[0]),
    )


def _attributes(snapshot: Snapshot) -> dict[str, Any]:
    stored = snapshot.attributes
    attributes = {name: stored[name] for name in (*COPIED, "versions") if name in stored}
    attributes |= {
        name: value for name, value in stored.get("origin", {}).items() if name in ("mlp_name", "split")
    }
    spec = stored.get("spec", {})
    return attributes | spec | {"spec": spec, "key": snapshot.key}
