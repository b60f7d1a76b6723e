"""Differentiable matrix products that are faster on a CPU than torch's own."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from sampling.portable.namespace import TorchNamespace
from sampling.portable.strassen import Factor, Products


class _Product(torch.autograd.Function):
    """Forward by numpy's BLAS, and backward in bfloat16, whose rounding is far below a gradient's scatter."""

    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor) -> Tensor:
        context.save_for_backward(left.bfloat16(), right.bfloat16())
        return torch.from_numpy(left.detach().numpy() @ right.detach().numpy())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), needed = context.saved_tensors, context.needs_input_grad
        gradient = gradients[0].bfloat16()
        return (
            (gradient @ right.T).float() if needed[0] else None,
            (left.T @ gradient).float() if needed[1] else None,
        )


class QuickProducts(Products):
    def __call__(self, left: Tensor, right: Tensor | Factor) -> Tensor:
        return _Product.apply(left, right.matrix if isinstance(right, Factor) else right)


def products_for(xp: TorchNamespace) -> Products:
    quick = xp.device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return (QuickProducts if quick else Products)(xp, levels=0)
