"""What training needs of the machine: torch, memory, and a fixed number of threads."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from threadpoolctl import threadpool_limits

from analytic.portable.features import INPUTS
from analytic.training.labels import Labels
from sampling import UserError
from sampling.machine import free_memory


def require_torch() -> None:
    if find_spec("torch") is None:
        raise UserError('training and fitting need torch: install the extra, as in pip install ".[train]"')


def require_memory(labels: Labels, device: str, extra: int = 0) -> None:
    """For a corrector, which keeps every network's links and features on the `device`."""
    import torch

    count, width = len(labels.targets), labels.sizes[-1]
    needed = count * (len(labels.sizes) - 2) * width * (2 * width + 8 * (len(INPUTS) + extra + 4))
    free = torch.cuda.mem_get_info()[0] if device == "cuda" else free_memory()
    if needed > 0.9 * free:
        raise UserError(
            f"{count} networks need {needed / 1e9:.1f} GB on the {device}, which has {free / 1e9:.1f} free: "
            f"use --networks {int(0.7 * free / needed * count)} or fewer"
        )


@contextmanager
def one_thread() -> Iterator[None]:
    """For torch and BLAS, unless OMP_NUM_THREADS asks for more.

    A step is thousands of small kernels. At each, threads spin until the last has had its turn on a core.
    """
    import torch

    before = torch.get_num_threads()
    count = before if os.environ.get("OMP_NUM_THREADS") else 1
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
