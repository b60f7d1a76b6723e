"""Tasks in flight on a Dask cluster, kept on the workers that are fit for them."""

from __future__ import annotations

import asyncio
import operator
import pickle
import secrets
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice, takewhile
from typing import Any, Generic
from weakref import WeakKeyDictionary

import cloudpickle
import dask
from dask.task_spec import Task
from distributed import Future, KilledWorker

from cluster.admission import UnfitWorkerError, run_admitted
from cluster.crew import Crew
from cluster.ordering import POLL_SECONDS, InOrder, Tag

DEATHS, KILLED = 16, 4
"""How many workers one task may outlive, and how many it has when Dask gives up on it."""
BATCH = 32
"""The most results to fetch at once."""
NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": "1TB"}
"""Data is submitted and not scattered, so that it is rebuilt if its worker is lost."""


@dataclass
class _Ticket(Generic[Tag]):
    tag: Tag
    payload: bytes
    shared: tuple[Future, ...]
    priority: int
    future: Future = field(init=False)
    confined: Sequence[str] = ()
    """The admitted workers that alone may run it; none if any worker may."""
    deaths: int = 0

    def outlive(self, workers: int) -> None:
        self.deaths += workers
        if self.deaths >= DEATHS:
            raise ChildProcessError("workers keep dying on one task: give each more memory, or use fewer")


def _is_ready(ticket: _Ticket[Any]) -> bool:
    return ticket.future.status == "finished"


class Window(InOrder[Tag]):
    """A task is only bytes and the standard library, so an unfit worker fails it and does not crash.

    Dask lets an idle worker steal a task that merely prefers others. So while any worker is refused,
    tasks are confined to the admitted ones, and a confined task's error is its own.
    """

    crew: Crew
    _tickets: deque[_Ticket[Tag]]

    def __init__(self, crew: Crew) -> None:
        super().__init__(crew)
        self.client = crew.client
        self._run, self._numbers = secrets.token_hex(8), count()
        self._sent: WeakKeyDictionary[Future, set[str]] = WeakKeyDictionary()
        """The workers that each shared value has been sent to."""

    def share(self, value: object) -> Future:
        workers = list(self.crew.threads) if self.crew.refused else []
        with dask.config.set(NO_SIZE_WARNING):
            return self.client.submit(
                bytes,
                cloudpickle.dumps(value),
                pure=False,
                workers=workers or None,
                allow_other_workers=bool(workers),
            )

    def push(self, tag: Tag, call: Callable[..., object], *shared: Future, near: str | None = None) -> None:
        """`near` is the worker that should run it, if that is free."""
        payload = pickle.dumps(
            partial(run_admitted, self.crew.build, self.crew.device, cloudpickle.dumps(call))
        )
        self._tickets.append(ticket := _Ticket(tag, payload, shared, -next(self._numbers)))
        self._submit(ticket, bool(self.crew.refused), near)

    def _resubmit(self, ticket: _Ticket[Tag]) -> None:
        ticket.future.release()  # which also ends a fetch that still waits for it
        self._submit(ticket, confine=True)

    def _submit(self, ticket: _Ticket[Tag], confine: bool, near: str | None = None) -> None:
        admitted, near = self.crew.threads, near or self._lacking(ticket.shared)
        workers = [near] if near and near in admitted else list(admitted) if confine else []
        ticket.confined = workers if confine else ()
        with dask.config.set(NO_SIZE_WARNING):
            ticket.future = self.client.submit(
                operator.call,
                Task(None, pickle.loads, ticket.payload),
                *ticket.shared,
                key=("mlptruth", self._run, next(self._numbers)),
                priority=ticket.priority,
                workers=workers or None,
                allow_other_workers=bool(workers) and not confine,
            )

    def _lacking(self, shared: tuple[Future, ...]) -> str | None:
        """Dask puts a task only where its data is, so each worker is first named for one of them."""
        for value in shared:
            sent = self._sent.setdefault(value, set())
            if new := next((worker for worker in self.crew.threads if worker not in sent), None):
                sent.add(new)
                return new
        return None

    def pop(self, timeout: float = POLL_SECONDS) -> list[tuple[Tag, Any]]:
        self.crew.check_scheduler()
        if timeout and self._tickets:
            if self._is_misplaced(self._tickets[0]):
                self._tickets[0].outlive(1)  # Dask counts afresh for each submission
                for ticket in filter(self._is_misplaced, self._tickets):
                    self._resubmit(ticket)
            with suppress(TimeoutError):
                self._tickets[0].future.exception(timeout)
            if self._tickets[0].future.status in ("error", "cancelled"):
                self._retry(timeout)
        ready = list(takewhile(_is_ready, islice(self._tickets, BATCH)))
        return [(self._tickets.popleft().tag, result) for result in self._fetch(ready)]

    def _is_misplaced(self, ticket: _Ticket[Tag]) -> bool:
        """Whether a refused worker may have it, or most of those that may run it have left."""
        if not (admitted := self.crew.threads):
            return False
        if not ticket.confined:
            return bool(self.crew.refused)
        remaining = sum(worker in admitted for worker in ticket.confined)
        return 2 * remaining < len(ticket.confined) and not ticket.future.done()

    def _fetch(self, ready: Sequence[_Ticket[Tag]]) -> list[Any]:
        """None of them if one is lost meanwhile: `gather` would wait, however long, until it was redone."""
        if not ready:
            return []
        gathering = self.client.gather([ticket.future for ticket in ready], asynchronous=True)
        loop: Any = self.client.loop
        fetched = asyncio.run_coroutine_threadsafe(gathering, loop.asyncio_loop)
        while not wait([fetched], POLL_SECONDS).done:
            self.crew.check_scheduler()
            if not all(_is_ready(ticket) and not self._is_misplaced(ticket) for ticket in ready):
                return []
        return [] if fetched.exception() and not all(map(_is_ready, ready)) else fetched.result()

    def _retry(self, timeout: float) -> None:
        """Give failed tasks to admitted workers, if the fault may have been their workers'."""
        head = self._tickets[0]
        if head.future.cancelled():
            head.future.result()
        error = head.future.exception()
        self.crew.survey()
        if not self.crew.threads:
            time.sleep(timeout)
            return
        if isinstance(error, KilledWorker):
            head.outlive(KILLED)
        elif head.confined or not (self.crew.refused or isinstance(error, UnfitWorkerError | ImportError)):
            raise error
        for ticket in self._tickets:
            if ticket.future.status == "error":
                self._resubmit(ticket)
