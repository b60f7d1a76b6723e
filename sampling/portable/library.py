"""What an input design needs from an array library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Array = Any


class Library:
    """Float32 arrays of a numpy-like module `xp`, and the inverse normal distribution function.

    Random numbers and integers are made by `host`. A library on another device overrides `array`
    to carry them over, so that every device sees the same points.
    """

    def __init__(self, xp: Any, ndtri: Callable[[Array], Array]) -> None:
        self.xp = xp
        self.host = xp
        self.ndtri = ndtri

    def array(self, values: Any, dtype: str = "float32") -> Array:
        return self.xp.asarray(values, dtype=dtype)

    def normal(self, rng: Any, shape: tuple[int, ...]) -> Array:
        return self.array(rng.standard_normal(shape, dtype="float32"))

    def solve_upper(self, triangle: Array, right: Array) -> Array:
        """The solution X of ``triangle @ X = right``, for stacks of upper triangular matrices."""
        return self.xp.linalg.solve(triangle, right)
