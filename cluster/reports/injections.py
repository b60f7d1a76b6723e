"""What `inject` found, as a document."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby

from analytic.experiments.channels import layers_text
from analytic.experiments.oracles.comparison import ChannelError
from analytic.experiments.oracles.results import Injections
from cluster.reports import charts
from cluster.reports.document import Chart, Document, Section, Table, cell, partial_mark
from truth.intervals import Interval
from truth.neuron_states import STATES

NAMED_NETWORKS = 3
"""With this few, an interval says little, so each network's own ratio is shown too."""
SMALLEST = 1e-4
"""Of a chart's largest value. What is smaller is exact or rounding, and would stretch the axis."""


def document_of(result: Injections, compare: bool = False) -> Document:
    summary = partial_mark(len(result.replicates), result.unfinished) + (
        f"{result.preset} on {len(result.replicates)} network(s): injected from one replicate, scored on the "
        f"other, and swapped. Its own final MSE is {result.baseline.final_mse:.2e}. The references' noise, "
        f"{result.reference_noise:.1e}, and the oracles' are taken out. Intervals are 95%, over networks."
    )
    channels = {name: list(own) for name, own in groupby(result.comparisons, lambda it: it.channel)}
    sections = [
        Section("Final MSE with the truth injected", [*_ratios_chart(result), _ratios(result)]),
        Section("Error by layer", [_by_layer(result)]),
        Section("Error by neuron state", [_by_state(result)]),
    ]
    if channels:
        title = "The engine's own values against the truth"
        sections.append(Section(title, _against_truth(channels), page_only=not compare))
    for name, own in channels.items():
        sections.append(Section(f"{name}, layer by layer", [_channel(own)], page_only=True))
    return Document(
        f"The truth of {result.store}, injected into {result.preset}", summary, sections, result.notes
    )


def _ratios(result: Injections) -> Table:
    few = 1 < len(result.replicates) <= NAMED_NETWORKS
    rows = []
    for row in [result.baseline, *result.rows]:
        ratio, bound = row.ratio, row.ratio_with_oracle_noise.interval
        each = ", ".join(cell(it, ".3f") for it in row.network_ratios.values())
        cells = ["(none)", "", "", "", ""]
        if row.plan:
            cells = [
                ",".join(row.plan.channels),
                layers_text(row.plan.layers),
                _times(ratio.interval) + f" (damped on {len(row.damped_on)})" * bool(row.damped_on),
                each if few else f"{ratio.lower} of {ratio.networks}",
                _times(bound and bound.value),
            ]
        shares = " / ".join(f"{share:.0%}" for share in row.error_shares.values())
        rows.append([*cells, f"{row.final_mse.value:.2e}", shares])
    header = ["channels", "layers", "ratio", "by network" if few else "lower on", "with oracle noise"]
    return Table([*header, "final MSE", " / ".join(STATES)], rows, labels=2)


def _times(ratio: Interval | float | None) -> str:
    return "-" if ratio is None else f"x{ratio:.3f}"


def _channel(comparisons: list[ChannelError]) -> Table:
    rows = [
        [
            str(it.layer),
            *(cell(error, ".2g") for error in (it.error, *it.error_by_state.values())),
            cell(it.slope, ".4f"),
            cell(it.noise, ".2g"),
        ]
        for it in comparisons
    ]
    return Table(["layer", "relative error", *STATES, "slope", "a replicate's noise"], rows)


def _ratios_chart(result: Injections) -> list[Chart]:
    rows = {str(row.plan): it for row in result.rows if (it := row.ratio.interval) and it.value > SMALLEST}
    caption = (
        "The final MSE with each injection over that without. "
        "A ratio that is lost in the noise, or to damping, has no row."
    )
    return [Chart(lambda: charts.ranges(rows, "ratio of final MSEs", mark=1), caption)] if rows else []


def _by_layer(result: Injections) -> Chart:
    rows = [result.baseline, *result.rows][: len(charts.COLOURS)]
    errors = {str(row.plan or "no injection"): dict(enumerate(row.layer_mse)) for row in rows}
    cut = f" Only the first {len(rows) - 1} injections are drawn." * (len(rows) <= len(result.rows))
    caption = f"Each layer's MSE. Layers that are exact or lost in the noise have no mark.{cut}"
    return _curves(errors, "MSE", caption, bands=len(rows) < 4)


def _by_state(result: Injections) -> Chart:
    rows = {str(row.plan or "no injection"): row.error_shares for row in [result.baseline, *result.rows]}
    return Chart(
        lambda: charts.error_shares(rows, result.neuron_shares),
        "Where the error that is left lies. A last-layer neuron is dead if the engine puts its "
        "pre-activation's mean under -2 deviations, on over 2, and in the band otherwise.",
    )


def _against_truth(channels: Mapping[str, list[ChannelError]]) -> list[Chart | Table]:
    errors = {name: {it.layer: it.error for it in own if it.error} for name, own in channels.items()}
    rows = [
        [str(layer), *(f"{own[layer].value:.2g}" if layer in own else "-" for own in errors.values())]
        for layer in sorted({it.layer for own in channels.values() for it in own})
    ]
    meaning = "The engine's own values: the root mean square of their error, over that of the truth."
    caption = (
        "Each channel's relative error, without the replicates' noise. "
        "The truth is converted to the preset's input and folded as the preset folds."
    )
    return [_curves(errors, "relative error", caption, bands=False), Table(["layer", *errors], rows, meaning)]


def _curves(curves: Mapping[str, Mapping[int, Interval]], label: str, caption: str, bands: bool) -> Chart:
    shown = {}
    for name, points in curves.items():
        floor = SMALLEST * max([0, *(point.value for point in points.values())])
        shown[name] = {x: y if bands else Interval(y.value) for x, y in points.items() if y.value > floor}
    return Chart(lambda: charts.curves(shown, "layer", label), caption)
