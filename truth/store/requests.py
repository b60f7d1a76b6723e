"""What was last asked of a reference, which its spec's marker remembers, and how much of that is there."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from truth.store.nodes import DamagedError
from truth.store.pools import Noise, companions
from truth.store.snapshot import Snapshot
from truth.store.tree import Store

Request = dict[str, Any]
"""`samples` or `mse`. With `mse`, any `pool` holds the settings of the other bakes that count toward it."""


def remembered(store: Store, name: str, key: str, snapshots: Sequence[Snapshot]) -> Request | None:
    """Where the marker has none, as in a store of release 0.1.0, it is the goal of the last commit."""
    with suppress(DamagedError):
        if "request" in (node := store.node(f"{name}/{key}") or {}):
            return node["request"]
    return next((it.attributes.get("goal") for it in snapshots if it.key == key), None)


def progress(request: Request | None, key: str, snapshots: Sequence[Snapshot]) -> float:
    """The share of `request` that has been reached, given all of the network's current `snapshots`."""
    stored = next((it.attributes for it in snapshots if it.key == key), None)
    if stored is None or request is None:
        return float(stored is not None)
    if request.get("samples"):
        return min(1.0, stored["n_samples"] / request["samples"])
    others = companions(snapshots, key, request.get("pool"))
    noise = Noise.of([stored, *others]).floor if others else stored["noise_floor"]
    return min(1.0, request["mse"] / noise) if noise else 1.0


def exceeds(one: Request | None, other: Request | None) -> bool:
    """Whether it surely asks for more."""
    if not one or not other:
        return bool(one)
    if one.get("samples") and other.get("samples"):
        return one["samples"] > other["samples"]
    return bool(one.get("mse") and other.get("mse") and one["mse"] < other["mse"])
