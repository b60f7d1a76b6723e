"""Arrays with a shape and no values: a rehearsal on them counts a computation's calls in milliseconds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import Any

from .namespace import Array, BilledNamespace


class Shape:
    """Every operation on it is one call. As a number it is zero."""

    __slots__ = ("lib", "shape")
    itemsize = 4

    def __init__(self, lib: ShapeLibrary, shape: Sequence[int]) -> None:
        self.lib, self.shape = lib, tuple(shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __float__(self) -> float:
        self.lib.calls += 1
        return 0.0

    def __getitem__(self, key: Any) -> Shape:
        key, sizes, kept = list(key) if isinstance(key, tuple) else [key], iter(self.shape), []
        if ... in key:
            skipped = len(self.shape) - sum(part is not None for part in key) + 1
            key[key.index(...) : key.index(...) + 1] = [slice(None)] * skipped
        for part in key:
            size = 1 if part is None else next(sizes)
            if not isinstance(part, int):
                kept.append(len(range(size)[part or slice(None)]))
        return self.lib.empty((*kept, *sizes))

    @property
    def T(self) -> Shape:
        return self.lib.empty(self.shape[::-1])

    def __matmul__(self, other: Shape) -> Shape:
        return self.lib.empty(self.shape[:-1] + other.shape[1:])

    def _elementwise(self, other: Any = None) -> Shape:
        return self.lib.elementwise(self, other)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = _elementwise
    __truediv__ = __rtruediv__ = __neg__ = astype = _elementwise


class ShapeLibrary:
    """As much of numpy's interface as the engine uses."""

    def __init__(self) -> None:
        self.calls = 0

    def empty(self, shape: int | Sequence[int], dtype: Any = None) -> Shape:
        self.calls += 1
        return Shape(self, (shape,) if isinstance(shape, int) else shape)

    zeros = empty

    def asarray(self, values: Any, dtype: Any = None) -> Shape:
        shape: list[int] = []
        while isinstance(values, list):
            shape, values = [*shape, len(values)], values[0]
        return self.empty([*shape, *getattr(values, "shape", ())])

    def elementwise(self, first: Shape, *others: Any, **options: Any) -> Shape:
        shape = first.shape
        for other in others:
            if isinstance(other, Shape) and other.shape != shape:
                longer, shorter = sorted((shape, other.shape), key=len, reverse=True)
                shape = tuple(map(max, longer, (1,) * (len(longer) - len(shorter)) + shorter))
        return self.empty(shape)

    abs = add = argsort = clip = cos = cumsum = exp = fill_diagonal = elementwise
    matmul = maximum = sqrt = tanh = elementwise

    def sum(self, array: Shape, axis: int | None = None) -> Shape:
        return self.empty(() if axis is None else _replaced(array.shape, axis))

    max = mean = min = prod = sum

    def einsum(self, subscripts: str, *operands: Shape) -> Shape:
        given, kept = subscripts.replace(",", "").split("->")
        sizes = dict(zip(given, (size for operand in operands for size in operand.shape), strict=True))
        return self.empty([sizes[index] for index in kept])

    def concatenate(self, arrays: Sequence[Shape], axis: int) -> Shape:
        return self.empty(_replaced(arrays[0].shape, axis, sum(array.shape[axis] for array in arrays)))

    def stack(self, arrays: Sequence[Shape], axis: int) -> Shape:
        return self.empty((*arrays[0].shape[:axis], len(arrays), *arrays[0].shape[axis:]))

    def split(self, array: Shape, starts: Sequence[int], axis: int) -> list[Shape]:
        self.calls += 1
        ends = pairwise([0, *starts, array.shape[axis]])
        return [Shape(self, _replaced(array.shape, axis, stop - start)) for start, stop in ends]

    def unstack(self, array: Shape) -> list[Shape]:
        return [self.empty(array.shape[1:])] * len(array)

    def take(self, array: Shape, indices: Shape, axis: int) -> Shape:
        return self.empty(_replaced(array.shape, axis, *indices.shape))

    def pad(self, array: Shape, widths: Sequence[Sequence[int]]) -> Shape:
        return self.empty([size + sum(pair) for size, pair in zip(array.shape, widths, strict=True)])

    def reshape(self, array: Shape, shape: Sequence[int]) -> Shape:
        assert math.prod(shape) == math.prod(array.shape)
        return self.empty(shape)


def _replaced(shape: tuple[int, ...], axis: int, *sizes: int) -> tuple[int, ...]:
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class ShapeNamespace(BilledNamespace):
    """``lib.calls`` is the number of requests that flopscope's client would have made."""

    def __init__(self, dtype: str = "float32") -> None:
        super().__init__(ShapeLibrary(), dtype)
        self.stretch, self.shift = 1.0, 0.0
        """How far the values that `counts_below` stands in for are from their usual spread, and from zero."""

    def counts_below(self, rising: Array, bounds: tuple[float, ...], spread: float) -> Sequence[int]:
        self.table(bounds)
        self.lib.calls += 2
        values = NormalDist(spread * self.shift, spread * self.stretch + 1e-9)
        return [round(len(rising) * values.cdf(bound)) for bound in bounds]

    def normal_cdf(self, array: Array) -> Array:
        return self.rounded(self.lib.elementwise(self.precise(array)))

    def normal_pdf(self, array: Array) -> Array:
        return self.lib.elementwise(array)

    def orthonormal(self, matrix: Array) -> Array:
        return self.lib.empty((len(matrix), min(matrix.shape)))

    left_singular_vectors = orthonormal
