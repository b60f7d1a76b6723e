"""From the bounds on a to the positions at which a layer is cut."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from sampling.portable.namespace import Array

from .settings import Cuts
from .state import Layout, Step

_USUAL = 0.1
"""The share of its neurons by which a usual layer's counts may differ from the expected ones."""


def choose_layout(step: Step, cuts: Cuts, deadness: Array) -> Layout:
    """`deadness` is -a, in rising order."""
    kept, live, births, rows, pairs = map(step.at, (cuts.kept, cuts.live, cuts.births, cuts.rows, cuts.pairs))
    width, bounds = len(deadness), (kept, live, -births, -rows, rows, -pairs, pairs)
    expected = [round(width * _share_below(step.layer, bound)) for bound in bounds]
    counts = step.xp.counts_below(deadness, bounds, expected)
    usual = all(abs(count - mean) <= _USUAL * width for count, mean in zip(counts, expected, strict=True))
    if usual and len(cuts.usual) == step.depth and width % 16 == 0:
        kept, live, born, *ends = (width // 16 * sixteenths for sixteenths in cuts.usual[step.layer])
        return Layout(kept, live, slice(born, live), slice(*ends[:2]), slice(*ends[2:]))
    return _rounded_layout(width, counts)


def _rounded_layout(width: int, counts: Sequence[int]) -> Layout:
    """Sizes are multiples of about a sixteenth of the width, so that they halve well."""
    granule = 2 ** max(0, width.bit_length() - 5)

    def rounded(count: int, limit: int) -> int:
        return min(limit, granule * max(1, round(count / granule)))

    def band(start: int, stop: int, within: slice) -> slice:
        size = rounded(stop - start, within.stop - within.start)
        first = min(max(within.start, (start + stop - size) // 2), within.stop - size)
        return slice(first, first + size)

    alive, read = rounded(counts[1], width), band(counts[3], counts[4], slice(0, width))
    covered = min(width, granule * math.ceil(max(rounded(counts[0], width), alive, read.stop) / granule))
    born = slice(alive - rounded(alive - counts[2], alive), alive)
    return Layout(covered, alive, born, read, band(counts[5], counts[6], read))


def _share_below(layer: int, bound: float) -> float:
    """In a wide He-initialised network a is normal, with variance c / (1 - c)."""
    c = _correlation(layer)
    return (1 + math.erf(bound / (math.sqrt(2 * c / (1 - c)) + 1e-9))) / 2


@functools.cache
def _correlation(layer: int) -> float:
    """c: that of z between two independent inputs, by the arc-cosine kernel."""
    c = 0.0
    for _ in range(layer):
        c = (math.sqrt(1 - c * c) + (math.pi - math.acos(c)) * c) / math.pi
    return c
