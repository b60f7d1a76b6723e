"""A computation's calls at each price of a call, found on shapes alone; and the price to run it at."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from .clock import Allowance
from .namespace import Array, Namespace
from .shapes import Shape, ShapeNamespace
from .strassen import MAX_BYTES, Place, Products
from .winograd import Leaves

PRICES = (5e5, 1e6, 2e6, 3e6, 4.5e6, 7e6, 1e7, 1.5e7, 2.5e7, 5e7, math.inf)
"""The FLOPs that a call must save. At the last, products are plain."""
LEVELS = 6
"""A seventh would save under 1% of the bill at 1024x16, and nearly double the memory."""
_LARGE_BYTES = 3 * 2**27
"""The largest buffer. WhestBench's grader allows 4 GiB an array, but only 8 GB in all."""
_VARIANTS = [
    (1 + stretch, shift) for stretch in (0.03, -0.03, 0.06, -0.06, 0.1, -0.1) for shift in (0.03, -0.03)
]
"""Between official networks, the spread of a differs by 5%, and its mean by 3% of that spread."""
_UNFORESEEN = 0.25
"""The share of its buffers that a run is planned to make itself."""
_MOST_BUFFERS = 1500
"""Each has some 40 views, and flopscope's server holds 100,000 arrays."""

Steps = Callable[[Namespace, Products], Iterable[Any]]
"""A computation that yields after each of its steps."""


@dataclass(frozen=True)
class Rehearsal:
    calls: Sequence[int]
    """For each step, without those that make buffers."""
    places: Sequence[Sequence[Place]]
    """The buffers that each step uses."""

    def places_from(self, step: int) -> Collection[Place]:
        return dict.fromkeys(place for places in self.places[step:] for place in places)


class _CountingBuffer:
    def __init__(self, xp: Namespace, form: Leaves) -> None:
        self.lib, self.calls, self.leaves = xp.lib, form.calls, Shape(xp.lib, ())
        self.matrix = Shape(xp.lib, [size << len(form.shape) - 2 for size in form.shape[-2:]])

    def encode(self, matrix: Array) -> Array:
        self.lib.calls += self.calls
        return self.leaves

    def decode(self) -> Array:
        self.lib.calls += self.calls
        return self.matrix


class _CountingProducts(Products):
    def _buffer(self, memory: Array, leaves: Leaves) -> Any:
        return _CountingBuffer(self.xp, leaves)


class Pace:
    """Chooses the price of `multiply` before each step: the lowest at which the rest fits the allowance.

    Shapes differ a little from run to run, so it makes the buffers of many likely runs now, as far as time
    allows. `factor_size` is the number of elements in the largest matrix that will be prepared.
    """

    def __init__(self, xp: Namespace, steps: Steps, allowance: Allowance, factor_size: int) -> None:
        self.allowance, self._steps = allowance, steps
        self._shapes, self._rehearsals = ShapeNamespace(xp.dtype_name), dict[float, Rehearsal]()
        max_bytes = _LARGE_BYTES if allowance.arrays and _holds(xp, _LARGE_BYTES) else MAX_BYTES
        self._bytes = (
            max_bytes,
            math.ceil(factor_size * 1.75**LEVELS) * (8 if xp.dtype_name == "float64" else 4),
        )
        self.multiply = Products(xp, LEVELS, math.inf, *self._bytes)
        self.plain = self._usual(math.inf).calls
        self.prices = self._affordable()
        if allowance.arrays:
            xp.make_as(self._shapes)
            for place in self._likely_places():
                if allowance.may_set_up():
                    self.multiply.buffer_at(place)
            if allowance.may_set_up():
                xp.make_as(self._shapes)
        self._early, self._running = len(self.multiply.buffers), 0

    def start(self) -> None:
        """A run begins. It keeps the buffers that earlier ones made, unless there are very many."""
        self.allowance.start()
        if len(self.multiply.buffers) > _MOST_BUFFERS:
            self.multiply.buffers = dict(islice(self.multiply.buffers.items(), _MOST_BUFFERS * 9 // 10))
        self._early, self._running = len(self.multiply.buffers), 0

    @property
    def made(self) -> int:
        """The calls of this run so far, if it has gone as rehearsed but for its buffers."""
        return self._running + _view_calls(islice(self.multiply.buffers, self._early, None))

    def before(self, step: int) -> None:
        left = self.allowance.calls_left(self.made, sum(self.plain[:step]) / sum(self.plain))
        price = next((price for price in self.prices if self._fits(price, step, left)), math.inf)
        self.multiply.call_price = price
        self._running += self._usual(price).calls[step]

    def before_plain(self, calls: int) -> None:
        """For a step that was not rehearsed."""
        self.multiply.call_price = math.inf
        self._running += calls

    def _fits(self, price: float, step: int, left: float, all_made: bool = False) -> bool:
        rehearsal = self._usual(price)
        left -= sum(rehearsal.calls[step:])
        if left < 0:
            return False
        places = rehearsal.places_from(step)
        missing = () if all_made else (place for place in places if place not in self.multiply.buffers)
        return _view_calls(missing) + _UNFORESEEN * _view_calls(places) <= left

    def _affordable(self) -> Sequence[float]:
        """The lowest price that fits the allowance, and all higher ones."""
        left, lowest = self.allowance.calls_left(0), len(PRICES) - 1
        fits = functools.partial(self._fits, step=0, left=left, all_made=self.allowance.arrays)
        if not self.allowance.timed:
            return PRICES[next((index for index in range(lowest) if fits(PRICES[index])), lowest) :]
        while lowest and self.allowance.may_set_up() and fits(PRICES[lowest - 1]):
            lowest -= 1  # downward, so that each price that a late run can turn to has been rehearsed
        return PRICES[lowest:]

    def _likely_places(self) -> Iterator[Place]:
        """The usual run's, and then those of runs that are further and further from it."""
        yield from (usual := self._usual(self.prices[0]).places_from(0))
        for self._shapes.stretch, self._shapes.shift in _VARIANTS if usual else ():
            if self.allowance.may_set_up():
                yield from self._rehearsal(self.prices[0]).places_from(0)
        self._shapes.stretch, self._shapes.shift = 1.0, 0.0

    def _usual(self, price: float) -> Rehearsal:
        if price not in self._rehearsals:
            self._rehearsals[price] = self._rehearsal(price)
        return self._rehearsals[price]

    def _rehearsal(self, price: float) -> Rehearsal:
        lib, calls, places = self._shapes.lib, [], []
        multiply, lib.calls = _CountingProducts(self._shapes, LEVELS, price, *self._bytes), 0
        for _ in self._steps(self._shapes, multiply):
            calls.append(lib.calls)
            places.append(list(multiply.buffers))
            multiply.buffers, lib.calls = {}, 0
        return Rehearsal(calls, places)


def _view_calls(places: Iterable[Place]) -> int:
    return sum(_views_of(leaves) for _, leaves in places)


@functools.lru_cache(maxsize=2**14)
def _views_of(leaves: Leaves) -> int:
    return leaves.view_calls


def _holds(xp: Namespace, size: int) -> bool:
    try:
        xp.lib.empty(size // 4, dtype="float32")
    except (ValueError, MemoryError):
        return False
    return True
