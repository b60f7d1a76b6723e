"""A network's snapshots as one set of variables, each layer from the most precise snapshot that has it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from truth.store.snapshot import Snapshot
from truth.variables import DIMENSIONS, PAIR, chunk_axis

COPIED = (
    "n_samples",
    "effective_samples",
    "noise_floor",
    "avg_variance",
    "calibrated",
    "weights_sha256",
    "hardware",
)


@dataclass(frozen=True)
class Variable:
    name: str
    sources: Sequence[tuple[Snapshot, int] | None]
    """For each layer, the snapshot that supplies it and its chunk there."""
    width: int
    attrs: dict[str, Any]
    """They describe the most precise snapshot that has the variable."""

    @property
    def axis(self) -> int:
        """That of the layers."""
        return chunk_axis(self.name)

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = {"order": 4, "layer": len(self.sources), "pair_layer": len(self.sources)}
        return tuple(sizes.get(dimension, self.width) for dimension in DIMENSIONS[self.name])

    def read(self, layers: slice = slice(None)) -> np.ndarray:
        """Layers that no snapshot has are NaN."""
        sources, axis = self.sources[layers], self.axis
        values = np.full((*self.shape[:axis], len(sources), *self.shape[axis + 1 :]), np.nan)
        present = [(place, *source) for place, source in enumerate(sources) if source]
        for _, items in groupby(present, lambda item: (item[1].path, item[2] - item[0])):  # runs of chunks
            (place, snapshot, chunk), *rest = items
            run = (slice(None),) * axis + (slice(place, place + len(rest) + 1),)
            values[run] = snapshot.read(self.name, slice(chunk, chunk + len(rest) + 1))
        return values


@dataclass(frozen=True)
class Reference:
    """What an `xarray.Dataset` is made from. Commands read it as it is, since xarray is slow to import."""

    name: str
    attrs: dict[str, Any]
    variables: Mapping[str, Variable]
    pair_layers: list[int]

    @classmethod
    def of(cls, name: str, record: dict[str, Any], snapshots: Sequence[Snapshot]) -> Reference:
        """`snapshots` come most precise first."""
        depth, width = len(record["sizes"]) - 1, max(record["sizes"][1:])
        pair_layers = sorted({layer for it in snapshots for layer in it.attributes["pair_layers"]})
        variables = {}
        for variable, dimensions in DIMENSIONS.items():
            if holders := [snapshot for snapshot in snapshots if variable in snapshot.arrays]:
                pairs = dimensions == PAIR
                sources = {
                    layer: (snapshot, chunk if pairs else layer)
                    for snapshot in reversed(holders)
                    for chunk, layer in enumerate(snapshot.attributes["pair_layers" if pairs else "layers"])
                }
                wanted = [sources.get(layer) for layer in (pair_layers if pairs else range(depth))]
                variables[variable] = Variable(variable, wanted, width, _attributes(holders[0]))
        attributes = {"name": name, "width": width, "depth": depth, "sizes": record["sizes"]}
        attributes["activations"] = ",".join(record.get("activations", ["relu"] * depth))
        if record["mlp_seed"] is not None:  # WhestBench's name for it stands for its own network of that seed
            attributes["seed" if "activations" in record else "mlp_seed"] = record["mlp_seed"]
        return cls(name, attributes | _attributes(snapshots[0]), variables, pair_layers)

    def read(self, variable: str, layers: slice = slice(None)) -> np.ndarray:
        return self.variables[variable].read(layers)


def _attributes(snapshot: Snapshot) -> dict[str, Any]:
    stored = snapshot.attributes
    attributes = {name: stored[name] for name in (*COPIED, "versions") if name in stored}
    attributes |= {
        name: value for name, value in stored.get("origin", {}).items() if name in ("mlp_name", "split")
    }
    spec = stored.get("spec", {})
    return attributes | spec | {"spec": spec, "key": snapshot.key}
