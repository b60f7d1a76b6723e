"""From the bounds on a to the positions at which a layer is cut."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from sampling.portable.namespace import Array

from .settings import Cuts
from .state import Layout, Step


def choose_layout(step: Step, cuts: Cuts, deadness: Array) -> Layout:
    """Count the neurons inside each bound. `deadness` is -a, in rising order."""
    kept, live, births, rows, pairs = map(step.at, (cuts.kept, cuts.live, cuts.births, cuts.rows, cuts.pairs))
    bounds = (kept, live, -births, -rows, rows, -pairs, pairs)
    return _rounded_layout(len(deadness), step.xp.counts_below(deadness, bounds, _usual_spread(step.layer)))


def granule_of(width: int) -> int:
    """Sizes are multiples of this, about a sixteenth of the width, so that they halve well."""
    return 2 ** max(0, width.bit_length() - 5)


def _rounded_layout(width: int, counts: Sequence[int]) -> Layout:
    granule = granule_of(width)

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


@functools.cache
def _usual_spread(layer: int) -> float:
    """Of a in a wide He-initialised network. c is the correlation of z between two independent inputs."""
    c = 0.0
    for _ in range(layer):
        c = (math.sqrt(1 - c * c) + (math.pi - math.acos(c)) * c) / math.pi
    return math.sqrt(c / (1 - c))
