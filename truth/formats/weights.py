"""A user's own network from ``.onnx``, ``.npz``, ``.npy`` or ``.safetensors``. Nothing is ever unpickled."""

from __future__ import annotations

import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sampling.errors import UserError
from sampling.network import MAX_DEPTH, Activations, Network, per_layer
from truth.formats.arrays import load_numpy, load_safetensors
from truth.formats.layer_names import is_bias, layers_of, pattern
from truth.formats.layer_order import LAYOUTS, only_reading

SUFFIXES = (".onnx", ".npz", ".npy", ".safetensors")


def read_weights(
    path: str | os.PathLike[str],
    layout: str | None = None,
    name: str | None = None,
    activations: Activations | None = None,
    output: str | None = None,
) -> Network:
    """The network in the file at `path`, called `name` or else after its digest.

    Layers go in the one order that their names and shapes allow. `activations` is one name or one for
    each layer, and `output` names the last; by default each layer, the last too, gets a ReLU.
    `layout` is ``in-out`` (``x @ W``) or ``out-in`` (``W @ x``). It is needed where neither the arrays'
    names nor their shapes settle it. An ONNX model states all of this itself.

    >>> np.savez("model.npz", np.ones((2, 3)), np.ones((3, 4)))
    >>> read_weights("model.npz", layout="in-out", activations="gelu", output="linear").sizes
    (2, 3, 4)
    """
    file = Path(path).expanduser()
    if layout not in (None, *LAYOUTS):
        raise UserError(f"unknown layout {layout!r}: use one of {', '.join(LAYOUTS)}")
    if file.suffix.lower() not in SUFFIXES:
        raise UserError(
            f"{path} is not .onnx, .npz, .npy or .safetensors, and pickles are never loaded: from PyTorch, "
            "use torch.onnx.export, or safetensors.torch.save_file(model.state_dict(), path)"
        )
    if file.suffix.lower() == ".onnx":
        return _read_onnx(file, layout, name, activations, output)
    ordered = file.suffix.lower() != ".safetensors"  # which sorts its arrays
    loaded, tied = (load_numpy(file), {}) if ordered else load_safetensors(file)
    try:
        arrays = _real({"weights": loaded} if isinstance(loaded, np.ndarray) else _untied(loaded, tied))
        stacks = [key for key, array in arrays.items() if array.ndim == 3]
        layers = layers_of(_unstacked(arrays, stacks[0]) if len(stacks) == 1 else arrays)
        layout, layers = only_reading(layers, layout, ordered)
        matrices = [layer.matrix.T if layout == "out-in" else layer.matrix for layer in layers]
        biases = [
            np.zeros(matrix.shape[1]) if layer.bias is None else layer.bias
            for layer, matrix in zip(layers, matrices, strict=True)
        ]
        named = per_layer("relu" if activations is None else activations, len(matrices), output)
        network = Network.from_weights(matrices, biases, name, named)
    except UserError as error:
        raise UserError(f"cannot use {path}: {error}") from None
    if activations is None and output is None and (network.biases or len(set(network.sizes)) > 1):
        warnings.warn(
            f"{path} is read with a ReLU after every layer, the last too. If the model has other "
            "activations, name them, as in --activation gelu --output linear",
            stacklevel=2,
        )
    return network


def _read_onnx(
    file: Path, layout: str | None, name: str | None, activations: Activations | None, output: str | None
) -> Network:
    from sampling.models import onnx_file

    try:
        if layout is not None:
            raise UserError("a model states its own layout: leave --layout out")
        weights, biases, own = zip(*onnx_file.layers_of(file), strict=True)
        stated = (*own[:-1], output or own[-1]) if activations is None else activations
        if per_layer(stated, len(own), output) != own:
            raise UserError(f"its activations are {','.join(own)}: leave --activation and --output out")
        return Network.from_weights(weights, biases, name, own)
    except UserError as error:
        raise UserError(f"cannot use {file}: {error}") from None


def named_files(paths: Sequence[str]) -> dict[Path, str | None]:
    """The files among `paths` and in its folders, each with its network's name. A lone file gives none."""
    given = [Path(path).expanduser() for path in paths if not path.lower().endswith(".onnx.data")]
    if len(paths) == 1 and not Path(paths[0]).expanduser().is_dir():
        return {Path(paths[0]): None}
    files = list(dict.fromkeys(file for path in given for file in _files_in(path)))
    if len(files) == 1 and files == given:
        return {files[0]: None}
    whole = [Path(os.path.normpath(file.absolute())) for file in files]
    root = os.path.commonpath([file.parent for file in whole] or [Path()])
    full = [re.sub(r"[^A-Za-z0-9_.]+", "-", str(file.relative_to(root))).lstrip("_.-") for file in whole]
    stems = [name.rpartition(".")[0].rstrip("-")[:180] for name in full]
    repeats, full_repeats = Counter(stems), Counter(full)
    names: dict[Path, str | None] = {}
    for file, stem, name in zip(files, stems, full, strict=True):
        plain = repeats[stem] == 1 and not Network.from_name(stem)
        names[file] = None if not stem or full_repeats[name] > 1 else stem if plain else name
    if nameless := [file.name for file, name in names.items() if name is None]:
        warnings.warn(
            f"naming {', '.join(nameless[:3])} by digest: a name keeps only ASCII letters and digits",
            stacklevel=2,
        )
    return names


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in sorted(path.iterdir()) if not file.name.startswith(".")]
    if not (models := [file for file in files if file.suffix.lower() in SUFFIXES]):
        raise UserError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}: check the path")
    if pickles := [file.name for file in files if file.suffix.lower() in (".pt", ".pth", ".pkl")]:
        warnings.warn(f"leaving out {', '.join(pickles[:3])}: pickles are never loaded", stacklevel=2)
    return models


def _untied(arrays: dict[str, np.ndarray], tied: dict[str, str]) -> dict[str, np.ndarray]:
    """A tie within one series is a layer that is used again. Any other may be only a second name."""
    for dropped, kept in tied.items():
        if pattern(dropped) != pattern(kept):
            raise UserError(
                f"{dropped} is tied to {kept}, and may be a layer or only another name for one: "
                "save a clone of each layer that is applied"
            )
    return arrays | {dropped: arrays[kept] for dropped, kept in tied.items()}


def _real(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A single number is a note, such as a seed, unless its name makes it part of a layer."""
    arrays = {
        name: np.atleast_1d(array)
        if array.dtype.kind in "fiu" and (re.search(r"\d", name) or is_bias(name))
        else array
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
    if len(others) > 1 or any(not is_bias(name) or arrays[name].ndim != 2 for name in others):
        raise UserError(f"{stack} has 3 dimensions: give a matrix for each layer, or one stack of them")
    if len(arrays[stack]) > MAX_DEPTH:
        raise UserError(f"depth {len(arrays[stack])} is out of range: use 1 to {MAX_DEPTH:,}")
    named = {f"weights{index}": matrix for index, matrix in enumerate(arrays[stack])}
    return named | {f"bias{index}": bias for name in others for index, bias in enumerate(arrays[name])}
