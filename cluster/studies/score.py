"""`cluster.score`: run methods on networks that have truth, and compare them."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import Unpack

import numpy as np

from cluster.estimators.child import Request
from cluster.estimators.methods import Baseline, Method, Predictions, Preset, Submission, method_of
from cluster.estimators.pool import borrowed, pooled_job
from cluster.estimators.suitability import cautions, check_spend, obstacle
from cluster.runtime.executor import Executor, Where
from cluster.runtime.stopping import concluded
from sampling.errors import UserError
from sampling.network import Network
from truth.neuron_states import sampled_saturation
from truth.scoring.predictions import load_predictions
from truth.scoring.results import Scores
from truth.scoring.rules import Rules, estimator_seeds
from truth.scoring.scores import Attempt, NetworkScore, score_network, summarise
from truth.scoring.targets import Target, load_targets
from truth.scoring.widths import swept

MAX_REPEATS = 10_000
MAX_BUDGET = 10**18
MAX_SECONDS = 10**6
CHILD_BYTES = 2**30


@dataclass(frozen=True)
class _Measured:
    runs: dict[str, list[Attempt]]
    saturation: np.ndarray | None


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
    chosen = {str(text): method_of(str(text), flops and int(flops)) for text in texts}
    if not chosen:
        raise UserError("there is nothing to score: give at least one method")
    if flops and not any(isinstance(it, Baseline) and "@" not in name for name, it in chosen.items()):
        raise UserError("--flops sets the spend of baselines without an @, and there are none: leave it out")
    if not executor.local:
        chosen = {
            name: own.portable() if isinstance(own, Submission) else own for name, own in chosen.items()
        }
    spend = max((method.flops or 0 for method in chosen.values() if isinstance(method, Baseline)), default=0)
    estimates = not all(isinstance(method, Predictions) for method in chosen.values())
    with pooled_job(warm=estimates and executor.local and executor.workers in (None, 1)) as job:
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
        tasks = (
            partial(
                _measure,
                job,
                {name: method for name, method in chosen.items() if t.name not in left_out[name]},
                repeats,
                t.network(),
                t.label,
                rules[t.sizes],
                states and not by and t.rectified and t.saturation is None,
            )
            for t in targets
        )

        def scored(index: int, done: _Measured) -> dict[str, NetworkScore]:
            if done.saturation is not None:
                targets[index] = replace(targets[index], saturation=done.saturation)
            runs = done.runs | {name: [own[index]] for name, own in given.items()}
            return {
                name: score_network(runs[name], targets[index], rules[targets[index].sizes]) for name in runs
            }

        def conclude(rows: list[dict[str, NetworkScore]]) -> Scores:
            finished = tuple(targets[: len(rows)])
            ran = {name: own for name in chosen if (own := [row[name] for row in rows if name in row])}
            scores = {name: summarise(own) for name, own in ran.items()}
            return Scores(
                str(store),
                finished,
                {target.sizes: rules[target.sizes] for target in finished},
                repeats,
                scores,
                tuple(
                    note
                    for name, own in scores.items()
                    for note in cautions(
                        name, chosen[name], [t for t in finished if t.name not in left_out[name]], own
                    )
                ),
                len(targets) - len(rows),
                {name: reasons for name, reasons in left_out.items() if reasons},
                by,
            )

        results = executor.map(operator.call, tasks, len(targets), "score", CHILD_BYTES)
        return concluded(starmap(scored, enumerate(results)), conclude)


def _runnable(
    methods: dict[str, Method], targets: Sequence[Target]
) -> tuple[list[Target], dict[str, dict[str, str]]]:
    """The targets that any method can run on; and for each method, those that it cannot, with the reason."""
    left_out = {
        name: {target.name: why for target in targets if (why := obstacle(method, target))}
        for name, method in methods.items()
    }
    if kept := [it for it in targets if any(it.name not in own for own in left_out.values())]:
        return kept, left_out
    name, network = next(iter(methods)), targets[0].name
    raise UserError(f"{name} cannot run on {network}, as it {left_out[name][network]}")


def _check_range(option: str, value: float | None, limit: float) -> None:
    if value is not None and not 0 < value <= limit:
        raise UserError(f"{option} {value:g} is out of range: use a positive number up to {limit:g}")


def _measure(
    job: str,
    methods: dict[str, Method],
    repeats: int,
    network: Network,
    label: str,
    rules: Rules,
    states: bool,
) -> _Measured:
    seeds, runs = estimator_seeds(network, repeats), {}
    for name, method in methods.items():
        if isinstance(method, Predictions):
            continue
        request = Request(method, network, label, rules.budget, rules.seconds, None, rules.setup_seconds)
        # A submission is set up for one shape, and its modules must not meet another's.
        kind = (name, network.sizes) if isinstance(method, Submission) else None
        with borrowed(job, kind) as child:
            distinct = seeds[:1] if isinstance(method, Preset) else seeds
            runs[name] = [child.run(replace(request, seed=seed)) for seed in distinct]
        if isinstance(method, Submission):
            runs[name] = [_charged(run, rules) for run in runs[name]]
    return _Measured(runs, sampled_saturation(network) if states else None)


def _charged(run: Attempt, rules: Rules) -> Attempt:
    """Only a submission pays for its time: the figures of our own methods owe nothing to a clock."""
    run = replace(run, charge=rules.charge(run.residual_seconds or 0))
    if run.charge and (run.flops or 0) + run.charge > rules.budget:
        failure = (
            f"overspent the budget of {rules.budget:,} FLOPs with the price of its time outside flopscope"
        )
        return replace(run, means=None, failure=failure)
    return run
