"""A user's estimator as an engine: `score`'s child process runs it, with our tap in place of its own."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from analytic.portable.engine import Engine
from analytic.portable.learned import Learned
from analytic.portable.presets import PRESETS
from analytic.tapping import EngineFunction, Function, Tapped, Taps
from analytic.weights_file import Preset, loaded
from cluster.estimators.child import Request
from cluster.estimators.methods import Submission, method_of
from cluster.estimators.pool import borrowed, pooled_job
from sampling import Network, UserError
from truth.scoring.rules import Rules
from truth.seeds import estimator_seeds

AnyEngine = Preset | EngineFunction
"""A preset, the path of an estimator's file or folder, or a function."""
Started = TypeVar("Started")


@dataclass(frozen=True)
class TappedEstimator(Tapped):
    """Every run on a network has the same seed, and the official budget and time limit."""

    submission: Submission
    job: str = ""

    def obstacle(self, sizes: Sequence[int], activations: Sequence[str], biased: bool) -> str | None:
        if biased or set(activations) != {"relu"} or len(set(sizes)) > 1:
            return "gets WhestBench's MLP, of one width, with only ReLUs and no biases: use such networks"
        return None

    def run(self, network: Network, taps: Taps) -> tuple[np.ndarray, Taps]:
        rules, (seed,) = Rules.of(network.sizes), estimator_seeds(network, 1)
        limits = (rules.budget, rules.seconds, seed, rules.setup_seconds)
        with borrowed(self.job, (self.name, network.sizes)) as child:
            run = child.run(Request(self.submission, network, network.name, *limits, taps=taps))
            filled = child.taps
        if run.means is None or filled is None:
            altered = " with its taps changed" * bool(taps.changes)
            alone = self.submission.files and not self.submission.folder and "No module" in str(run.failure)
            advice = ": give its folder if it has other files" * bool(alone)
            raise UserError(f"{self.name} failed on {network.name}{altered}: {run.failure}{advice}")
        return run.means.astype(np.float64), filled


def engine_named(preset: AnyEngine, engine: AnyEngine | None = None) -> str | Learned | Engine | Tapped:
    """`engine` and `preset` are two names of one argument."""
    if engine is not None and preset != "default":
        raise UserError("engine and preset are the same option: give one")
    chosen = preset if engine is None else engine
    if callable(chosen):
        return Function.of(chosen)
    if isinstance(chosen, str | os.PathLike) and chosen not in PRESETS:
        path = Path(chosen).expanduser()
        if path.suffix == ".py" and not path.exists():
            raise UserError(f"there is no file {chosen}: give your estimator's file or folder, or a preset")
        if str(chosen) and path.exists():
            method = method_of(str(path.absolute()))
            if isinstance(method, Submission):
                return TappedEstimator(str(chosen), method)
    return loaded(chosen)


@contextmanager
def started(engine: Started, local: bool) -> Iterator[Started]:
    """Ready to go to a worker. An estimator's processes here end with the block."""
    if not isinstance(engine, TappedEstimator):
        yield engine
        return
    with pooled_job(warm=True) as job:
        own = engine.submission
        yield replace(engine, submission=own if local or own.files else own.portable(), job=job)
