"""What is fitted, as a few matrices, and the loss that they give on one network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from analytic.portable.constants import Constants, FittedConstants, changed, depth_basis
from analytic.portable.engine import Engine, run
from analytic.portable.head import MESSAGES, SHIFTS, Head
from analytic.portable.taps import TAPS
from sampling.portable.namespace import TorchNamespace
from sampling.portable.strassen import Factor, Products

NAMES = tuple(field.name for field in fields(Constants) if field.name != "memoryless")
_STEP_SIZES = {"gain": 0.1, "k22_isotropic": 0.2, "k4_isotropic": 0.5, "trace_birth": 0.5}
"""The constants to which the result is most sensitive move more slowly."""
_STEPS = tuple(_STEP_SIZES.get(name, 1.0) for name in NAMES)
_BASIS = tuple(depth_basis(layer) for layer in range(16))
_HIDDEN = 48
_FADING = 0.85
"""The share of a mean's squared error that survives a layer."""
_FINAL_SHARE = 0.15
_PRIOR = 1e-3
"""The share of the loss that a constant must save to move by one."""

Parameters = Mapping[str, Tensor]


def initial(head: bool, seed: int) -> dict[str, Tensor]:
    """Parameters that change nothing."""
    parameters = {"constants": torch.zeros(len(_BASIS[0]), len(NAMES))}
    if head:
        generator, inputs = torch.Generator().manual_seed(seed), len(TAPS) + 2 * MESSAGES

        def normal(rows: int, columns: int, size: float) -> Tensor:
            return torch.randn(rows, columns, generator=generator) * size

        first, out = normal(inputs, _HIDDEN, 0.02), normal(_HIDDEN, len(SHIFTS) + 2 * MESSAGES, 0.1)
        first[:5] = normal(5, _HIDDEN, 0.5)  # the gate starts as a function of a
        out[:, : len(SHIFTS)] = 0
        parameters |= {
            "first": first,
            "second": normal(_HIDDEN, _HIDDEN, _HIDDEN**-0.5),
            "linear": normal(inputs, _HIDDEN, inputs**-0.5),
            "biases": normal(len(_BASIS[0]), 3 * _HIDDEN, 0.4),
            "out": out,
        }
    return parameters


def changes_of(xp: TorchNamespace, parameters: Parameters) -> dict[str, Tensor]:
    return dict(zip(NAMES, (xp.table(_BASIS) @ parameters["constants"] * xp.table(_STEPS)).T, strict=True))


def head_of(xp: TorchNamespace, parameters: Parameters) -> dict[str, Tensor] | None:
    if "out" not in parameters:
        return None
    biases = (xp.table(_BASIS) @ parameters["biases"]).reshape(len(_BASIS), 3, -1)
    return {**{name: parameters[name] for name in ("first", "second", "linear", "out")}, "biases": biases}


def parameters_of(xp: TorchNamespace, fitted: Engine, width: int) -> dict[str, Tensor]:
    """The inverse of `changes_of` and `head_of`."""
    inverse, steps = torch.linalg.pinv(xp.table(_BASIS)), xp.table(_STEPS)
    changes = cast(FittedConstants, fitted.constants).changes_at(width)
    parameters = {"constants": inverse @ xp.array([changes[name] for name in NAMES]).T / steps}
    if fitted.head is not None:
        parameters |= {name: xp.array(values) for name, values in vars(fitted.head).items()}
        parameters["biases"] = inverse @ parameters["biases"].flatten(1)
    return parameters


def engine_of(xp: TorchNamespace, start: Engine, parameters: Parameters) -> Engine:
    changes = {name: values.unbind() for name, values in changes_of(xp, parameters).items()}
    head = head_of(xp, parameters)
    return replace(start, constants=changed(start.constants[0], changes), head=Head(**head) if head else None)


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
    """Differentiable, and faster on a CPU than torch's own."""

    def __call__(self, left: Tensor, right: Tensor | Factor) -> Tensor:
        return _Product.apply(left, right.matrix if isinstance(right, Factor) else right)


def loss(xp: TorchNamespace, engine: Engine, weights: Sequence[Tensor], truth: Tensor) -> Tensor:
    """What each layer adds to the error, without what it inherits through its slope.

    The labels' noise is mostly inherited. A share of the final error keeps in view what adds up coherently.
    """
    quick = xp.device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    added, error, multiply = 0.0, None, (QuickProducts if quick else Products)(xp, levels=0)
    for layer, labels in zip(run(xp, weights, engine, multiply=multiply), truth, strict=True):
        frame = layer.pre.frame
        labels = labels if frame.order is None else labels[frame.order]
        before, error = error, layer.post.mean * layer.radial - labels
        fresh = error if before is None else error - layer.post.slopes[1].detach() * (before @ layer.weights)
        added = _FADING * added + fresh.square().mean()
    final = error.square().mean()  # type: ignore[union-attr]
    return (1 - _FINAL_SHARE) * added + _FINAL_SHARE * final


def gradients(
    start: Engine,
    parameters: Mapping[str, np.ndarray],
    weights: Sequence[np.ndarray],
    means: np.ndarray,
    device: str,
) -> list[np.ndarray]:
    """One for each parameter, on one network. Only this function's own tensors are on the `device`."""
    xp = TorchNamespace(torch, device=device)
    leaves = {name: xp.array(value.copy()).requires_grad_() for name, value in parameters.items()}
    total = loss(xp, engine_of(xp, start, leaves), [xp.array(matrix) for matrix in weights], xp.array(means))
    # The logarithm makes the prior a share of the loss.
    objective = total.log() + _PRIOR * leaves["constants"].square().sum()
    found = torch.autograd.grad(objective, list(leaves.values()), materialize_grads=True)
    return [gradient.cpu().numpy() for gradient in found]
