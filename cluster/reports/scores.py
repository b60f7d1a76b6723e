"""The page of ``mlptruth score --report``."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from cluster.reports import charts, page
from cluster.reports.score_tables import layers_table, methods_table, pairs_table, summary
from truth.intervals import Interval
from truth.scoring.results import Scores


def score_page(scores: Scores) -> str:
    methods, pairs, layers = methods_table(scores), pairs_table(scores, every=True), layers_table(scores)
    blocks = [page.paragraph(summary(scores)), *map(page.notice, scores.notes())]
    blocks += [page.heading("Methods"), page.table(methods.header, methods.rows)]
    blocks += [page.heading("Error against FLOPs"), _against_flops(scores)]
    blocks += [page.heading("Error by layer"), _by_layer(scores)]
    if scores.neuron_shares:
        blocks += [page.heading("Error by neuron state"), _by_state(scores, scores.neuron_shares)]
    if pairs.rows:
        blocks += [page.heading("Pairs"), page.table(pairs.header, pairs.rows)]
    blocks += [page.heading("MSE of each layer"), page.table(layers.header, layers.rows)]
    return page.page(f"Scores on {scores.store}", blocks)


def _against_flops(scores: Scores) -> page.Block:
    billed = {name: own.flops.value for name, own in scores.methods.items() if own.flops and own.flops.value}
    if not billed:
        return page.paragraph("No method has a FLOP count.")
    series = [
        charts.Series(name, [billed[name]], [own.final_mse])
        if name in billed
        else charts.Series(name, [], [])
        for name, own in scores.methods.items()
    ]
    ends = [min(billed.values()) / 2, max(billed.values()) * 2]
    guides = [charts.Series("truth's noise floor", ends, [Interval(scores.noise_floor)] * 2)]
    if all(target.variance for target in scores.targets):
        costs = [
            t.variance * sum(2 * a * b for a, b in pairwise(t.sizes)) for t in scores.targets if t.variance
        ]
        guides.append(
            charts.Series("plain sampling", ends, [Interval(float(np.mean(costs)) / x) for x in ends])
        )
    figure = charts.curves(series, "FLOPs", "final MSE", log_x=True, guides=guides[_floor_is_far(scores) :])
    return page.picture(
        figure,
        "Final-layer MSE against billed FLOPs. Above a tenth of the budget, methods on a line parallel to "
        "plain sampling have the same adjusted score. A method without FLOPs, or under the noise floor, "
        "has no mark.",
    )


def _floor_is_far(scores: Scores) -> bool:
    """Drawing it would then squeeze the methods together."""
    return all(own.final_mse.value > 100 * scores.noise_floor for own in scores.methods.values())


def _by_layer(scores: Scores) -> page.Block:
    series = []
    for name, own in scores.methods.items():
        # Float32 rounding is all that is left of an exact layer, and would stretch the axis.
        shown = {
            i: mse for i, mse in enumerate(own.layer_mse) if mse and mse.value > 1e-6 * own.final_mse.value
        }
        series.append(charts.Series(name, list(shown), list(shown.values())))
    return page.picture(
        charts.curves(series, "layer", "MSE"),
        "Each layer's MSE, with its interval. Layers that are exact, under the noise floor or not in the "
        "truth have no mark.",
    )


def _by_state(scores: Scores, neurons: dict[str, float]) -> page.Block:
    rows = {name: shares for name in scores.ranking if (shares := scores.methods[name].error_shares)}
    return page.picture(
        charts.stacked_shares(rows | {"(share of neurons)": neurons}, "share of the final MSE"),
        "A last-layer neuron is dead if its pre-activation's mean is under -2 deviations, on over 2, "
        "and in the band otherwise.",
    )
