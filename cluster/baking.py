"""`cluster.bake`: bring a store's references up to a goal."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cluster.goal import Goal
from cluster.interrupts import deferred_interrupts
from cluster.jobs import Job
from cluster.placement import Placement
from cluster.planning import requests_for
from cluster.progress import progress_bar
from sampling.network import Network
from truth.store import Store

if TYPE_CHECKING:
    from distributed import Client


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
    placement = Placement(device, client, scheduler, workers)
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
    requests = requests_for(
        opened, networks, {k: v for k, v in given.items() if v is not None}, placement.local
    )
    jobs = [Job.survey(opened, network, spec, goal, repair=not dry_run) for network, spec in requests]
    before = [job.samples for job in jobs]
    seconds: dict[Job, float] = {}
    refused: list[Job] = []
    places = [(network, spec.key, spec) for network, spec in requests]
    pending = [job for job in jobs if not job.finished]
    if not pending and not dry_run:
        opened.register_all(places)
    elif pending and dry_run:
        with placement.crew(pending) as crew:
            from cluster.forecast import forecast

            refused = _without_refused(
                lambda left: seconds.update(forecast(crew, left)), jobs, networks is None
            )
    elif pending:
        with placement.window(pending) as window:
            from cluster.pipeline import Pipeline

            with (
                opened.registered(places),
                deferred_interrupts() as stop,
                progress_bar("bake", "samples", progress) as report,
            ):
                refused = _without_refused(
                    lambda left: Pipeline(window, opened, left).run(report, stop), jobs, networks is None
                )
                for job in refused:
                    opened.withdraw(job.network.name, job.spec.key, keep_weights=True)
    return [
        Baked(
            job.network.name,
            job.spec.key,
            job.aim,
            job.aim - start,
            seconds.get(job, 0.0) if dry_run else None,
        )
        for job, start in zip(jobs, before, strict=True)
        if job not in refused
    ]


def _without_refused(run: Callable[[list[Job]], None], jobs: list[Job], stored: bool) -> list[Job]:
    """The jobs that were left out: a `stored` network that cannot be sampled does not stop the others."""
    from cluster.tasks import RefusedNetworkError

    refused: list[Job] = []
    while left := [job for job in jobs if not job.finished and job not in refused]:
        try:
            run(left)
            break
        except RefusedNetworkError as error:
            refused += [job for job in left if job.network.name == error.args[1]]
            if not stored or len(refused) == len(jobs):
                raise
            warnings.warn(f"{error}. Going on without it.", stacklevel=3)
    return refused
