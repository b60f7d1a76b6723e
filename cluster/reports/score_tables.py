"""A scoring's summary and tables as text, for the terminal and for the page."""

from __future__ import annotations

from itertools import pairwise

from cluster.commands.output import Table
from cluster.runtime.stopping import partial_mark
from truth.intervals import Interval
from truth.scoring.results import Scores

ALL_PAIRS_UP_TO = 4


def summary(scores: Scores) -> str:
    shapes = ", ".join(sorted({target.shape for target in scores.targets}))
    budget = f"B = {scores.budget:.3g} FLOPs" if scores.budget else "each shape's own budget"
    repeats = f", {scores.repeats} repeats" * (scores.repeats > 1)
    return partial_mark(len(scores.targets), scores.unfinished) + (
        f"{len(scores.targets)} network(s) of {shapes}{repeats}, {budget}. The truth's noise floor, "
        f"{'' if scores.calibrated else 'at most '}{scores.noise_floor:.1e}, is taken out. "
        "Intervals are 95%, over networks."
    )


def methods_table(scores: Scores) -> Table:
    rows = []
    for name in scores.ranking:
        own = scores.methods[name]
        errors = [_cell(own.adjusted, ".2e"), _cell(own.final_mse, ".2e")]
        share = f"{own.flops.value / scores.budget:.3f}" if own.flops and scores.budget else "-"
        rows.append(
            [name, *errors, _cell(own.flops, ".2e"), share, _cell(own.seconds, ".2f"), str(own.failures)]
        )
    return Table(["method", "adjusted", "final MSE", "FLOPs", "of B", "seconds", "failed"], rows)


def pairs_table(scores: Scores, every: bool = False) -> Table:
    """With many methods, only the neighbours in the ranking unless `every` pair is wanted."""
    every = every or len(scores.ranking) <= ALL_PAIRS_UP_TO
    neighbours = set(pairwise(scores.ranking))
    rows = [
        [f"{pair.method} / {pair.baseline}", str(pair.adjusted or "-"), str(pair.final_mse), pair.verdict]
        for pair in scores.comparisons
        if every or (pair.method, pair.baseline) in neighbours
    ]
    return Table(["pair", "adjusted", "final MSE", "verdict"], rows)


def layers_table(scores: Scores) -> Table:
    columns = [scores.methods[name].layer_mse for name in scores.ranking]
    rows = [
        [str(layer), *(_cell(figure, ".2e") for figure in figures)]
        for layer, figures in enumerate(zip(*columns, strict=True))
        if any(figures)
    ]
    return Table(["layer", *scores.ranking], rows)


def _cell(figure: Interval | None, spec: str) -> str:
    """An interval that rounds to one number is shown as that number."""
    if figure is None:
        return "-"
    narrow = figure.low is None or format(figure.low, spec) == format(figure.high, spec)
    return format(figure.value if narrow else figure, spec)
