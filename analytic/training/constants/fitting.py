"""A whole fit: from labelled networks to a file that the engine can use, and its worth on held-out ones."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from analytic.portable.constants import FittedConstants
from analytic.portable.engine import Engine
from analytic.portable.head import Head
from analytic.portable.learned import Learned
from analytic.portable.presets import UNFITTED, load
from analytic.propagation import propagate
from analytic.training.constants.descent import Descent, Labelled
from analytic.training.constants.model import changes_of, head_of, initial, parameters_of
from sampling.portable.namespace import TorchNamespace
from truth.store.storage import LocalStorage

SAVE_SECONDS = 10.0


@dataclass(frozen=True)
class Fit:
    preset: str
    steps: int
    head: bool = False
    seed: int = 0
    start: Learned | None = None


def fit(
    plan: Fit,
    examples: Sequence[Labelled],
    provenance: Mapping[str, Any],
    device: str = "cpu",
    on_step: Callable[[int], None] = lambda done: None,
    checkpoint: Path | None = None,
) -> Learned:
    """The networks have one shape. What `plan.start` holds for other widths is kept.

    It goes on from `checkpoint` if that exists, and rewrites it as it goes.
    """
    engine, xp, network = UNFITTED[plan.preset], TorchNamespace(torch), examples[0].network
    parameters = initial(plan.head, plan.seed)
    if plan.start is not None:
        earlier = parameters_of(xp, plan.start.engine, network.width)
        parameters = {name: earlier.get(name, value) for name, value in parameters.items()}
    _descend(Descent(engine, parameters, plan.steps, device), examples, plan.seed, on_step, checkpoint)
    # Constants that were fitted beside a head lean on it, so they are not mixed with any others.
    alike = plan.start is not None and plan.start.engine.head is None and not plan.head
    changes = {**cast(FittedConstants, plan.start.engine.constants).changes} if plan.start and alike else {}
    changes[str(network.width)] = _listed(changes_of(xp, parameters))
    engine, shipped = (
        replace(engine, constants=FittedConstants(engine.constants[0], changes)),
        load(plan.preset),
    )
    if head := head_of(xp, parameters):
        engine = replace(
            engine, head=Head(**_listed(head)), sizes=list(network.sizes), elsewhere=shipped.engine
        )
    seen = [*(one.network.name for one in examples), *(plan.start.seen if plan.start else ()), *shipped.seen]
    return Learned(plan.preset, engine, list(dict.fromkeys(seen)), provenance)


def _descend(
    descent: Descent,
    examples: Sequence[Labelled],
    seed: int,
    on_step: Callable[[int], None],
    checkpoint: Path | None,
) -> None:
    rng, saved = np.random.default_rng(seed), time.monotonic()
    order = np.concatenate(
        [rng.permutation(len(examples)) for _ in range(-(-descent.steps // len(examples)))]
    )
    if checkpoint:
        descent.restore(LocalStorage(checkpoint.parent).get(checkpoint.name))
    for index in order[descent.done : descent.steps]:
        descent.step(examples[index])
        if checkpoint and time.monotonic() - saved > SAVE_SECONDS:
            LocalStorage(checkpoint.parent).put({checkpoint.name: descent.save()})
            saved = time.monotonic()
        on_step(descent.done)


def final_errors(preset: str | Engine | Learned, examples: Sequence[Labelled]) -> np.ndarray:
    """Each network's final MSE, with the labels' noise still in it."""
    errors = (propagate(one.network.unloaded().weights, preset).means[-1] - one.means[-1] for one in examples)
    return np.array([np.mean(error**2) for error in errors])


def _listed(tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    return {name: tensor.double().round(decimals=6).tolist() for name, tensor in tensors.items()}
