"""Threads of this process in place of a cluster, for a bake that is over before a cluster would pay."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from cluster.ordering import POLL_SECONDS, InOrder, Tag, Workers
from cluster.tasks import Bench, seat_thread

_turn = threading.Lock()
"""One bake at a time, since the limit on BLAS is the whole process's."""


class _Ticket(NamedTuple):
    tag: Any
    future: Future[object]


class _ThreadWindow(InOrder[Tag]):
    def __init__(self, crew: Workers, pool: ThreadPoolExecutor) -> None:
        super().__init__(crew)
        self.pool = pool

    def share(self, value: object) -> object:
        return value

    def push(self, tag: Tag, call: Callable[..., object], *shared: Any) -> None:
        self._tickets.append(_Ticket(tag, self.pool.submit(call, *shared)))

    def pop(self, timeout: float = POLL_SECONDS) -> list[tuple[Tag, Any]]:
        if not self._tickets or not wait([self._tickets[0].future], timeout).done:
            return []
        tag, future = self._tickets.popleft()
        return [(tag, future.result())]


@contextmanager
def thread_window(threads: int) -> Iterator[InOrder[Any]]:
    """The kernels release the interpreter's lock. The caller's BLAS gets its own threads back at the end."""
    crew, bench = Workers("cpu"), Bench("this process", 0, threads)
    crew.threads[bench.address] = threads
    with (
        _turn,
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(threads, "bake", seat_thread, (bench,)) as pool,
    ):
        try:
            yield _ThreadWindow(crew, pool)
        finally:
            pool.shutdown(cancel_futures=True)
