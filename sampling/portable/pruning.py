"""A forward pass that gives rarely firing neurons fewer points, and their mean so far in place of the rest.

Points come in pieces of growing size. A neuron that sees a share f of them adds a variance in proportion
to E[h^2] / f and a cost in proportion to f, so it stays while its E[h^2] is above a bar that rises as f^2.
In the last layer relu(z) = z + relu(-z), and z's mean follows from the layer before. That makes an
always-on neuron a rarely firing one too.

A dropped neuron's mean is a bias b of the next layer. Since relu(z + b) = max(z, -b) + b, activations are
kept without their b, which joins the next bias in turn and costs nothing for each point. It grows
exponentially on the way, so it is added back now and then, before its rounding matters.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .namespace import Array, Namespace
from .strassen import Products

BAR = 0.25
"""The bar at f = 1, times the depth, on a neuron's mean in deviations of z."""
TAIL_SLOPE = 2.8
PRIOR_POINTS = 1024
"""A few firings say little, so a neuron is also credited with exp(slope x saturation) on this many points."""
SPREAD_POINTS = 256
CARRY = 32
"""The most layers that a bias is carried through."""


@dataclass(frozen=True)
class Tally:
    """One layer, with each neuron's mean over the points that it has seen."""

    weights: Array
    mean: Array
    points: Array
    prior: Array
    deviation: Array
    """Of z, roughly."""
    variance: float
    """The layer's mean of that, squared."""


@dataclass(frozen=True)
class Cut:
    """One layer's live neurons."""

    weights: Array
    """From the live neurons of the layer before."""
    floor: Array
    """Their biases, negated."""
    live: Array
    """For every neuron, whether it is live."""
    places: Array
    """For every neuron that is, its place among them."""


def pilot(xp: Namespace, multiply: Products, activations: Array, weights: Sequence[Array]) -> list[Tally]:
    """The first piece goes through every neuron. The last layer's mostly positive ones are negated."""
    tallies: list[Tally] = []
    points = activations.shape[0]
    mean = xp.lib.mean(activations, axis=0)
    for matrix in weights:
        centre = mean @ matrix
        if len(tallies) == len(weights) - 1:
            matrix, centre = matrix * (1 - 2 * xp.rounded(centre > 0)), -xp.lib.abs(centre)
        before = multiply(activations, matrix)
        deviation = xp.maximum(xp.lib.std(before[:SPREAD_POINTS], axis=0), 1e-18)
        activations = xp.maximum(before, 0.0)
        mean = xp.lib.mean(activations, axis=0)
        tail = xp.exp(xp.clip(centre / deviation * TAIL_SLOPE, -60.0, 0.0))
        prior, seen = tail * deviation * (0.4 * PRIOR_POINTS), xp.zeros(matrix.shape[1]) + points
        variance = float(deviation @ deviation) / matrix.shape[1]
        tallies.append(Tally(matrix, mean, seen, prior, deviation, variance))
    return tallies


def choose_cuts(xp: Namespace, tallies: Sequence[Tally], share: float, multiple: int) -> list[Cut]:
    """The live neurons for a piece at `share` = f^2. Their number is a `multiple`, or the whole layer."""
    cuts, kept, offset = [], None, xp.zeros(tallies[0].weights.shape[0])
    for layer, tally in enumerate(tallies, 1):
        worth = (tally.mean + tally.prior / tally.points) * tally.deviation
        above = int(xp.lib.count_nonzero(worth > tally.variance * BAR * share / len(tallies)))
        count = min(max(1, math.ceil(above / multiple)) * multiple, worth.shape[0])
        order = xp.argsort(-worth)
        places = xp.argsort(order)
        rows = tally.weights if kept is None else xp.take(tally.weights, kept)
        kept, live, bias = order[:count], places < count, offset @ tally.weights
        offset = xp.lib.where(live, bias if layer % CARRY else 0.0, tally.mean)
        cuts.append(Cut(xp.take(rows, kept, 1), -xp.take(bias, kept), live, places * live))
    return cuts


def add_piece(
    xp: Namespace, multiply: Products, activations: Array, tallies: Sequence[Tally], cuts: Sequence[Cut]
) -> list[Tally]:
    updated, points = [], activations.shape[0]
    for layer, (tally, cut) in enumerate(zip(tallies, cuts, strict=True), 1):
        activations = multiply(activations, cut.weights)
        xp.lib.maximum(activations, cut.floor, out=activations)
        mean = xp.take(xp.lib.mean(activations, axis=0) - cut.floor, cut.places)
        if not layer % CARRY:
            activations = activations - cut.floor
        added = xp.rounded(cut.live) * points
        seen = tally.points + added
        updated.append(replace(tally, mean=tally.mean + (mean - tally.mean) * added / seen, points=seen))
    return updated


def finish(xp: Namespace, mean: Array, tallies: Sequence[Tally], last_weights: Array) -> list[Array]:
    """Each layer's means, with the last one's negation undone. `mean` is the layer before the first's."""
    means = [mean, *(tally.mean for tally in tallies)]
    linear = means[-2] @ (last_weights - tallies[-1].weights) * 0.5
    return [xp.maximum(row, 0.0) for row in (*means[1:-1], means[-1] + linear)]


def bookkeeping_price(inputs: int, outputs: int) -> int:
    """An upper bound on the FLOPs of one layer and piece that do not grow with the points."""
    return 10 * inputs * outputs + (16 * outputs.bit_length() + 80) * outputs + 16
