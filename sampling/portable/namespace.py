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
from collections.abc import Sequence
from typing import Any

Array = Any


class Namespace:
    """The operations on a library with numpy's interface. `lib` is that library, for anything else."""

    billed = False
    """Whether each operation is charged in FLOPs, so that fewer operations beat faster ones."""

    def __init__(self, lib: Any, dtype: str) -> None:
        self.lib = lib
        self.dtype_name = dtype
        self.dtype: Any = dtype
        self._tables: dict[tuple[Any, ...], Array] = {}

    def array(self, values: Any) -> Array:
        return self.lib.asarray(values, dtype=self.dtype)

    def table(self, values: tuple[Any, ...]) -> Array:
        """The array of some fixed numbers, made once."""
        if values not in self._tables:
            self._tables[values] = self.array(
                [list(row) if isinstance(row, tuple) else row for row in values]
            )
        return self._tables[values]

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

    def take(self, array: Array, indices: Array, axis: int = 0) -> Array:
        return self.lib.take(array, indices, axis=axis)

    def argsort(self, vector: Array) -> Array:
        return self.lib.argsort(vector, stable=True)

    def sum(self, array: Array, axis: int | None = None) -> Array:
        return self.lib.sum(array) if axis is None else self.lib.sum(array, axis=axis)

    def dot(self, left: Array, right: Array, axis: int = 1) -> Array:
        """The sums of ``left * right`` along one axis of two matrices."""
        return self.contract("ij,ij->i" if axis else "ij,ij->j", left, right)

    def contract(self, subscripts: str, large: Array, small: Array) -> Array:
        """An einsum in which `large` has every index, and the others keep its order."""
        return self.lib.einsum(subscripts, large, small)

    def sqrt(self, array: Array) -> Array:
        return self.lib.sqrt(array)

    def exp(self, array: Array) -> Array:
        return self.lib.exp(array)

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


class NumpyNamespace(Namespace):
    """numpy, with `scipy.special` for the normal distribution."""

    def __init__(self, numpy: Any, special: Any, dtype: str = "float32") -> None:
        super().__init__(numpy, dtype)
        self._special = special

    def normal_cdf(self, array: Array) -> Array:
        return self._special.ndtr(array)


class FlopscopeNamespace(Namespace):
    """flopscope, in this process or through its client."""

    billed = True

    def __init__(self, flopscope: Any, dtype: str = "float32") -> None:
        super().__init__(importlib.import_module(f"{flopscope.__name__}.numpy"), dtype)
        self._normal = flopscope.stats.norm

    def normal_cdf(self, array: Array) -> Array:
        return self._normal.cdf(self.precise(array)).astype(array.dtype)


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
        if matrix.device.type == "cpu":
            return self.lib.linalg.qr(matrix.detach())[0]
        # Householder's QR is slow on a GPU; Cholesky's, in float64, is a few products.
        tall = matrix.detach().double()
        gram = tall.T @ tall
        gram.diagonal().mul_(1 + 1e-12).add_(1e-200)
        factor = self.lib.linalg.cholesky_ex(gram)[0]
        return self.lib.linalg.solve_triangular(factor, tall.T, upper=False).T.to(self.dtype)

    def left_singular_vectors(self, matrix: Array) -> Array:
        return super().left_singular_vectors(matrix.detach())

    def constant(self, array: Array) -> Array:
        return array.detach()
