"""`cluster.score`: run methods on networks that have truth, and compare them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import starmap
from typing import Any, Unpack

from cluster.estimators.child import Request
from cluster.estimators.digests import method_digest, pinned
from cluster.estimators.methods import Baseline, Estimator, Method, Predictions, Preset, Submission
from cluster.estimators.pool import borrowed, loading, pooled_job
from cluster.estimators.remembered import Remembered, enter, network_key, remembered_in, run_key, stands
from cluster.estimators.suitability import cautions, check_spend, obstacle
from cluster.estimators.variants import variants_of
from cluster.runtime.executor import Executor, Where
from cluster.runtime.saved import Call, Saved, resumed
from cluster.runtime.stopping import concluded
from sampling.errors import UserError
from sampling.network import Network
from truth.neuron_states import sampled_saturation
from truth.scoring.predictions import load_predictions
from truth.scoring.results import Scores
from truth.scoring.rules import Rules
from truth.scoring.scores import Attempt, MethodScore, NetworkScore, score_network, summarise
from truth.scoring.targets import Target, load_targets
from truth.scoring.widths import swept
from truth.seeds import estimator_seeds

MAX_REPEATS = 10_000
MAX_BUDGET = 10**18
MAX_SECONDS = 10**6
CHILD_BYTES = 2**30


def score(
    store: str | os.PathLike[str],
    methods: Sequence[str | os.PathLike[str]],
    *,
    flops: int | None = None,
    budget: int | None = None,
    repeats: int = 1,
    networks: int | None = None,
    shape: str | None = None,
    only: str | Sequence[str] = (),
    by: str | None = None,
    time_limit: float | None = None,
    states: bool = False,
    save: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **where: Unpack[Where],
) -> Scores:
    """Score `methods` (baselines, presets, estimator files and ``.npz`` predictions) on the truth in `store`.

    It takes the first `networks` of that `shape`, and runs each method `repeats` times on each. A baseline
    spends `flops`. `budget` and `time_limit` (seconds) replace the official ones. `states` asks for the error
    by neuron state even where the truth has no cumulants. A method is left out, with a note, for the networks
    that it cannot run on. With `by` ``"width"``, the result's `sweeps` have each method's error at each width
    and its fitted exponent, and `networks` counts for each width.
    `only` narrows the networks to those named like these patterns.
    `save` is a folder that keeps each run: the same call resumes from it, and it is a method in later ones.
    ``"mine.py:NAME=0.5,1"`` is an estimator under each of these values of a class attribute.
    `progress` shows a bar. One of `client`, `scheduler` and `workers` says where to run.
    An error that stops it early has the `Scores` of the networks that were finished as its `partial`.

    >>> import cluster, sampling, truth
    >>> _ = cluster.bake("run.zarr", [sampling.Network.from_seed(7, 16, 3)], samples=1e4, workers=1)
    >>> cluster.score("run.zarr", ["iid@1e5", "iid@1e7"], workers=1).ranking
    ('iid@1e7', 'iid@1e5')
    """
    executor = Executor(progress=progress, **where)
    _check_range("--flops", flops, MAX_BUDGET)
    _check_range("--budget", budget, MAX_BUDGET)
    _check_range("--repeats", repeats, MAX_REPEATS)
    _check_range("--time-limit", time_limit, MAX_SECONDS)
    if by not in (None, "width"):
        raise UserError(f"cannot score by {by!r}: use --by width")
    texts = [methods] if isinstance(methods, str | os.PathLike) else methods
    saved = None if save is None else Saved(save, [Attempt])
    chosen: dict[str, Method | Remembered] = {}
    for text in map(str, texts):
        chosen |= remembered_in(text) or variants_of(text, flops and int(flops))
    if not chosen:
        raise UserError("there is nothing to score: give at least one method")
    if flops and not any(isinstance(it, Baseline) and "@" not in name for name, it in chosen.items()):
        raise UserError("--flops sets the spend of baselines without an @, and there are none: leave it out")
    estimators = {name: pinned(it, saved) for name, it in chosen.items() if isinstance(it, Estimator)}
    if saved and not estimators:
        raise UserError("--save keeps the runs of estimators, and there are none: leave it out")
    digests = {name: method_digest(method) for name, method in estimators.items() if saved}
    if not executor.local:
        estimators = {
            name: it.portable() if isinstance(it, Submission) else it for name, it in estimators.items()
        }
    spend = max((method.flops or 0 for method in chosen.values() if isinstance(method, Baseline)), default=0)
    with pooled_job(warm=bool(estimators) and executor.local and executor.workers in (None, 1)) as job:
        targets = (
            swept(load_targets(store, None, shape, only), networks)
            if by
            else load_targets(store, networks, shape, only)
        )
        targets, left_out = _runnable(chosen, targets)
        rules = {t.sizes: Rules.of(t.sizes, budget and int(budget), time_limit, spend) for t in targets}
        for target in {(target.sizes, target.form): target for target in targets}.values():
            for name, method in chosen.items():
                if isinstance(method, Baseline):
                    check_spend(name, method, target, rules[target.sizes])
        given = {
            name: load_predictions(method.path, targets, rules)
            for name, method in chosen.items()
            if isinstance(method, Predictions)
        }
        notes: list[str] = []

        def own_targets(name: str, among: Sequence[Target]) -> list[Target]:
            return [target for target in among if target.name not in left_out[name]]

        for name, method in estimators.items():
            if saved and (own := own_targets(name, targets)):
                notes += enter(saved, name, digests[name], cautions(name, method, own))

        def planned(target: Target) -> list[tuple[str, int]]:
            """Each run's method and repeat."""
            return [
                (name, repeat)
                for name, method in estimators.items()
                if target.name not in left_out[name]
                for repeat in range(1 if isinstance(method, Preset) else repeats)
            ]

        def lacks_states(target: Target) -> bool:
            return states and not by and target.rectified and target.saturation is None

        @lru_cache(2)
        def network_at(index: int) -> Network:
            return targets[index].network()

        def seeds_at(index: int) -> Sequence[int]:
            return estimator_seeds(network_at(index), repeats, targets[index].estimator_seed)

        def calls(index: int) -> list[Call]:
            target = targets[index]
            if not planned(target) and not lacks_states(target):
                return []
            network, own, seeds = network_at(index), rules[target.sizes], seeds_at(index)
            runs: list[Call] = [
                partial(_run, job, name, estimators[name], network, target.label, own, seeds[repeat])
                for name, repeat in planned(target)
            ]
            return runs + [partial(sampled_saturation, network)] * lacks_states(target)

        def keys(index: int) -> list[str]:
            target = targets[index]
            network, own = target.network(), rules[target.sizes]
            runs = [run_key(digests[name], network, own, repeat) for name, repeat in planned(target)]
            return runs + [f"states/{network_key(network)}"] * lacks_states(target)

        def holds(index: int, result: object) -> bool:
            if not isinstance(result, Attempt):
                return True
            return result.seed in (None, *seeds_at(index)) and stands(result, rules[targets[index].sizes])

        def scored(index: int, done: list[Any]) -> dict[str, NetworkScore]:
            if lacks_states(targets[index]):
                targets[index] = replace(targets[index], saturation=done.pop())
            target, runs = targets[index], {name: [own[index]] for name, own in given.items()}
            for (name, _), run in zip(planned(target), done, strict=True):
                runs.setdefault(name, []).append(run)
            for name, method in chosen.items():
                if isinstance(method, Remembered) and target.name not in left_out[name]:
                    runs[name] = method.runs(target, rules[target.sizes])
            return {name: score_network(runs[name], target, rules[target.sizes]) for name in runs}

        def notes_on(name: str, finished: Sequence[Target], score: MethodScore) -> Iterator[str]:
            if isinstance(method := chosen[name], Remembered):
                return method.notes(name, own_targets(name, finished), rules)
            return cautions(name, method, own_targets(name, finished), score)

        def conclude(rows: list[dict[str, NetworkScore]]) -> Scores:
            finished = tuple(targets[: len(rows)])
            ran = {name: own for name in chosen if (own := [row[name] for row in rows if name in row])}
            scores = {name: summarise(own) for name, own in ran.items()}
            warnings = [it for name, own in scores.items() for it in notes_on(name, finished, own)]
            return Scores(
                str(store),
                finished,
                {target.sizes: rules[target.sizes] for target in finished},
                repeats,
                scores,
                (*warnings, *notes, *(saved.notes() if saved else ())),
                len(targets) - len(rows),
                {name: reasons for name, reasons in left_out.items() if reasons},
                by,
            )

        ahead = loading(network_at, rules) if estimators else None
        results = resumed(executor, saved, len(targets), calls, keys, "score", CHILD_BYTES, holds, ahead)
        return concluded(starmap(scored, enumerate(results)), conclude)


def _runnable(
    methods: dict[str, Method | Remembered], targets: Sequence[Target]
) -> tuple[list[Target], dict[str, dict[str, str]]]:
    """The targets that any method can run on; and for each method, those that it cannot, with the reason."""
    left_out = {
        name: {target.name: why for target in targets if (why := _obstacle(method, target))}
        for name, method in methods.items()
    }
    if kept := [it for it in targets if any(it.name not in own for own in left_out.values())]:
        return kept, left_out
    name, network = next(iter(methods)), targets[0].name
    raise UserError(f"{name} cannot run on {network}, as it {left_out[name][network]}")


def _obstacle(method: Method | Remembered, target: Target) -> str | None:
    if isinstance(method, Remembered):
        return None if method.keys(target) else "holds no run on these weights"
    return obstacle(method, target)


def _check_range(option: str, value: float | None, limit: float) -> None:
    if value is not None and not 0 < value <= limit:
        raise UserError(f"{option} {value:g} is out of range: use a positive number up to {limit:g}")


def _run(
    job: str, name: str, method: Estimator, network: Network, label: str, rules: Rules, seed: int
) -> Attempt:
    request = Request(method, network, label, rules.budget, rules.seconds, seed, rules.setup_seconds)
    # A submission is set up for one shape, and its modules must not meet another's.
    kind = (name, network.sizes) if isinstance(method, Submission) else None
    with borrowed(job, kind) as child:
        run = replace(child.run(request), seed=seed)
        return _charged(replace(run, setup_seconds=child.setup_seconds), rules) if kind else run


def _charged(run: Attempt, rules: Rules) -> Attempt:
    """Only a submission pays for its time: the figures of our own methods owe nothing to a clock."""
    run = replace(run, charge=rules.charge(run.residual_seconds or 0))
    if run.charge and (run.flops or 0) + run.charge > rules.budget:
        failure = (
            f"overspent the budget of {rules.budget:,} FLOPs with the price of its time outside flopscope"
        )
        return replace(run, means=None, failure=failure)
    return run
