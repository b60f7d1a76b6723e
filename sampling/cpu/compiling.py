"""numba's cache, which by itself notices a change only to a function's own file."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable
from typing import Any

from numba import njit

from sampling import copies, moments
from sampling.cpu import lanes

_INLINED = hashlib.sha256("".join(map(inspect.getsource, (copies, lanes, moments))).encode()).hexdigest()[:8]


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Cached under a name that holds a digest of the other modules whose code it may take in."""
    function.__qualname__ += f"_{_INLINED}"
    return njit(nogil=True, cache=True)(function)
