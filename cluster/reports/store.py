"""What a store holds, as a document: for `info`, after a bake or an import, and as a served page."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from cluster.reports import charts
from cluster.reports.document import Chart, Document, Section, Table
from cluster.runtime.progress import duration
from truth.store.removal import Removed

HEADER = ["network", "samples", "effective", "final MSE", "error bar"]
BOUND_NOTE = "< marks an upper bound: there are too few rounds to calibrate the error bars."
TERMS = """\
A reference is one network's Monte Carlo statistics, and its spec says how they were sampled.
The effective samples are the independent points that would give the same error.
The final MSE is the reference's own error in the last layer's means, and the error bar is its root."""
MAX_SERIES = 8
"""Beyond this many shapes, the plot does not tell them apart."""

Summary = dict[str, Any]
"""Of one reference, from `truth.store.summary`."""


def document_of(rows: list[Summary], provenance: bool = False) -> Document:
    """A table for each spec. Every import has a key of its own, so those share one."""
    groups, imports = defaultdict(list), []
    for row in rows:
        if row["key"].startswith("imported-"):
            imports.append([row["name"], row["key"], *_figures(row)])
        else:
            groups[row["key"]].append(
                [row["name"], *_figures(row), f"{int(100 * row['progress'])}%", row["state"]]
            )
    parts: list[str | Table] = [
        Table([*HEADER, "progress", "state"], own, f"spec {key}") for key, own in sorted(groups.items())
    ]
    pools = {row["name"]: row["pooled"] for row in rows if row["pooled"]}
    pooled = [[name, *_figures(pool), str(len(pool["keys"]))] for name, pool in pools.items()]
    parts.append(Table([*HEADER, "bakes"], pooled, "pooled, as readers get them"))
    parts.append(Table(["network", "spec", *HEADER[1:]], imports, labels=2))
    parts += [BOUND_NOTE] * any(row["n_samples"] and not row["calibrated"] for row in rows)
    parts += [_activations(rows)] * provenance
    parts += ["\n".join(_provenance(rows))] * provenance
    return Document(
        "", "", [Section("Noise floors", _noise_floors(rows)), Section("Networks", parts)], _unfinished(rows)
    )


def _unfinished(rows: list[Summary]) -> list[str]:
    """A line for each running bake, and one for all that is stopped."""
    notes = []
    bakes = Counter((row["rate"], row["seconds_left"]) for row in rows if row["state"] == "running")
    for (rate, seconds), count in bakes.items():
        pace = f"{rate:.3g} samples/s, {duration(seconds)} left" if rate else "just started"
        notes.append(f"Running: {count:,} reference(s), {pace}.")
    if stopped := sum(row["state"] == "stopped" and bool(row["goal"]) for row in rows):
        notes.append(f"Stopped: {stopped:,} reference(s). To finish them: mlptruth bake STORE")
    return notes


def removal_document(items: Sequence[Removed]) -> Document:
    rows = []
    for item in items:
        rows += [[item.name, key, f"{samples:,}"] for key, samples in item.samples.items()]
        rows += [[item.name, "its stored weights", ""]] * item.weights
        rows += [[item.name, "", ""]] * (not item.samples and not item.weights)
    return Document("", "", [Section("Networks", [Table(["network", "spec", "samples"], rows, labels=2)])])


def front_page(location: str, rows: list[Summary]) -> Document:
    """It shows the store's name, and not where it lies."""
    summary = (
        f"{len({row['name'] for row in rows}):,} network(s), {sum(row['n_samples'] for row in rows):.3g} "
        f"samples; {sum(row['progress'] == 1 for row in rows):,} of {len(rows):,} reference(s) finished, "
        f"as of {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC. "
        "In Python, truth.open(ADDRESS)[NETWORK] reads from this page's address."
    )
    title = f"mlptruth: {location.rstrip('/').rpartition('/')[2]}"
    held = document_of(rows, provenance=True)
    return replace(held, title=title, summary=summary, sections=[*held.sections, Section("Terms", [TERMS])])


def _figures(row: Summary) -> list[str]:
    figures = ["", "", ""]
    if row["n_samples"]:
        bound, noise = "" if row["calibrated"] else "<", row["noise_floor"]
        figures = [f"{row['effective_samples']:.3g}", f"{bound}{noise:.2e}", f"{bound}{noise**0.5:.1e}"]
    return [f"{row['n_samples']:,}", *figures]


def _activations(rows: list[Summary]) -> Table:
    """Of the networks that have others than ReLU, as in ``gelu x2, linear``."""
    described = {}
    for row in rows:
        if set(row["activations"]) != {"relu"}:
            runs = (
                f"{name} x{len(list(run))}".removesuffix(" x1") for name, run in groupby(row["activations"])
            )
            described[row["name"]] = ", ".join(runs)
    return Table(["network", "activations"], list(described.items()))


def _provenance(rows: list[Summary]) -> list[str]:
    found = {
        "Hardware": {item for row in rows for item in row["hardware"] or ()},
        "Kernels": {item for row in rows for item in row["kernels"] or ()},
        "Versions": {f"{name} {number}" for row in rows for name, number in (row["versions"] or {}).items()},
    }
    return [f"{label}: {', '.join(sorted(values))}" for label, values in found.items() if values]


def _noise_floors(rows: list[Summary]) -> list[Chart]:
    points = defaultdict(list)
    many = len({(row["width"], row["depth"]) for row in rows}) > MAX_SERIES
    for row in rows:
        if row["n_samples"] and row["noise_floor"]:
            shape = "all shapes" if many else f"{row['width']}x{row['depth']}"
            points[shape].append((row["n_samples"], row["noise_floor"]))
    caption = "Each reference's noise floor: the mean squared standard error of its final layer's means."
    return [Chart(lambda: charts.scatter(points, "samples", "final MSE"), caption)] if points else []
