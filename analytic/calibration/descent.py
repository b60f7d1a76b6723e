"""The fit: one network a step, with a learning rate that rises and then falls to zero."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from analytic.calibration.model import Parameters, engine_of, loss
from analytic.calibration.optimiser import Soap
from analytic.portable.engine import Engine
from sampling import Network
from sampling.portable.namespace import TorchNamespace

_RATES = {"constants": 0.025, "biases": 0.02, "out": 0.004}
_RATE = 0.006
_WARMING = 15
_PRIOR = 1e-3
"""The share of the loss that a constant must save to move by one."""


@dataclass(frozen=True)
class Labelled:
    network: Network
    means: np.ndarray


def descend(
    start: Engine, parameters: Parameters, examples: Sequence[Labelled], steps: int, seed: int, device: str
) -> Iterator[float]:
    """Change `parameters` in place, and yield each step's final MSE, from before the step."""
    xp, rng = TorchNamespace(torch, device=device), np.random.default_rng(seed)
    states = {name: Soap(value) for name, value in parameters.items()}
    order = np.concatenate([rng.permutation(len(examples)) for _ in range(-(-steps // len(examples)))])
    for step, index in enumerate(order[:steps]):
        gradients, final = _gradients(xp, start, parameters, examples[index])
        rate = min((step + 1) / _WARMING, 1.0, 1.5 * (1 - step / steps))
        if all(gradient.isfinite().all() for gradient in gradients):
            for (name, value), gradient in zip(parameters.items(), gradients, strict=True):
                value -= rate * _RATES.get(name, _RATE) * states[name].direction(gradient)
        yield final


def _gradients(
    xp: TorchNamespace, start: Engine, parameters: Parameters, example: Labelled
) -> tuple[list[Tensor], float]:
    leaves = {name: xp.array(value).clone().requires_grad_() for name, value in parameters.items()}
    network = example.network.unloaded()
    engine = engine_of(xp, start, leaves)
    total, final = loss(xp, engine, [xp.array(matrix) for matrix in network.weights], xp.array(example.means))
    # The logarithm makes the prior a share of the loss.
    objective = total.log() + _PRIOR * leaves["constants"].square().sum()
    gradients = torch.autograd.grad(objective, list(leaves.values()))
    return [gradient.cpu() for gradient in gradients], final.item()
