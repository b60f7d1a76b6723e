"""A function over many items: here, on a local cluster or on a remote one, whichever the options ask for."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import psutil

from cluster.connect import check_cluster_options, connect
from cluster.progress import progress_bar
from sampling.machine import free_memory, usable_cores

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")

START_SECONDS = 4.0
"""About what it costs to start a local cluster and warm its workers."""
RUNNING, HELD = 2, 4
"""For each slot: the unfinished items, and those together with results that wait for their turn."""


@dataclass(frozen=True)
class Mapper:
    """``Mapper(workers=..., scheduler=...)(function, items)`` yields ``function(item)`` in order.

    With no option it works in this process, and moves to a local cluster once the time that it has
    measured says that one pays. Workers share no disk with the caller, so items carry their data;
    they are drawn only as there is room, so a generator can read them from a store.
    """

    client: Client | None = None
    scheduler: str | None = None
    workers: int | None = None
    title: str = ""
    """Labels a progress bar; without one there is none."""
    item_bytes: int = 0
    """A worker's peak memory, if that may limit how many start by default."""

    def __post_init__(self) -> None:
        check_cluster_options(self.client, self.scheduler, self.workers)

    def __call__(
        self, function: Callable[[Item], Result], items: Iterable[Item], count: int | None = None
    ) -> Iterator[Result]:
        """`count` is the number of items, or an upper bound. It saves listing a generator."""
        if count is None:
            items = items if isinstance(items, Sized) else list(items)
            count = len(items)
        with progress_bar(self.title, "networks", bool(self.title)) as report:
            report(0, count)
            for done, result in enumerate(self._results(function, iter(items), count), 1):
                report(done, count)
                yield result

    def _results(
        self, function: Callable[[Item], Result], items: Iterator[Item], left: int
    ) -> Iterator[Result]:
        workers = None
        if self.client is None and self.scheduler is None:
            here = _on_one_thread(function)
            if self.workers is None:
                left = yield from _until_cluster_pays(here, items, left, self._room)
            workers = left and min(self.workers or self._room(), left)
            if workers <= 1:
                yield from map(here, items)
                return
        with connect(self.client, self.scheduler, workers) as client:
            yield from _on_cluster(client, function, items, local=workers is not None)

    def _room(self) -> int:
        return max(1, min(usable_cores(), free_memory() // max(1, self.item_bytes)))


def _on_one_thread(function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """As on a worker. More BLAS threads round differently, and where an item runs depends on the load."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().wrap(limits=1, user_api="blas")(function)


def _until_cluster_pays(
    function: Callable[[Item], Result], items: Iterator[Item], left: int, room: Callable[[], int]
) -> Generator[Result, None, int]:
    """Work here, and return how many items are left once a cluster would be quicker for them."""
    for index, item in enumerate(items):
        left -= 1
        if index.bit_count() > 1:  # measuring has a cost, so it is done ever more rarely
            yield function(item)
            continue
        busy, start = _busy_seconds(), time.perf_counter()
        result = function(item)
        wall, busy = time.perf_counter() - start, _busy_seconds() - busy
        yield result
        typical = index > 0 or wall > START_SECONDS  # a first call may be compiling
        if typical and left * wall > START_SECONDS:
            workers = min(room(), left)
            # A function that already keeps every core busy gains nothing.
            if workers > 1 and left * (wall - busy / workers) > START_SECONDS:
                return left
    return 0


def _busy_seconds() -> float:
    """The processor time of this process and of its children."""
    seconds = time.process_time() + sum(os.times()[2:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:4])
    return seconds


def _on_cluster(
    client: Client, function: Callable[[Item], Result], items: Iterator[Item], local: bool
) -> Iterator[Result]:
    from cluster.crew import crew_of
    from cluster.window import Window

    with crew_of(client, local=local) as crew:
        window: Window[None] = Window(crew)
        while True:
            for item in islice(items, window.room(RUNNING, HELD)):
                window.push(None, partial(function, item))
            if not window:
                return
            yield from (result for _, result in window.pop())
