"""What `budget` found, as a document."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby

from analytic.experiments.budgets.results import Budget, Line
from cluster.reports import charts
from cluster.reports.document import Chart, Document, Section, Table, cell, partial_mark
from truth.intervals import Interval

COLUMNS = {
    "added_mse": ("added MSE", ".2e"),
    "added_mse_gated": ("added MSE, gated", ".2e"),
    "coefficient": ("added MSE / sigma^2", ".3g"),
    "exponent": ("fitted exponent", ".3f"),
    "sensitivity": ("per layer, over the first window's", ".3g"),
    "sum_of_windows": ("sum of the windows", ".2e"),
    "gain": ("gain from gating", ".3g"),
}


def document_of(result: Budget) -> Document:
    more = f" and {len(result.networks) - 1} more" * (len(result.networks) > 1)
    summary = partial_mark(len(result.networks), result.unfinished) + (
        f"{result.preset} on {result.networks[0]}{more}: {result.description}. "
        "The added MSE is the last layer's, from the undisturbed estimate. Intervals are 95%, over networks."
    )
    sections = [Section("Runs", [_chart(result), _table(result.rows)])]
    if result.summary:
        sections.append(Section("Summary", [_table(result.summary)]))
    return Document(f"Error budget of {result.preset}: {result.experiment}", summary, sections, result.notes)


def _table(lines: Sequence[Line]) -> Table:
    def cells(line: Line) -> dict[str, str]:
        found = {
            name: label if isinstance(label, str) else f"{label:g}" for name, label in line.labels.items()
        }
        for name, figure in line.figures.items():
            title, spec = COLUMNS[name]
            found[title] = cell(figure, spec)
            if len(line.by_network) > 1:
                found.setdefault(
                    "range of networks", f"{min(line.by_network):{spec}} to {max(line.by_network):{spec}}"
                )
        return found

    return Table(
        list(cells(lines[0])), [list(cells(line).values()) for line in lines], labels=len(lines[0].labels)
    )


def _chart(result: Budget) -> Chart:
    def points(lines: Iterable[Line], x: str, y: str = "added_mse") -> dict[float, Interval]:
        return {float(line.labels[x]): figure for line in lines if (figure := line.figures[y])}

    rows = result.rows
    match result.experiment:
        case "noise":
            channels = groupby(rows, lambda line: str(line.labels["channel"]))
            curves = {channel: points(lines, "sigma") for channel, lines in channels}
            draw = partial(charts.curves, curves, "sigma", "added MSE", log_x=True)
            caption = (
                "Added MSE against the noise's size. A slope of two means that the engine responds linearly."
            )
        case "window":
            windows = {
                f"layers {line.labels['layers']}": it for line in rows if (it := line.figures["sensitivity"])
            }
            draw = partial(charts.ranges, windows, "added MSE per layer, over the first window's", mark=1)
            caption = "How much more a layer's noise costs in each window than in the first."
        case "truncation":
            curves = {"every layer": points(rows, "rank"), "gated": points(rows, "rank", "added_mse_gated")}
            draw = partial(charts.curves, curves, "rank", "added MSE")
            caption = "Added MSE when old sources are read at low rank in every layer, or only in the gate's."
        case _:
            draw = partial(charts.curves, {"closure": points(rows, "age")}, "age", "added MSE")
            caption = "Added MSE when the sources older than each age are folded into their slices."
    return Chart(draw, caption)
