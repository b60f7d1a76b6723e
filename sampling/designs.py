"""The designs that can be baked: the portable ones, and Sobol's with its direction numbers from SciPy."""

from __future__ import annotations

from typing import Any

from sampling.portable import designs
from sampling.portable.library import Array, Library
from sampling.portable.sobol import Sobol
from sampling.sobol_table import sobol_directions


class TabledSobol(Sobol):
    """It looks the numbers up only to draw, since whoever reads a store needs just its sizes."""

    def draw(self, library: Library, rng: Any, weights: Array, index: int = 0) -> Array:
        self.directions = sobol_directions(self.inputs)
        return super().draw(library, rng, weights, index)


DESIGNS: dict[str, type[designs.Design]] = designs.DESIGNS | {TabledSobol.name: TabledSobol}
