"""`cluster.budget`: one error-budget experiment on several networks."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from typing import Unpack

import numpy as np

from analytic.experiments.branching import DAMPED, anatomy_of, grow, name_of, working_bytes
from analytic.experiments.budgets.kinds import Experiment
from analytic.experiments.budgets.results import Budget
from analytic.tapping import Subject, Tapped, misfit
from cluster.estimators.digests import pinned, subject_digest
from cluster.estimators.pool import loading
from cluster.estimators.remembered import network_key
from cluster.estimators.tapped import AnyEngine, engine_named, started
from cluster.runtime.executor import Executor, Where
from cluster.runtime.saved import Saved, digest, resumed
from cluster.runtime.stopping import concluded
from sampling import Network, UserError

PRECISIONS = ("float32", "float64")


@dataclass(frozen=True)
class Shifts:
    added: list[float]
    damped: bool


def budget(
    experiment: Experiment,
    networks: Iterable[Network],
    preset: AnyEngine = "default",
    *,
    engine: AnyEngine | None = None,
    seed: int = 0,
    precision: str = "float32",
    save: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **where: Unpack[Where],
) -> Budget:
    """How far `experiment`'s disturbances move the final means of `preset`, on `networks` of one shape.

    `experiment` is one of `analytic.NoiseBudget`, `WindowBudget`, `TruncationBudget` and `ClosureBudget`.
    `seed` seeds its noise, and `precision` is the engine's: float32 or float64.
    `engine` is another name for `preset`. As for `inject`, it can be your own, which takes the first two.
    `save` is a folder that keeps each network's result, from which the same call resumes.
    `progress` shows a bar. One of `client`, `scheduler` and `workers` says where to run.

    >>> import analytic, cluster
    >>> experiment = analytic.NoiseBudget(channels=["variance"], sigmas=[0.01, 0.1])
    >>> result = cluster.budget(experiment, [Network.from_seed(7, 16, 3)], "covariance", workers=1)
    >>> [line.labels["sigma"] for line in result.rows]
    [0.01, 0.1]
    """
    chosen = _checked_networks(networks)
    first = chosen[0]
    executor = Executor(progress=progress, **where)
    if not isinstance(experiment, Experiment):
        raise UserError(f"{experiment!r} is not an experiment: give one such as analytic.NoiseBudget()")
    if precision not in PRECISIONS:
        raise UserError(f"unknown precision {precision!r}: use {' or '.join(PRECISIONS)}")
    if seed < 0:
        raise UserError(f"--seed {seed} is out of range: use a whole number from 0")
    given, named = preset if engine is None else engine, engine_named(preset, engine)
    if isinstance(named, Tapped) and precision != PRECISIONS[0]:
        raise UserError(f"{named.name} chooses its own precision: leave out --precision")
    unfit = {
        it.name: why for it in chosen if (why := misfit(named, it.sizes, it.activations, bool(it.biases)))
    }
    notes = [f"{name} {why}" for name, why in list(unfit.items())[:1]]
    if not (chosen := [network for network in chosen if network.name not in unfit]):
        raise UserError(notes[0])
    notes = [f"{len(unfit)} network(s) are left out. {note}" for note in notes]

    saved = None if save is None else Saved(save, [Shifts])

    def conclude(done: list[Shifts]) -> Budget:
        conclusions = experiment.conclude(np.transpose([network.added for network in done]))
        return Budget(
            experiment.name,
            asdict(experiment),
            experiment.describe(),
            name_of(given, named),
            [network.name for network in chosen[: len(done)]],
            conclusions.rows,
            conclusions.summary,
            notes + [DAMPED] * any(network.damped for network in done) + (saved.notes() if saved else []),
            len(chosen) - len(done),
        )

    network_at = lru_cache(2)(lambda index: chosen[index].unloaded())
    with started(pinned(named, saved), executor.local) as subject:
        anatomy = anatomy_of(subject, first.sizes, partial(network_at, 0))
        experiment = experiment.checked(anatomy, first.width, first.depth)
        run = partial(_run, experiment, subject, seed, precision)
        own = saved and (
            subject_digest(subject, first.sizes),
            experiment.name,
            asdict(experiment),
            seed,
            precision,
        )
        results = resumed(
            executor,
            saved,
            len(chosen),
            lambda index: [partial(run, network_at(index))],
            lambda index: [f"budget/{digest(own, network_key(chosen[index]))}"],
            "budget",
            working_bytes(first.sizes),
            ahead=loading(network_at, [first.sizes]),
        )
        return concluded((shifts for (shifts,) in results), conclude)


def _checked_networks(networks: Iterable[Network]) -> list[Network]:
    chosen = [networks] if isinstance(networks, Network) else list(networks)
    if not chosen or not all(isinstance(network, Network) for network in chosen):
        raise UserError("there are no networks to run on: give a list of sampling.Network")
    if len({network.sizes for network in chosen}) > 1:
        raise UserError("the networks have different shapes, so their budgets do not average: give one shape")
    # A network that is named twice would narrow the intervals.
    return list({network.identity: network for network in chosen}.values())


def _run(experiment: Experiment, subject: Subject, seed: int, precision: str, network: Network) -> Shifts:
    branches = experiment.branches(network.depth, seed << 256 | int(network.sha256, 16))
    tree = grow(network, subject, branches, precision=precision)
    shifts = (run.means[-1] - tree.trunk.means[-1] for run in tree.branches)
    return Shifts([float(np.nanmean(shift**2)) for shift in shifts], tree.damped)
