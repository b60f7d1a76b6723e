"""A torch module's steps, recorded while it runs, so that its `forward` may be written in any way."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from sampling.errors import UserError
from sampling.models.steps import POINTS, Layer, Model, Step, in_training, refusal, unchanged

RESHAPES = {
    "flatten",
    "unflatten",
    "view",
    "reshape",
    "squeeze",
    "unsqueeze",
    "contiguous",
    "clone",
    "detach",
}
CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16", "cpu", "cuda"}
ESCAPES = {"bool", "float", "int", "item", "tolist", "numpy", "array", "setitem"}
"""After these, what depends on the input can no longer be followed."""


def layers_of(module: Any) -> list[Layer]:
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise UserError("give a torch.nn.Module that is not scripted, or export it to ONNX")
    module = getattr(module, "_orig_mod", module)  # under torch.compile
    if any(it.training and getattr(it, "track_running_stats", False) for it in module.modules()):
        raise in_training("batch_norm")  # before a run would change its statistics
    held = [it for it in chain(module.parameters(), module.buffers()) if it.is_floating_point()]
    matrices = [it for it in held if it.ndim > 1]
    failures = []
    for size in dict.fromkeys(it.shape[axis] for axis in (1, 0) for it in matrices):
        like = matrices[0]
        points = torch.tensor(np.random.default_rng(0).standard_normal((POINTS, size))).to(like.detach())
        given = _array(points).copy()  # which the module may change in place
        try:
            with torch.no_grad(), _Recorder(points) as recorder:
                output = module(points)
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            if isinstance(error, UserError):
                raise
            failures.append(f"{recorder.last} fails on {size} inputs ({' '.join(str(error).split())})")
            continue
        if not isinstance(output, torch.Tensor):
            raise UserError(f"it returns a {type(output).__name__}: wrap it to return one tensor")
        model = Model(recorder.steps, recorder.keys.get(id(output)), recorder.epsilon)
        model.check(layers := model.layers(), given, _array(output))
        return layers
    raise UserError(f"{failures[0] if failures else 'it has no matrix'}: give a multilayer perceptron")


class _Recorder(TorchFunctionMode):
    def __init__(self, points: torch.Tensor) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.tensors = [points]  # kept alive, so that no id is used twice
        self.keys = {id(points): 0}
        self.epsilon, self.last = torch.finfo(points.dtype).eps, "its forward"

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        inputs = [it for it in tree_leaves((arguments, options)) if id(it) in self.keys]
        if not inputs:
            return function(*arguments, **options)
        spelt = (function.__self__ if function.__name__ == "__get__" else function).__name__
        name = self.last = spelt.partition(".")[0].strip("_")
        if name in ESCAPES and spelt != "float":
            raise refusal(spelt, "what the model does must not depend on the values in Python")
        if options.get("training") and options.get("p") != 0:
            raise in_training(name)
        keys = tuple(self.keys[id(it)] for it in inputs)
        result = function(*arguments, **options)
        for tensor in (it for it in tree_leaves(result) if isinstance(it, torch.Tensor)):
            key, replay = len(self.tensors), _replay(function, arguments, options, inputs)
            if tensor.is_floating_point():
                self.epsilon = max(self.epsilon, torch.finfo(tensor.dtype).eps)
            if product := _product(name, arguments, options, inputs):
                step = Step(name, keys, key, None, *product)
            elif name in RESHAPES or (name in CASTS and tensor.is_floating_point()):
                step = Step(name, keys[:1], key, unchanged)
            else:
                step = Step(name, keys, key, replay)
            self.steps.append(step)
            self.tensors.append(tensor)
            self.keys[id(tensor)] = key
        return result


def _product(
    name: str, arguments: Any, options: dict[str, Any], inputs: list[torch.Tensor]
) -> tuple[np.ndarray, np.ndarray | float] | None:
    """The (in, out) weights and the bias, if this multiplies the input by a matrix on its right."""
    orders: dict[str, tuple[str, ...]]
    orders = {"linear": ("input", "weight", "bias"), "addmm": ("bias", "input", "weight")}
    orders |= dict.fromkeys(("matmul", "mm"), ("input", "weight"))
    given = dict(zip(orders.get(name, ()), arguments, strict=False)) | options
    weight, bias = given.get("weight"), given.get("bias")
    if name not in orders or len(inputs) > 1 or given.get("input") is not inputs[0]:
        return None
    if weight is None or weight.ndim > 2 or given.keys() - set(orders[name]):
        return None
    matrix = _array(weight).T if name == "linear" else _array(weight)
    return matrix.reshape(len(matrix), -1), 0.0 if bias is None else _array(bias)


def _replay(
    function: Callable[..., Any], arguments: Any, options: dict[str, Any], inputs: list[torch.Tensor]
) -> Callable[..., np.ndarray]:
    """The call again, in float64 and on other values."""

    def again(*values: np.ndarray) -> np.ndarray:
        others = {id(old): torch.tensor(new) for old, new in zip(inputs, values, strict=True)}

        def swap(it: Any) -> Any:
            if id(it) in others or not isinstance(it, torch.Tensor):
                return others.get(id(it), it)
            return torch.tensor(_array(it)).double() if it.is_floating_point() else it.cpu()

        result = function(*tree_map(swap, arguments), **tree_map(swap, options))
        return (result.double() if result.is_floating_point() else result).numpy()

    return again


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().to(torch.promote_types(tensor.dtype, torch.float32)).numpy()
