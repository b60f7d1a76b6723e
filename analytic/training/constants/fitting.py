"""A whole fit: from labelled networks to a file that the engine can use, and its worth on held-out ones."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from analytic.portable.constants import FittedConstants
from analytic.portable.engine import Engine
from analytic.portable.head import Head
from analytic.portable.learned import Learned
from analytic.portable.presets import UNFITTED, load
from analytic.propagation import propagate
from analytic.training.constants.model import (
    changes_of,
    head_of,
    initial,
    parameters_of,
)
from analytic.training.constants.optimiser import Descent
from analytic.training.machine import one_thread
from analytic.training.records import learned_from, load_checkpoint, save_checkpoint
from sampling.portable.namespace import TorchNamespace
from truth.scoring.targets import Target

SAVE_SECONDS = 10.0


@one_thread()
def fit(
    targets: Sequence[Target],
    preset: str,
    steps: int,
    head: bool = False,
    seed: int = 0,
    start: Learned | None = None,
    device: str = "cpu",
    on_step: Callable[[int], None] = lambda done: None,
    checkpoint: Path | None = None,
) -> Learned:
    """The networks have one shape. What `start` holds for other widths is kept.

    It goes on from `checkpoint` if that exists, and rewrites it as it goes.
    """
    xp, sizes, parameters = TorchNamespace(torch), targets[0].sizes, initial(head, seed)
    if start is not None:
        earlier = parameters_of(xp, start.engine, sizes[1])
        parameters = {name: earlier.get(name, value) for name, value in parameters.items()}
    descent, saved = Descent(UNFITTED[preset], parameters, steps, device), time.monotonic()
    descent.restore(load_checkpoint(checkpoint) if checkpoint else {})
    rng = np.random.default_rng(seed)
    order = np.concatenate([rng.permutation(len(targets)) for _ in range(-(-steps // len(targets)))])
    for index in order[descent.done : steps]:
        descent.step(targets[index])
        if checkpoint and time.monotonic() - saved > SAVE_SECONDS:
            save_checkpoint(checkpoint, descent.arrays())
            saved = time.monotonic()
        on_step(descent.done)

    # Constants that were fitted beside a head lean on it, so they are not mixed with any others.
    alike = start is not None and start.engine.head is None and not head
    changes = {**cast(FittedConstants, start.engine.constants).changes} if start and alike else {}
    changes[str(sizes[1])] = _listed(changes_of(xp, parameters))
    engine = replace(descent.start, constants=FittedConstants(descent.start.constants[0], changes))
    if tables := head_of(xp, parameters):
        engine = replace(
            engine, head=Head(**_listed(tables)), sizes=list(sizes), elsewhere=load(preset).engine
        )
    return learned_from(load(preset), start, engine, (target.name for target in targets), {})


@one_thread()
def final_errors(preset: str | Engine | Learned, targets: Sequence[Target]) -> np.ndarray:
    """Each network's final MSE, with the labels' noise still in it."""
    errors = (
        propagate(one.network().unloaded().weights, preset).means[-1] - one.means[-1] for one in targets
    )
    return np.array([np.mean(error**2) for error in errors])


def _listed(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: tensor.double().round(decimals=6).tolist() for name, tensor in tensors.items()}
