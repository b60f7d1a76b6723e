"""A network's snapshots as one set of variables, each layer from the most precise source that has it.

A source is an import, a bake, or a pool of bakes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from typing import Any

import numpy as np

from truth.estimates.pooled import Run, pooled
from truth.store.pools import figures, poolable, weight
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
    "versions",
)
Sources = Sequence[tuple[int, Sequence[Snapshot]]]
"""Each layer, and the snapshots that supply it together."""


@dataclass(frozen=True)
class Variable:
    name: str
    sources: Sources
    width: int
    activations: Sequence[str]
    attrs: dict[str, Any]
    """They describe the most precise source that has the variable."""

    @property
    def axis(self) -> int:
        """That of the layers."""
        return chunk_axis(self.name)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        sizes = {"order": 4, "layer": len(self.sources), "pair_layer": len(self.sources)}
        return tuple(sizes.get(dimension, self.width) for dimension in DIMENSIONS[self.name])

    def read(self, layers: slice = slice(None)) -> np.ndarray:
        """Layers that no snapshot has are NaN."""
        sources, axis = self.sources[layers], self.axis
        values = np.full((*self.shape[:axis], len(sources), *self.shape[axis + 1 :]), np.nan)

        def offsets(place: int) -> list[tuple[Snapshot, int]]:
            """The same throughout a run of chunks."""
            layer, pool = sources[place]
            pairs = DIMENSIONS[self.name] == PAIR
            return [
                (it, (it.attributes["pair_layers"].index(layer) if pairs else layer) - place) for it in pool
            ]

        for pool, group in groupby(range(len(sources)), offsets):
            places = list(group)
            start, stop, held = places[0], places[-1] + 1, [sources[place][0] for place in places]
            if runs := [Run(it, slice(start + offset, stop + offset), held) for it, offset in pool]:
                values[(slice(None),) * axis + (slice(start, stop),)] = pooled(
                    self.name, runs, self.activations
                )
        return values


@dataclass(frozen=True)
class Reference:
    """What an `xarray.Dataset` is made from. Commands read it as it is, since xarray is slow to import."""

    name: str
    attrs: dict[str, Any]
    variables: Mapping[str, Variable]
    pair_layers: list[int]

    @classmethod
    def of(
        cls, name: str, record: dict[str, Any], snapshots: Sequence[Snapshot], pool: bool = False
    ) -> Reference:
        """`snapshots` come most precise first. With `pool`, the bakes among them count together."""
        depth, width = len(record["sizes"]) - 1, max(record["sizes"][1:])
        activations = record.get("activations", ["relu"] * depth)
        pair_layers = sorted({layer for it in snapshots for layer in it.attributes["pair_layers"]})

        @cache
        def best(places: tuple[int, ...]) -> list[Snapshot]:
            holders = [snapshots[place] for place in places]
            sources = [[it] for it in holders if not (pool and "spec" in it.attributes)]
            return min(filter(None, [poolable(holders) * pool, *sources]), key=imprecision, default=[])

        @cache
        def supply(places: tuple[int, ...], pairs: bool) -> tuple[Sources, dict[str, Any]]:
            """Of a variable that the snapshots at these `places` have."""
            held, layers = ("pair_layers", pair_layers) if pairs else ("layers", range(depth))
            sources = [
                (layer, best(tuple(it for it in places if layer in snapshots[it].attributes[held])))
                for layer in layers
            ]
            distinct = {id(source): source for _, source in sources if source}.values()
            return sources, _attributes(min(distinct, key=imprecision, default=best(places)))

        variables = {}
        for variable, dimensions in DIMENSIONS.items():
            if places := tuple(place for place, it in enumerate(snapshots) if variable in it.arrays):
                sources, attributes = supply(places, dimensions == PAIR)
                variables[variable] = Variable(variable, sources, width, activations, attributes)
        attributes = {"name": name, "width": width, "depth": depth, "sizes": record["sizes"]}
        attributes["activations"] = ",".join(activations)
        if record["mlp_seed"] is not None:  # WhestBench's name for it stands for its own network of that seed
            attributes["seed" if "activations" in record else "mlp_seed"] = record["mlp_seed"]
        attributes |= _attributes(best(tuple(range(len(snapshots)))))
        for snapshot in snapshots:  # a more precise bake leaves the data set's seed as it is
            if "estimator_seed" in (origin := snapshot.attributes.get("origin", {})):
                attributes.setdefault("estimator_seed", origin["estimator_seed"])
        return cls(name, attributes, variables, pair_layers)

    def read(self, variable: str, layers: slice = slice(None)) -> np.ndarray:
        return self.variables[variable].read(layers)


def is_doubtful(snapshot: Snapshot) -> bool:
    """An import whose means were far from the network's own, whatever precision it claims."""
    return not snapshot.attributes.get("plausible", True)


def imprecision(source: Sequence[Snapshot]) -> tuple[bool, bool, float]:
    stored = source[0].attributes
    partial = stored["layers"][-1] + 1 < stored["arrays"]["means"]["shape"][0]
    return is_doubtful(source[0]), partial, -sum(weight(it.attributes) for it in source)


def _attributes(source: Sequence[Snapshot]) -> dict[str, Any]:
    stored = figures([it.attributes for it in source])
    attributes = {name: stored[name] for name in COPIED if name in stored}
    attributes |= {
        name: value
        for name, value in stored.get("origin", {}).items()
        if name in ("mlp_id", "mlp_name", "split")
    }
    spec = stored.get("spec", {})
    return attributes | spec | {"spec": spec, "key": source[0].key, "pooled": [it.key for it in source]}
