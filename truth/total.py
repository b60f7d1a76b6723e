"""The running total of a bake. Adding in one fixed order is what makes its bits reproducible."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from sampling.layout import Layout, layout_of
from sampling.moments import Table, cumulants
from sampling.spec import Spec
from sampling.sums import Sums


@dataclass(frozen=True)
class Total:
    """Blocks [0, n): blocks are added within a round, then rounds to each other."""

    sizes: tuple[int, ...]
    spec: Spec
    closed: Sums | None = None
    """The finished rounds."""
    unfinished: Sums | None = None
    round_scatter: Table = field(default_factory=dict)
    """The squared deviations of rounds' cumulants, summed over each layer: (rows, layers) for each family."""

    @property
    def layout(self) -> Layout:
        return layout_of(self.sizes, self.spec)

    @property
    def parts(self) -> dict[str, Sums]:
        return {
            name: part for name, part in (("closed", self.closed), ("unfinished", self.unfinished)) if part
        }

    @property
    def blocks(self) -> int:
        return sum(part.blocks for part in self.parts.values())

    @property
    def samples(self) -> int:
        return self.layout.samples(self.blocks)

    @property
    def rounds(self) -> int:
        return self.blocks // self.layout.round_blocks

    def pooled(self) -> Sums:
        first, *rest = self.parts.values()
        return sum(rest, first)

    def add(self, piece: Sums) -> Total:
        """The total with the next block, or with the next whole round."""
        current = self.unfinished + piece if self.unfinished else piece
        if current.blocks < self.layout.round_blocks:
            return replace(self, unfinished=current)
        if self.closed is None:
            return replace(self, closed=current, unfinished=None)
        scatter = self._welford(self.closed, current) if self.layout.correlated else {}
        return replace(self, closed=self.closed + current, unfinished=None, round_scatter=scatter)

    def _welford(self, closed: Sums, latest: Sums) -> Table:
        before, now = (cumulants(np, sums.mean(), self.spec.pair_layers) for sums in (closed, latest))
        share = self.rounds / (self.rounds + 1)
        return {
            family: self.round_scatter.get(family, 0)
            + share * sum_layers((now[family] - before[family]) ** 2)
            for family in now
        }

    def last_layer_means(self) -> Total:
        """Just enough of this total to give the final layer's error."""

        def cut(sums: Sums | None) -> Sums | None:
            return sums and replace(sums, moments=_last(sums.moments), scatter=_last(sums.scatter))

        spec = self.spec
        return Total(self.sizes, spec, cut(self.closed), cut(self.unfinished), _last(self.round_scatter))


def sum_layers(array: np.ndarray) -> np.ndarray:
    """A family's array summed over each layer's neurons or pairs."""
    return array.reshape(*array.shape[:2], -1).sum(axis=2)


def _last(table: Table) -> Table:
    return {"neuron": table["neuron"][:2, -1:]} if table else {}
