"""Where a bake runs: in this process, on a local cluster of cores or of GPUs, or on the caller's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cluster.connect import check_cluster_options, connect
from cluster.jobs import Job
from cluster.memory import workers_that_fit
from sampling.devices import DEVICES, gpu_count, resolve
from sampling.errors import UserError
from sampling.layout import PAIR_WORK
from sampling.machine import usable_cores

if TYPE_CHECKING:
    from distributed import Client

    from cluster.crew import Crew
    from cluster.ordering import InOrder

GPU_THREADS = 3
"""Tasks at once on a GPU, so that one's host work hides behind another's kernels."""
CLUSTER_WORK = 2.5e12
"""The least work that pays for starting a local cluster: a few seconds of a core."""
NETWORK_WORK, POINT_WORK = 3e10, 4e5
"""What even the smallest network adds, which is mostly Python's and so gains little from threads."""


@dataclass(frozen=True)
class Placement:
    device: str
    client: Client | None
    scheduler: str | None
    workers: int | None

    def __post_init__(self) -> None:
        check_cluster_options(self.client, self.scheduler, self.workers)
        if self.local or self.device not in DEVICES:
            resolve(self.device)

    @property
    def local(self) -> bool:
        return self.client is None and self.scheduler is None

    @contextmanager
    def window(self, jobs: Sequence[Job]) -> Iterator[InOrder[Any]]:
        if self.local and self.workers is None and resolve(self.device) == "cpu" and _is_short(jobs):
            from cluster.in_process import thread_window

            with thread_window(_cpu_workers(jobs)) as window:
                yield window
        else:
            with self.crew(jobs) as crew:
                from cluster.window import Window

                yield Window(crew)

    @contextmanager
    def crew(self, jobs: Sequence[Job]) -> Iterator[Crew]:
        """A local one has a worker for each GPU; or, if none passes its self-check, for each core."""
        if not self.local:
            with _crew(self.device, self.client, self.scheduler) as crew:
                yield crew
            return
        if resolve(self.device) == "cuda":
            if (gpus := self.workers or gpu_count()) > gpu_count():
                raise UserError(
                    f"--workers {gpus} is more than the {gpu_count()} GPUs: lower it, or add --device cpu"
                )
            with _crew(
                self.device, workers=gpus, threads=GPU_THREADS, preload=["sampling.kernels.gpu.device"]
            ) as crew:
                if "cuda" in crew.kinds.values():
                    yield crew
                    return
        with _crew(
            "cpu", workers=self.workers or _cpu_workers(jobs), preload=["sampling.kernels.cpu.device"]
        ) as crew:
            yield crew


@contextmanager
def _crew(
    device: str, client: Client | None = None, scheduler: str | None = None, **local: Any
) -> Iterator[Crew]:
    with connect(client, scheduler, **local) as connected:
        from cluster.crew import crew_of  # Dask is imported only once local workers are starting

        with crew_of(connected, device, local=bool(local)) as crew:
            yield crew


def _is_short(jobs: Sequence[Job]) -> bool:
    """Whether a local cluster is known not to pay."""

    def work(job: Job) -> float:
        each = POINT_WORK + job.layout.point_work + PAIR_WORK * job.layout.pairs
        return NETWORK_WORK + (job.aim - job.samples) * each

    return jobs[0].goal.mse is None and sum(map(work, jobs)) < CLUSTER_WORK


def _cpu_workers(jobs: Sequence[Job]) -> int:
    """One for each core, as far as memory and the work go."""
    room = min(usable_cores(), *(workers_that_fit(job.network, job.spec, local=True) for job in jobs))
    if jobs[0].goal.mse:
        return room
    return min(room, sum(job.target - job.blocks for job in jobs))
