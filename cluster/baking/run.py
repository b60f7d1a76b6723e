"""`cluster.bake`: bring a store's references up to a goal."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Unpack

from cluster.baking.forecast import forecast
from cluster.baking.goal import Goal
from cluster.baking.job import Job
from cluster.baking.loop import BakeLoop
from cluster.baking.plan import core_seconds, remembered_requests, requests_for, workers_that_fit
from cluster.baking.task import RefusedNetworkError
from cluster.runtime.executor import MAX_WORKERS, Executor, Where
from cluster.runtime.progress import progress_bar
from cluster.runtime.queue import TaskQueue
from cluster.runtime.stopping import deferred_interrupts
from sampling.devices import DEVICES, resolve
from sampling.errors import UserError
from sampling.network import Network
from sampling.spec import Spec
from truth.store.pulses import beating
from truth.store.tree import Store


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
    only: str | Sequence[str] = (),
    device: str = "auto",
    dry_run: bool = False,
    progress: bool = False,
    **where: Unpack[Where],
) -> list[Baked]:
    """Bring the references of `networks` in `store`, a folder or an ``s3://`` address, up to a goal.

    The goal is `samples` points for each network, or a final-layer mean squared standard error of `mse`.
    Both are totals, so the same call again does nothing and a larger one pays only for the rest. Without
    `networks`, those in the store go on under their stored settings, or `only` those named like these
    patterns. Without a goal either, it finishes what was last asked of them. Unless a `replicate` is given,
    a network's other bakes count toward `mse`, since readers pool them.

    `stats` is ``means``, ``cumulants`` (default) or ``pairs``, and `layers` get the pair slices. Another
    `replicate` than 0 is an independent repeat. `design` draws the inputs (default ``kerdock``),
    `precision` is ``mixed`` (default) or ``float32``, and `device` is ``auto``, ``cpu`` or ``cuda``.
    A `dry_run` writes nothing and forecasts the cost, and `progress` reports on stderr. It runs on a Dask
    `client`, on the `scheduler` at an address, or on so many local `workers`; by default on every core.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     (first,) = bake(folder, [Network.from_seed(7, 16, 3)], samples=1e5)
    ...     (again,) = bake(folder, samples=1e5)
    >>> first.name, first.samples >= 1e5, again.new_samples
    ('16x3-7', True, 0)
    """
    executor = Executor(**where)
    if executor.local or device not in DEVICES:
        resolve(device)
    stats = "pairs" if layers is not None and stats is None else stats
    layers = tuple(layers) if isinstance(layers, Iterable) else layers
    given = dict(design=design, precision=precision, stats=stats, pair_layers=layers, replicate=replicate)  # noqa: C408
    settings = {name: value for name, value in given.items() if value is not None}
    if only and networks is not None:
        raise UserError("--only picks among the store's networks: leave it out, or name no others")
    opened = Store.for_writing(store)
    if (samples, mse, networks, settings) == (None, None, None, {}):
        if not (asked := remembered_requests(opened.narrowed(only), executor.local)):
            raise UserError(f"{store} holds no bake to finish: check the path, or give --samples or --mse")
    else:
        goal = Goal(samples, mse, _pool(settings) if mse is not None else None)  # type: ignore[arg-type]
        requests = requests_for(opened.narrowed(only), networks, settings, executor.local)
        asked = [(network, spec, goal) for network, spec in requests]
    places = [(network, spec.key, spec) for network, spec, _ in asked]
    jobs = [Job.survey(opened, network, spec, goal, repair=not dry_run) for network, spec, goal in asked]
    news = {job.group: job.goal.request for job in jobs if job.news}
    before, seconds = {job: job.samples for job in jobs}, dict.fromkeys(jobs, 0.0 if dry_run else None)
    pending, stored, refused = [job for job in jobs if not job.finished], networks is None, []
    if pending and dry_run:
        with _queue_for(pending, executor, device) as queue:
            refused = _without_refused(lambda left: seconds.update(forecast(queue, left)), jobs, stored)
    elif pending:
        with (
            _queue_for(pending, executor, device) as queue,
            opened.registered(places, news, {job.group: job.earlier for job in jobs}),
            deferred_interrupts() as stop,
            beating(opened.storage, ((job.network.name, job.spec.key) for job in pending)) as beat,
            progress_bar("bake", "samples", progress) as show,
        ):

            def report(done: int, aim: int) -> None:
                beat(done, aim)
                show(done, aim)

            refused = _without_refused(
                lambda left: BakeLoop(queue, opened, left).run(report, stop), jobs, stored
            )
            for job in refused:
                opened.withdraw(job.network.name, job.spec.key, keep_weights=True)
    elif not dry_run:
        opened.register_all(places, news)
    kept = (job for job in jobs if job not in refused)
    return [Baked(it.network.name, it.spec.key, it.aim, it.aim - before[it], seconds[it]) for it in kept]


def _pool(settings: dict[str, Any]) -> dict[str, Any] | None:
    """A replicate that is asked for by its number stands alone, as it does for a reader."""
    if "replicate" in settings:
        return None
    layers = {"pair_layers": list(Spec(**settings).pair_layers)} if "pair_layers" in settings else {}
    return settings | layers


def _queue_for(jobs: list[Job], executor: Executor, device: str) -> AbstractContextManager[TaskQueue[Any]]:
    room = workers_that_fit(((job.network, job.spec) for job in jobs), executor.local)
    if any(job.goal.mse for job in jobs):  # whose cost is not known yet
        return executor.queue(device, MAX_WORKERS, room, math.inf)
    blocks = sum(job.target - job.blocks for job in jobs)
    return executor.queue(device, blocks, room, sum(map(core_seconds, jobs)))


def _without_refused(run: Callable[[list[Job]], None], jobs: list[Job], stored: bool) -> list[Job]:
    """The jobs that were left out: a `stored` network that cannot be sampled does not stop the others."""
    refused: list[Job] = []
    while left := [job for job in jobs if not job.finished and job not in refused]:
        try:
            run(left)
            break
        except RefusedNetworkError as error:
            refused.append(next(job for job in left if job.network.name == error.args[1]))
            if not stored or len(refused) == len(jobs):
                raise
            warnings.warn(f"{error}. Going on without it.", stacklevel=3)
    return refused
