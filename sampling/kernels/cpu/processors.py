"""Kinds of processor: which products each gets, and what those cost on it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import llvmlite.binding
from numba import config
from numpy._core._multiarray_umath import __cpu_features__

OWN = {"int8": 1.0, "int16": 2.0, "float32": 4.0}


@dataclass(frozen=True)
class Processor:
    name: str
    features: tuple[str, ...]
    """What it needs, in LLVM's names."""
    dot: bool
    """Whether it adds four 8-bit products in 32 bits. Others add two in 16 bits, which can saturate."""
    costs: dict[str, float]
    """Of a product in each precision, cheapest first. `benchmarks/bake_kernels.py` measures them."""
    bits: int = 0
    """The vector width of our own products."""
    onnx: tuple[str, ...] = ()
    """The precisions whose products are onnxruntime's instead."""

    @property
    def int8_levels(self) -> int:
        """The largest weight with which no two products can saturate."""
        return 127 if self.dot else 63

    @property
    def copy_levels(self) -> int:
        """The largest weight of the int8 copy, which may saturate now and then, since it is corrected.

        Past 80, what a closer copy gains is lost to shorter runs.
        """
        return self.int8_levels if self.dot or "int8" in self.onnx else 80


PROCESSORS = (
    Processor("amx", ("amx-int8", "avx512vnni"), True, OWN | {"int8": 0.5}, 512, ("int8",)),
    Processor("avx512-vnni", ("avx512vnni", "avx512bw"), True, OWN, 512),
    Processor("avx-vnni", ("avxvnni", "fma"), True, OWN, 256),
    Processor("avx512", ("avx512bw",), False, OWN, 512),
    Processor("avx2", ("avx2", "fma"), False, OWN, 256),
    Processor("neon-dot", ("dotprod",), True, {"int8": 1.0, "float32": 3.8}, onnx=("int8", "float32")),
    Processor("generic", (), False, {"int8": 2.0, "float32": 3.8}, onnx=("int8", "float32")),
)
"""Fastest first."""


@cache
def usable_processors() -> list[Processor]:
    """The kinds whose code this machine can run. ``NUMBA_CPU_FEATURES`` can take features away."""
    features = config.CPU_FEATURES
    features = llvmlite.binding.get_host_cpu_features().flatten() if features is None else features
    present = {word[1:] for word in features.split(",") if word.startswith("+")}
    if __cpu_features__.get("ASIMDDP"):  # which LLVM does not report on Linux
        present.add("dotprod")
    return [kind for kind in PROCESSORS if present.issuperset(kind.features)]
