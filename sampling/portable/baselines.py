"""Sampling estimators that are billed by flopscope, and sized so that the bill never passes a budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from .library import Array, Library
from .namespace import FlopscopeNamespace, Namespace
from .schedule import Schedule, most_rows
from .sobol import Directions

PLAIN = ("iid", "antithetic", "whitened", "lattice", "sobol", "frames", "kerdock")
BASELINES = PLAIN
EXACT_FIRST_LAYER = ("lattice", "sobol")


def estimate(
    flopscope: Any, weights: Sequence[Array], name: str, flops: int, seed: int, directions: Directions = ()
) -> Array:
    """Every layer's means, (depth, widest), for at most `flops`: zeros if that buys no point.

    Only `sobol` needs `directions`.
    """
    xp = FlopscopeNamespace(flopscope)
    sizes = [weights[0].shape[0], *(matrix.shape[1] for matrix in weights)]
    if flops < least_flops(name, sizes):
        return xp.zeros(len(weights), max(sizes[1:]))
    rows = most_rows(lambda rows: bill(name, sizes, rows), flops)
    schedule = Schedule.of(name, sizes[0], max(sizes), rows, directions)
    chunks = schedule.first_layer(Library(xp.lib, flopscope.stats.norm.ppf), xp.lib.random, seed, weights[0])
    totals: list[Any] = [0.0] * len(weights)
    for first in chunks:
        positive = xp.maximum(first, 0.0)
        for activations in (positive, positive - first) if schedule.design.mirrored else (positive,):
            for layer, matrix in enumerate(weights):
                if layer:
                    activations = xp.maximum(activations @ matrix, 0.0)
                totals[layer] = totals[layer] + xp.sum(activations, 0)
    means = [total * (schedule.design.radial(1) / schedule.points) for total in totals]
    if name in EXACT_FIRST_LAYER:
        means[0] = exact_first_layer(xp, weights[0])
    widest = max(sizes[1:])
    return xp.stack([xp.concatenate([row, xp.zeros(widest - row.shape[0])]) for row in means])


def spend(name: str, sizes: Sequence[int], budget: int, flops: int | None = None) -> int:
    """What a baseline may spend: `flops` if given, or else the tenth of the budget that costs no score."""
    return min(budget, flops) if flops else budget // 10


def least_flops(name: str, sizes: Sequence[int]) -> int:
    return bill(name, sizes, 1)


def exact_first_layer(xp: Namespace, weights: Array) -> Array:
    return xp.sqrt(xp.dot(weights, weights, axis=0)) * (1 / math.sqrt(2 * math.pi))


def bill(name: str, sizes: Sequence[int], rows: int) -> int:
    """An upper bound on the FLOPs for `rows` rows. In a mirrored design, a row is two points."""
    schedule = Schedule.of(name, sizes[0], max(sizes), rows)
    point = 2 * sizes[1] + sum((2 * before + 1) * after for before, after in pairwise(sizes[1:]))
    finish = 3 * len(sizes) * max(sizes) + 2 * (sizes[0] + 1) * sizes[1] * (name in EXACT_FIRST_LAYER)
    return schedule.price(sizes[1]) + schedule.points * point + finish
