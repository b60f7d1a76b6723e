"""An injection's summary and tables as text, for the terminal and for the page."""

from __future__ import annotations

from analytic.experiments.channels import layers_text
from analytic.experiments.oracles.comparison import Comparison
from analytic.experiments.oracles.results import Injections, Row
from cluster.commands.output import Table
from cluster.runtime.stopping import partial_mark
from truth.intervals import Interval
from truth.neuron_states import STATES

NAMED_NETWORKS = 3
"""With this few, an interval says little, so each network's own ratio is shown too."""


def summary(result: Injections) -> str:
    return partial_mark(len(result.replicates), result.unfinished) + (
        f"{result.preset} on {len(result.replicates)} network(s): injected from one replicate, scored on the "
        f"other, and swapped. Its own final MSE is {result.baseline.final_mse:.2e}. The references' noise, "
        f"{result.reference_noise:.1e}, and the oracles' are taken out. Intervals are 95%, over networks."
    )


def ratios_table(result: Injections) -> Table:
    few = 1 < len(result.replicates) <= NAMED_NETWORKS
    header = [
        "channels",
        "layers",
        "ratio",
        "by network" if few else "lower on",
        "with oracle noise",
        "final MSE",
    ]
    rows = [
        [
            *labels(row),
            ratio_text(row.ratio.interval) + f" (damped on {len(row.damped_on)})" * bool(row.damped_on),
            ", ".join(_number(it, ".3f") for it in row.network_ratios.values())
            if few
            else f"{row.ratio.lower} of {row.ratio.networks}",
            ratio_text((bound := row.ratio_with_oracle_noise.interval) and Interval(bound.value)),
            f"{row.final_mse.value:.2e}",
            _shares(row.error_shares),
        ]
        for row in [result.baseline, *result.rows]
    ]
    rows[0][2:5] = ["", "", ""]
    return Table([*header, " / ".join(STATES)], rows)


def comparisons_table(result: Injections) -> Table:
    """Each channel's relative error, a layer a row."""
    channels = list(dict.fromkeys(it.channel for it in result.comparisons))
    cells = {
        (it.channel, it.layer): _number(it.error.value if it.error else None) for it in result.comparisons
    }
    layers = sorted({it.layer for it in result.comparisons})
    rows = [[str(layer), *(cells.get((channel, layer), "-") for channel in channels)] for layer in layers]
    return Table(["layer", *channels], rows)


def channel_table(comparisons: list[Comparison]) -> Table:
    rows = [
        [
            str(it.layer),
            "-" if it.error is None else f"{it.error:.2g}",
            *map(_number, it.error_by_state.values()),
            _number(it.slope, ".4f"),
            _number(it.noise),
        ]
        for it in comparisons
    ]
    return Table(["layer", "relative error", *STATES, "slope", "a replicate's noise"], rows)


def labels(row: Row) -> list[str]:
    return [",".join(row.plan.channels), layers_text(row.plan.layers)] if row.plan else ["(none)", ""]


def ratio_text(ratio: Interval | None) -> str:
    return "-" if ratio is None else f"x{ratio:.3f}"


def _shares(shares: dict[str, float]) -> str:
    return " / ".join(f"{share:.0%}" for share in shares.values())


def _number(value: float | None, spec: str = ".2g") -> str:
    return "-" if value is None else format(value, spec)
