"""A GPU as a device. Under Triton's interpreter the same code runs on torch's CPU device."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from sampling.errors import UserError
from sampling.kernels.device import Copy, Device, Launch
from sampling.kernels.gpu.kernel import MULTIPLE, GpuKernel, Tiling
from sampling.kernels.selfcheck import check_kernels, check_launch

HOPPER = Tiling(128, 128, 128, 4, 3, tma=True)
MODEST = Tiling(128, 128, 64, 4, 3)
"""For cards with 100 kB of shared memory."""


def tiling_for(major_capability: int) -> Tiling:
    return HOPPER if major_capability == 9 else MODEST


class GpuDevice(Device):
    kind = "cuda"
    multiple = MULTIPLE
    out_of_memory = torch.OutOfMemoryError

    def __init__(self, place: torch.device) -> None:
        super().__init__(torch, torch.special.ndtri)
        self.host, self.place = np, place
        self.costs = {"int8": 1.0, "float16": 1.8, "float32": 22.0}
        self.hardware, self.tile_bytes, self.tiling = "Triton interpreter", 2**30, MODEST
        self._thread, self._checked = threading.local(), set[Launch]()
        if place.type == "cuda":
            card = torch.cuda.get_device_properties(place)
            self.hardware, self.tile_bytes = card.name, card.total_memory // 7
            self.tiling = tiling_for(card.major)

    def kernel(self, copy: Copy) -> GpuKernel:
        return GpuKernel(self, copy, self.tiling)

    def check(self, launch: Launch) -> None:
        if launch not in self._checked:
            check_launch(self, launch)
            self._checked.add(launch)

    def array(self, values: Any, dtype: str = "float32") -> torch.Tensor:
        if not isinstance(values, torch.Tensor):
            values = torch.from_numpy(np.require(values, dtype, ["C", "W"]))
        return values.to(self.place, getattr(torch, dtype), non_blocking=True)

    def zeros(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.zeros(shape, dtype=torch.float64, device=self.place)

    def take(self, array: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        return array[..., indices].contiguous()

    def fetch(self, array: torch.Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def solve_upper(self, triangle: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return torch.linalg.solve_triangular(triangle, right, upper=True)

    def convenient_rows(self, rows: float) -> int:
        return 2 ** max(2, round(math.log2(rows)))

    @contextmanager
    def working(self) -> Iterator[None]:
        """Each thread has its own stream, so that one's waits do not stall the others' kernels."""
        torch.set_float32_matmul_precision("highest")  # TF32 has float16's bias
        if self.place.type != "cuda":
            yield
            return
        if not hasattr(self._thread, "stream"):
            self._thread.stream = torch.cuda.Stream(self.place)
        with torch.cuda.device(self.place), torch.cuda.stream(self._thread.stream):
            yield
            self._thread.stream.synchronize()


def open_gpu(ordinal: int) -> GpuDevice:
    if not torch.cuda.is_available():
        raise UserError(
            "torch cannot use the GPU: install a build that suits the driver, or use --device cpu"
        )
    if torch.cuda.get_device_capability(ordinal) < (8, 0):
        raise UserError(f"the {torch.cuda.get_device_name(ordinal)} is older than Ampere: use --device cpu")
    device = GpuDevice(torch.device("cuda", ordinal))
    try:
        check_kernels(device)
        # torch loads its solvers on first use, and fails if two threads get there at once.
        device.solve_upper(device.array([[1.0]]), device.array([[1.0]]))
    except UserError:
        raise
    except Exception as error:  # Triton needs a C compiler, and may not know the card
        cause = " ".join(str(error).split())[-200:]
        raise UserError(
            f"the kernels do not run on the {device.hardware} ({cause}): use --device cpu"
        ) from error
    return device
