"""numba's cache, which by itself notices a change only to a function's own file."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

from sampling import moments
from sampling.kernels import device
from sampling.kernels.cpu import formulas, lanes, passes, tiles
from sampling.portable import activations

_INLINED = hashlib.sha256(
    "".join(map(inspect.getsource, (activations, device, formulas, lanes, moments, passes, tiles))).encode()
).hexdigest()[:8]


class _OptionalCache(FunctionCache):
    """A full disk or another user's files cost only the time to compile."""

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)


def compiled(function: Callable[..., Any], *variant: object, allocates: bool = True) -> Callable[..., Any]:
    """Cached under a name that holds a digest of the other modules whose code it may take in.

    `variant` is what a closure was made for. Unless it `allocates`, it is spared the counting of references.
    """
    function.__qualname__ = "_".join(map(str, (function.__name__, *variant, _INLINED)))
    kernel = njit(nogil=True, _nrt=allocates)(function)
    with suppress(RuntimeError):  # numba has found no folder that it can write
        kernel._cache = _OptionalCache(function)
    return kernel
