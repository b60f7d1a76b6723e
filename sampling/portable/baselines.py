"""Sampling estimators that are billed by flopscope, and sized so that the bill never passes a budget."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from . import best
from .clock import Allowance
from .library import Array, Library
from .namespace import FlopscopeNamespace, Namespace
from .schedule import FALLBACKS, Schedule, full_rank_rows, most_rows
from .sobol import Directions

BEST = "best-sampler"
BASELINES = ("iid", "antithetic", "whitened", "lattice", "sobol", "frames", "kerdock", BEST)
EXACT_FIRST_LAYER = ("lattice", "sobol", BEST)


def estimate(
    flopscope: Any,
    weights: Sequence[Array],
    name: str,
    seed: int,
    budget: int,
    flops: int | None = None,
    directions: Directions = (),
    clock: Allowance | None = None,
) -> Array:
    """Every layer's means, (depth, widest), or zeros if no point can be paid for.

    The bill is at most `flops`, and never past the `budget`. Without `flops` it is the tenth of the budget
    that costs no score, unless `best-sampler` gains by more. Only `sobol` needs `directions`.
    With a `clock`, `best-sampler` sheds Strassen levels as far as its calls would not fit.
    """
    xp = FlopscopeNamespace(flopscope)
    library, sizes = Library(xp.lib, flopscope.stats.norm.ppf), [weights[0].shape[0]]
    sizes += [matrix.shape[1] for matrix in weights]
    spend, widest = allowance(budget, flops), max(sizes[1:])
    if spend < least_flops(name, sizes):
        return xp.zeros(len(weights), widest)
    exact = _exact_price(name, sizes)
    limit = (spend if flops else budget) - _stacking_price(sizes) - exact
    plan = best.plan_for(sizes, min(spend, limit), limit) if name == BEST else None
    if plan:
        means = best.sample(xp, library, weights, plan, seed, clock)
    else:
        means = _sample(xp, library, weights, _schedule(name, sizes, spend - exact, directions), seed)
    if name in EXACT_FIRST_LAYER:
        means[0] = best.exact_first_layer(xp, weights[0])
    return xp.stack([xp.concatenate([row, xp.zeros(widest - row.shape[0])]) for row in means])


def allowance(budget: int, flops: int | None) -> int:
    return min(budget, flops) if flops else budget // 10


def least_flops(name: str, sizes: Sequence[int]) -> int:
    """What one point costs. `sizes` are the input's dimension, then each layer's width."""
    return bill("kerdock" if name == BEST else name, sizes, 1) + _exact_price(name, sizes)


def bill(design: str, sizes: Sequence[int], rows: int) -> int:
    """An upper bound on the FLOPs for `rows` rows with plain products. A mirrored row is two points."""
    schedule = Schedule.of(design, sizes[0], max(sizes), rows)
    point = 2 * sizes[1] + sum((2 * before + 1) * after for before, after in pairwise(sizes[1:]))
    return schedule.price(sizes[1]) + schedule.points * point + _stacking_price(sizes)


def _exact_price(name: str, sizes: Sequence[int]) -> int:
    return 2 * (sizes[0] + 1) * sizes[1] * (name in EXACT_FIRST_LAYER)


def _stacking_price(sizes: Sequence[int]) -> int:
    return 3 * len(sizes) * max(sizes)


def _schedule(name: str, sizes: Sequence[int], flops: int, directions: Directions) -> Schedule:
    design = "kerdock" if name == BEST else name
    while design in FALLBACKS and bill(design, sizes, full_rank_rows(design, sizes[0])) > flops:
        design = FALLBACKS[design]
    rows = most_rows(lambda rows: bill(design, sizes, rows), flops)
    return Schedule.of(design, sizes[0], max(sizes), rows, directions)


def _sample(
    xp: Namespace, library: Library, weights: Sequence[Array], schedule: Schedule, seed: int
) -> list[Array]:
    totals: list[Any] = [0.0] * len(weights)
    for first in schedule.first_layer(library, xp.lib.random, seed, weights[0]):
        positive = xp.maximum(first, 0.0)
        for activations in (positive, positive - first) if schedule.design.mirrored else (positive,):
            for layer, matrix in enumerate(weights):
                if layer:
                    activations = xp.maximum(activations @ matrix, 0.0)
                totals[layer] = totals[layer] + xp.sum(activations, 0)
    return [total * (schedule.design.radial(1) / schedule.points) for total in totals]
