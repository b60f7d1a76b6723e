"""Tasks in flight on a Dask cluster, kept on the workers that are fit for them and that go on working."""

from __future__ import annotations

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

import cloudpickle
import dask
from dask.task_spec import Task
from distributed import Future, KilledWorker

from cluster.admission import UnfitWorkerError, run_admitted
from cluster.crew import SURVEY_SECONDS, Crew
from cluster.ordering import POLL_SECONDS, InOrder, Tag

DEATHS, KILLED = 16, 4
"""How many workers one task may outlive, and how many it has when Dask gives up on it."""
BATCH = 32
"""The most results to fetch at once."""
OVERDUE_SECONDS, OVERDUE_FACTOR, UNTIMED_SECONDS = 30.0, 3, 200.0
"""The next task in order is overdue once it has been waited for this long, and this many times as long
as recent ones took. Until one has finished, they are taken to be slow."""
NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": "1TB"}
"""Data is submitted and not scattered, so that it is rebuilt if its worker is lost."""


@dataclass
class _Shared:
    value: object
    future: Future | None = None
    sent: set[str] = field(default_factory=set)
    """The workers that it has been sent to."""


@dataclass
class _Ticket(Generic[Tag]):
    tag: Tag
    payload: bytes
    shared: tuple[_Shared, ...]
    priority: int
    future: Future = field(init=False)
    inputs: Sequence[Future] = ()
    earlier: list[Future] = field(default_factory=list)
    """Attempts on workers that stalled. Those may be only slow, so whichever finishes first counts."""
    submitted: float | None = None
    """When, until it is seen to have finished."""
    confined: Sequence[str] = ()
    """The admitted workers that alone may run it; none if any worker may."""
    deaths: int = 0

    def outlive(self, workers: int) -> None:
        self.deaths += workers
        if self.deaths >= DEATHS:
            raise ChildProcessError("workers keep dying on one task: give each more memory, or use fewer")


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
        self._seconds: deque[float] = deque(maxlen=BATCH)
        """What recent tasks took, with their wait for a thread."""
        self._waiting_since = time.monotonic()

    def share(self, value: object) -> _Shared:
        return _Shared(value)

    def push(self, tag: Tag, call: Callable[..., object], *shared: _Shared, near: str | None = None) -> None:
        """`near` is the worker that should run it, if that is free."""
        payload = pickle.dumps(
            partial(run_admitted, self.crew.build, self.crew.device, cloudpickle.dumps(call))
        )
        if not self._tickets:
            self._waiting_since = time.monotonic()
        self._tickets.append(ticket := _Ticket(tag, payload, shared, -next(self._numbers)))
        self._submit(ticket, bool(self.crew.refused or self.crew.stalled), near)

    def _resubmit(self, ticket: _Ticket[Tag]) -> None:
        ticket.future.release()  # which also ends a fetch that still waits for it
        self._submit(ticket, confine=True)

    def _submit(self, ticket: _Ticket[Tag], confine: bool, near: str | None = None) -> None:
        ticket.inputs = [self._input(value) for value in ticket.shared]
        admitted, near = self.crew.threads, near or self._lacking(ticket.shared)
        workers = [near] if near and near in admitted else list(admitted) if confine else []
        ticket.confined, ticket.submitted = workers if confine else (), time.monotonic()
        with dask.config.set(NO_SIZE_WARNING):
            ticket.future = self.client.submit(
                operator.call,
                Task(None, pickle.loads, ticket.payload),
                *ticket.inputs,
                key=("mlptruth", self._run, next(self._numbers)),
                priority=ticket.priority,
                workers=workers or None,
                allow_other_workers=bool(workers) and not confine,
            )

    def _input(self, shared: _Shared) -> Future:
        """Sent afresh if a stalled worker has it, since the others would wait for that one's copy."""
        if shared.future is None or shared.future.key in self.crew.stranded:
            workers = list(self.crew.threads) if self.crew.refused or self.crew.stalled else []
            with dask.config.set(NO_SIZE_WARNING):
                shared.future = self.client.submit(
                    bytes,
                    cloudpickle.dumps(shared.value),
                    pure=False,
                    workers=workers or None,
                    allow_other_workers=bool(workers),
                )
            shared.sent.clear()
        return shared.future

    def _lacking(self, shared: tuple[_Shared, ...]) -> str | None:
        """Dask puts a task only where its data is, so each worker is first named for one of them."""
        for value in shared:
            if new := next((worker for worker in self.crew.threads if worker not in value.sent), None):
                value.sent.add(new)
                return new
        return None

    def pop(self, timeout: float = POLL_SECONDS) -> list[tuple[Tag, Any]]:
        self.crew.check_scheduler()
        if timeout and self._tickets:
            self._rescue()
            if self._is_misplaced(self._tickets[0]):
                self._tickets[0].outlive(1)  # Dask counts afresh for each submission
                for ticket in filter(self._is_misplaced, self._tickets):
                    self._resubmit(ticket)
            with suppress(TimeoutError):
                self._tickets[0].future.exception(timeout)
            if self._tickets[0].future.status in ("error", "cancelled"):
                self._retry(timeout)
        for ticket in self._tickets:
            if ticket.submitted and ticket.future.done():
                self._seconds.append(time.monotonic() - ticket.submitted)
                ticket.submitted = None
        if results := self._fetch(list(takewhile(self._is_ready, islice(self._tickets, BATCH)))):
            self._waiting_since = time.monotonic()
        elif timeout and self._tickets:
            self._check_overdue(self._tickets[0])
            if self._tickets[0].future.key in self.crew.stranded:
                time.sleep(timeout)
        return [(self._tickets.popleft().tag, result) for result in results]

    def _is_ready(self, ticket: _Ticket[Tag]) -> bool:
        """Whether an attempt's result can be fetched. That attempt becomes the ticket's own."""
        for future in (ticket.future, *ticket.earlier):
            if future.status == "finished" and future.key not in self.crew.stranded:
                if future is not ticket.future:
                    ticket.future, ticket.earlier = future, []
                return True
        return False

    def _rescue(self) -> None:
        """Do again elsewhere what stalled workers have, and what waits for their data."""
        if not (stranded := self.crew.stranded) or not self.crew.threads:
            return
        for ticket in self._tickets:
            if not self._is_ready(ticket) and any(
                it.key in stranded for it in (ticket.future, *ticket.inputs)
            ):
                ticket.earlier.append(ticket.future)
                self._submit(ticket, confine=True)
                self._waiting_since = time.monotonic()

    def _check_overdue(self, head: _Ticket[Tag]) -> None:
        """A worker may answer and yet be stuck. Its task is repeated only by one that has nothing to do."""
        patience = max(OVERDUE_SECONDS, OVERDUE_FACTOR * max(self._seconds, default=UNTIMED_SECONDS))
        if time.monotonic() - self._waiting_since < patience * 2 ** len(head.earlier):
            return
        self._waiting_since += SURVEY_SECONDS
        with suppress(TimeoutError):
            processing = self.crew.ask_scheduler("processing")
            if any(not processing.get(worker, True) for worker in self.crew.threads):
                late = (worker for worker, keys in processing.items() if head.future.key in keys)
                self.crew.overdue |= dict.fromkeys(late, head.future)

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
        attempts = [ticket.future for ticket in ready]

        def lost() -> bool:
            return any(it.status != "finished" or it.key in self.crew.stranded for it in attempts)

        fetched = self.crew.start(self.client.gather(attempts, asynchronous=True))
        while not wait([fetched], POLL_SECONDS).done:
            self.crew.check_scheduler()
            if lost() or any(map(self._is_misplaced, ready)):
                fetched.cancel()  # Dask allows a client only five at once
                return []
        return [] if fetched.exception() and lost() else fetched.result()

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
        elif head.confined or not (self.crew.in_doubt or isinstance(error, UnfitWorkerError | ImportError)):
            raise error
        for ticket in self._tickets:
            if ticket.future.status == "error":
                self._resubmit(ticket)
