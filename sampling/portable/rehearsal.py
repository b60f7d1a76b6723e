"""A computation's calls at each price of a call, found on shapes alone; and the price to run it at."""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain, islice
from typing import Any

from .clock import Allowance
from .namespace import Array, Namespace
from .shapes import Shape, ShapeNamespace
from .strassen import MAX_BYTES, Place, Products, Room
from .winograd import Leaves

PRICES = (2.5e5, 1e6, 2e6, 3e6, 4.5e6, 7e6, 1e7, 1.5e7, 2.5e7, 5e7, math.inf)
"""The FLOPs that a call must save. At the last, products are plain."""
LEVELS = 6
"""A seventh would save under 1% of the bill at 1024x16, and nearly double the memory."""
_LARGEST, _KEPT = 400 * 10**6, 2650 * 10**6
"""Bytes: see `Room`. WhestBench allows 4 GiB an array, but only 8 GB of address space."""
_SPARE = 2400 * 10**6
"""What must be left of that for temporaries, and for `whest run` to read the next network."""
_SHARED = 0.72
"""The share of that room to take beside a runner, whose own memory grows with each network."""
_TEMPORARIES, _PIECE = 600 * 10**6, 30 * 10**6
"""Bytes: see `_heap_end`. glibc takes arrays of up to 32 MiB from its heap."""
_VARIANTS = [
    (1 + stretch, shift) for stretch in (0.03, -0.03, 0.06, -0.06, 0.1, -0.1) for shift in (0.03, -0.03)
]
"""Between official networks, the spread of a differs by 5%, and its mean by 3% of that spread."""
_HOPED = 2
"""In one process, runs often go faster than the calls timed before them. So many lower prices stand ready."""
_UNFORESEEN = 0.25
"""The share of its buffers that a run is planned to make itself."""
_MOST_BUFFERS = 1500
"""Each has some 40 views, and flopscope's server holds 100,000 arrays."""

Steps = Callable[[Namespace, Products], Iterable[Any]]
"""A computation that yields after each of its steps."""


class Rehearsal:
    """From each step's calls and buffers, what a run must look up quickly: its time counts as outside."""

    def __init__(self, calls: Sequence[int], places: Sequence[Sequence[Place]]) -> None:
        self.calls, self.places = calls, list(dict.fromkeys(chain(*places)))
        self.calls_from = list(accumulate(reversed(calls)))[::-1]
        """From each step on, without those that make buffers."""
        needed = [frozenset(step) for step in reversed(places)]
        self.places_from = list(accumulate(needed, lambda later, step: later | step))[::-1]
        self.view_calls_from = list(map(_view_calls, self.places_from))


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
    allows.
    """

    def __init__(self, xp: Namespace, steps: Steps, allowance: Allowance) -> None:
        self.allowance, self._steps = allowance, steps
        self._shapes, self._rehearsals = ShapeNamespace(xp.dtype_name), dict[float, Rehearsal]()
        room = _room_on(xp) if allowance.arrays else Room()
        if allowance.in_process:
            room = Room(int(room.largest * _SHARED), int(room.kept * _SHARED))
        self._room = self._with_slots(room)
        self.multiply = Products(xp, LEVELS, math.inf, self._room)
        self.plain = self._usual(math.inf).calls
        self.prices = self._affordable()
        if allowance.arrays:
            xp.make_as(self._shapes)
            self._prepare()
            if allowance.in_process:
                self._prepare_lower_prices()
            if allowance.may_set_up():
                xp.make_as(self._shapes)
            self._heap_end = _heap_end(xp) if allowance.in_process else None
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
        left -= rehearsal.calls_from[step] + _UNFORESEEN * rehearsal.view_calls_from[step]
        if left < 0 or all_made or left >= rehearsal.view_calls_from[step]:
            return left >= 0
        return _view_calls(rehearsal.places_from[step].difference(self.multiply.buffers)) <= left

    def _with_slots(self, room: Room) -> Room:
        """With the slots that a run with large products makes, and no others."""
        multiply, self._shapes.stretch = _CountingProducts(self._shapes, LEVELS, PRICES[0], room), 0.94
        deque(self._steps(self._shapes, multiply), maxlen=0)
        self._shapes.stretch = 1.0
        return Room(room.largest, 0, tuple(multiply.slots))

    def _affordable(self) -> Sequence[float]:
        """The lowest price that fits the allowance, and all higher ones."""
        left, lowest = self.allowance.calls_left(0), len(PRICES) - 1
        fits = functools.partial(self._fits, step=0, left=left, all_made=self.allowance.arrays)
        if not self.allowance.timed:
            return PRICES[next((index for index in range(lowest) if fits(PRICES[index])), lowest) :]
        while lowest and self.allowance.may_set_up() and fits(PRICES[lowest - 1]):
            lowest -= 1  # downward, so that each price that a late run can turn to has been rehearsed
        return PRICES[lowest:]

    def _prepare(self) -> None:
        for place in self._likely_places():
            if self.allowance.may_set_up():
                self.multiply.buffer_at(place)

    def _prepare_lower_prices(self) -> None:
        lower = [price for price in reversed(PRICES) if price < self.prices[0]]
        for price in lower[:_HOPED]:
            if self.allowance.may_set_up():
                self.prices = (price, *self.prices)
                self._prepare()

    def _likely_places(self) -> Iterator[Place]:
        """The usual run's, and then those of runs that are further and further from it."""
        yield from (usual := self._usual(self.prices[0]).places)
        for self._shapes.stretch, self._shapes.shift in _VARIANTS if usual else ():
            if self.allowance.may_set_up():
                yield from self._rehearsal(self.prices[0]).places
        self._shapes.stretch, self._shapes.shift = 1.0, 0.0

    def _usual(self, price: float) -> Rehearsal:
        if price not in self._rehearsals:
            self._rehearsals[price] = self._rehearsal(price)
        return self._rehearsals[price]

    def _rehearsal(self, price: float) -> Rehearsal:
        lib, calls, places = self._shapes.lib, [], []
        multiply, lib.calls = _CountingProducts(self._shapes, LEVELS, price, self._room), 0
        for _ in self._steps(self._shapes, multiply):
            calls.append(lib.calls)
            places.append(list(multiply.buffers))
            multiply.buffers, lib.calls = {}, 0
        return Rehearsal(calls, places)


def _view_calls(places: Iterable[Place]) -> int:
    return sum([leaves.view_calls for _, leaves in places])


def _heap_end(xp: Namespace) -> Array:
    """An array that lies beyond room for a run's temporaries, and so keeps that room in the process.

    Otherwise the C library hands their pages back after each step, which takes a tenth of the time limit.
    """
    with suppress(Exception):  # no memory to spare
        xp.lib.empty(_PIECE // 4 + 4096, dtype="float32")  # freeing this moves smaller ones to the heap
        return [xp.lib.empty(_PIECE // 4, dtype="float32") for _ in range(_TEMPORARIES // _PIECE)][-1]


def _room_on(xp: Namespace) -> Room:
    """As much as can be had. Asking costs no time, since nothing is written."""
    largest, held = _LARGEST, list[Array]()
    try:
        xp.lib.empty(largest // 4, dtype="float32")
    except Exception:  # a local server's limit on one array
        largest = MAX_BYTES
    with suppress(Exception):  # a server reports its lack of memory in its own way
        while len(held) * largest < _SPARE + 3 * largest + _KEPT:
            held.append(xp.lib.empty(largest // 4, dtype="float32"))
    kept = min(_KEPT, (len(held) - 3) * largest - _SPARE)
    return Room(largest if kept > 0 else MAX_BYTES, kept)
