"""Tasks in flight, whose results come back in the order that they were pushed."""

from __future__ import annotations

import operator
import pickle
import secrets
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count, islice, takewhile
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import cloudpickle
import dask
from dask.task_spec import Task
from distributed import Future, KilledWorker

from cluster.admission import UnfitWorkerError, run_admitted
from cluster.crew import Crew

Tag = TypeVar("Tag")

ATTEMPTS = 4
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
    future: Future
    attempts: int = 1


class Window(Generic[Tag]):
    """A task is only bytes and the standard library, so an unfit worker fails it and does not crash."""

    def __init__(self, crew: Crew) -> None:
        self.crew, self.client = crew, crew.client
        self._tickets: deque[_Ticket[Tag]] = deque()
        self._run, self._numbers = secrets.token_hex(8), count()
        self._sent: WeakKeyDictionary[Future, set[str]] = WeakKeyDictionary()
        """The workers that each shared value has been sent to."""

    def __len__(self) -> int:
        return len(self._tickets)

    def room(self, running: int, held: int) -> int:
        """How many more to push, for `running` unfinished tasks a slot and at most `held` in all.

        Results that are out of order wait on their workers, so `held` bounds their memory, and also how far
        fast workers can get ahead of a slow one.
        """
        unfinished = sum(not ticket.future.done() for ticket in self._tickets)
        return max(0, min(running * self.crew.slots - unfinished, held * self.crew.slots - len(self)))

    def share(self, value: object) -> Future:
        """Send a large argument once, for many tasks."""
        with dask.config.set(NO_SIZE_WARNING):
            return self.client.submit(bytes, cloudpickle.dumps(value), pure=False)

    def push(self, tag: Tag, call: Callable[..., object], *shared: Future) -> None:
        payload = pickle.dumps(
            partial(run_admitted, self.crew.build, self.crew.device, cloudpickle.dumps(call))
        )
        priority = -next(self._numbers)
        self._tickets.append(_Ticket(tag, payload, shared, priority, self._submit(payload, shared, priority)))

    def _submit(self, payload: bytes, shared: tuple[Future, ...], priority: int) -> Future:
        workers = self._preferred(shared)
        with dask.config.set(NO_SIZE_WARNING):
            return self.client.submit(
                operator.call,
                Task(None, pickle.loads, payload),
                *shared,
                key=("mlptruth", self._run, next(self._numbers)),
                priority=priority,
                workers=workers or None,
                allow_other_workers=bool(workers),  # or it would wait for ever once those had left
            )

    def _preferred(self, shared: tuple[Future, ...]) -> list[str]:
        """Dask puts a task only where its data is, so each worker is first named for one of them."""
        for value in shared:
            sent = self._sent.setdefault(value, set())
            if new := next((worker for worker in self.crew.threads if worker not in sent), None):
                sent.add(new)
                return [new]
        return list(self.crew.threads) if self.crew.refused else []

    def pop(self, timeout: float = 0.2) -> list[tuple[Tag, Any]]:
        """The results that are next in order, if any come in time. A task's error is raised in its turn."""
        self.crew.check_scheduler()
        if timeout and self._tickets:
            with suppress(TimeoutError):
                self._tickets[0].future.exception(timeout)
            if self._tickets[0].future.status in ("error", "cancelled"):
                self._retry(timeout)
        ready = list(
            takewhile(lambda ticket: ticket.future.status == "finished", islice(self._tickets, BATCH))
        )
        results = self.client.gather([ticket.future for ticket in ready]) if ready else []
        return [(self._tickets.popleft().tag, result) for result in results]

    def _retry(self, timeout: float) -> None:
        """Give failed tasks to other workers, if the fault may have been their workers'."""
        head = self._tickets[0]
        if head.future.cancelled():
            head.future.result()
        error = head.future.exception()
        self.crew.survey()
        if not self.crew.threads:
            time.sleep(timeout)
            return
        # Dask lets an idle worker steal a task that prefers others, so a refused one may fail it many times.
        if not self.crew.explains(error):
            blameless = self.crew.refused or isinstance(error, UnfitWorkerError | KilledWorker | ImportError)
            if isinstance(error, KilledWorker) and head.attempts == ATTEMPTS:
                raise ChildProcessError("workers keep dying on one task: give each more memory, or use fewer")
            if not blameless or head.attempts == ATTEMPTS:
                raise error
            head.attempts += 1
        for ticket in self._tickets:
            if ticket.future.status == "error":
                ticket.future = self._submit(ticket.payload, ticket.shared, ticket.priority)

    def discard(self, unwanted: Callable[[Tag], bool]) -> None:
        self._tickets = deque(ticket for ticket in self._tickets if not unwanted(ticket.tag))
