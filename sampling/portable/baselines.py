"""Sampling estimators that are billed by flopscope, and sized so that the bill never passes a budget."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import best, forward
from .clock import Allowance
from .library import Array, Library
from .model import Model, form_of
from .namespace import FlopscopeNamespace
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
    `weights` may be a `Model`. Unless that is of WhestBench's kind, `best-sampler` is `kerdock`, and every
    first layer is sampled.
    """
    xp = FlopscopeNamespace(flopscope)
    library, sizes = Library(xp.lib, flopscope.stats.norm.ppf), [weights[0].shape[0]]
    sizes += [matrix.shape[1] for matrix in weights]
    spend, widest = allowance(budget, flops), max(sizes[1:])
    model = Model.of(weights)
    neurons = model.activations, model.biased
    if spend < least_flops(name, sizes, *neurons):
        return xp.zeros(len(weights), widest)
    exact = 0 if model.form else _exact_price(name, sizes)
    limit = (spend if flops else budget) - _stacking_price(sizes) - exact
    plan = best.plan_for(sizes, min(spend, limit), limit) if name == BEST and not model.form else None
    if plan:
        means = best.sample(xp, library, weights, plan, seed, clock)
    else:
        schedule = _schedule(name, sizes, spend - exact, directions, *neurons)
        means = forward.sample(xp, library, model, schedule, seed)
    if exact:
        means[0] = best.exact_first_layer(xp, weights[0])
    return xp.stack([xp.concatenate([row, xp.zeros(widest - row.shape[0])]) for row in means])


def allowance(budget: int, flops: int | None) -> int:
    return min(budget, flops) if flops else budget // 10


def least_flops(
    name: str, sizes: Sequence[int], activations: Sequence[str] = (), biased: bool = False
) -> int:
    """What one point costs. `sizes` are the input's dimension, then each layer's width."""
    exact = 0 if form_of(activations or ["relu"], biased) else _exact_price(name, sizes)
    return bill("kerdock" if name == BEST else name, sizes, 1, activations, biased) + exact


def bill(
    design: str, sizes: Sequence[int], rows: int, activations: Sequence[str] = (), biased: bool = False
) -> int:
    """An upper bound on the FLOPs for `rows` rows with plain products. A mirrored row is two points."""
    schedule = Schedule.of(design, sizes[0], max(sizes), rows)
    point = forward.point_price(sizes, activations or ["relu"] * (len(sizes) - 1), biased)
    return schedule.price(sizes[1]) + schedule.points * point + _stacking_price(sizes)


def _exact_price(name: str, sizes: Sequence[int]) -> int:
    return 2 * (sizes[0] + 1) * sizes[1] * (name in EXACT_FIRST_LAYER)


def _stacking_price(sizes: Sequence[int]) -> int:
    return 3 * len(sizes) * max(sizes)


def _schedule(name: str, sizes: Sequence[int], flops: int, directions: Directions, *neurons: Any) -> Schedule:
    design = "kerdock" if name == BEST else name
    while design in FALLBACKS and bill(design, sizes, full_rank_rows(design, sizes[0]), *neurons) > flops:
        design = FALLBACKS[design]
    rows = most_rows(lambda rows: bill(design, sizes, rows, *neurons), flops)
    return Schedule.of(design, sizes[0], max(sizes), rows, directions)
