"""`best-sampler`: Kerdock's design, with the cheapest forward pass that keeps its accuracy.

Layer 0's exact mean is a control variate. Layer 1 takes one product for a pair of points, since
relu(+-z) = (|z| +- z) / 2 and the design transforms z's part. Later layers are pruned, and all products
are Strassen's. What pruning saves depends on the network, so each piece is priced before it is run.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from . import pruning, strassen
from .clock import Allowance
from .kerdock import padded_dimension
from .library import Array, Library
from .namespace import Namespace
from .schedule import Schedule, most_rows

PILOT_SHARE = 1 / 32
GROWTH = 3
"""A piece is at most this many times all those before it."""
REPLAN = 2.5
"""Neurons are chosen again when the points have grown by this factor."""
CALL_SHARE = 2e-6
"""The share of the bill that one more array call must save, since calls take the time that is capped."""
WHOLE_ROUND_MARGIN = 1.2
"""Whole designs are chosen only if they would fit at this many times their expected price."""
OPTIMISM = 1.08
"""Points that are drawn and not used cost little, and FLOPs that are left buy nothing."""
LEAST_ROWS = 128
_LAYER_CALLS = 35
"""About those of one layer of one piece, besides its product."""


@dataclass(frozen=True)
class Route:
    sizes: tuple[int, ...]
    schedule: Schedule
    flops: int
    """A bill never to pass. Sampling stops early rather than do so."""
    call_price: float

    @property
    def levels(self) -> int:
        return 5 if min(self.sizes[1:]) >= 512 else 4

    def fixed_price(self) -> int:
        """The design's points, and the work on weights that is done once."""
        first, second = self.sizes[1:3]
        weights = 2 * (self.sizes[0] + 2) * first + first * second + 8 * self.sizes[-2] * self.sizes[-1]
        return (
            self.schedule.price(first, second) + weights + (4 * pruning.SPREAD_POINTS + 3) * sum(self.sizes)
        )

    def bookkeeping_price(self) -> int:
        return sum(pruning.bookkeeping_price(*pair) for pair in pairwise(self.sizes[1:]))

    def piece_price(self, widths: Sequence[int], rows: int) -> int:
        """For `rows` pairs of points, where layers 2 and up have so many live neurons."""
        first, second = self.sizes[1:3]
        plans = self._products(widths, rows)
        restored = sum(widths[pruning.CARRY - 1 :: pruning.CARRY])
        others = rows * (2 * first + 11 * second + 4 * sum(widths) + 2 * restored)
        return (
            math.ceil(sum(one.flops for one in plans) + sum(one.first_flops for one in set(plans))) + others
        )

    def piece_calls(self, widths: Sequence[int], rows: int) -> float:
        """The same for its array calls. A product may need new buffers, which take as many again."""
        return sum(_LAYER_CALLS + 2 * one.calls for one in self._products(widths, rows))

    def _products(self, widths: Sequence[int], rows: int) -> list[strassen.Plan]:
        first, second = self.sizes[1:3]
        shapes = [(rows, first, second), *((2 * rows, *pair) for pair in pairwise([second, *widths]))]
        return [
            strassen.plan(shape, self.levels, self.call_price, strassen.MAX_BYTES // 4) for shape in shapes
        ]

    def expected_price(self) -> int:
        """A little under the bill on a He-initialised network, whose live share falls with the depth."""
        shares = [min(1, max(0.5, (3 / layer) ** 0.22)) for layer in range(2, len(self.sizes) - 1)]
        shares[-1] = max(0.3, 2 * shares[-1] - 1)  # the last layer also drops its always-on neurons
        live = [size * share for size, share in zip(self.sizes[3:], shares, strict=True)]
        unit, rows = 2**self.levels, min(self.schedule.rows, 8192)
        widths = [max(1, round(size / unit)) * unit if size > 4 * unit else math.ceil(size) for size in live]
        return self.fixed_price() + self.piece_price(widths, rows) * self.schedule.rows // rows


def plan_for(sizes: Sequence[int], spend: int, limit: int) -> Route | None:
    """Points for about `spend` FLOPs, or whole designs within `limit`. None if too few are bought."""
    if len(sizes) < 4:
        return None

    def plan(rows: int) -> Route:
        schedule = Schedule.of("kerdock", sizes[0], max(sizes[0], sizes[1] + sizes[2]), rows)
        return Route(tuple(sizes), schedule, limit, CALL_SHARE * 2 * rows * sum(sizes) * max(sizes))

    n = padded_dimension(sizes[0])
    rows = most_rows(lambda rows: plan(rows).expected_price(), spend * OPTIMISM)
    whole = plan(math.ceil(max(1, rows) / (n * (n // 2 + 1))) * n * (n // 2 + 1))
    chosen = whole if WHOLE_ROUND_MARGIN * whole.expected_price() <= limit else plan(max(1, rows))
    least = chosen.fixed_price() + chosen.bookkeeping_price() + chosen.piece_price(sizes[3:], LEAST_ROWS)
    return chosen if chosen.schedule.rows >= max(2 * LEAST_ROWS, n, 4 * sizes[0]) and least <= limit else None


def exact_first_layer(xp: Namespace, weights: Array) -> Array:
    return xp.sqrt(xp.dot(weights, weights, axis=0)) * (1 / math.sqrt(2 * math.pi))


def sample(
    xp: Namespace,
    library: Library,
    weights: Sequence[Array],
    plan: Route,
    seed: int,
    clock: Allowance | None = None,
) -> list[Array]:
    """Each layer's means."""
    if clock:
        clock.start()
    multiply = strassen.Products(xp, plan.levels, plan.call_price)
    radial, width, half = plan.schedule.design.radial(1), plan.sizes[1], weights[1] * 0.5
    exact = exact_first_layer(xp, weights[0]) / radial
    chunks = plan.schedule.first_layer(library, xp.lib.random, seed, weights[0], half)
    left, done = plan.flops - plan.fixed_price(), 0
    tallies: list[pruning.Tally] = []
    cuts: list[pruning.Cut] = []
    mean, planned, made = xp.zeros(plan.sizes[2]), 0, 0.0
    for piece in _pieces(chunks, plan):
        rows, left = piece.shape[0], left - plan.bookkeeping_price()
        if left < 0:
            break
        if done > REPLAN * planned:
            planned, total = done, plan.schedule.rows
            share = done * min(GROWTH * done, total) / total**2
            cuts = pruning.choose_cuts(xp, tallies, share, 2**plan.levels if width >= 128 else 4)
        widths = [cut.floor.shape[0] for cut in cuts] or plan.sizes[3:]
        if clock:
            if done and clock.must_stop(made, _LAYER_CALLS * 2 * len(weights)):
                break
            plan = _paced(plan, widths, rows, done, clock.calls_left(made, done / plan.schedule.rows))
            multiply.call_price, made = plan.call_price, made + plan.piece_calls(widths, rows)
        price = partial(plan.piece_price, widths)
        if price(rows) > left and not (rows := min(rows, most_rows(price, left))):
            break

        magnitudes, odd = xp.lib.abs(piece[:rows, :width]), piece[:rows, width:]
        even = multiply(magnitudes, half) + (2 * exact - xp.sum(magnitudes, 0) / rows) @ half
        activations = xp.maximum(xp.concatenate([even + odd, even - odd]), 0.0)
        left, done = left - price(rows), done + rows
        mean = mean + (xp.sum(activations, 0) / (2 * rows) - mean) * (rows / done)
        if tallies:
            tallies = pruning.add_piece(xp, multiply, activations, tallies, cuts)
        else:
            tallies = pruning.pilot(xp, multiply, activations, weights[2:])
        if rows < piece.shape[0]:
            break
    return [row * radial for row in (exact, mean, *pruning.finish(xp, mean, tallies, weights[-1]))]


def _paced(plan: Route, widths: Sequence[int], rows: int, done: int, calls: float) -> Route:
    """With a call's price raised until the pieces that are left take at most so many calls."""
    sizes, left = [], plan.schedule.rows - done
    while left > 0:
        sizes.append(min(rows, left))
        rows, left = min(GROWTH * (done + sum(sizes)), plan.schedule.chunk_rows), left - rows
    while sum(plan.piece_calls(widths, size) for size in sizes) > calls and plan.call_price < plan.flops:
        plan = replace(plan, call_price=2 * plan.call_price)
    return plan


def _pieces(chunks: Iterator[Array], plan: Route) -> Iterator[Array]:
    """Whole bases, where the design has them: a pilot, then ever larger pieces."""
    basis, done = plan.schedule.design.sphere or 1, 0
    pilot = max(round(PILOT_SHARE * plan.schedule.rows / basis), math.ceil(LEAST_ROWS / basis)) * basis
    for chunk in chunks:
        start = 0
        while start < chunk.shape[0]:
            size = GROWTH * done or pilot
            stop = start + size if start + 1.5 * size < chunk.shape[0] else chunk.shape[0]
            yield chunk[start:stop]
            start, done = stop, done + stop - start
