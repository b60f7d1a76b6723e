"""The fit: one network a step, with a learning rate that rises and then falls to zero."""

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
    Parameters,
    changes_of,
    engine_of,
    head_of,
    initial,
    loss,
    parameters_of,
)
from analytic.training.constants.optimiser import Soap
from analytic.training.machine import one_thread
from analytic.training.records import learned_from, load_checkpoint, save_checkpoint
from sampling.portable.namespace import TorchNamespace
from truth.scoring.targets import Target

SAVE_SECONDS = 10.0
_RATES = {"constants": 0.025, "biases": 0.02, "out": 0.004}
_RATE = 0.006
_WARMING = 15
_PRIOR = 1e-3
"""The share of the loss that a constant must save to move by one."""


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


class Descent:
    """It changes `parameters` in place."""

    def __init__(self, start: Engine, parameters: Parameters, steps: int, device: str) -> None:
        self.start, self.parameters, self.steps, self.done = start, parameters, steps, 0
        self.xp = TorchNamespace(torch, device=device)
        self.states = {name: Soap(value) for name, value in parameters.items()}

    def step(self, target: Target) -> None:
        xp = self.xp
        leaves = {name: xp.array(value).clone().requires_grad_() for name, value in self.parameters.items()}
        weights = [xp.array(matrix) for matrix in target.network().unloaded().weights]
        total = loss(xp, engine_of(xp, self.start, leaves), weights, xp.array(target.means))
        # The logarithm makes the prior a share of the loss.
        objective = total.log() + _PRIOR * leaves["constants"].square().sum()
        gradients = torch.autograd.grad(objective, list(leaves.values()))
        rate = min((self.done + 1) / _WARMING, 1.0, 1.5 * (1 - self.done / self.steps))
        if all(gradient.isfinite().all() for gradient in gradients):
            for (name, value), gradient in zip(self.parameters.items(), gradients, strict=True):
                value -= rate * _RATES.get(name, _RATE) * self.states[name].direction(gradient.cpu())
        self.done += 1

    def arrays(self) -> dict[str, np.ndarray]:
        """All that it holds. But for `counts`, they share their memory with its tensors."""
        held = [*self.parameters.values(), *(it for state in self.states.values() for it in state.tensors())]
        counts = np.array([self.done, self.states["constants"].steps])
        return {str(index): tensor.numpy() for index, tensor in enumerate(held)} | {"counts": counts}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Nothing changes unless `saved` is of the same parameters."""
        own = self.arrays()
        if all(name in saved and saved[name].shape == array.shape for name, array in own.items()):
            for name, array in own.items():
                array[...] = saved[name]
            self.done, updates = saved["counts"].tolist()
            for state in self.states.values():
                state.steps = updates


@one_thread()
def final_errors(preset: str | Engine | Learned, targets: Sequence[Target]) -> np.ndarray:
    """Each network's final MSE, with the labels' noise still in it."""
    errors = (
        propagate(one.network().unloaded().weights, preset).means[-1] - one.means[-1] for one in targets
    )
    return np.array([np.mean(error**2) for error in errors])


def _listed(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: tensor.double().round(decimals=6).tolist() for name, tensor in tensors.items()}
