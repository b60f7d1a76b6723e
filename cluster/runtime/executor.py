"""Where a job runs: in this process, on a local cluster, or on the caller's."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from threadpoolctl import ThreadpoolController

from cluster.runtime.clusters import local_cluster, remote_cluster
from cluster.runtime.progress import progress_bar
from cluster.runtime.queue import TaskQueue, thread_queue
from sampling.devices import gpu_count, resolve
from sampling.errors import UserError
from sampling.machine import free_memory, usable_cores

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")
Ahead = Callable[[int], object] | None

MAX_WORKERS = 1024
START_SECONDS = 4.0
"""About what it costs to start a local cluster and warm its workers."""
GPU_THREADS = 3
"""Tasks at once on a GPU, so that one's host work hides behind another's kernels."""
RUNNING, HELD = 2, 4
"""For each slot: the unfinished items, and those together with results that wait for their turn."""


class Where(TypedDict, total=False):
    """The keywords with which every job is told where to run. At most one may be given."""

    client: Client | None
    scheduler: str | None
    workers: int | None


@dataclass(frozen=True)
class Executor:
    """Runs on a `client`, on the `scheduler` at an address, or on so many `workers` of this machine.

    One worker is this process. With none of the three, so is all work for which a cluster does not pay.
    """

    client: Client | None = None
    scheduler: str | None = None
    workers: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        client, workers = self.client, self.workers
        if sum(option is not None for option in (client, self.scheduler, workers)) > 1:
            raise UserError("give only one of --workers (a local cluster), --scheduler and a client")
        # A closed or asynchronous client, or a cluster in place of one, would fail deep inside Dask.
        if client is not None and (getattr(client, "status", None) != "running" or client.asynchronous):
            raise UserError("client is not an open, synchronous distributed.Client: give Client(cluster)")
        if workers is not None and not 1 <= workers <= MAX_WORKERS:
            raise UserError(f"--workers {workers} is out of range: use 1 to {MAX_WORKERS:,}")

    @property
    def local(self) -> bool:
        return self.client is None and self.scheduler is None

    def _size(self, tasks: int, room: int) -> int:
        return max(1, min(tasks, self.workers or min(usable_cores(), room)))

    def _stays_here(self, size: int, seconds: float) -> bool:
        """A local cluster pays if it saves more than its start, on work that takes one core `seconds`."""
        pays = self.workers is not None or seconds * (1 - 1 / size) > START_SECONDS
        return self.local and not (size > 1 and pays)

    @contextmanager
    def queue(self, device: str, tasks: int, room: int, seconds: float) -> Iterator[TaskQueue[Any]]:
        """For up to `tasks` that sample on `device`, where this machine's memory has `room` for so many.

        Each GPU gets a process of its own. If none passes its self-check, the cores take over.
        """
        if self.local and resolve(device) == "cuda":
            if (gpus := self.workers or gpu_count()) > gpu_count():
                raise UserError(
                    f"--workers {gpus} is more than the {gpu_count()} GPUs: lower it, or add --device cpu"
                )
            with self._dask_queue(device, gpus, GPU_THREADS, ["sampling.kernels.gpu.device"]) as queue:
                if "cuda" in queue.pool.kinds.values():
                    yield queue
                    return
        device, size = "cpu" if self.local else device, self._size(tasks, room)
        on_cluster = self._dask_queue(device, size, 1, ["sampling.kernels.cpu.device"])
        with thread_queue(size) if self._stays_here(size, seconds) else on_cluster as queue:
            yield queue

    @contextmanager
    def _dask_queue(self, device: str, *local_options: Any) -> Iterator[TaskQueue[Any]]:
        connection: AbstractContextManager[Client]
        if self.client is not None:
            connection = nullcontext(self.client)
        elif self.scheduler is not None:
            connection = remote_cluster(self.scheduler)
        else:
            connection = local_cluster(*local_options)
        with connection as client:
            from cluster.runtime.dask_pool import dask_pool  # only now, as local workers are starting
            from cluster.runtime.dask_queue import DaskQueue

            with dask_pool(client, device, self.local) as pool:
                yield DaskQueue(pool)

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        count: int | None = None,
        title: str = "",
        worker_bytes: int = 1,
        ahead: Ahead = None,
    ) -> Iterator[Result]:
        """``function(item)`` in order. Workers share no disk with the caller, so items carry their data.

        Items are drawn only as there is room, so a generator can read them from a store; `count` is then
        their number, or an upper bound. A worker's peak memory limits how many start by default.
        While the work stays in this process, ``ahead(index)`` prepares each item as the one before it runs.
        """
        if count is None:
            items = items if isinstance(items, Sized) else list(items)
            count = len(items)
        with progress_bar(title, "networks", self.progress) as report:
            report(0, count)
            results = self._results(function, iter(items), count, worker_bytes, ahead)
            for done, result in enumerate(results, 1):
                report(done, count)
                yield result

    def _results(
        self,
        function: Callable[[Item], Result],
        items: Iterator[Item],
        count: int,
        worker_bytes: int,
        ahead: Ahead,
    ) -> Iterator[Result]:
        """Here, until the time that an item takes says that a cluster pays for the rest."""
        # One BLAS thread, as on a worker: more round differently, and where an item runs depends on the load.
        here = ThreadpoolController().wrap(limits=1, user_api="blas")(function)
        size, seconds, left = self._size(count, room := free_memory() // worker_bytes), 0.0, count
        while self._stays_here(size, seconds):
            if not (drawn := list(islice(items, 1))):
                return
            start = time.perf_counter()
            if ahead and left == count:
                ahead(0)
            with _meanwhile(partial(ahead, count - left + 1)) if ahead and left > 1 else nullcontext():
                result = here(drawn.pop())
            took, left = time.perf_counter() - start, left - 1
            yield result
            if left < count - 1 or took > START_SECONDS:  # a first call may have been compiling
                size, seconds = self._size(left, room), left * took
        with self._dask_queue("cpu", size) as queue:
            yield from _through(queue, function, items)

    @contextmanager
    def mapper(self) -> Iterator[Callable[..., Iterator[Any]]]:
        """A `map` for many short calls, whose workers stay between them. By default it is this process."""
        if self.local and (self.workers or 1) == 1:
            yield map
            return
        with self._dask_queue("cpu", self.workers) as queue:
            yield partial(_through, queue)


@contextmanager
def _meanwhile(prepare: Callable[[], object]) -> Iterator[None]:
    """If it fails, so will the item that it prepares, in its turn."""

    def quietly() -> None:
        with suppress(Exception):
            prepare()

    thread = threading.Thread(target=quietly, daemon=True)
    thread.start()
    yield
    thread.join()


def _through(
    queue: TaskQueue[Any], function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    items = iter(items)
    while True:
        for item in islice(items, queue.room(RUNNING, HELD)):
            queue.push(None, partial(function, item))
        if not queue:
            return
        yield from (result for _, result in queue.pop())
