"""The page of ``mlptruth inject --report``."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby

from analytic.experiments.oracles.comparison import Comparison
from analytic.experiments.oracles.results import Injections, Row
from cluster.reports import charts, page
from cluster.reports.injection_tables import channel_table, ratios_table, summary
from truth.intervals import Interval

SMALLEST = 1e-4
"""Of a chart's largest value. What is smaller is exact or rounding, and would stretch the axis."""


def injection_page(result: Injections) -> str:
    ratios = ratios_table(result)
    blocks = [page.paragraph(summary(result)), *map(page.notice, result.notes)]
    blocks += [
        page.heading("Final MSE with the truth injected"),
        *_ratios(result),
        page.table(ratios.header, ratios.rows),
    ]
    blocks += [page.heading("Error by layer"), _by_layer(result)]
    blocks += [page.heading("Error by neuron state"), _by_state(result)]
    channels = {name: list(own) for name, own in groupby(result.comparisons, lambda it: it.channel)}
    if channels:
        blocks += [page.heading("The engine's own values against the truth"), _against_truth(channels)]
    for name, comparisons in channels.items():
        table = channel_table(comparisons)
        blocks += [page.heading(f"{name}, layer by layer"), page.table(table.header, table.rows)]
    return page.page(f"Oracles from {result.store} in {result.preset}", blocks)


def _name(row: Row) -> str:
    return str(row.plan or "no injection")


def _ratios(result: Injections) -> list[page.Block]:
    rows = {_name(row): it for row in result.rows if (it := row.ratio.interval) and it.value > SMALLEST}
    caption = (
        "The final MSE with each injection over that without. "
        "A ratio that is lost in the noise, or to damping, has no row."
    )
    return [page.picture(charts.ranges(rows, "ratio of final MSEs", mark=1), caption)] if rows else []


def _by_layer(result: Injections) -> page.Block:
    rows = [result.baseline, *result.rows][: len(charts.COLOURS)]
    figure = _curves({_name(row): dict(enumerate(row.layer_mse)) for row in rows}, "MSE", bands=len(rows) < 4)
    cut = f" Only the first {len(rows) - 1} injections are drawn." * (len(rows) <= len(result.rows))
    return page.picture(
        figure, f"Each layer's MSE. Layers that are exact or lost in the noise have no mark.{cut}"
    )


def _by_state(result: Injections) -> page.Block:
    rows = {_name(row): row.error_shares for row in [result.baseline, *result.rows]}
    return page.picture(
        charts.stacked_shares(rows | {"(share of neurons)": result.neuron_shares}, "share of the final MSE"),
        "Where the error that is left lies. A last-layer neuron is dead if the engine puts its "
        "pre-activation's mean under -2 deviations, on over 2, and in the band otherwise.",
    )


def _against_truth(channels: Mapping[str, list[Comparison]]) -> page.Block:
    errors = {name: {it.layer: it.error for it in own if it.error} for name, own in channels.items()}
    return page.picture(
        _curves(errors, "relative error", bands=False),
        "The root mean square of the engine's value less the truth, over that of the truth, without the "
        "replicates' noise. The truth is converted to the preset's input and folded as the preset folds.",
    )


def _curves(curves: Mapping[str, Mapping[int, Interval]], label: str, bands: bool) -> charts.Figure:
    series = []
    for name, points in curves.items():
        floor = SMALLEST * max((point.value for point in points.values()), default=0)
        shown = {x: y if bands else Interval(y.value) for x, y in points.items() if y.value > max(floor, 0)}
        series.append(charts.Series(name, list(shown), list(shown.values())))
    return charts.curves(series, "layer", label)
