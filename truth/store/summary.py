"""What a store holds, from its markers alone."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from truth.store.nodes import DamagedError
from truth.store.pools import figures, poolable, weight
from truth.store.pulses import Pulse, running
from truth.store.requests import progress, remembered
from truth.store.tree import Store

POOLED = ("n_samples", "effective_samples", "noise_floor", "calibrated")
FIGURES = (*POOLED, "rounds", "pair_layers")
PROVENANCE = (
    "spec",
    "origin",
    "weights_sha256",
    "seconds",
    "kernels",
    "hardware",
    "versions",
    "committed",
)


def summarise(store: Store, names: Iterable[str] | None = None) -> list[dict[str, Any]]:
    """One row for each spec of each network. A spec that has not been begun has no samples."""
    each = store.each(
        partial(_rows, store, running(store.storage)), store.names() if names is None else names
    )
    return [row for rows in each for row in rows]


def summarise_some(location: str, places: list[tuple[str, str]]) -> list[dict[str, Any]]:
    """The rows of these (network, spec key) pairs."""
    wanted = set(places)
    rows = summarise(Store.open(location), dict.fromkeys(name for name, _ in places))
    return [row for row in rows if (row["name"], row["key"]) in wanted]


def _rows(store: Store, baking: Mapping[tuple[str, str], Pulse], name: str) -> list[dict[str, Any]]:
    store = store.ahead(name)
    try:
        record = store.record(name)
    except KeyError:  # a stray file, or a writer is just creating it
        return []
    except DamagedError as error:
        warnings.warn(str(error), stacklevel=2)
        return []
    sizes = record["sizes"]
    network = {"name": name, "width": max(sizes[1:]), "depth": len(sizes) - 1}
    network["mlp_seed"] = None if "activations" in record else record["mlp_seed"]
    network["activations"] = record.get("activations", ["relu"] * network["depth"])
    keys, rows = store.keys(name), []
    snapshots = list(filter(None, (store.latest(name, key) for key in keys)))
    pool = sorted(poolable(snapshots), key=lambda it: -weight(it.attributes))
    together = figures([it.attributes for it in pool]) if len(pool) > 1 else None
    pooled = together and {field: together[field] for field in POOLED} | {"keys": [it.key for it in pool]}
    for key in keys:
        stored = next((it.attributes for it in snapshots if it.key == key), {"n_samples": 0})
        shown = {field: stored.get(field) for field in (*FIGURES, *PROVENANCE)}
        request = remembered(store, name, key, snapshots)
        share = progress(request, key, snapshots)
        pulse = baking.get((name, key)) if share < 1 else None
        standing = {
            "goal": request,
            "progress": share,
            "state": "running" if pulse else "finished" if share == 1 else "stopped",
            "rate": pulse and pulse.rate,
            "seconds_left": pulse and pulse.seconds_left,
        }
        rows.append({**network, "key": key, **shown, **standing, "pooled": pooled})
    return rows
