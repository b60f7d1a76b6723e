"""The front page of a served store."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from matplotlib.figure import Figure

from cluster.commands.info import BOUND_NOTE, HEADER, cells_of, provenance_of
from cluster.reports import page
from truth.store.summary import summarise
from truth.store.tree import Store

MAX_SERIES = 8
"""Beyond this many shapes, the plot does not tell them apart."""


def store_page(store: Store) -> str:
    """It shows the store's name, and not where it lies."""
    rows = summarise(store)
    begun = [row for row in rows if row["n_samples"]]
    finished = sum(row["progress"] == 1 for row in rows)
    blocks = [
        page.paragraph(
            f"{len({row['name'] for row in rows}):,} network(s), {sum(row['n_samples'] for row in rows):.3g} "
            f"samples; {finished:,} of {len(rows):,} reference(s) finished, "
            f"as of {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC."
        ),
        page.paragraph("In Python, truth.open(ADDRESS)[NETWORK] reads from this page's address."),
    ]
    if plotted := [row for row in begun if row["noise_floor"]]:
        caption = "Each reference's noise floor: the mean squared standard error of its final layer's means."
        blocks += [page.heading("Noise floors"), page.picture(_noise_floors(plotted), caption)]
    blocks += [page.heading("Networks"), page.table(HEADER, map(cells_of, rows))]
    blocks += [page.paragraph(BOUND_NOTE)] * any(not row["calibrated"] for row in begun)
    blocks += map(page.paragraph, provenance_of(rows))
    return page.page(f"mlptruth: {store.storage.location.rstrip('/').rpartition('/')[2]}", blocks)


def _noise_floors(rows: list[dict[str, Any]]) -> Figure:
    series: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        series.setdefault(f"{row['width']}x{row['depth']}", []).append(row)
    figure = Figure(figsize=(7.5, 3.6))
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="samples", ylabel="final MSE")
    for shape, members in (series if len(series) <= MAX_SERIES else {"all shapes": rows}).items():
        points = ([row[name] for row in members] for name in ("n_samples", "noise_floor"))
        axes.plot(*points, "o", label=shape, alpha=0.6, rasterized=len(rows) > 500)
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure
