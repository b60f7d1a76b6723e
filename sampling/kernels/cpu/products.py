"""Single-threaded matrix products with packed weights, by onnxruntime."""

from __future__ import annotations

from functools import cache

import numpy as np
import onnxruntime
from onnx import GraphProto, TensorProto, helper, numpy_helper

onnxruntime.disable_telemetry_events()  # for a program that had imported it before this package


class Product:
    """``rows @ weights``: uint8 rows by int8 weights into int32, or all in float32."""

    def __init__(self, weights: np.ndarray) -> None:
        integer = weights.dtype == np.int8
        kinds = (TensorProto.UINT8, TensorProto.INT32) if integer else (TensorProto.FLOAT,) * 2
        graph = helper.make_graph(
            [helper.make_node("MatMulInteger" if integer else "MatMul", ["rows", "weights"], ["out"])],
            "product",
            [helper.make_tensor_value_info("rows", kinds[0], [None, weights.shape[0]])],
            [helper.make_tensor_value_info("out", kinds[1], [None, weights.shape[1]])],
            [numpy_helper.from_array(weights, "weights")],
        )
        self.session = _session(graph)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.session.run(["out"], {"rows": rows})[0]


def cross_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``left.T @ right`` in int32. `right` is int8, and `left` is uint8 with 128 for zero."""
    return _cross_session().run(["out"], {"left": left, "right": right})[0]


@cache
def _cross_session() -> onnxruntime.InferenceSession:
    nodes = [
        helper.make_node("Transpose", ["left"], ["turned"]),
        helper.make_node("MatMulInteger", ["turned", "right", "zero"], ["out"]),
    ]
    kinds = {"left": TensorProto.UINT8, "right": TensorProto.INT8}
    inputs = [helper.make_tensor_value_info(name, kind, [None, None]) for name, kind in kinds.items()]
    output = helper.make_tensor_value_info("out", TensorProto.INT32, [None, None])
    zero = numpy_helper.from_array(np.array(128, np.uint8), "zero")
    return _session(helper.make_graph(nodes, "cross", inputs, [output], [zero]))


def _session(graph: GraphProto) -> onnxruntime.InferenceSession:
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
