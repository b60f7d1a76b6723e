"""Every injection on one network: from each replicate in turn, scored on the other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from analytic.experiments.branching import Branch, grow
from analytic.experiments.channels import Anatomy
from analytic.experiments.oracles.comparison import Observer, Overlaps
from analytic.experiments.oracles.cross_error import CrossError, cross_error, net_squares
from analytic.experiments.oracles.injection import CheckedInjection, Injector
from analytic.experiments.oracles.oracle import Oracle
from analytic.tapping import Subject, Tapped
from analytic.weights_file import engine_on
from sampling import Network
from truth.neuron_states import split_by_state


@dataclass(frozen=True)
class Trial:
    network: Network
    oracles: Sequence[Oracle]
    subject: Subject
    anatomy: Anatomy
    plans: Sequence[CheckedInjection]
    compare: bool


@dataclass(frozen=True)
class Outcome:
    error: CrossError
    by_state: np.ndarray
    """The last layer's net error, split over dead, band and on."""
    damped: bool = False
    """Whether the last layer's means are partly covariance propagation's, which no injection reaches."""


@dataclass(frozen=True)
class Findings:
    network: str
    plain: Outcome
    injected: Sequence[Outcome]
    neurons: np.ndarray
    """The shares of the last layer that are dead, in the band and on."""
    overlaps: Mapping[tuple[str, int], Overlaps]
    damped: bool


def run_trial(trial: Trial) -> Findings:
    network, subject = trial.network, trial.subject
    settings = trial.anatomy if isinstance(subject, Tapped) else engine_on(subject, network.model()).settings
    oracles = [oracle.for_engine(network, settings) for oracle in trial.oracles]
    injectors = [Injector(plan, oracle, settings) for plan in trial.plans for oracle in oracles]
    branches = [Branch(min(injector.plan.layers or [0]), injector) for injector in injectors]
    observer = Observer(oracles, settings)
    tree = grow(network, subject, branches, observer if trial.compare else None)
    injected = [it.reported(run.means, run.trust) for it, run in zip(injectors, tree.branches, strict=True)]
    kept_out = [it.is_kept_out(run.trust) for it, run in zip(injectors, tree.branches, strict=True)]
    references, saturations = [it.means for it in oracles], tree.saturation

    def outcome(*estimates: np.ndarray, damped: bool = False) -> Outcome:
        final = net_squares(estimates, references)[-1, : len(saturations)]
        return Outcome(cross_error(estimates, references), split_by_state(final, saturations), damped)

    return Findings(
        network.name,
        outcome(tree.trunk.means, tree.trunk.means),
        [
            outcome(*injected[at : at + 2], damped=any(kept_out[at : at + 2]))
            for at in range(0, len(injected), 2)
        ],
        split_by_state(np.ones(len(saturations)), saturations),
        observer.found,
        tree.damped,
    )
