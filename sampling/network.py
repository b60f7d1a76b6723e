"""Networks: WhestBench's seeded ones, bit for bit, and users' own."""

from __future__ import annotations

import hashlib
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sampling.errors import UserError
from sampling.gaussian import activate, second_moment
from sampling.inputs import fold_input
from sampling.portable.activations import ACTIVATIONS
from sampling.portable.model import Model

MAX_WIDTH = 8192
MAX_DEPTH = 1024

SEEDED_NAME = re.compile(r"(\d+)x(\d+)-(\d+)((?:-[a-z_]+(?:\.\d+)?)*)")
"""Unless all are ReLUs, each run of one activation follows; after the first, with any count above one."""

Activations = str | Sequence[str]
Arrays = tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Network:
    """Layer l computes ``z = h @ weights[l] + biases[l]`` and then its activation, from a Gaussian input.

    Make one with `from_seed`, `from_weights` or `from_torch`. It has a `name`, its layers' `sizes` and
    `activations`, and either a `seed` or the weights and `biases` that it was `given`. A seeded network
    builds its weights on first use and pickles without them, so a list of thousands costs nothing and a
    worker rebuilds its own.

    >>> Network.from_seed(7, width=8, depth=2).weights[0].shape
    (8, 8)
    >>> Network.from_weights([np.eye(2), np.ones((2, 3))], name="mine").sizes
    (2, 2, 3)
    """

    name: str
    sizes: tuple[int, ...]
    """The input's dimension, then each layer's width."""
    activations: tuple[str, ...]
    seed: int | None = None
    given: Arrays | None = field(default=None, repr=False)
    biases: Arrays | None = field(default=None, repr=False)

    @classmethod
    def from_seed(
        cls, seed: int, width: int = 1024, depth: int = 16, activations: Activations = "relu"
    ) -> Network:
        """The network that WhestBench makes from `seed` at this `width` and `depth`: ``WIDTHxDEPTH-SEED``.

        `activations` is one name, or one for each layer. With others than ReLU, the same draws are scaled to
        keep the pre-activations' variance near 1.

        >>> Network.from_seed(7, 8, 3, ["gelu", "gelu", "linear"]).name
        '8x3-7-gelu-linear'
        """
        seed, width, depth = map(operator.index, (seed, width, depth))
        _check_shape(width, depth)
        if not 0 <= seed < 2**63:
            raise UserError(f"seed {seed} is out of range: use a whole number from 0 to 2^63 - 1")
        named = per_layer(activations, depth)
        (first, _), *rest = ((name, len(list(run))) for name, run in groupby(named))
        runs = [first, *(f"{name}.{count}".removesuffix(".1") for name, count in rest)]
        name = "-".join([f"{width}x{depth}-{seed}", *(runs if runs != ["relu"] else ())])
        return cls(name, (width,) * (depth + 1), named, seed)

    @classmethod
    def from_name(cls, name: str) -> Network | None:
        """The seeded network of this `name`, if there is one."""
        if not (parts := SEEDED_NAME.fullmatch(name)):
            return None
        width, depth, seed = map(int, parts.groups()[:3])
        first, *rest = parts[4].split("-")[1:] or ["relu"]
        runs = (run.partition(".") for run in rest)
        later = [name for name, _, count in runs for _ in range(min(int(count or 1), MAX_DEPTH))]
        with suppress(UserError):
            network = cls.from_seed(
                seed, width, depth, [first] * (min(depth, MAX_DEPTH) - len(later)) + later
            )
            return network if network.name == name else None
        return None

    @classmethod
    def from_weights(
        cls,
        weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike] | None = None,
        name: str | None = None,
        activations: Activations = "relu",
    ) -> Network:
        """From (in, out) `weights` and `biases`, as float32.

        The default `name` is ``WIDTHxDEPTH-wDIGEST``. `activations` is one name, or one for each layer.
        """
        matrices = _float32(weights, "weights")
        _check_shape(max((max(w.shape, default=0) for w in matrices), default=1), len(matrices))
        for layer, matrix in enumerate(matrices):
            if matrix.ndim != 2 or matrix.size == 0:
                raise UserError(f"layer {layer}'s weights have shape {matrix.shape}: give (in, out) matrices")
        for layer, (before, after) in enumerate(pairwise(matrices)):
            if before.shape[1] != after.shape[0]:
                raise UserError(
                    f"layer {layer} has {before.shape[1]} outputs but layer {layer + 1} takes "
                    f"{after.shape[0]} inputs: give (in, out) matrices, in order"
                )
        sizes = (matrices[0].shape[0], *(matrix.shape[1] for matrix in matrices))
        vectors = None if biases is None else _float32(biases, "biases")
        if vectors is not None and [b.shape for b in vectors] != [(size,) for size in sizes[1:]]:
            raise UserError(f"the biases do not fit the layers: give vectors of lengths {list(sizes[1:])}")
        if vectors is not None and not any(vector.any() for vector in vectors):
            vectors = None
        named = per_layer(activations, len(matrices))
        name = name or f"{max(sizes[1:])}x{len(matrices)}-w{_digest(matrices, vectors, named)[:12]}"
        return cls(name, sizes, named, None, matrices, vectors)

    @classmethod
    def from_torch(cls, module: Any, name: str | None = None) -> Network:
        """The network that a torch `module` computes, with its own order and activations.

        Batch normalisation in evaluation mode is folded into the weights. Any operation that is neither
        that, a linear layer nor an activation is refused. `name` is as for `from_weights`.

        >>> from torch import nn
        >>> Network.from_torch(nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2))).activations
        ('gelu', 'linear')
        """
        from sampling.models.torch_module import layers_of

        try:
            weights, biases, activations = zip(*layers_of(module), strict=True)
            return cls.from_weights(weights, biases, name, activations)
        except UserError as error:
            raise UserError(f"cannot use this {type(module).__name__}: {error}") from None

    def with_input(self, mean: ArrayLike = 0.0, cov: ArrayLike = 1.0) -> Network:
        """The network whose truth is this one's under the input N(`mean`, `cov`), folded into layer 0.

        Each is a number or a vector; `cov` holds variances, or is a matrix, which may be singular. A name
        that was given stays, and a seeded one gains ``-inDIGEST``.

        >>> shifted = Network.from_weights([np.eye(2)]).with_input(mean=[1, 2], cov=4)
        >>> shifted.weights[0].tolist(), shifted.biases[0].tolist()
        ([[2.0, 0.0], [0.0, 2.0]], [1.0, 2.0])
        """
        biases = self.biases or tuple(map(np.zeros, self.sizes[1:]))
        first, bias = fold_input(self.weights[0], biases[0], mean, cov)
        folded = self.from_weights([first, *self.weights[1:]], [bias, *biases[1:]], None, self.activations)
        if folded.sha256 == self.sha256:
            return self
        if self.seed is not None:
            return replace(folded, name=f"{self.name}-in{folded.sha256[:8]}")
        return folded if self.name.endswith(f"-w{self.sha256[:12]}") else replace(folded, name=self.name)

    @property
    def width(self) -> int:
        """The widest layer's number of neurons."""
        return max(self.sizes[1:])

    @property
    def depth(self) -> int:
        return len(self.sizes) - 1

    @property
    def all_relu(self) -> bool:
        return set(self.activations) == {"relu"}

    @property
    def homogeneous(self) -> bool:
        """Whether scaling the input scales every activation by as much."""
        return not self.biases and all(ACTIVATIONS[name].homogeneous for name in self.activations)

    @cached_property
    def weights(self) -> Arrays:
        """One float32 (in, out) matrix for each layer."""
        return self.given or tuple(self.matrices())

    @property
    def first_weights(self) -> np.ndarray:
        """``weights[0]``, without building the rest."""
        return next(self.matrices())

    def matrices(self) -> Iterator[np.ndarray]:
        """`weights` one at a time, keeping none."""
        return iter(self.given or self._drawn())

    def _drawn(self) -> Iterator[np.ndarray]:
        """Each layer undoes the activation before it. So does the first, if that is only a scale."""
        rng = np.random.default_rng(np.random.SeedSequence(self.seed).spawn(3)[0])
        first = self.activations[0] if ACTIVATIONS[self.activations[0]].homogeneous else "linear"
        draws = np.empty((self.width, self.width))
        for before in (first, *self.activations[:-1]):
            scale = math.sqrt(round(1 / second_moment(before), 3) / self.width)
            yield np.multiply(rng.standard_normal(out=draws), scale, out=draws).astype(np.float32)

    def model(self, array: Callable[[np.ndarray], object] = np.asarray) -> Model:
        """As an estimator takes it, with `array` of each matrix and bias."""
        return Model(map(array, self.weights), map(array, self.biases or ()), self.activations)

    def forward(self, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each layer's z and h at `points` (count, inputs), by plain products in the precision of those."""
        for layer, (matrix, activation) in enumerate(zip(self.weights, self.activations, strict=True)):
            z = points @ matrix + (self.biases[layer] if self.biases else 0)
            points = activate(activation, z)
            yield z, points

    @cached_property
    def sha256(self) -> str:
        """SHA-256 of the little-endian float32 weights in C order, layer by layer, then of any biases.

        Unless all are ReLUs, the activations' names follow, joined by commas.
        """
        return _digest(self.weights, self.biases, self.activations)

    @property
    def identity(self) -> str:
        """Text that stands for the weights, and that a seeded network gives without building them."""
        return self.name if self.seed is not None else f"{self.sha256} {self.sizes}"

    def unloaded(self) -> Network:
        """The same network, holding nothing that it can rebuild."""
        return replace(self)

    def __reduce__(self) -> tuple[type[Network], tuple[object, ...]]:
        return Network, (self.name, self.sizes, self.activations, self.seed, self.given, self.biases)


def per_layer(activations: Activations, depth: int, output: str | None = None) -> tuple[str, ...]:
    """From one name, or one for each layer in a list or with commas. `output` names the last."""
    names = (
        [it.strip().lower() for it in activations.split(",")]
        if isinstance(activations, str)
        else list(activations)
    )
    if output is not None and len(names) == depth - 1 > 1:
        names.append(output.strip().lower())
    if len(names) not in (1, depth):
        raise UserError(
            f"{len(names)} activations do not fit {depth} layers: give one, or one for each layer"
        )
    listed, names = len(names) > 1, names * (depth // len(names))
    if output is not None:
        last = output.strip().lower()
        if listed and names[-1] != last:
            raise UserError(f"the activations end in {names[-1]} and the output is {last}: give only one")
        names[-1] = last
    if unknown := [name for name in names if not isinstance(name, str) or name not in ACTIVATIONS]:
        raise UserError(f"unknown activation {unknown[0]!r}: use one of {', '.join(ACTIVATIONS)}")
    return tuple(map(str, names))


def _check_shape(width: int, depth: int) -> None:
    if not 1 <= width <= MAX_WIDTH:
        raise UserError(f"width {width} is out of range: use 1 to {MAX_WIDTH:,}")
    if not 1 <= depth <= MAX_DEPTH:
        raise UserError(f"depth {depth} is out of range: use 1 to {MAX_DEPTH:,}")


def _float32(arrays: Sequence[ArrayLike], what: str) -> Arrays:
    with np.errstate(over="ignore"):
        result = tuple(np.array(np.asarray(array), "<f4", order="C", ndmin=1) for array in arrays)
    for layer, array in enumerate(result):
        if not np.isfinite(array).all():
            raise UserError(f"layer {layer}'s {what} hold NaN or overflow float32: give finite values")
    return result


def _digest(weights: Arrays, biases: Arrays | None, activations: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for array in (*weights, *(biases or ())):
        digest.update(array.data)
    if set(activations) != {"relu"}:
        digest.update(",".join(activations).encode())
    return digest.hexdigest()
