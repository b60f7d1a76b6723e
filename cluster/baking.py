"""`cluster.bake`: bring a store's references up to a goal."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cluster.connect import check_cluster_options, connect
from cluster.goal import Goal
from cluster.interrupts import deferred_interrupts
from cluster.jobs import Job
from cluster.local import usable_cores
from cluster.memory import workers_that_fit
from cluster.planning import requests_for
from cluster.progress import progress_bar
from sampling.devices import DEVICES, gpu_count, resolve
from sampling.errors import UserError
from sampling.network import Network
from truth.store import Store

if TYPE_CHECKING:
    from distributed import Client

    from cluster.crew import Crew
    from cluster.ordering import InOrder

GPU_THREADS = 3
"""Tasks at once on a GPU, so that one's host work hides behind another's kernels."""
CLUSTER_WORK = 2.5e12
"""The least work that pays for starting a local cluster: a few seconds of a core."""
NETWORK_WORK, POINT_WORK = 3e10, 1.5e5
"""What even the smallest network adds, which is mostly Python's and so gains little from threads."""


@dataclass(frozen=True)
class Baked:
    """One network's reference after a bake. After a dry run, `samples` and `new_samples` are forecasts."""

    name: str
    key: str
    samples: int
    new_samples: int
    seconds: float | None = None
    """A dry run's estimate of the time that it would take."""


def bake(
    store: str | os.PathLike[str],
    networks: Iterable[Network] | None = None,
    *,
    samples: float | None = None,
    mse: float | None = None,
    stats: str | None = None,
    layers: Iterable[int] | None = None,
    replicate: int | None = None,
    design: str | None = None,
    precision: str | None = None,
    device: str = "auto",
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    dry_run: bool = False,
    progress: bool = False,
) -> list[Baked]:
    """Bake until each network has `samples` points, or a final-layer mean squared standard error of `mse`.

    Both are totals, so the same call again does nothing and a larger one pays only for the rest.
    The settings default to ``stats="cumulants"``, ``design="kerdock"``, ``precision="mixed"`` and
    ``replicate=0``; `layers` get pair slices. Without `networks`, those in the store go on under
    their stored settings. Without a `client` or `scheduler`, a local cluster runs for the call, or for
    a few seconds' work, threads of this process.
    """
    goal = Goal(samples, mse)  # type: ignore[arg-type]
    check_cluster_options(client, scheduler, workers)
    local = client is None and scheduler is None
    if local or device not in DEVICES:
        resolve(device)
    given = {
        "design": design,
        "precision": precision,
        "stats": stats,
        "pair_layers": layers,
        "replicate": replicate,
    }
    if layers is not None and stats is None:
        given["stats"] = "pairs"
    opened = Store.for_writing(store)
    requests = requests_for(opened, networks, {k: v for k, v in given.items() if v is not None}, local)
    jobs = [Job.survey(opened, network, spec, goal, repair=not dry_run) for network, spec in requests]
    before = [job.samples for job in jobs]
    pending = [job for job in jobs if not job.finished]
    seconds: dict[Job, float] = {}
    places = [(network, spec.key, spec) for network, spec in requests]
    if not pending and not dry_run:
        opened.register_all(places)
    elif pending:
        crew = _local_crew(pending, device, workers) if local else _crew(device, client, scheduler)
        if dry_run:
            with crew as started:
                from cluster.forecast import forecast

                seconds = forecast(started, pending)
        else:
            here = local and workers is None and resolve(device) == "cpu" and _is_short(pending)
            with _thread_window(pending) if here else _dask_window(crew) as window:
                from cluster.pipeline import Pipeline

                opened.register_all(places)
                with deferred_interrupts() as stop, progress_bar("bake", "samples", progress) as report:
                    Pipeline(window, opened, pending).run(report, stop)
    return [
        Baked(
            job.network.name,
            job.spec.key,
            job.aim,
            job.aim - start,
            seconds.get(job, 0.0) if dry_run else None,
        )
        for job, start in zip(jobs, before, strict=True)
    ]


def _is_short(jobs: Sequence[Job]) -> bool:
    """Whether a local cluster is known not to pay."""

    def work(job: Job) -> float:
        pairs = 8 * job.network.width**2 * len(job.spec.pair_layers)
        return NETWORK_WORK + (job.aim - job.samples) * (POINT_WORK + job.layout.point_work + pairs)

    return jobs[0].goal.mse is None and sum(map(work, jobs)) < CLUSTER_WORK


def _thread_window(jobs: Sequence[Job]) -> AbstractContextManager[InOrder[Any]]:
    from cluster.in_process import thread_window

    return thread_window(_cpu_workers(jobs))


@contextmanager
def _dask_window(crew: AbstractContextManager[Crew]) -> Iterator[InOrder[Any]]:
    with crew as started:
        from cluster.window import Window

        yield Window(started)


@contextmanager
def _crew(
    device: str, client: Client | None = None, scheduler: str | None = None, **local: Any
) -> Iterator[Crew]:
    with connect(client, scheduler, **local) as connected:
        from cluster.crew import crew_of  # Dask is imported only once local workers are starting

        with crew_of(connected, device, local=bool(local)) as crew:
            yield crew


@contextmanager
def _local_crew(jobs: Sequence[Job], device: str, workers: int | None) -> Iterator[Crew]:
    """A worker for each GPU; or, if none passes its self-check, for each core."""
    if resolve(device) == "cuda":
        if workers is not None and workers > gpu_count():
            raise UserError(
                f"--workers {workers} is more than the {gpu_count()} GPUs: lower it, or add --device cpu"
            )
        gpus = workers or gpu_count()
        with _crew(device, workers=gpus, threads=GPU_THREADS, preload=["sampling.gpu.device"]) as crew:
            if "cuda" in crew.kinds.values():
                yield crew
                return
    with _crew("cpu", workers=workers or _cpu_workers(jobs), preload=["sampling.cpu.device"]) as crew:
        yield crew


def _cpu_workers(jobs: Sequence[Job]) -> int:
    """One for each core, as far as memory and the work go."""
    room = min(usable_cores(), *(workers_that_fit(job.network, job.spec, local=True) for job in jobs))
    if jobs[0].goal.mse:
        return room
    return min(room, sum(job.target - job.blocks for job in jobs))
