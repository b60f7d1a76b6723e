"""`cluster.bake`: bring a store's references up to a goal."""

from __future__ import annotations

import os
from collections.abc import Iterable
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
    pending = [job for job in jobs if not job.finished]
    seconds: dict[Job, float] = {}
    places = [(network, spec.key, spec) for network, spec in requests]
    if not pending and not dry_run:
        opened.register_all(places)
    elif pending and dry_run:
        with placement.crew(pending) as crew:
            from cluster.forecast import forecast

            seconds = forecast(crew, pending)
    elif pending:
        with placement.window(pending) as window:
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
