"""Tasks in flight, whose results come back in the order that they were pushed."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from threadpoolctl import threadpool_limits

Tag = TypeVar("Tag")

POLL_SECONDS = 0.2
HERE = "this process"
_turn = threading.Lock()
"""One queue of threads at a time, since the limit on BLAS is the whole process's."""


@dataclass
class Pool:
    """The workers that may be given tasks now, each with its threads and its kind of device."""

    device: str
    threads: dict[str, int] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)

    @property
    def slots(self) -> int:
        return max(1, sum(self.threads.values()))

    @property
    def kind(self) -> str:
        """The kind of device to size tasks for."""
        return "cuda" if set(self.kinds.values()) == {"cuda"} else "cpu"


class _Submitted(NamedTuple):
    tag: Any
    future: Future[object]


class TaskQueue(Generic[Tag]):
    """On `threads` of this process. `DaskQueue` is the same on a cluster."""

    def __init__(self, pool: Pool, threads: Any = None) -> None:
        self.pool, self._threads = pool, threads
        self._tasks: deque[Any] = deque()

    def __len__(self) -> int:
        return len(self._tasks)

    def room(self, running: int, held: int) -> int:
        """How many more to push, for `running` unfinished tasks a slot and at most `held` in all.

        Results that are out of order wait on their workers, so `held` bounds their memory, and also how far
        fast workers can get ahead of a slow one.
        """
        unfinished = sum(not task.future.done() for task in self._tasks)
        return max(0, min(running * self.pool.slots - unfinished, held * self.pool.slots - len(self)))

    def discard(self, unwanted: Callable[[Tag], bool]) -> None:
        self._tasks = deque(task for task in self._tasks if not unwanted(task.tag))

    def share(self, value: object) -> Any:
        """Send a large argument once, for many tasks."""
        return value

    def push(self, tag: Tag, call: Callable[..., object], *shared: Any, near: str | None = None) -> None:
        """Start ``call(*shared)``. `near` is the worker that should run it, if that is free."""
        self._tasks.append(_Submitted(tag, self._threads.submit(call, *shared)))

    def pop(self, timeout: float = POLL_SECONDS) -> list[tuple[Tag, Any]]:
        """The results that are next in order, if any come in time. A task's error is raised in its turn."""
        if not self._tasks or not wait([self._tasks[0].future], timeout).done:
            return []
        tag, future = self._tasks.popleft()
        return [(tag, future.result())]


@contextmanager
def thread_queue(count: int) -> Iterator[TaskQueue[Any]]:
    """The kernels release the interpreter's lock. The caller's BLAS gets its own threads back at the end."""
    with _turn, threadpool_limits(1, "blas"), ThreadPoolExecutor(count, "bake") as threads:
        try:
            yield TaskQueue(Pool("cpu", {HERE: count}), threads)
        finally:
            threads.shutdown(cancel_futures=True)


def this_worker() -> tuple[str, object]:
    """The address and the name of the worker that runs the calling task."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return (worker := distributed.get_worker()).address, worker.name
    return HERE, None
