"""What the current neurons read from the sources: back through the links for the legs, then forward for k21.

Only the rows that are read cost anything. And since each row makes its own journey, it can be followed
with its neuron held at zero (the *tilt*), which adds the chain term's (3,1) slice at no further product.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from sampling.portable.namespace import Array

from .linear import tilt
from .sources import Source
from .state import Layout, Pre, Step
from .terms import Terms, begin, finish


@dataclass(frozen=True)
class Reading:
    """The fields with defaults cover the rows ``layout.pairs``, and the others ``layout.rows``."""

    terms: Sequence[Terms]
    young: Array
    old: Array
    """k3 from the sources that give the hub term, and from the others. Either may be None."""
    hub: Array
    entered: Array
    """The rows in the bundle's basis."""
    chain: Array = None
    k21: Array = None
    """With the live neurons as columns."""
    inherited: Array = None
    """Three times the cumulant of (z_i, z_i, birth neuron of the newest source)."""
    r: Array = None
    """The folds' r for ``layout.rows``, and zero in those that read only k3."""


def read(step: Step, sources: Sequence[Source], pre: Pre) -> Reading | None:
    """Sources come newest first. Only if the step is `complete` is k21 read."""
    if not sources:
        return None
    xp, layout = step.xp, pre.frame.layout
    r = tilt(xp, step.settings, pre.mean[layout.pairs], pre.variance[layout.pairs])
    r = xp.add_into(xp.zeros(layout.rows.stop - layout.rows.start), layout.pairs_in_rows, r)
    reading = _go_back(step, sources, layout, r[:, None])
    oldest = max([age for layer, age in step.settings.chain_ages if step.layer >= layer], default=0)
    if step.complete or oldest:
        reading = _come_forward(step, sources, layout, r[:, None], reading, oldest)
    return replace(reading, r=r)


def _go_back(step: Step, sources: Sequence[Source], layout: Layout, r: Array) -> Reading:
    xp, multiply = step.xp, step.multiply
    lean, fold = r * (step.constants.backward_tilt / 6), r * step.constants.star_fold
    terms, carrier, entered = [], None, None
    for age, source in enumerate(sources, 1):
        if carrier is None:
            legs, tx = source.leg[layout.rows], None if source.x is None else source.x[layout.rows]
        else:
            tx = None if source.x is None else carrier @ source.x
            if source.entry is not None:
                carrier = entered = multiply(carrier, source.entry)
            legs = multiply(carrier, source.backward or source.leg)
        terms.append(begin(source, legs[:, source.births], legs[:, source.births.stop :], tx))
        if age < len(sources):
            carrier = legs[:, : source.births.stop] * source.gain
            if step.settings.tilted:
                carrier = xp.add_into(carrier, (slice(None), source.births), lean * terms[-1].f)

    # Side by side, sources take few calls; one by one, they stay in the cache.
    young = int(min(step.settings.star_ages, sum(source.star is not None for source in sources)))
    ends = sorted({0, young, len(sources)}) if xp.billed else range(len(sources) + 1)
    groups = [
        finish(xp, sources[start:stop], terms[start:stop], fold if start < young else None)
        for start, stop in pairwise(ends)
    ]
    starred = [group for group in groups if group.hub is not None]
    return Reading(
        [term for group in groups for term in group.terms],
        _total([group.k3 for group in starred]),
        _total([group.k3 for group in groups[len(starred) :]]),
        _total([group.hub for group in starred]),
        entered,
    )


def _total(vectors: Sequence[Array]) -> Array:
    return sum(vectors[1:], vectors[0]) if vectors else None


def _come_forward(
    step: Step,
    sources: Sequence[Source],
    layout: Layout,
    r: Array,
    reading: Reading,
    oldest: float,
) -> Reading:
    """`three` is three times the cumulant of (z_i, z_i, neuron j), for the neurons of each layer in turn."""
    xp, multiply, rows = step.xp, step.multiply, layout.pairs_in_rows
    lean = r[rows] * (step.constants.forward_tilt / 3)
    chains, crossed = [], None
    three: Array = None
    for age in range(len(sources), 0, -1):
        source, term = sources[age - 1], reading.terms[age - 1]
        f, g = term.f[rows], term.g[rows]
        if three is not None:
            crossed = three[:, source.births]
            if age <= oldest and step.settings.tilted:
                chains.append(xp.dot(crossed, f))
                shift = lean * crossed
                f, g = f + shift * (source.d * term.t[rows]), g + shift * term.slope[rows]
            elif age <= oldest and source.path is not None:
                t = term.t[rows]
                chains.append(xp.dot(crossed, t * (source.path[0] * term.q[rows] + source.path[1] * t)))
            g = xp.add_into(three * source.gain, (slice(None), source.births), g)
        elif source.births.start:
            g = xp.concatenate([xp.zeros(len(g), source.births.start), g], 1)
        if age == 1 and not step.complete:
            return replace(reading, chain=_total(chains))
        link = source.forward or (source.leg if age > 1 else source.leg[: layout.live]).T
        three = multiply(xp.concatenate([g, f], 1), link)
        if source.entry is not None:
            three = multiply(three, source.entry.T)
        if source.x is not None:
            three = three + term.thin[rows] @ source.x[: three.shape[1]].T
    return replace(
        reading, chain=_total(chains), k21=three * (step.constants.k21_sources / 3), inherited=crossed
    )
