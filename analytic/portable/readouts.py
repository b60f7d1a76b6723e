"""Each source's own share of k3 and k21, by the direct sum. For experiments: the engine never needs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sampling.portable.namespace import Array, Namespace

from .sources import Source
from .terms import begin, finish


@dataclass(frozen=True)
class Readout:
    k3: Array
    k21: Array
    """Without the folds, and with k3 on its diagonal."""


@dataclass(frozen=True)
class Legs:
    """One source as a layer's first ``len(t)`` neurons see it (all, without cuts). The newest has age 1."""

    xp: Namespace
    source: Source
    age: int
    t: Array
    """The propagator from the birth layer's neurons, which are its columns."""
    q: Array
    tx: Array
    """The residual's leg T X, or None."""

    def readout(self, t: Array = None, q: Array = None, tx: Array = None) -> Readout:
        """What the source adds to the layer's cumulants, with any of these legs in place of its own."""
        t, q, tx = (
            own if given is None else given for own, given in ((self.t, t), (self.q, q), (self.tx, tx))
        )
        t, z = t[:, self.source.births], self.source.z
        residual = tx if tx is None or z is None else tx @ z.T
        terms = finish(self.xp, [self.source], [begin(self.source, t, q, residual)])
        three = terms.f @ q.T + terms.g @ t.T
        if tx is not None:
            three = three + (terms.square if z is None else terms.square @ z) @ tx.T
        return Readout(terms.k3, three / 3)


def all_legs(xp: Namespace, sources: Sequence[Source]) -> list[Legs]:
    """Newest first. Compressed sources come as one, with the age of the newest of them."""
    found: list[Legs] = []
    for age, source in enumerate(sources, 1):
        legs, tx = source.leg, source.x
        if found:
            carrier = found[-1].t * found[-1].source.gain
            tx = None if tx is None else carrier @ tx
            legs = (carrier if source.entry is None else carrier @ source.entry) @ legs
        found.append(Legs(xp, source, age, legs[:, : source.births.stop], legs[:, source.births.stop :], tx))
    return found
