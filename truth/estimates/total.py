"""The running total of a bake. Adding in one fixed order is what makes its bits reproducible."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from sampling.kernels.rounding import FLOAT32_ERROR
from sampling.layout import Layout, layout_of
from sampling.moments import PRE, Table, cumulants, shift_table
from sampling.spec import Spec
from sampling.sums import Scales, Sums


@dataclass(frozen=True)
class Total:
    """Blocks [0, n): blocks are added within a round, then rounds to each other."""

    sizes: tuple[int, ...]
    spec: Spec
    closed: Sums | None = None
    """The finished rounds."""
    unfinished: Sums | None = None
    round_scatter: Table = field(default_factory=dict)
    """The squared deviations of rounds' cumulants, where a round's batches are correlated."""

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

    @property
    def scales(self) -> Scales | None:
        return next((part.scales for part in self.parts.values() if part.scales), None)

    def cumulants(self) -> Table:
        table = cumulants(np, self.pooled().mean(), self.spec.pair_layers)
        if scales := self.scales:
            table["neuron"][0] += scales.post_origin
            table["neuron"][PRE][:1] += scales.origin
        return table

    def add(self, piece: Sums) -> Total:
        """The total with the next block, or with the next whole round."""
        piece = self._about_own_origin(piece)
        current = self.unfinished + piece if self.unfinished else piece
        if current.blocks < self.layout.round_blocks:
            return replace(self, unfinished=current)
        if self.closed is None:
            return replace(self, closed=current, unfinished=None)
        scatter = self._welford(self.closed, current) if self.layout.correlated else {}
        return replace(self, closed=self.closed + current, unfinished=None, round_scatter=scatter)

    def _about_own_origin(self, piece: Sums) -> Sums:
        """Another kind of hardware finds other centres, and sampling format 1 had none."""
        theirs, own = piece.scales, self.scales
        if theirs is None or not self.parts:
            return piece
        if own is None:  # those sums came from float32 activations, with their means in them
            rounding = theirs.rounding + FLOAT32_ERROR * theirs.magnitude
            zero = np.zeros_like(rounding)
            own = replace(theirs, origin=zero, post_origin=zero, rounding=rounding, post_rounding=rounding)
        shifts = theirs.origin - own.origin, theirs.post_origin - own.post_origin
        if np.any(shifts):
            moved = shift_table(piece.mean(), *shifts, self.spec.pair_layers)
            piece = replace(piece, moments={family: it * piece.batches for family, it in moved.items()})
        return replace(piece, scales=own)

    def _welford(self, closed: Sums, latest: Sums) -> Table:
        before, now = (cumulants(np, sums.mean(), self.spec.pair_layers) for sums in (closed, latest))
        share = self.rounds / (self.rounds + 1)
        return {
            family: self.round_scatter.get(family, 0) + share * (now[family] - before[family]) ** 2
            for family in now
        }

    def last_layer_means(self) -> Total:
        """Just enough of this total to give the final layer's error."""

        def cut(sums: Sums | None) -> Sums | None:
            scales = self.scales and Scales(*(array[-1:] for array in vars(self.scales).values()))
            return sums and replace(
                sums, moments=_last(sums.moments), scatter=_last(sums.scatter), scales=scales
            )

        return Total(self.sizes, self.spec, cut(self.closed), cut(self.unfinished), _last(self.round_scatter))


def _last(table: Table) -> Table:
    return {"neuron": table["neuron"][:2, -1:]} if table else {}
