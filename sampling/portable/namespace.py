"""One set of array operations over numpy, flopscope and torch.

Arithmetic operators, ``@``, ``.T`` and slices are the same in all three, so code uses them directly.
A namespace holds the rest, with one floating-point type for everything that it makes:

    NumpyNamespace(numpy, scipy.special, "float32")
    FlopscopeNamespace(flopscope)
    TorchNamespace(torch, "float32", device="cuda")

flopscope's arrays refuse ``a[i] = x`` and ``a += x``. The two operations here that write in place take
an array that the caller has just made and uses only through the result.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .polynomials import expand

Array = Any
Formula = Callable[..., Sequence[Any]]
_ALL = slice(None)


class Namespace:
    """The operations on a library with numpy's interface. `lib` is that library, for anything else."""

    billed = False
    """Whether each operation is charged in FLOPs, so that fewer operations beat faster ones."""

    def __init__(self, lib: Any, dtype: str) -> None:
        self.lib = lib
        self.dtype_name = dtype
        self.dtype: Any = dtype
        self._made: dict[Hashable, Any] = {}

    def array(self, values: Any) -> Array:
        return self.lib.asarray(values, dtype=self.dtype)

    def once(self, make: Callable[..., Any], *arguments: Hashable) -> Any:
        """``make(self, *arguments)``, for arrays that depend on no network. Nothing may write to them."""
        key = (make, *arguments)
        if (made := self._made.get(key)) is None:
            made = self._made[key] = make(self, *arguments)
        return made

    def make_as(self, other: Namespace) -> None:
        """Make now all that `other` has made `once`."""
        for key in other._made:
            self.once(*key)  # type: ignore[misc]

    def table(self, values: tuple[Any, ...]) -> Array:
        """The array of some fixed numbers."""
        return self.once(_table, values)

    def indicator(self, length: int, where: slice = _ALL) -> Array:
        """A vector that is one in the slice, and zero elsewhere."""
        return self.once(_indicator, length, *where.indices(length)[:2])

    def pointwise(self, formula: Formula, part: slice = _ALL, /, **arguments: Any) -> Sequence[Array]:
        """`formula` on one `part` of its vectors, which it may only add, subtract and multiply.

        Where calls count, it takes five or six, however long it is. Its other arguments must be hashable.
        """
        return formula(**{name: it[part] if _is_vector(it) else it for name, it in arguments.items()})

    def pointwise_rows(self, formula: Formula, part: slice = _ALL, /, **arguments: Any) -> Array:
        """The same, as the rows of a matrix."""
        results = self.pointwise(formula, part, **arguments)
        zeros = self.zeros(len(next(it for it in results if _is_vector(it))))
        return self.stack([it if _is_vector(it) else zeros + it for it in results])

    def precise(self, array: Array) -> Array:
        """The same values in float64."""
        return array.astype("float64")

    def rounded(self, array: Array) -> Array:
        """The same values in this namespace's type."""
        return array.astype(self.dtype)

    def zeros(self, *shape: int) -> Array:
        # flopscope tags a square of zeros as symmetric, and then refuses asymmetric writes to it.
        return self.lib.zeros((*shape[:-1], shape[-1] + 1), dtype=self.dtype)[..., :-1]

    def concatenate(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return arrays[0] if len(arrays) == 1 else self.lib.concatenate(list(arrays), axis=axis)

    def stack(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return self.lib.stack(list(arrays), axis=axis)

    def unstack(self, array: Array) -> Sequence[Array]:
        return tuple(array)

    def split(self, array: Array, starts: Sequence[int], axis: int = 0) -> Sequence[Array]:
        """Views of the pieces between these positions."""
        return self.lib.split(array, list(starts), axis) if starts else [array]

    def part(self, array: Array, *slices: slice) -> Array:
        """``array[slices]``, with no call where that is all of it."""
        for it, size in zip(slices, array.shape, strict=False):
            if it.start or (it.stop is not None and it.stop < size):
                return array[slices]
        return array

    def padded(self, array: Array, where: slice, length: int) -> Array:
        """A vector or matrix as the slice `where` of `length` rows, with zeros in the others."""
        start, stop, _ = where.indices(length)
        if stop - start == length:
            return array
        return self._pad(array, [[start, length - stop], *[[0, 0]] * (len(array.shape) - 1)])

    def _pad(self, array: Array, widths: list[list[int]]) -> Array:
        return self.lib.pad(array, widths)

    def take(self, array: Array, indices: Array, axis: int = 0) -> Array:
        return self.lib.take(array, indices, axis=axis)

    def argsort(self, vector: Array) -> Array:
        return self.lib.argsort(vector, stable=True)

    def counts_below(self, rising: Array, bounds: tuple[float, ...], spread: float) -> Sequence[int]:
        """How many values lie below each bound. A rehearsal takes them to be normal, with this `spread`."""
        return self.lib.searchsorted(rising, self.table(bounds)).tolist()

    def sum(self, array: Array, axis: int | None = None) -> Array:
        return self.lib.sum(array) if axis is None else self.lib.sum(array, axis=axis)

    def dot(self, left: Array, right: Array, axis: int = 1) -> Array:
        """The sums of ``left * right`` along one axis of two matrices."""
        return self.contract("ij,ij->i" if axis else "ij,ij->j", left, right)

    def contract(self, subscripts: str, large: Array, small: Array) -> Array:
        """An einsum in which `large` has every index, and the others keep its order."""
        return self.lib.einsum(subscripts, large, small)

    def scaled(self, matrix: Array, rows: Array = None, columns: Array = None) -> Array:
        """`matrix` with each row, and each column, multiplied by its entry of a vector."""
        matrix = matrix if rows is None else rows[:, None] * matrix
        return matrix if columns is None else matrix * columns

    def outer(self, rows: Array, columns: Array) -> Array:
        return rows[:, None] * columns

    def through(self, matrix: Array, first: Array, second: Array) -> Array:
        """``matrix @ first @ second.T``, for two thin factors."""
        return matrix @ first @ second.T

    def sqrt(self, array: Array) -> Array:
        return self.lib.sqrt(array)

    def exp(self, array: Array) -> Array:
        return self.lib.exp(array)

    def log(self, array: Array) -> Array:
        return self.lib.log(array)

    def sign(self, array: Array) -> Array:
        return self.lib.sign(array)

    def tanh(self, array: Array) -> Array:
        return self.lib.tanh(array)

    def sigmoid(self, array: Array) -> Array:
        return self.lib.tanh(array * 0.5) * 0.5 + 0.5

    def maximum(self, array: Array, floor: Array | float) -> Array:
        return self.lib.maximum(array, floor)

    def clip(self, array: Array, low: Array | float, high: Array | float) -> Array:
        return self.lib.clip(array, low, high)

    def normal_cdf(self, array: Array) -> Array:
        raise NotImplementedError

    def normal_pdf(self, array: Array) -> Array:
        return self.exp(array * array * -0.5) * (2 * math.pi) ** -0.5

    def diagonal(self, matrix: Array) -> Array:
        return self.lib.diagonal(matrix)

    def with_diagonal(self, matrix: Array, values: Array | float) -> Array:
        """`matrix` with its diagonal overwritten in place."""
        self.lib.fill_diagonal(matrix, values)
        return matrix

    def add_into(self, array: Array, where: Any, values: Array) -> Array:
        """`array` with `values` added in place to the slice ``array[where]``."""
        part = array[where]
        self.lib.add(part, values, out=part)
        return array

    def orthonormal(self, matrix: Array) -> Array:
        """An orthonormal basis for the columns of a tall matrix. No gradient passes through it."""
        return self.lib.linalg.qr(matrix)[0]

    def left_singular_vectors(self, matrix: Array) -> Array:
        """Largest singular value first. No gradient passes through them."""
        return self.lib.linalg.svd(matrix, full_matrices=False)[0]

    def constant(self, array: Array) -> Array:
        """The same values, with no gradient."""
        return array

    def recomputed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """``function(*arguments)``. A gradient runs it again, and so keeps none of its temporaries."""
        return function(*arguments)


def _is_vector(value: Any) -> bool:
    return bool(getattr(value, "shape", ()))


def _table(xp: Namespace, values: tuple[Any, ...]) -> Array:
    return xp.array([list(row) if isinstance(row, tuple) else row for row in values])


def _indicator(xp: Namespace, length: int, start: int, stop: int) -> Array:
    return xp.padded(xp.zeros(stop - start) + 1.0, slice(start, stop), length)


class NumpyNamespace(Namespace):
    """numpy, with `scipy.special` for the normal distribution."""

    def __init__(self, numpy: Any, special: Any, dtype: str = "float32") -> None:
        super().__init__(numpy, dtype)
        self._special = special

    def normal_cdf(self, array: Array) -> Array:
        return self._special.ndtr(array)


class BilledNamespace(Namespace):
    """The same operations in the fewest calls, since each takes some of the time outside flopscope."""

    billed = True

    def pointwise(self, formula: Formula, part: slice = _ALL, /, **arguments: Any) -> Sequence[Array]:
        return self.unstack(self.pointwise_rows(formula, part, **arguments))

    def pointwise_rows(self, formula: Formula, part: slice = _ALL, /, **arguments: Any) -> Array:
        vectors = {name: it for name, it in arguments.items() if _is_vector(it)}
        others = tuple(item for item in arguments.items() if item[0] not in vectors)
        factors, multiples = self.once(_expansion, formula, tuple(vectors), others)
        rows = list(vectors.values())
        stacked = self.part(self.stack([self.indicator(len(rows[0])), *rows]), _ALL, part)
        return multiples[stacked.itemsize == 8] @ self.lib.prod(self.take(stacked, factors), axis=1)

    def unstack(self, array: Array) -> Sequence[Array]:
        return self.lib.unstack(array)

    def scaled(self, matrix: Array, rows: Array = None, columns: Array = None) -> Array:
        if rows is None:
            return matrix * columns
        if columns is None:
            return self.lib.einsum("ij,i->ij", matrix, rows)
        return self.lib.einsum("ij,i,j->ij", matrix, rows, columns)

    def outer(self, rows: Array, columns: Array) -> Array:
        return self.lib.einsum("i,j->ij", rows, columns)

    def through(self, matrix: Array, first: Array, second: Array) -> Array:
        return self.lib.einsum("ij,jk,lk->il", matrix, first, second)


def _expansion(xp: Namespace, *formula: Any) -> tuple[Array, Sequence[Array]]:
    """With the multiples in the namespace's type, and in float64."""
    factors, multiples = expand(*formula)
    precise = xp.lib.asarray(multiples, dtype="float64")
    return xp.lib.asarray(factors, dtype="int32"), (xp.rounded(precise), precise)


class FlopscopeNamespace(BilledNamespace):
    """flopscope, in this process or through its client."""

    def __init__(self, flopscope: Any, dtype: str = "float32") -> None:
        super().__init__(importlib.import_module(f"{flopscope.__name__}.numpy"), dtype)
        self._normal = flopscope.stats.norm

    def normal_cdf(self, array: Array) -> Array:
        return self._in_float64(self._normal.cdf, array)

    def normal_pdf(self, array: Array) -> Array:
        return self._in_float64(self._normal.pdf, array)

    def _in_float64(self, function: Callable[[Array], Array], array: Array) -> Array:
        if array.itemsize == 8:
            return function(array)
        return self.rounded(function(self.precise(array)))


class TorchNamespace(Namespace):
    """torch on any device, with gradients. Only `array` and the singular vectors wait for the device."""

    def __init__(self, torch: Any, dtype: str = "float32", device: Any = "cpu") -> None:
        super().__init__(torch, dtype)
        self.dtype = getattr(torch, dtype)
        self.device = device

    def array(self, values: Any) -> Array:
        return self.lib.as_tensor(values, dtype=self.dtype, device=self.device)

    def precise(self, array: Array) -> Array:
        return array.double()

    def rounded(self, array: Array) -> Array:
        return array.to(self.dtype)

    def zeros(self, *shape: int) -> Array:
        return self.lib.zeros(shape, dtype=self.dtype, device=self.device)

    def unstack(self, array: Array) -> Sequence[Array]:
        return array.unbind()

    def split(self, array: Array, starts: Sequence[int], axis: int = 0) -> Sequence[Array]:
        return array.tensor_split(list(starts), axis) if starts else [array]

    def _pad(self, array: Array, widths: list[list[int]]) -> Array:
        return self.lib.nn.functional.pad(array, [width for pair in reversed(widths) for width in pair])

    def take(self, array: Array, indices: Array, axis: int = 0) -> Array:
        return self.lib.index_select(array, axis, indices)

    def contract(self, subscripts: str, large: Array, small: Array) -> Array:
        # torch's einsum would copy `large` into a batch of tiny products.
        every, own, kept = subscripts.replace("->", ",").split(",")
        small = small[tuple(slice(None) if index in own else None for index in every)]
        return (large * small).sum([axis for axis, index in enumerate(every) if index not in kept])

    def sigmoid(self, array: Array) -> Array:
        return self.lib.sigmoid(array)

    def maximum(self, array: Array, floor: Array | float) -> Array:
        return self.lib.clamp(array, min=floor)

    def normal_cdf(self, array: Array) -> Array:
        return self.lib.special.erfc(array * -(0.5**0.5)) * 0.5

    def with_diagonal(self, matrix: Array, values: Array | float) -> Array:
        if isinstance(values, float):
            matrix.diagonal().fill_(values)
        else:
            matrix.diagonal().copy_(values)
        return matrix

    def add_into(self, array: Array, where: Any, values: Array) -> Array:
        array[where].add_(values)
        return array

    def orthonormal(self, matrix: Array) -> Array:
        return super().orthonormal(matrix.detach())

    def left_singular_vectors(self, matrix: Array) -> Array:
        return super().left_singular_vectors(matrix.detach())

    def constant(self, array: Array) -> Array:
        return array.detach()

    def recomputed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        checkpoint = importlib.import_module("torch.utils.checkpoint").checkpoint
        return checkpoint(function, *arguments, use_reentrant=False, preserve_rng_state=False)
