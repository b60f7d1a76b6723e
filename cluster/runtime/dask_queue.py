"""The queue of tasks on a Dask cluster, kept on the workers that are fit for them and go on working."""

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
from typing import Any

import cloudpickle
import dask
from dask.task_spec import Task
from distributed import Future, KilledWorker

from cluster.admission import UnfitWorkerError, run_admitted
from cluster.runtime.dask_pool import SURVEY_SECONDS, DaskPool
from cluster.runtime.queue import POLL_SECONDS, Tag, TaskQueue

DEATHS, KILLED = 16, 4
"""How many workers one task may outlive, and how many it has when Dask gives up on it."""
BATCH = 32
"""The most results to fetch at once."""
OVERDUE_SECONDS, OVERDUE_FACTOR, UNTIMED_SECONDS = 30.0, 3, 200.0
"""The next task in order is overdue once it has been waited for this long, and this many times as long
as recent ones took. Until one has finished, they are taken to be slow."""


@dataclass
class _Shared:
    value: object
    future: Future | None = None
    sent: set[str] = field(default_factory=set)
    """The workers that it has been sent to."""


@dataclass
class _InFlight:
    tag: Any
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


class DaskQueue(TaskQueue[Tag]):
    """A task is only bytes and the standard library, so an unfit worker fails it and does not crash.

    Dask lets an idle worker steal a task that merely prefers others. So while any worker is set aside,
    tasks are confined to the admitted ones, and a confined task's error is its own.
    """

    pool: DaskPool
    _tasks: deque[_InFlight]

    def __init__(self, pool: DaskPool) -> None:
        super().__init__(pool)
        self._run, self._numbers = secrets.token_hex(8), count()
        self._seconds: deque[float] = deque(maxlen=BATCH)
        """What recent tasks took, with their wait for a thread."""
        self._waiting_since = time.monotonic()

    def share(self, value: object) -> _Shared:
        return _Shared(value)

    def push(self, tag: Tag, call: Callable[..., object], *shared: _Shared, near: str | None = None) -> None:
        admitted = partial(run_admitted, self.pool.build, self.pool.device, cloudpickle.dumps(call))
        if not self._tasks:
            self._waiting_since = time.monotonic()
        self._tasks.append(task := _InFlight(tag, pickle.dumps(admitted), shared, -next(self._numbers)))
        self._attempt(task, bool(self.pool.aside), near)

    def _attempt(self, task: _InFlight, confine: bool = True, near: str | None = None) -> None:
        task.inputs = [self._input(value) for value in task.shared]
        admitted, near = self.pool.threads, near or self._lacking(task.shared)
        workers = [near] if near and near in admitted else list(admitted) if confine else []
        task.confined, task.submitted = workers if confine else (), time.monotonic()
        call = (operator.call, Task(None, pickle.loads, task.payload), *task.inputs)
        task.future = self._submit(call, workers, confine, task.priority)

    def _submit(self, call: tuple[Any, ...], workers: list[str], only: bool, priority: int = 0) -> Future:
        # Data is submitted and not scattered, so that it is rebuilt if its worker is lost.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self.pool.client.submit(
                *call,
                key=("mlptruth", self._run, next(self._numbers)),
                priority=priority,
                workers=workers or None,
                allow_other_workers=bool(workers) and not only,
            )

    def _input(self, shared: _Shared) -> Future:
        """Sent afresh if it is stranded, since the other workers would wait for that copy."""
        if shared.future is None or shared.future.key in self.pool.stranded:
            workers = list(self.pool.threads) if self.pool.aside else []
            shared.future = self._submit((bytes, cloudpickle.dumps(shared.value)), workers, only=False)
            shared.sent.clear()
        return shared.future

    def _lacking(self, shared: tuple[_Shared, ...]) -> str | None:
        """Dask puts a task only where its data is, so each worker is first named for one of them."""
        for value in shared:
            if new := next((worker for worker in self.pool.threads if worker not in value.sent), None):
                value.sent.add(new)
                return new
        return None

    def pop(self, timeout: float = POLL_SECONDS) -> list[tuple[Tag, Any]]:
        self.pool.check_scheduler()
        if timeout and self._tasks:
            self._rescue(head := self._tasks[0])
            with suppress(TimeoutError):
                head.future.exception(timeout)
            if head.future.status in ("error", "cancelled"):
                self._retry(head)
        for task in self._tasks:
            if task.submitted and task.future.done():
                self._seconds.append(time.monotonic() - task.submitted)
                task.submitted = None
        if results := self._fetch(list(takewhile(self._is_ready, islice(self._tasks, BATCH)))):
            self._waiting_since = time.monotonic()
        elif not self.pool.threads:
            time.sleep(timeout)
        elif timeout and self._tasks:
            self._check_overdue(self._tasks[0])
        return [(self._tasks.popleft().tag, result) for result in results]

    def _is_fetchable(self, future: Future) -> bool:
        return future.status == "finished" and future.key not in self.pool.stranded

    def _is_ready(self, task: _InFlight) -> bool:
        """Whether an attempt's result can be fetched. That attempt becomes the task's own."""
        if finished := next(filter(self._is_fetchable, task.earlier), None):
            task.future, task.earlier = finished, []
        return self._is_fetchable(task.future)

    def _fetch(self, ready: Sequence[_InFlight]) -> list[Any]:
        """None of them if one is lost meanwhile: `gather` would wait, however long, until it was redone."""
        if not (attempts := [task.future for task in ready]):
            return []
        fetched = self.pool.start(self.pool.client.gather(attempts, asynchronous=True))
        while not wait([fetched], POLL_SECONDS).done:
            self.pool.check_scheduler()
            if not all(map(self._is_fetchable, attempts)):
                fetched.cancel()  # Dask allows a client only five at once
                return []
        return [] if fetched.exception() and not all(map(self._is_fetchable, attempts)) else fetched.result()

    def _rescue(self, head: _InFlight) -> None:
        """Do again what is stranded or waits for stranded data, and what has lost most of its workers."""
        if not (admitted := self.pool.threads):
            return
        for task in self._tasks if (stranded := self.pool.stranded) else ():
            if not self._is_ready(task) and any(it.key in stranded for it in (task.future, *task.inputs)):
                task.earlier.append(task.future)
                self._attempt(task)
                self._waiting_since = time.monotonic()

        def is_deserted(task: _InFlight) -> bool:
            remaining = sum(worker in admitted for worker in task.confined)
            return 2 * remaining < len(task.confined) and not task.future.done()

        if is_deserted(head):
            head.outlive(1)  # Dask counts afresh for each attempt
            for task in filter(is_deserted, self._tasks):
                self._attempt(task)

    def _check_overdue(self, head: _InFlight) -> None:
        """A worker may answer and yet be stuck. Its task is repeated only if another has nothing to do."""
        patience = max(OVERDUE_SECONDS, OVERDUE_FACTOR * max(self._seconds, default=UNTIMED_SECONDS))
        if time.monotonic() - self._waiting_since < patience * 2 ** len(head.earlier):
            return
        self._waiting_since += SURVEY_SECONDS
        with suppress(TimeoutError):
            processing = self.pool.ask_scheduler("processing")
            if any(not processing.get(worker, True) for worker in self.pool.threads):
                late = (worker for worker, keys in processing.items() if head.future.key in keys)
                self.pool.overdue |= dict.fromkeys(late, head.future)

    def _retry(self, head: _InFlight) -> None:
        """Give failed tasks to admitted workers, if the fault may have been their workers'."""
        if head.future.cancelled():
            head.future.result()
        error = head.future.exception()
        if isinstance(error, UnfitWorkerError):
            self.pool.doubt_all()
        self.pool.survey()
        if not self.pool.threads:
            if (
                isinstance(error, UnfitWorkerError) and self.pool.build is None
            ):  # no other local one will come
                raise error
            return
        trusted = head.confined and self.pool.refused.keys().isdisjoint(head.confined)
        if isinstance(error, KilledWorker):
            head.outlive(KILLED)
        elif trusted or not (self.pool.in_doubt or isinstance(error, UnfitWorkerError | ImportError)):
            raise error
        for task in self._tasks:
            if task.future.status == "error":
                self._attempt(task)
