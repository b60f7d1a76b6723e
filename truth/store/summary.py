"""What a store holds, from its markers alone."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

from truth.store.nodes import DamagedError
from truth.store.tree import Store

FIGURES = ("n_samples", "effective_samples", "noise_floor", "calibrated", "rounds", "pair_layers")
PROVENANCE = (
    "spec",
    "origin",
    "weights_sha256",
    "goal",
    "seconds",
    "kernels",
    "hardware",
    "versions",
    "committed",
)


def summarise(store: Store, names: Iterable[str] | None = None) -> list[dict[str, Any]]:
    """One row for each spec of each network. A spec that has not been begun has no samples."""
    each = store.each(partial(_rows, store), store.names() if names is None else names)
    return [row for rows in each for row in rows]


def summarise_some(location: str, places: list[tuple[str, str]]) -> list[dict[str, Any]]:
    """The rows of these (network, spec key) pairs."""
    wanted = set(places)
    rows = summarise(Store.open(location), dict.fromkeys(name for name, _ in places))
    return [row for row in rows if (row["name"], row["key"]) in wanted]


def _rows(store: Store, name: str) -> list[dict[str, Any]]:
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
    rows = []
    for key in store.keys(name):
        snapshot = store.latest(name, key)
        stored = snapshot.attributes if snapshot else {"n_samples": 0}
        shown = {field: stored.get(field) for field in (*FIGURES, *PROVENANCE)}
        rows.append({**network, "key": key, **shown, "progress": _progress(stored)})
    return rows


def _progress(stored: dict[str, Any]) -> float:
    """The share of the last goal that has been reached."""
    goal = stored.get("goal", {})
    if goal.get("samples"):
        return min(1.0, stored["n_samples"] / goal["samples"])
    if goal.get("mse") and stored["noise_floor"]:
        return min(1.0, goal["mse"] / stored["noise_floor"])
    return float(stored["n_samples"] > 0)
