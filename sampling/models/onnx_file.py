"""An ONNX model's steps. Its operations run in ONNX's reference implementation, which takes any precision."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, inliner, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from scipy import special

from sampling.errors import UserError
from sampling.models.steps import POINTS, Layer, Model, Step, in_training, refusal, unchanged

RESHAPES = {"Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Dropout"}
FLOATS = {
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.DOUBLE,
    onnx.TensorProto.FLOAT16,
    onnx.TensorProto.BFLOAT16,
}


class BatchNormalization(OpRun):
    """Before version 14 the reference mixes in the batch's statistics, even at inference."""

    def _run(self, x: np.ndarray, *vectors: np.ndarray, epsilon: float = 1e-5, **_: Any) -> tuple[np.ndarray]:
        scale, shift, mean, variance = (it.reshape(-1, *[1] * (x.ndim - 2)) for it in vectors)
        return (((x - mean) / np.sqrt(variance + epsilon) * scale + shift).astype(x.dtype),)


class Erf(OpRun):
    """The reference's goes through Python for each value, and rounds to float32."""

    def _run(self, x: np.ndarray) -> tuple[np.ndarray]:
        return (special.erf(x.astype(np.float64)).astype(x.dtype),)


def layers_of(path: Path) -> list[Layer]:
    try:
        file = onnx.load(path, "protobuf")
        file = inliner.inline_local_functions(file) if file.functions else file
        constants = {it.name: numpy_helper.to_array(it) for it in file.graph.initializer}
    except OSError as error:
        raise UserError(f"{error.strerror or error}: check the path") from None
    except onnx.checker.ValidationError as error:
        raise UserError(f"its external data is missing ({error}): keep that file beside it") from None
    except (DecodeError, ValueError, TypeError) as error:
        raise UserError(f"it is cut short or is not ONNX ({error}): export or copy it again") from None
    inputs = [it for it in file.graph.input if it.name not in constants]
    if len(inputs) != 1 or len(file.graph.output) != 1:
        raise UserError(
            f"it has {len(inputs)} inputs and {len(file.graph.output)} outputs: export one of each"
        )
    if (declared := inputs[0].type.tensor_type).elem_type not in FLOATS:
        raise UserError("its input is not a tensor of real numbers: give a multilayer perceptron")
    graph = _Graph(file, constants, inputs[0].name)
    kind = helper.tensor_dtype_to_np_dtype(declared.elem_type)
    kinds = {kind, *(it.dtype for it in constants.values() if _is_float(it))}
    epsilon = max(float(ml_dtypes.finfo(it).eps) for it in kinds)
    model = Model(graph.steps, file.graph.output[0].name, epsilon)
    layers = model.layers()

    size = len(layers[0].weights)
    shape = [it.dim_value or 1 for it in declared.shape.dim] or [1, 1]
    shape[-1] = size if math.prod(shape) == 1 else shape[-1]
    if math.prod(shape) % size:
        raise UserError(f"its input has shape {shape} and its first layer takes {size}: export it again")
    points = np.random.default_rng(0).standard_normal((-(-POINTS * size // math.prod(shape)), *shape))
    points = points.astype(kind)
    outputs = np.array([graph.run(batch)[file.graph.output[0].name] for batch in points], np.float64)
    model.check(layers, points.astype(np.float64), outputs)
    return layers


class _Graph:
    """Nodes that do not depend on the input are worked out at once. The others are the steps."""

    def __init__(self, file: onnx.ModelProto, constants: dict[str, np.ndarray], input: str) -> None:
        self.versions = {it.domain: it.version for it in file.opset_import}
        self.constants: dict[str, Any] = {"": None, **constants}
        self.input = input
        self.nodes: list[tuple[onnx.NodeProto, ReferenceEvaluator]] = []
        self.steps: list[Step] = []
        for node in file.graph.node:
            try:
                evaluator = ReferenceEvaluator(node, self.versions, new_ops=[BatchNormalization, Erf])
            except (RuntimeError, TypeError, ValueError):
                raise refusal(node.op_type) from None
            if all(name in self.constants for name in node.input):
                self.constants |= _outputs(node, evaluator, self.constants)
            else:
                self.nodes.append((node, evaluator))
                self.steps += [self._step(node, evaluator, output) for output in node.output]

    def run(self, points: np.ndarray) -> dict[str, np.ndarray]:
        values = {**self.constants, self.input: points}
        for node, evaluator in self.nodes:
            values |= _outputs(node, evaluator, values)
        return values

    def _step(self, node: onnx.NodeProto, evaluator: ReferenceEvaluator, output: str) -> Step:
        name = node.op_type
        given: list[Any] = [*map(self.constants.get, node.input), None, None]
        inputs = tuple(it for it in node.input if it not in self.constants)
        options = {it.name: helper.get_attribute_value(it) for it in node.attribute}
        if (name == "Dropout" and given[2] and (given[1] is None or given[1])) or (
            name == "BatchNormalization" and (options.get("training_mode") or len(node.output) > 1)
        ):
            raise in_training(name)
        if name in RESHAPES or name == "CastLike" or (name == "Cast" and options["to"] in FLOATS):
            if given[0] is None:
                return Step(name, inputs[:1], output, unchanged)
        elif name in ("Gemm", "MatMul") and inputs == tuple(node.input[:1]) and not options.get("transA"):
            weights, bias = _widened(given[1], np.float32), 0.0 if given[2] is None else _widened(given[2])
            weights = (weights.T if options.get("transB") else weights) * options.get("alpha", 1)
            if weights.ndim <= 2:
                bias = bias * options.get("beta", 1)
                return Step(name, inputs, output, None, weights.reshape(len(weights), -1), bias)
        return Step(name, inputs, output, self._function(node, evaluator, inputs, output))

    def _function(
        self, node: onnx.NodeProto, evaluator: ReferenceEvaluator, inputs: tuple[str, ...], output: str
    ) -> Callable[..., np.ndarray]:
        def function(*values: np.ndarray) -> np.ndarray:
            given: dict[str, Any] = {name: self.constants.get(name) for name in node.input}
            given |= dict(zip(inputs, values, strict=True))
            if node.op_type not in ("Where", "Not", "And", "Or"):  # a cast before it has been skipped
                given |= {name: given[name].astype(np.float64) for name in inputs}
            given = {
                name: it if it is None or not _is_float(it) else _widened(it) for name, it in given.items()
            }
            result = _outputs(node, evaluator, given)[output]
            return result.reshape(result.shape[-2:])  # a constant may have more axes, of length 1

        return function


def _outputs(node: onnx.NodeProto, evaluator: ReferenceEvaluator, values: dict[str, Any]) -> dict[str, Any]:
    try:
        with np.errstate(all="ignore"):
            results = evaluator.run(None, {name: values[name] for name in node.input if name})
    except Exception as error:  # each operation raises its own
        raise refusal(node.op_type, f"it fails to run ({error})") from None
    return {name: np.asarray(result) for name, result in zip(node.output, results, strict=False) if name}


def _is_float(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" or array.dtype == ml_dtypes.bfloat16


def _widened(array: np.ndarray, least: type = np.float64) -> np.ndarray:
    return array.astype(np.float64 if array.dtype == np.float64 else least, copy=False)
