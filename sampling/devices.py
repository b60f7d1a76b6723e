"""Choosing a device by name, without importing what it does not need."""

from __future__ import annotations

import ctypes
import os
import warnings
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING

from sampling.errors import UserError
from sampling.machine import ensure_cache

if TYPE_CHECKING:
    from sampling.kernels.device import Device

DEVICES = ("auto", "cpu", "cuda")


@cache
def gpu_count() -> int:
    """The visible NVIDIA GPUs. It asks the driver, since importing torch takes seconds."""
    count = ctypes.c_int(0)
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


def gpu_ordinal(name: object) -> int:
    """Which of the GPUs that it sees is for the worker of this name: the first, unless that is a number.

    The cards are dealt in sorted order, since dask-cuda shows each worker the same ones in another order.
    """
    cards = [card.strip() for card in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    if not isinstance(name, int) or cards == [""]:
        return name if isinstance(name, int) else 0
    return cards.index(sorted(cards, key=lambda card: (len(card), card))[name % len(cards)])


def resolve(name: str) -> str:
    """``cpu`` or ``cuda``: what `name` means on this machine."""
    if name not in DEVICES:
        raise UserError(f"unknown device {name!r}: use one of {', '.join(DEVICES)}")
    if name == "cpu":
        return "cpu"
    installed = find_spec("torch") is not None and find_spec("triton") is not None
    installed = installed and bool(gpu_count()) and not version("torch").endswith("+cpu")
    if installed:
        return "cuda"
    if name == "auto":
        return "cpu"
    if not gpu_count():
        raise UserError(
            "no NVIDIA GPU is visible: use --device cpu, or check the driver and CUDA_VISIBLE_DEVICES"
        )
    raise UserError(
        '--device cuda needs a CUDA build of torch, and triton: install the extra, as in pip install ".[gpu]"'
    )


@cache
def open_device(name: str, ordinal: int = 0) -> Device:
    """With ``auto``, a GPU that fails its self-check gives way to the CPU."""
    if resolve(name) == "cuda":
        ensure_cache("TRITON_CACHE_DIR", f"{os.environ.get('TRITON_HOME', '~')}/.triton/cache")
        from sampling.kernels.gpu.device import open_gpu

        try:
            return open_gpu(ordinal % gpu_count())
        except UserError as error:
            if name == "cuda":
                raise
            warnings.warn(f"baking on the CPU, since {str(error).rpartition(':')[0]}", stacklevel=1)
    from sampling.kernels.cpu.device import CpuDevice

    return CpuDevice()
