"""mlptruth info"""

from __future__ import annotations

from typing import Any

from cluster.commands.options import Json, StorePath, print_json, print_table


def command(store: StorePath, json: Json = False) -> None:
    """List a store's networks with their samples, noise floors, progress and provenance."""
    from truth.store import Store
    from truth.summary import summarise

    rows = summarise(Store.open(store))
    if json:
        print_json({"store": store, "networks": rows})
        return
    print_references(rows)
    for label, values in {
        "Hardware": {item for row in rows for item in row["hardware"] or ()},
        "Kernels": {item for row in rows for item in row["kernels"] or ()},
        "Versions": {f"{name} {number}" for row in rows for name, number in (row["versions"] or {}).items()},
    }.items():
        if values:
            print(f"{label}: {', '.join(sorted(values))}")


def rows_of(store: str, places: list[tuple[str, str]]) -> list[dict[str, Any]]:
    """The rows of `info` for some (network, spec key) pairs."""
    from truth.store import Store
    from truth.summary import summarise

    wanted = set(places)
    rows = summarise(Store.open(store), list(dict.fromkeys(name for name, _ in places)))
    return [row for row in rows if (row["name"], row["key"]) in wanted]


def print_references(rows: list[dict[str, Any]]) -> None:
    def cells(row: dict[str, Any]) -> list[str]:
        figures = ["", "", ""]
        if row["n_samples"]:
            bound = "" if row["calibrated"] else "<"
            noise = row["noise_floor"]
            figures = [f"{row['effective_samples']:.3g}", f"{bound}{noise:.2e}", f"{bound}{noise**0.5:.1e}"]
        return [row["name"], row["key"], f"{row['n_samples']:,}", *figures, f"{row['progress']:.0%}"]

    header = ["network", "spec", "samples", "effective", "final MSE", "error bar", "progress"]
    print_table(header, list(map(cells, rows)))
    if any(row["n_samples"] and not row["calibrated"] for row in rows):
        print("< marks an upper bound: there are too few rounds to calibrate the error bars.")
