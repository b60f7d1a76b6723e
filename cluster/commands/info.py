"""mlptruth info"""

from __future__ import annotations

from typing import Any

from cluster.commands.options import Json, StorePath, print_json
from cluster.commands.output import Table

HEADER = ["network", "spec", "samples", "effective", "final MSE", "error bar", "progress"]
BOUND_NOTE = "< marks an upper bound: there are too few rounds to calibrate the error bars."

Row = dict[str, Any]


def command(store: StorePath, json: Json = False) -> None:
    """List a store's networks with their samples, noise floors, progress and provenance."""
    from truth.store.summary import summarise
    from truth.store.tree import Store

    rows = summarise(Store.open(store))
    if json:
        print_json({"store": store, "networks": rows})
        return
    print_references(rows)
    for line in provenance_of(rows):
        print(line)


def rows_of(store: str, places: list[tuple[str, str]]) -> list[Row]:
    """The rows of `info` for some (network, spec key) pairs."""
    from truth.store.summary import summarise
    from truth.store.tree import Store

    wanted = set(places)
    rows = summarise(Store.open(store), list(dict.fromkeys(name for name, _ in places)))
    return [row for row in rows if (row["name"], row["key"]) in wanted]


def cells_of(row: Row) -> list[str]:
    figures = ["", "", ""]
    if row["n_samples"]:
        bound, noise = "" if row["calibrated"] else "<", row["noise_floor"]
        figures = [f"{row['effective_samples']:.3g}", f"{bound}{noise:.2e}", f"{bound}{noise**0.5:.1e}"]
    return [row["name"], row["key"], f"{row['n_samples']:,}", *figures, f"{int(100 * row['progress'])}%"]


def provenance_of(rows: list[Row]) -> list[str]:
    found = {
        "Hardware": {item for row in rows for item in row["hardware"] or ()},
        "Kernels": {item for row in rows for item in row["kernels"] or ()},
        "Versions": {f"{name} {number}" for row in rows for name, number in (row["versions"] or {}).items()},
    }
    return [f"{label}: {', '.join(sorted(values))}" for label, values in found.items() if values]


def print_references(rows: list[Row]) -> None:
    print(Table(HEADER, list(map(cells_of, rows))))
    if any(row["n_samples"] and not row["calibrated"] for row in rows):
        print(BOUND_NOTE)
