"""A user's own network from ``.npz``, ``.npy`` or ``.safetensors``. Nothing is ever unpickled."""

from __future__ import annotations

import os
import re
import warnings
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from sampling.errors import UserError
from sampling.network import Network
from truth.formats.arrays import load_numpy, load_safetensors

LAYOUTS = ("in-out", "out-in")
NAMED_LAYOUTS = {"out-in": re.compile(r"(.+\.)weight"), "in-out": re.compile(r"(.+[./])kernel(:0)?")}
"""PyTorch's names, and those of Flax and Keras."""
BIAS = re.compile(r"(^|[^a-z])(b|bias|biases)([^a-z]|$)", re.IGNORECASE)
IN_A_LAYER = re.compile(rf"\d|{BIAS.pattern}", re.IGNORECASE)
ASK = "add --layout in-out if a layer is x @ W, or --layout out-in if it is W @ x"


@dataclass
class _Layer:
    name: str
    matrix: np.ndarray
    bias: np.ndarray | None = None


def read_weights(path: str | os.PathLike[str], layout: str | None = None, name: str | None = None) -> Network:
    """Layers go in the order of the numbers in their names. Each, the last too, is followed by a ReLU.

    `layout` is ``in-out`` (``x @ W``) or ``out-in`` (``W @ x``). It is needed where neither the arrays'
    names nor their shapes settle it.
    """
    file = Path(path).expanduser()
    if layout not in (None, *LAYOUTS):
        raise UserError(f"unknown layout {layout!r}: use one of {', '.join(LAYOUTS)}")
    if file.suffix.lower() not in (".npz", ".npy", ".safetensors"):
        raise UserError(
            f"{path} is not .npz, .npy or .safetensors, and pickles are never loaded: "
            "from PyTorch, use safetensors.torch.save_file(model.state_dict(), path)"
        )
    loaded = load_safetensors(file) if file.suffix.lower() == ".safetensors" else load_numpy(file)
    try:
        arrays = _real({"weights": loaded} if isinstance(loaded, np.ndarray) else loaded)
        stacks = [key for key, array in arrays.items() if array.ndim == 3]
        layers = _layers(_unstacked(arrays, stacks[0]) if len(stacks) == 1 else arrays)
        if layout is None and stacks == ["weights"] and len(_fitting(layers)) > 1:
            layout = "in-out"
            warnings.warn(
                f"reading {path} in WhestBench's (depth, in, out) layout; if it is not, add --layout out-in",
                stacklevel=2,
            )
        transposed = _layout(layers, layout) == "out-in"
        matrices = [layer.matrix.T if transposed else layer.matrix for layer in layers]
        biases = [
            np.zeros(matrix.shape[1]) if layer.bias is None else layer.bias
            for layer, matrix in zip(layers, matrices, strict=True)
        ]
        return Network.from_weights(matrices, biases, name)
    except UserError as error:
        raise UserError(f"cannot use {path}: {error}") from None


def _real(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A single number is a note, such as a seed, unless its name makes it part of a layer."""
    arrays = {
        name: np.atleast_1d(array) if array.dtype.kind in "fiu" and IN_A_LAYER.search(name) else array
        for name, array in arrays.items()
    }
    if scalars := [name for name, array in arrays.items() if array.ndim == 0]:
        warnings.warn(f"ignoring {', '.join(scalars)}, which are neither weights nor biases", stacklevel=2)
    for name, array in arrays.items():
        if array.ndim and array.dtype.kind not in "fiu":
            raise UserError(f"{name} has dtype {array.dtype}: save only real weights and biases")
    return {name: array for name, array in arrays.items() if array.ndim}


def _unstacked(arrays: dict[str, np.ndarray], stack: str) -> dict[str, np.ndarray]:
    """One (depth, n, n) array, perhaps with one (depth, n) array of biases."""
    others = [name for name in arrays if name != stack]
    if len(others) > 1 or any(not BIAS.search(name) or arrays[name].ndim != 2 for name in others):
        raise UserError(f"{stack} has 3 dimensions: give a matrix for each layer, or one stack of them")
    named = {f"weights{index}": matrix for index, matrix in enumerate(arrays[stack])}
    return named | {f"bias{index}": bias for name in others for index, bias in enumerate(arrays[name])}


def _numbers(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name)]


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _numbered(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Keras and Haiku count ``dense``, ``dense_1``, ``dense_2``."""
    patterns = set(map(_pattern, arrays))
    firsts = {name: re.sub(r"(?=/[^/]+$)", "_0", name) for name in arrays}
    return {
        first if _pattern(first) in patterns and first not in arrays else name: arrays[name]
        for name, first in firsts.items()
    }


def _layers(arrays: dict[str, np.ndarray]) -> list[_Layer]:
    """A bias has its matrix's number, or follows it in one series such as ``arr_0``, ``arr_1``."""
    arrays = {
        name: array.ravel() if BIAS.search(name) and array.size in array.shape else array
        for name, array in _numbered(arrays).items()
    }
    layers: list[_Layer] = []
    for name in sorted(arrays, key=lambda name: (_numbers(name), -arrays[name].ndim)):
        array, last = arrays[name], layers[-1] if layers else None
        if array.ndim == 2:
            if last and (_pattern(name) != _pattern(last.name) or _numbers(name) == _numbers(last.name)):
                raise UserError(
                    f"the order of {last.name} and {name} is unclear: number the layers, as in w0, w1"
                )
            layers.append(_Layer(name, array))
        elif array.ndim == 1 and last and last.bias is None and _is_bias_of(name, last.name):
            last.bias = array
        else:
            raise UserError(
                f"{name}, of shape {array.shape}, is neither a layer's matrix nor its bias: "
                "save only linear layers, with any normalisation folded into them"
            )
    if not layers:
        raise UserError("it holds no matrix: save one for each layer")
    unnamed = [name for name, array in arrays.items() if array.ndim == 1 and not BIAS.search(name)]
    if unnamed and any(layer.bias is None for layer in layers):
        raise UserError(
            f"{unnamed[-1]} may be a bias or a layer with one output: name it like b1, or save it as a matrix"
        )
    return layers


def _is_bias_of(name: str, matrix: str) -> bool:
    if BIAS.search(name):
        return _numbers(name) == _numbers(matrix)
    return _pattern(name) == _pattern(matrix) and not NAMED_LAYOUTS["out-in"].fullmatch(name)


def _fitting(layers: list[_Layer]) -> list[str]:
    """The layouts in which each layer's outputs are as many as its biases and the next layer's inputs."""
    return [
        layout
        for layout, out in zip(LAYOUTS, (1, 0), strict=True)
        if all(a.matrix.shape[out] == b.matrix.shape[1 - out] for a, b in pairwise(layers))
        and all(layer.bias is None or len(layer.bias) == layer.matrix.shape[out] for layer in layers)
    ]


def _layout(layers: list[_Layer], given: str | None) -> str:
    fitting = _fitting(layers)
    stated = given or next((it for it, name in NAMED_LAYOUTS.items() if name.fullmatch(layers[0].name)), None)
    shapes = ", ".join(f"{layer.name} {layer.matrix.shape}" for layer in layers[:6])
    if not fitting:
        raise UserError(f"the layers and biases do not fit together ({shapes}): check their shapes and order")
    if stated and stated not in fitting:
        raise UserError(f"the shapes ({shapes}) do not fit the layout {stated}: add --layout {fitting[0]}")
    if not stated and len(fitting) > 1:
        raise UserError(f"its layout is ambiguous, since the shapes fit both ways: {ASK}")
    return stated or fitting[0]
