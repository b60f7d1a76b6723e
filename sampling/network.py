"""ReLU networks: WhestBench's seeded ones, bit for bit, and users' own."""

from __future__ import annotations

import hashlib
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from sampling.errors import UserError

MAX_WIDTH = 8192
MAX_DEPTH = 1024

Arrays = tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class Network:
    """Layer l computes ``z = h @ weights[l] + biases[l]`` and ``h = max(z, 0)``, from a Gaussian input.

    Make one with `from_seed` or `from_weights`. It has a `name`, its layers' `sizes`, and either a `seed` or
    the weights and `biases` that it was `given`. A seeded network builds its weights on first use and pickles
    without them, so a list of thousands costs nothing and a worker rebuilds its own copy.

    >>> Network.from_seed(7, width=8, depth=2).weights[0].shape
    (8, 8)
    >>> Network.from_weights([np.eye(2), np.ones((2, 3))], name="mine").sizes
    (2, 2, 3)
    """

    name: str
    sizes: tuple[int, ...]
    """The input's dimension, then each layer's width."""
    seed: int | None = None
    given: Arrays | None = field(default=None, repr=False)
    biases: Arrays | None = field(default=None, repr=False)

    @classmethod
    def from_seed(cls, seed: int, width: int = 1024, depth: int = 16) -> Network:
        """The network that WhestBench makes from `seed` at this `width` and `depth`: ``WIDTHxDEPTH-SEED``."""
        seed, width, depth = map(operator.index, (seed, width, depth))
        _check_shape(width, depth)
        if not 0 <= seed < 2**63:
            raise UserError(f"seed {seed} is out of range: use a whole number from 0 to 2^63 - 1")
        return cls(f"{width}x{depth}-{seed}", (width,) * (depth + 1), seed)

    @classmethod
    def from_weights(
        cls, weights: Sequence[ArrayLike], biases: Sequence[ArrayLike] | None = None, name: str | None = None
    ) -> Network:
        """From (in, out) `weights` and `biases`, as float32. Default `name`: ``WIDTHxDEPTH-wDIGEST``."""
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
        name = name or f"{max(sizes[1:])}x{len(matrices)}-w{_digest(matrices, vectors)[:12]}"
        return cls(name, sizes, None, matrices, vectors)

    @property
    def width(self) -> int:
        """The widest layer's number of neurons."""
        return max(self.sizes[1:])

    @property
    def depth(self) -> int:
        return len(self.sizes) - 1

    @cached_property
    def weights(self) -> Arrays:
        """One float32 (in, out) matrix for each layer."""
        if self.given is not None:
            return self.given
        rng = np.random.default_rng(np.random.SeedSequence(self.seed).spawn(3)[0])
        shape, scale = (self.width, self.width), math.sqrt(2 / self.width)
        return tuple((rng.standard_normal(shape) * scale).astype(np.float32) for _ in range(self.depth))

    @property
    def first_weights(self) -> np.ndarray:
        """``weights[0]``, without building the rest."""
        return (
            self.weights[0] if self.seed is None else Network.from_seed(self.seed, self.width, 1).weights[0]
        )

    @cached_property
    def sha256(self) -> str:
        """SHA-256 of the little-endian float32 weights in C order, layer by layer, then of any biases."""
        return _digest(self.weights, self.biases)

    @property
    def identity(self) -> str:
        """Text that stands for the weights, and that a seeded network gives without building them."""
        return self.name if self.seed is not None else self.sha256

    def unloaded(self) -> Network:
        """The same network, holding nothing that it can rebuild."""
        return Network(self.name, self.sizes, self.seed, self.given, self.biases)

    def __reduce__(self) -> tuple[type[Network], tuple[object, ...]]:
        return Network, (self.name, self.sizes, self.seed, self.given, self.biases)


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


def _digest(weights: Arrays, biases: Arrays | None) -> str:
    digest = hashlib.sha256()
    for array in (*weights, *(biases or ())):
        digest.update(array.data)
    return digest.hexdigest()
