"""The fit: one network a step, with a learning rate that rises and then falls to zero."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from analytic.portable.engine import Engine
from analytic.training.constants.model import Parameters, engine_of, loss
from analytic.training.constants.optimiser import Soap
from analytic.training.corrector.examples import pack, unpack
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


class Descent:
    """It changes `parameters` in place."""

    def __init__(self, start: Engine, parameters: Parameters, steps: int, device: str) -> None:
        self.start, self.parameters, self.steps, self.done = start, parameters, steps, 0
        self.xp = TorchNamespace(torch, device=device)
        self.states = [Soap(value) for value in parameters.values()]

    def step(self, example: Labelled) -> None:
        gradients = _gradients(self.xp, self.start, self.parameters, example)
        rate = min((self.done + 1) / _WARMING, 1.0, 1.5 * (1 - self.done / self.steps))
        if all(gradient.isfinite().all() for gradient in gradients):
            for (name, value), state, gradient in zip(
                self.parameters.items(), self.states, gradients, strict=True
            ):
                value -= rate * _RATES.get(name, _RATE) * state.direction(gradient)
        self.done += 1

    def save(self) -> bytes:
        arrays = {str(index): tensor.numpy() for index, tensor in enumerate(self._tensors())}
        return pack(arrays | {"counts": np.array([self.done, self.states[0].steps])})

    def restore(self, saved: bytes | None) -> None:
        """Nothing changes if `saved` is missing or damaged."""
        if arrays := unpack(saved):
            self.done, updates = arrays["counts"].tolist()
            for state in self.states:
                state.steps = updates
            for index, tensor in enumerate(self._tensors()):
                tensor.copy_(torch.from_numpy(arrays[str(index)]))

    def _tensors(self) -> list[Tensor]:
        return [*self.parameters.values(), *(tensor for state in self.states for tensor in state.tensors())]


def _gradients(xp: TorchNamespace, start: Engine, parameters: Parameters, example: Labelled) -> list[Tensor]:
    leaves = {name: xp.array(value).clone().requires_grad_() for name, value in parameters.items()}
    network = example.network.unloaded()
    engine = engine_of(xp, start, leaves)
    total = loss(xp, engine, [xp.array(matrix) for matrix in network.weights], xp.array(example.means))
    # The logarithm makes the prior a share of the loss.
    objective = total.log() + _PRIOR * leaves["constants"].square().sum()
    gradients = torch.autograd.grad(objective, list(leaves.values()))
    return [gradient.cpu() for gradient in gradients]
