"""Each source's own share of k3 and k21, by the direct sum. For experiments: the engine never needs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sampling.portable.namespace import Array, Namespace

from .sources import Source, expand
from .state import Step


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

    def readout(self, t: Array | None = None, q: Array | None = None) -> Readout:
        """What the source adds to the layer's cumulants, with these legs in place of its own."""
        xp, births = self.xp, self.source.births
        t, q = self.t if t is None else t, self.q if q is None else q
        term = expand(xp, self.source, xp.concatenate([t, q], 1))
        three = term.f @ q.T + term.g @ t[:, births].T
        return Readout(term.k3, (three if term.extra is None else three + term.extra @ t.T) / 3)


def all_legs(step: Step, sources: Sequence[Source], legs: Array) -> list[Legs]:
    """Newest first. Compressed sources come as one, with the age of the newest of them."""
    found: list[Legs] = []
    for age, source in enumerate(sources, 1):
        if found:
            legs = found[-1].t * found[-1].source.gain
            legs = legs if source.entry is None else legs @ source.entry
            legs = legs @ (source.link.matrix if source.link else source.leg)
        found.append(Legs(step.xp, source, age, legs[:, : source.births.stop], legs[:, source.births.stop :]))
    return found
