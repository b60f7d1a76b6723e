"""SOAP (Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam"), for a few small matrices.

A step through the engine is dear and its parameters are few and strongly correlated, so Adam is run in
the eigenbasis of the gradients' covariance.
"""

from __future__ import annotations

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.85, 0.98
_REFRESH = 4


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
