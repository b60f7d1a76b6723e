"""`cluster.score`: run methods on networks that have truth, and compare them."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from cluster.estimators.child import Request
from cluster.estimators.hosts import borrowed, close_hosts
from cluster.estimators.methods import Baseline, Method, Predictions, Preset, Submission, method_of
from cluster.mapping import Mapper
from sampling.errors import UserError
from sampling.network import Network
from sampling.portable import baselines
from truth.neuron_states import sampled_saturation
from truth.scoring.comparisons import compare
from truth.scoring.predictions import load_predictions
from truth.scoring.results import Scores
from truth.scoring.rules import Rules, estimator_seeds
from truth.scoring.scores import NetworkScore, Run, score_network, summarise
from truth.scoring.targets import Target, load_targets, shape_name

if TYPE_CHECKING:
    from distributed import Client

MAX_REPEATS = 10_000
MAX_BUDGET = 10**18
MAX_SECONDS = 10**6
HOST_BYTES = 2**30


@dataclass(frozen=True)
class _Task:
    job: str
    network: Network
    label: str
    rules: Rules
    methods: dict[str, Method]
    repeats: int
    wants_saturation: bool


@dataclass(frozen=True)
class _Done:
    runs: dict[str, list[Run]]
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
    time_limit: float | None = None,
    states: bool = False,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Scores:
    """Score baselines, presets, estimator files and ``.npz`` predictions on the first `networks` of `store`.

    `states` asks for the error by neuron state even where the truth has no cumulants.
    """
    mapper = Mapper(client, scheduler, workers, "score" if progress else "", HOST_BYTES)
    for option, value, limit in (
        ("--flops", flops, MAX_BUDGET),
        ("--budget", budget, MAX_BUDGET),
        ("--repeats", repeats, MAX_REPEATS),
        ("--networks", networks, MAX_BUDGET),
        ("--time-limit", time_limit, MAX_SECONDS),
    ):
        if value is not None and not 0 < value <= limit:
            raise UserError(f"{option} {value:g} is out of range: use a positive number up to {limit:.0e}")
    texts = [methods] if isinstance(methods, str | os.PathLike) else methods
    chosen = {str(text): method_of(str(text), flops and int(flops)) for text in texts}
    if not chosen:
        raise UserError("there is nothing to score: give at least one method")
    targets = load_targets(store, networks, shape)
    spend = max((method.flops or 0 for method in chosen.values() if isinstance(method, Baseline)), default=0)
    rules = {
        target.sizes: Rules.of(target.sizes, budget and int(budget), time_limit, spend) for target in targets
    }
    given = {}
    for name, method in chosen.items():
        if isinstance(method, Predictions):
            given[name] = load_predictions(method.path, targets)
        elif isinstance(method, Submission) and (client or scheduler):
            chosen[name] = method.portable()
        for target in {(target.sizes, target.biased): target for target in targets}.values():
            _check_fits(name, method, target, rules[target.sizes])

    job = secrets.token_hex(8)
    tasks = (
        _Task(job, t.network(), t.label, rules[t.sizes], chosen, repeats, states and t.saturation is None)
        for t in targets
    )
    scored: dict[str, list[NetworkScore]] = {name: [] for name in chosen}
    try:
        for index, done in enumerate(mapper(_run_task, tasks, len(targets))):
            if done.saturation is not None:
                targets[index] = replace(targets[index], saturation=done.saturation)
            for name, own in scored.items():
                runs = [given[name][index]] if name in given else done.runs[name]
                own.append(score_network(runs, targets[index], rules[targets[index].sizes]))
    finally:
        close_hosts(job)

    summaries = {name: summarise(own) for name, own in scored.items()}
    billed = all(summary.adjusted for summary in summaries.values())
    ranked = sorted(
        summaries, key=lambda name: getattr(summaries[name], "adjusted" if billed else "final_mse").value
    )
    comparisons = [compare(better, worse, summaries) for better, worse in combinations(ranked, 2)]
    cautions = tuple(note for name, method in chosen.items() for note in _cautions(name, method, targets))
    return Scores(
        str(store), tuple(targets), rules, repeats, summaries, tuple(ranked), tuple(comparisons), cautions
    )


def _cautions(name: str, method: Method, targets: Sequence[Target]) -> Iterator[str]:
    if not isinstance(method, Preset) or not method.corrector:
        return
    from analytic.portable.trained import Trained

    trained = Trained.parse(method.corrector)
    if seen := len({target.name for target in targets}.intersection(trained.seen)):
        yield (
            f"{name} was trained or selected on {seen} of these networks, which flatters it: "
            "score it on others, or see the held-out figure that train printed."
        )
    if others := sum(list(target.sizes) != trained.sizes for target in targets):
        yield (
            f"{name} corrects only {shape_name(trained.sizes)} networks: "
            f"on {others} of these it is the preset {method.name} alone."
        )


def _check_fits(name: str, method: Method, target: Target, rules: Rules) -> None:
    if isinstance(method, Predictions):
        return
    if target.biased:
        raise UserError(
            f"{name} takes no biases, which {target.name} has: score an .npz of predictions instead"
        )
    if isinstance(method, Baseline):
        if (method.flops or 0) > rules.budget:
            raise UserError(
                f"{name} would spend {method.flops:.3g} FLOPs, past the budget of {rules.budget:.3g}: "
                "lower --flops or raise --budget"
            )
        least = baselines.least_flops(method.name, target.sizes)
        if baselines.allowance(rules.budget, method.flops) < least:
            raise UserError(f"{name} needs {least:,} FLOPs for one point of {target.name}: raise --flops")
    elif len(set(target.sizes[isinstance(method, Preset) :])) > 1:
        raise UserError(
            f"{name} needs layers of one width, unlike {target.name}'s: score an .npz of predictions"
        )


def _run_task(task: _Task) -> _Done:
    seeds, runs = estimator_seeds(task.network, task.repeats), {}
    for name, method in task.methods.items():
        if isinstance(method, Predictions):
            continue
        request = Request(method, task.network, task.label, task.rules.budget, task.rules.seconds)
        # A submission is set up for one shape, and its modules must not meet another's.
        kind = (name, task.network.sizes) if isinstance(method, Submission) else None
        with borrowed(task.job, kind) as host:
            distinct = seeds[:1] if isinstance(method, Preset) else seeds
            runs[name] = [host.run(replace(request, seed=seed)) for seed in distinct]
    return _Done(runs, sampled_saturation(task.network) if task.wants_saturation else None)
