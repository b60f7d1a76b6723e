"""What the names of a checkpoint's arrays say: which belong to one layer, and how the layers are counted."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sampling.errors import UserError

WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]")
MATRIX_WORDS = {"w", "weight", "weights", "kernel", "coef", "coefs"}
BIAS_WORDS = {"b", "bias", "biases", "intercept", "intercepts"}
NAMED_LAYOUTS = {
    "out-in": re.compile(r".+\.weight"),
    "in-out": re.compile(
        r"(.+[./])kernel(:0|[./]value)?|(.+/)?linear(_\d+)?[./]w|(.+[./])?coefs[_./\[\]\d]+"
    ),
}
"""PyTorch's names; then those of Flax and Keras, Haiku, and scikit-learn."""
KERAS_VARIABLES = {"/vars/0": "/kernel", "/vars/1": "/bias"}


@dataclass
class Layer:
    name: str
    matrix: np.ndarray
    bias: np.ndarray | None = None

    @property
    def words(self) -> tuple[str, ...]:
        return _parts(self.name)[0]

    @property
    def is_called_a_matrix(self) -> bool:
        return _parts(self.name)[1] in MATRIX_WORDS


def _parts(name: str) -> tuple[tuple[str, ...], str | None]:
    """The words and numbers that name the layer, and the word that says which of its arrays this is."""
    words = [word.lower() for word in WORD.findall(name.removesuffix(":0"))]
    places = [place for place, word in enumerate(words) if word in MATRIX_WORDS | BIAS_WORDS]
    role = words.pop(places[-1]) if places else None
    return tuple(str(int(word)) if word.isdecimal() else word for word in words), role


def is_bias(name: str) -> bool:
    return _parts(name)[1] in BIAS_WORDS


def numbers(name: str) -> tuple[int, ...]:
    return tuple(int(word) for word in _parts(name)[0] if word.isdecimal())


def pattern(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def named_layout(layers: list[Layer]) -> str | None:
    fits = (it for it, name in NAMED_LAYOUTS.items() if all(name.fullmatch(layer.name) for layer in layers))
    return next(fits, None)


def layers_of(arrays: dict[str, np.ndarray]) -> list[Layer]:
    """In the file's order. Every array must be some layer's matrix or bias."""
    arrays = {
        name: array.ravel() if is_bias(name) and array.size in array.shape else array
        for name, array in _plainly_named(arrays).items()
    }
    layers = [Layer(name, array) for name, array in arrays.items() if array.ndim == 2]
    others = {name: array for name, array in arrays.items() if array.ndim != 2}
    if not layers and not others:
        raise UserError("it holds no matrix: save one for each layer")
    owners = _owners(layers, list(others))
    for name, array in others.items():
        if array.ndim != 1 or len(owners[name]) != 1 or owners[name][0].bias is not None:
            if array.ndim == 1 and _parts(name)[1] != "weight" and _is_in_series(name, layers):
                raise UserError(
                    f"{name} may be a bias or a layer with one output: "
                    "name it like b1, or save it as a matrix"
                )
            raise UserError(
                f"{name}, of shape {array.shape}, is neither a layer's matrix nor its bias: "
                "save only linear layers, with any normalisation folded into them"
            )
        owners[name][0].bias = array
    return layers


def _plainly_named(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Keras 3 numbers a layer's arrays. It and Haiku count the layers ``dense``, ``dense_1``, ``dense_2``."""
    for ending, plain in KERAS_VARIABLES.items():
        arrays = _renamed(arrays, {name: re.sub(f"{ending}$", plain, name) for name in arrays})
    patterns = set(map(pattern, arrays))
    # In PyTorch a name without a number is as often the last.
    first = r"(?=/[^/]+$)" if any(map(NAMED_LAYOUTS["out-in"].fullmatch, arrays)) else r"(?=[./][^./]+$)"
    firsts = {name: re.sub(first, "_0", name) for name in arrays}
    return _renamed(arrays, {name: new for name, new in firsts.items() if pattern(new) in patterns})


def _renamed(arrays: dict[str, np.ndarray], names: dict[str, str]) -> dict[str, np.ndarray]:
    return {name if (new := names.get(name, name)) in arrays else new: it for name, it in arrays.items()}


def _is_in_series(name: str, layers: list[Layer]) -> bool:
    return any(pattern(layer.name) == pattern(name) for layer in layers)


def _owners(layers: list[Layer], vectors: list[str]) -> dict[str, list[Layer]]:
    """The layers whose bias each vector could be, by its name."""
    by_words, by_letters = defaultdict(list), defaultdict(list)
    by_numbers: dict[tuple[int, ...], list[Layer]] = defaultdict(list)
    one_series = len({pattern(layer.name) for layer in layers}) == 1
    for layer in layers:
        by_words[layer.words].append(layer)
        by_numbers[numbers(layer.name)] += [layer] * one_series
        by_letters[re.sub("^[wW]", "b", layer.name)].append(layer)  # Wh and bh
    owners = {}
    for name in vectors:
        named = by_words[_parts(name)[0]] if is_bias(name) else []
        # `norm1.bias` is not the bias of `fc1.weight`, but `b1` is that of `theta1`.
        bare = is_bias(name) and all(map(str.isdecimal, _parts(name)[0]))
        owners[name] = named or by_letters[name] or (by_numbers[numbers(name)] if bare else [])
    if one_series and len(vectors) == len(layers) and all(_is_in_series(name, layers) for name in vectors):
        owners |= _owners_in_series(layers, vectors)
    return owners


def _owners_in_series(layers: list[Layer], vectors: list[str]) -> dict[str, list[Layer]]:
    """As in ``arr_0``, ``arr_1``: matrices and biases take turns, or all of one kind come first."""
    series = sorted([*vectors, *(layer.name for layer in layers)], key=numbers)
    turns = sum(a != b for a, b in pairwise(name in vectors for name in series))
    if turns not in (1, len(series) - 1) or NAMED_LAYOUTS["out-in"].fullmatch(series[0]):
        return {}
    ordered = sorted(layers, key=lambda layer: numbers(layer.name))
    return {name: [layer] for name, layer in zip(sorted(vectors, key=numbers), ordered, strict=True)}
