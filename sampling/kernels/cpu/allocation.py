"""Where the CPU kernels' working memory comes from."""

from __future__ import annotations

import ctypes
import math
import platform

import numpy as np
from numpy.typing import DTypeLike

LINE = 64
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that starts on a cache line, so that no load of a pass straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + LINE, np.uint8)
    start = -memory.ctypes.data % LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def reuse_freed_memory() -> None:
    """Have glibc keep a tile's temporaries for the next tile, since fresh pages cost more than filling them.

    It matters most under Dask's nannies, whose setting makes every array over 128 kB a fresh mapping.
    Arrays over 32 MB still go back to the system at once.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((M_MMAP_THRESHOLD, 2**25), (M_TRIM_THRESHOLD, 2**27), (M_TOP_PAD, 2**26)):
            ctypes.CDLL(None).mallopt(option, size)
