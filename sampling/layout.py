"""How a bake's points are cut up. Only the network's shape and the spec decide it.

batch   a basis, or a couple of thousand points
group   consecutive batches of a block; the spread between groups gives the error bars
block   the unit of work and of storage, about two seconds of a core at most
round   the blocks that share one random draw. Only rounds are independent.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from sampling.designs import DESIGNS
from sampling.portable.designs import Design
from sampling.spec import Spec

BATCH_POINTS = 2048
BLOCK_POINTS = 2**17
BLOCK_WORK = 1.3e12
PASS_WORK = 100
"""The work of handling one activation, in the units of a product's floating-point operations."""
MIN_DEGREES = 32
"""The degrees of freedom that even the shortest bake has for its error bars."""
COARSE_GROUPS = 4
GPU_SPAN_POINTS = 2**20
GPU_SPAN_PAIRS = 10 * 2**20
"""The most pairs of neurons that a span's blocks sum together: a gigabyte."""
PAIR_WORK = 8
"""Of one point for one pair: four multiplications and additions."""


@dataclass(frozen=True)
class Layout:
    design: Design
    round_batches: int
    round_blocks: int
    point_work: float
    """Of the forward pass."""
    pairs: int
    """The pairs of neurons that get slices, over all layers."""

    @property
    def correlated(self) -> bool:
        """Whether the batches of a round share their randomness."""
        return self.design.batches > 1

    @property
    def min_blocks(self) -> int:
        smallest = self.round_batches // self.round_blocks
        return self.whole_rounds(math.ceil(MIN_DEGREES / (smallest - 1)))

    @property
    def block_work(self) -> float:
        return self.point_work * self.samples(self.round_blocks) / self.round_blocks

    def span(self, device_kind: str) -> int:
        """How many blocks a device computes at once. A GPU needs about a million points to be busy."""
        if device_kind == "cpu":
            return 1
        busy = round(GPU_SPAN_POINTS * self.round_blocks / self.samples(self.round_blocks))
        blocks = max(1, min(busy, GPU_SPAN_PAIRS // max(1, self.pairs)))
        return (
            blocks if 2 * blocks <= self.round_blocks else self.whole_rounds(max(blocks, self.round_blocks))
        )

    def first_batch(self, block: int) -> int:
        return block * self.round_batches // self.round_blocks

    def samples(self, blocks: int) -> int:
        """The points in blocks [0, blocks)."""
        return self.first_batch(blocks) * self.design.points

    def blocks_for(self, samples: int) -> int:
        """The fewest blocks with that many points; a round or more is rounded up to whole rounds."""
        batches = -(-samples // self.design.points)
        return max(self.min_blocks, self.whole_rounds(-(-batches * self.round_blocks // self.round_batches)))

    def whole_rounds(self, blocks: int) -> int:
        return blocks if blocks < self.round_blocks else -(-blocks // self.round_blocks) * self.round_blocks

    def groups(self, block: int) -> list[range]:
        """A block's batches in groups: many in the first blocks, then few, as each costs a conversion."""
        start, stop = self.first_batch(block), self.first_batch(block + 1)
        count = min(stop - start, MIN_DEGREES + 1 if block < self.min_blocks else COARSE_GROUPS)
        return [
            range(*ends) for ends in pairwise(start + (stop - start) * i // count for i in range(count + 1))
        ]


@lru_cache(maxsize=64)
def layout_of(sizes: tuple[int, ...], spec: Spec) -> Layout:
    kind, inputs = DESIGNS[spec.design], sizes[0]
    rows = BATCH_POINTS // 2 if kind.mirrored else BATCH_POINTS
    design = kind(inputs, max(rows, 2 * inputs) if spec.design == "whitened" else rows)
    point_work = float(sum((2 * before + PASS_WORK) * after for before, after in pairwise(sizes)))
    pairs = len(spec.pair_layers) * max(sizes[1:]) ** 2
    block_work = BLOCK_WORK * (4 if pairs else 1)  # pair sums are dear to send
    batches = max(COARSE_GROUPS, int(min(block_work / point_work, BLOCK_POINTS) / design.points))
    if design.batches == 1:
        return Layout(design, batches, 1, point_work, pairs)
    blocks = min(math.ceil(design.batches / batches), design.batches // COARSE_GROUPS)
    return Layout(design, design.batches, blocks, point_work, pairs)
