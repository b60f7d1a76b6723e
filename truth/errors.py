"""Standard errors from a total.

The spread between groups of batches has many degrees of freedom, but where the batches of a round
are negatively correlated it overstates the variance, by a factor that is nearly the same across a
layer. Once enough rounds pin that factor down, it is applied. Until then the errors are upper bounds.
"""

from __future__ import annotations

import numpy as np

from sampling.moments import NEURON_ORDERS, PAIR_ORDERS, Table
from truth.total import Total, sum_layers


def calibration_rounds(total: Total) -> int:
    """A layer's errors move together: a round has about one degree of freedom for each hundred neurons."""
    return min(max(8192 // min(total.sizes[1:]), 8), 32) if total.layout.correlated else 0


def is_calibrated(total: Total) -> bool:
    return total.rounds >= calibration_rounds(total)


def standard_errors(total: Total) -> Table:
    """In the places of a table of cumulants."""
    pooled, layout = total.pooled(), total.layout
    closed = total.rounds * layout.round_batches
    raw = pooled.mean()["neuron"]
    widths = np.array(total.sizes[-raw.shape[1] :])
    present = np.arange(raw.shape[2]) < widths[:, None]
    spread = np.sqrt(np.sum(np.maximum(raw[1] - raw[0] ** 2, 0) * present, axis=1) / widths)
    errors = {}
    for family, scatter in pooled.scatter.items():
        variance = np.maximum(scatter, 0) / pooled.degrees
        ratio = np.ones(variance.shape[:2])
        if layout.correlated and is_calibrated(total):
            between_rounds = total.round_scatter[family] / (total.rounds - 1) * layout.round_batches
            between_groups = sum_layers(variance)
            np.divide(between_rounds, between_groups, out=ratio, where=between_groups > 0)
        batches = ratio * closed + (pooled.batches - closed)
        # An event too rare to have been seen leaves no spread: allow for one of typical size.
        if family == "neuron":
            floor = spread ** np.array(NEURON_ORDERS[: len(raw)])[:, None]
        else:
            floor = spread[list(total.spec.pair_layers)] ** np.sum(PAIR_ORDERS, axis=1)[:, None]
        each = (...,) + (None,) * (variance.ndim - 2)
        measured = np.sqrt(variance * batches[each]) / pooled.batches
        unseen = measured < 1e-3 * floor[each] / pooled.exact_points
        errors[family] = np.where(unseen, floor[each] / pooled.exact_points, measured)
    return errors


def final_mse(total: Total) -> float:
    """The mean squared standard error of the last layer's means: the reference's noise floor."""
    if len(total.sizes) == 2:
        return 0.0
    return float(np.mean(standard_errors(total.last_layer_means())["neuron"][0, 0, : total.sizes[-1]] ** 2))
