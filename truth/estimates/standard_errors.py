"""Standard errors from a total. Three parts add in squares.

The spread between groups of batches has many degrees of freedom, but where the batches of a round
are negatively correlated it overstates the variance, by a factor that is nearly the same across a
layer. Once enough rounds pin that factor down, it is applied. Until then the errors are upper bounds.

An event that was seen once or never leaves little or no spread, so one more is allowed for, of the
size that the pilot's probes found. And the arithmetic's rounding does not average out.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sampling.kernels.rounding import BAND
from sampling.moments import ACTIVE, PAIR_ORDERS, POST, PRE, Table
from sampling.sums import Sums
from truth.estimates.total import Total

ORDERS = np.arange(1, 5)[:, None, None]
FEW_EVENTS = 64
RADIUS_ERROR, CANCELLATION = 2.0**-23, 2.0**-47
"""Relative errors: of a mean that lies far from the origin, and of each power of it in the sums."""


def calibration_rounds(total: Total) -> int:
    """A layer's errors move together: a round has about one degree of freedom for each hundred neurons."""
    return min(max(8192 // min(total.sizes[1:]), 8), 32) if total.layout.correlated else 0


def is_calibrated(total: Total) -> bool:
    return total.rounds >= calibration_rounds(total)


def standard_errors(total: Total) -> Table:
    """In the places of a table of cumulants."""
    pooled = total.pooled()
    spread, floor = _spread(total, pooled), np.hypot(_unseen(total, pooled), rounding_errors(pooled))
    errors = {"neuron": np.hypot(spread["neuron"], floor)}
    if layers := list(total.spec.pair_layers):
        errors["pair"] = np.hypot(spread["pair"], pair_floors(floor[PRE, layers]))
    return errors


def pair_floors(floor: np.ndarray, slices: Sequence[int] = range(len(PAIR_ORDERS))) -> np.ndarray:
    """What a `floor` under the errors of z's four cumulants puts under those of these `slices`."""
    orders = [PAIR_ORDERS[index] for index in slices]
    down = np.array([floor[a + b - 1] ** (a / (a + b)) for a, b in orders])
    across = np.array([floor[a + b - 1] ** (b / (a + b)) for a, b in orders])
    return down[..., :, None] * across[..., None, :]


def final_mse(total: Total) -> float:
    """The mean squared standard error of the last layer's means: the reference's noise floor."""
    return sum(final_mse_parts(total))


def final_mse_parts(total: Total) -> tuple[float, float, float]:
    """The parts that fall as one over the samples, as the square of that, and not at all."""
    if len(total.sizes) == 2:
        return 0.0, 0.0, 0.0
    last = total.last_layer_means()
    pooled = last.pooled()
    parts = (_spread(last, pooled)["neuron"], _unseen(last, pooled), rounding_errors(pooled))
    spread, unseen, rounding = (float(np.mean(part[0, 0, : total.sizes[-1]] ** 2)) for part in parts)
    return spread, unseen, rounding


def _spread(total: Total, pooled: Sums) -> Table:
    layout = total.layout
    closed = total.rounds * layout.round_batches
    errors = {}
    for family, scatter in pooled.scatter.items():
        variance = in_rounds = np.maximum(scatter, 0) / pooled.degrees
        if layout.correlated and is_calibrated(total):
            between_rounds = total.round_scatter[family] / (total.rounds - 1) * layout.round_batches
            in_rounds = _calibrated(variance, between_rounds, total.rounds - 1)
        errors[family] = np.sqrt(in_rounds * closed + variance * (pooled.batches - closed)) / pooled.batches
    return errors


def _calibrated(between_groups: np.ndarray, between_rounds: np.ndarray, degrees: int) -> np.ndarray:
    """The groups' variance times its layer's factor, unless a value's own rounds show that to be too low.

    No value counts for more in the factor than the layer's upper decile, so a large one cannot set it.
    """
    groups, rounds = (it.reshape(*it.shape[:2], -1) for it in (between_groups, between_rounds))
    factor = np.ones(groups.shape[:2])
    for layer in np.ndindex(factor.shape):
        if (varies := groups[layer] > 0).any():
            own = groups[layer][varies]
            weights = np.minimum(own, np.quantile(own, 0.9, method="lower"))
            factor[layer] = np.average(rounds[layer][varies] / own, weights=weights)
    pooled = (factor[..., None] * groups).reshape(between_groups.shape)
    return np.maximum(pooled, between_rounds / (1 + 3 * np.sqrt(2 / degrees)))


def _unseen(total: Total, pooled: Sums) -> np.ndarray:
    """For the neuron family. A rare crossing is allowed two events, since they have no margin of size."""
    if (scales := total.scales) is None:
        return np.zeros_like(pooled.moments["neuron"])
    moments = pooled.moments["neuron"]
    active = moments[-1] / pooled.batches
    rare = np.minimum(active, 1 - active) * pooled.exact_points < FEW_EVENTS
    post = np.hypot(scales.post_event**ORDERS / total.samples, scales.firing**ORDERS / pooled.exact_points)
    events = [*post, *scales.pre_event**ORDERS / total.samples, 2 * rare / pooled.exact_points]
    return np.array(events[: len(moments)])


def rounding_errors(pooled: Sums) -> np.ndarray:
    """For the neuron family."""
    moments = pooled.moments["neuron"] / pooled.batches
    errors = np.zeros_like(moments)
    if (scales := pooled.scales) is None:
        return errors
    if len(moments) > ACTIVE:
        errors[ACTIVE] = np.maximum(BAND * (scales.rounding > 0), scales.miscounted)
    for rows, rounding in ((POST, scales.post_rounding), (PRE, scales.rounding))[
        : 1 + (len(moments) > ACTIVE)
    ]:
        mean, square = moments[rows][:2]
        orders, size = ORDERS[: len(moments[rows])], np.sqrt(np.abs(square))
        error = rounding + RADIUS_ERROR * np.abs(mean)
        deviation = np.sqrt(np.abs(square - mean * mean))
        errors[rows] = orders * error * (deviation + error) ** (orders - 1) + CANCELLATION * size**orders
    return errors
