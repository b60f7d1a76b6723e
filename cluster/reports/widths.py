"""A width sweep, as sections of the scores' document."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cluster.reports import charts
from cluster.reports.document import Chart, Section, Table, cell
from truth.intervals import Interval
from truth.scoring.widths import WidthSweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def sections_of(sweep: WidthSweep) -> list[Section]:
    against_width = Chart(
        lambda: _against_width(sweep),
        "Final-layer MSE with its interval. The legend has each fitted exponent.",
    )
    against_flops = Chart(
        lambda: _against_flops(sweep),
        "A method has a mark for each width, the narrowest on the left. It beats plain sampling where a mark "
        "lies under that width's line.",
    )
    return [
        Section(f"Error against width: {sweep.title}", [_exponents(sweep), against_width, _errors(sweep)]),
        Section(f"Error against FLOPs: {sweep.title}", [against_flops], page_only=True),
    ]


def _errors(sweep: WidthSweep) -> Table:
    rows = [
        [
            name,
            str(width),
            str(len(own.networks)),
            cell(own.final_mse, ".2e"),
            cell(own.flops and own.flops.value, ".2e"),
            cell(sweep.sampling_mse(name, width), ".2e"),
        ]
        for name, trend in sweep.methods.items()
        for width, own in trend.widths.items()
    ]
    header = ["method", "width", "networks", "final MSE", "FLOPs", "sampling at those FLOPs"]
    return Table(header, rows, labels=2)


def _exponents(sweep: WidthSweep) -> Table:
    rows = [
        [name, cell(trend.exponent, ".2f"), cell(trend.flops_exponent, ".2f")]
        for name, trend in sweep.methods.items()
    ]
    return Table(["method", "exponent in width", "exponent in FLOPs"], rows, f"{sweep.title}:")


def _against_width(sweep: WidthSweep) -> Figure:
    series = {
        name + (f": {trend.exponent:.2f}" if trend.exponent else ""): {
            width: own.final_mse for width, own in trend.widths.items()
        }
        for name, trend in sweep.methods.items()
    }
    figure = charts.curves(series, "width", "final MSE", log_x=True)
    figure.axes[0].set_xticks(list(sweep.targets), list(map(str, sweep.targets)))
    figure.axes[0].set_xticks([], minor=True)
    return figure


def _against_flops(sweep: WidthSweep) -> Figure:
    series = {
        name: {
            own.flops.value: own.final_mse for own in trend.widths.values() if own.flops and own.flops.value
        }
        for name, trend in sweep.methods.items()
    }
    guides = {}
    for width in (min(sweep.targets), max(sweep.targets)):
        scores = [trend.widths[width] for trend in sweep.methods.values() if width in trend.widths]
        spent = [own.flops.value for own in scores if own.flops and own.flops.value]
        if spent and (cost := sweep.sampling_cost(width)):
            ends = (min(spent) / 2, max(spent) * 2)
            guides[f"plain sampling, width {width}"] = {flops: Interval(cost / flops) for flops in ends}
    return charts.curves(series, "FLOPs", "final MSE", log_x=True, guides=guides)
