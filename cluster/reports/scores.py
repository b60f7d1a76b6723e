"""What `score` found, as a document."""

from __future__ import annotations

from itertools import pairwise, zip_longest

import numpy as np

from cluster.reports import charts, costs
from cluster.reports.document import Chart, Document, Section, Table, cell, partial_mark
from cluster.reports.widths import sections_of
from truth.intervals import Interval
from truth.scoring.comparisons import Comparison
from truth.scoring.results import Scores

ALL_PAIRS_UP_TO = 4
"""With more methods, a terminal shows only the neighbours in the ranking."""
TERMS = """\
The final MSE is the mean squared error of the last layer's means. The noise floor is the truth's own.
B is the budget. The adjusted score is the final MSE times the share of B spent, or a tenth if that is more.
A pair's figure is the first method's error over the second's: significant if its interval excludes 1."""


def document_of(scores: Scores, per_layer: bool = False) -> Document:
    shown = len(scores.ranking) <= ALL_PAIRS_UP_TO
    near = [it for it in scores.comparisons if shown or (it.method, it.baseline) in pairwise(scores.ranking)]
    sections = [
        Section("Methods", [_methods(scores)]),
        Section("Pairs", [_pairs(near)]),
        Section("Error against FLOPs", [_against_flops(scores)], page_only=True),
        Section("Error by layer", [_by_layer(scores)]),
        Section("Error by neuron state", _by_state(scores)),
        Section("Other pairs", [_pairs([it for it in scores.comparisons if it not in near])], page_only=True),
        Section("FLOPs by operation", [costs.bills(scores)]),
        Section("Time limits", [costs.times(scores)]),
        Section("MSE of each layer", [_layers(scores)], page_only=not per_layer),
        Section("Terms", [TERMS], page_only=True),
    ]
    if scores.by:
        sections = [*(part for sweep in scores.sweeps for part in sections_of(sweep)), *sections[-2:]]
    return Document(f"Scores on {scores.store}", _summary(scores), sections, scores.notes())


def _summary(scores: Scores) -> str:
    shapes = ", ".join(dict.fromkeys(it.shape for it in sorted(scores.targets, key=lambda it: it.sizes)))
    budget = f"B = {scores.budget:.3g} FLOPs" if scores.budget else "each shape's own budget"
    repeats = f", {scores.repeats} repeats" * (scores.repeats > 1)
    return partial_mark(len(scores.targets), scores.unfinished) + (
        f"{len(scores.targets)} network(s) of {shapes}{repeats}, {budget}. The truth's noise floor, "
        f"{'' if scores.calibrated else 'at most '}{scores.noise_floor:.1e}, is taken out. "
        "Intervals are 95%, over networks."
    )


def _methods(scores: Scores) -> Table:
    rows, uneven = [], len({frozenset(own.names) for own in scores.methods.values()}) > 1
    for name in scores.ranking:
        own = scores.methods[name]
        figures = [_brief(figure, ".2e") for figure in (own.adjusted, own.final_mse, own.flops)]
        figures[:0] = [str(len(own.networks))] * uneven
        share = own.flops.value / scores.budget if own.flops and scores.budget else None
        rows.append([name, *figures, cell(share, ".3f"), _brief(own.seconds, ".2f"), str(own.failures)])
    header = ["method", *["networks"] * uneven, "adjusted", "final MSE", "FLOPs", "of B", "seconds", "failed"]
    return Table(header, rows, "Ranked on the networks that all ran on, if there are any:" * uneven)


def _pairs(pairs: list[Comparison]) -> Table:
    rows = [
        [f"{pair.method} / {pair.baseline}", cell(pair.adjusted, ""), str(pair.final_mse), pair.verdict]
        for pair in pairs
    ]
    if all(adjusted == final for _, adjusted, final, _ in rows):  # as when none spends over a tenth of B
        return Table(["pair", "final MSE, and adjusted", "verdict"], [[row[0], *row[2:]] for row in rows])
    return Table(["pair", "adjusted", "final MSE", "verdict"], rows)


def _layers(scores: Scores) -> Table:
    columns = [scores.methods[name].layer_mse for name in scores.ranking]
    rows = [
        [str(layer), *(_brief(figure, ".2e") for figure in figures)]
        for layer, figures in enumerate(zip_longest(*columns))
        if any(figures)
    ]
    return Table(["layer", *scores.ranking], rows)


def _brief(figure: Interval | None, spec: str) -> str:
    """An interval that rounds to one number is shown as that number."""
    if figure and cell(figure.low, spec) == cell(figure.high, spec):
        return format(figure.value, spec)
    return cell(figure, spec)


def _against_flops(scores: Scores) -> Chart | str:
    billed = {name: own.flops.value for name, own in scores.methods.items() if own.flops and own.flops.value}
    if not billed:
        return "No method has a FLOP count."
    series = {
        name: {billed[name]: own.final_mse} if name in billed else {} for name, own in scores.methods.items()
    }
    ends, guides = (min(billed.values()) / 2, max(billed.values()) * 2), {}
    # A floor that is far below would squeeze the methods together.
    if any(own.final_mse.value <= 100 * scores.noise_floor for own in scores.methods.values()):
        guides["truth's noise floor"] = dict.fromkeys(ends, Interval(scores.noise_floor))
    costs = [t.sampling_cost for t in scores.targets if t.sampling_cost]
    if len(costs) == len(scores.targets):
        guides["plain sampling"] = {flops: Interval(float(np.mean(costs)) / flops) for flops in ends}
    return Chart(
        lambda: charts.curves(series, "FLOPs", "final MSE", log_x=True, guides=guides),
        "Final-layer MSE against billed FLOPs. Above a tenth of the budget, methods on a line parallel to "
        "plain sampling have the same adjusted score. A method without FLOPs, or under the noise floor, "
        "has no mark.",
    )


def _by_layer(scores: Scores) -> Chart:
    # Float32 rounding is all that is left of an exact layer, and would stretch the axis.
    series = {
        name: {
            i: mse for i, mse in enumerate(own.layer_mse) if mse and mse.value > 1e-6 * own.final_mse.value
        }
        for name, own in scores.methods.items()
    }
    return Chart(
        lambda: charts.curves(series, "layer", "MSE"),
        "Each layer's MSE, with its interval. Layers that are exact, under the noise floor or not in the "
        "truth have no mark.",
    )


def _by_state(scores: Scores) -> list[Chart]:
    rows = {name: shares for name in scores.ranking if (shares := scores.methods[name].error_shares)}
    neurons = scores.neuron_shares
    caption = (
        "A last-layer neuron is dead if its pre-activation's mean is under -2 deviations, on over 2, "
        "and in the band otherwise."
    )
    return [Chart(lambda: charts.error_shares(rows, neurons), caption)] if neurons else []
