"""SOAP (Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam"), for a few small matrices.

A step through the engine is dear and its parameters are few and strongly correlated, so Adam is run in
the eigenbasis of the gradients' covariance.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from analytic.portable.engine import Engine
from analytic.training.constants.model import (
    Parameters,
    engine_of,
    loss,
)
from sampling.portable.namespace import TorchNamespace
from truth.scoring.targets import Target

_RATES = {"constants": 0.025, "biases": 0.02, "out": 0.004}
_RATE = 0.006
_WARMING = 15
_PRIOR = 1e-3
"""The share of the loss that a constant must save to move by one."""
_MOMENTUM, _MEMORY = 0.85, 0.98
_REFRESH = 4


class Descent:
    """One network a step, at a rate that rises and then falls to zero. It changes `parameters` in place."""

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


class Soap:
    """The state for one matrix."""

    def __init__(self, like: Tensor) -> None:
        self.steps = 0
        self.mean, self.square = torch.zeros_like(like), torch.zeros_like(like)
        self.grams = [like.new_zeros(size, size) for size in like.shape]
        self.bases = [torch.eye(size, dtype=like.dtype) for size in like.shape]

    def tensors(self) -> list[Tensor]:
        """All that it holds, besides `steps`. Writing into them restores a state."""
        return [self.mean, self.square, *self.grams, *self.bases]

    def direction(self, gradient: Tensor) -> Tensor:
        """The step to subtract, for a learning rate of one."""
        self.steps += 1
        left, right = self.bases
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.square.lerp_((left.T @ gradient @ right).square(), 1 - _MEMORY)
        size = (self.square / (1 - _MEMORY**self.steps)).sqrt()
        step = left.T @ self.mean @ right / (1 - _MOMENTUM**self.steps) / (size + 1e-3 * size.mean() + 1e-30)
        for gram, side in zip(self.grams, (gradient, gradient.T), strict=True):
            gram.lerp_(side @ side.T, 1 - _MEMORY)
        if self.steps % _REFRESH == 0:
            self.bases = [torch.linalg.eigh(gram).eigenvectors.contiguous() for gram in self.grams]
            self.square = (self.bases[0].T @ left).square() @ self.square @ (right.T @ self.bases[1]).square()
        return left @ step.clamp(-2, 2) @ right.T
