"""What a store holds, from its markers alone."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from truth.store import Store

SHOWN = (
    *(
        "n_samples",
        "effective_samples",
        "noise_floor",
        "calibrated",
        "rounds",
        "pair_layers",
        "weights_sha256",
    ),
    *("goal", "seconds", "kernels", "hardware", "versions", "committed"),
)


def summarise(store: Store, names: Iterable[str] | None = None) -> list[dict[str, Any]]:
    """One row for each spec of each network. A spec that has not been begun has no samples."""
    rows = []
    for name in store.names() if names is None else names:
        try:
            record = store.record(name)
        except KeyError:  # a writer is just creating it
            continue
        sizes = record["sizes"]
        network = {
            "name": name,
            "width": max(sizes[1:]),
            "depth": len(sizes) - 1,
            "mlp_seed": record["mlp_seed"],
        }
        for key in store.keys(name):
            snapshot = store.latest(name, key)
            stored = snapshot.attributes if snapshot else {"n_samples": 0}
            row = (
                network
                | {"key": key, "spec": stored.get("spec")}
                | {field: stored.get(field) for field in SHOWN}
            )
            rows.append(row | {"progress": _progress(stored)})
    return rows


def _progress(stored: dict[str, Any]) -> float:
    """The share of the last goal that has been reached."""
    goal = stored.get("goal", {})
    if goal.get("samples"):
        return min(1.0, stored["n_samples"] / goal["samples"])
    if goal.get("mse") and stored["noise_floor"]:
        return min(1.0, goal["mse"] / stored["noise_floor"])
    return float(stored["n_samples"] > 0)
