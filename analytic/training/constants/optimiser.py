"""SOAP (Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam"), for a few small matrices.

A step through the engine is dear and its parameters are few and strongly correlated, so Adam is run in
the eigenbasis of the gradients' covariance.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from analytic.training.constants.model import Parameters

_RATES = {"constants": 0.025, "biases": 0.02, "out": 0.004}
_RATE = 0.006
_WARMING = 15
_MOMENTUM, _MEMORY = 0.85, 0.98
_REFRESH = 4
_RECENCY = 6
"""In the average, a step counts as its number to about this power."""


class Descent:
    """At a rate that rises and then falls to zero. It changes `parameters` in place, on the CPU.

    If it is `averaged`, its `result` is a running mean of them, which is of use before the rate has fallen.
    """

    def __init__(self, parameters: Parameters, steps: int, averaged: bool = False) -> None:
        self.parameters, self.steps, self.done = parameters, steps, 0
        self.states = {name: Soap(value) for name, value in parameters.items()}
        self.average = {name: value.clone() for name, value in parameters.items() if averaged}
        self.result = self.average or parameters

    def step(self, batch: Sequence[Sequence[np.ndarray]]) -> None:
        """From each network's gradients. A network on which one is not finite is left out."""
        rate = min((self.done + 1) / _WARMING, 1.0, 1.5 * (1 - self.done / self.steps))
        if finite := [gradients for gradients in batch if all(np.isfinite(it).all() for it in gradients)]:
            for (name, value), *parts in zip(self.parameters.items(), *finite, strict=True):
                direction = self.states[name].direction(torch.from_numpy(np.mean(parts, axis=0)))
                value -= rate * _RATES.get(name, _RATE) * direction
        self.done += 1
        for name, mean in self.average.items():
            mean.lerp_(self.parameters[name], (_RECENCY + 1) / (_RECENCY + self.done))

    def arrays(self) -> dict[str, np.ndarray]:
        """All that it holds. But for `counts`, they share their memory with its tensors."""
        held = [*self.parameters.values(), *(it for state in self.states.values() for it in state.tensors())]
        held += self.average.values()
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
