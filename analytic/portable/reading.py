"""What the current neurons read from the sources: back through the links for the legs, then forward for k21.

Only the rows that are read cost anything. And since each row makes its own journey, it can be followed
with its neuron held at zero (the *tilt*), which adds the chain term's (3,1) slice at no further product.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from sampling.portable.namespace import Array, Namespace

from .linear import tilt
from .sources import Source
from .state import Layout, Pre, Step
from .terms import Terms, begin, finish, joined, starts_of

Group = tuple[Sequence[Source], Terms]
"""Sources of neighbouring ages, with their terms side by side."""


@dataclass(frozen=True)
class Reading:
    """`chain`, `k21` and `inherited` cover the rows ``layout.pairs``, and the others ``layout.rows``."""

    groups: Sequence[Group]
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
    """The folds' r for every neuron: zero outside ``layout.pairs``."""

    def terms_of(self, xp: Namespace, source: Source) -> Sequence[Array]:
        """One source's T, Q, F and G."""
        sources, terms = next(group for group in self.groups if any(it is source for it in group[0]))
        start = [0, *starts_of(sources)][[it is source for it in sources].index(True)]
        columns = slice(start, start + len(source.d))
        return [xp.part(whole, slice(None), columns) for whole in (terms.t, terms.q, terms.f, terms.g)]


def read(step: Step, sources: Sequence[Source], pre: Pre) -> Reading | None:
    """Sources come newest first. Only if the step is `complete` is k21 read."""
    if not sources:
        return None
    xp, layout = step.xp, pre.frame.layout
    r = tilt(xp, step.settings, pre.mean, pre.variance) * xp.indicator(len(pre.mean), layout.pairs)
    reading = _go_back(step, sources, layout, r[layout.rows, None])
    oldest = max([age for layer, age in step.settings.chain_ages if step.layer >= layer], default=0)
    if step.complete or oldest:
        reading = _come_forward(step, layout, r[layout.pairs, None], reading, oldest)
    return replace(reading, r=r)


def _go_back(step: Step, sources: Sequence[Source], layout: Layout, r: Array) -> Reading:
    """`carrier` is each row's response to the live neurons of each earlier layer in turn."""
    xp, multiply = step.xp, step.multiply
    lean, fold = r * (step.constants.backward_tilt / 6), r * step.constants.star_fold
    terms, carrier, entered = [], None, None
    for age, source in enumerate(sources, 1):
        if carrier is None:
            legs, residual = (
                xp.part(source.leg, layout.rows),
                None if source.x is None else source.x[layout.rows],
            )
            residual = residual if source.z is None else residual @ source.z.T
        else:
            residual = None if source.x is None else _residual(xp, carrier, source)
            if source.entry is not None:
                carrier = entered = multiply(carrier, source.entry)
            legs = multiply(carrier, source.backward or source.leg)
        linear, t, q = xp.split(legs, [source.births.start, source.births.stop], 1)
        terms.append(begin(source, t, q, residual))
        if age < len(sources):
            carrier = (
                t * source.gains[1] + lean * terms[-1].f if step.settings.tilted else t * source.gains[1]
            )
            if source.births.start:
                carrier = xp.concatenate([linear * source.gains[0], carrier], 1)

    # Side by side, sources take few calls; one by one, they stay in the cache.
    young = int(min(step.settings.star_ages, sum(source.star is not None for source in sources)))
    ends = sorted({0, young, len(sources)}) if xp.billed else range(len(sources) + 1)
    groups = [
        (
            sources[start:stop],
            finish(xp, sources[start:stop], terms[start:stop], fold if start < young else None),
        )
        for start, stop in pairwise(ends)
    ]
    starred = [terms for _, terms in groups if terms.hub is not None]
    return Reading(
        groups,
        _total(xp, [terms.k3 for terms in starred]),
        _total(xp, [terms.k3 for _, terms in groups[len(starred) :]]),
        _total(xp, [terms.hub for terms in starred]),
        entered,
    )


def _residual(xp: Namespace, carrier: Array, source: Source) -> Array:
    """T X Z^T, from T at the neurons that X is pushed to."""
    if source.blocks:
        parts = xp.split(carrier @ source.x, list(accumulate(z.shape[1] for z in source.blocks[:-1])), 1)
        return xp.concatenate([part @ z.T for part, z in zip(parts, source.blocks, strict=True)], 1)
    return carrier @ source.x if source.z is None else xp.through(carrier, source.x, source.z)


def _thin(xp: Namespace, square: Array, source: Source, x: Array) -> Array:
    """The residual's other term, (T^2 Z) X^T."""
    if source.blocks:
        parts = xp.split(square, list(accumulate(len(z) for z in source.blocks[:-1])), 1)
        return xp.concatenate([part @ z for part, z in zip(parts, source.blocks, strict=True)], 1) @ x.T
    return square @ x.T if source.z is None else xp.through(square, source.z, x)


def _total(xp: Namespace, vectors: Sequence[Array]) -> Array:
    if len(vectors) > 3:
        return xp.sum(xp.stack(vectors), 0)
    return sum(vectors[1:], vectors[0]) if vectors else None


class _Passage(NamedTuple):
    """One source's terms for the rows that come forward."""

    source: Source
    f: Array
    g: Array
    square: Array
    first: Array
    second: Array
    """Tilted, the changes of F and G for each unit of the older sources' slice. Untilted, T and Q."""


def _passages(step: Step, groups: Sequence[Group], rows: slice, r: Array) -> Iterator[_Passage]:
    """Oldest first."""
    xp, lean = step.xp, r * (step.constants.forward_tilt / 3)
    for sources, terms in reversed(groups):
        f, g, square, first = (xp.part(whole, rows) for whole in (terms.f, terms.g, terms.square, terms.t))
        second = xp.part(terms.slope if step.settings.tilted else terms.q, rows)
        if step.settings.tilted and (len(sources) > 1 or sources is not groups[-1][0]):
            first, second = lean * first * joined(xp, sources, "d"), lean * second
            second = second + xp.concatenate([source.gains[1] for source in sources])
        parts = (xp.split(whole, starts_of(sources), 1) for whole in (f, g, square, first, second))
        yield from reversed([_Passage(*own) for own in zip(sources, *parts, strict=True)])


def _come_forward(step: Step, layout: Layout, r: Array, reading: Reading, oldest: float) -> Reading:
    """`three` is three times the cumulant of (z_i, z_i, neuron j), for the neurons of each layer in turn."""
    xp, multiply, chains = step.xp, step.multiply, []
    three: Array = None
    crossed: Array = None
    ages = range(sum(len(sources) for sources, _ in reading.groups), 0, -1)
    passages = _passages(step, reading.groups, layout.pairs_in_rows, r)
    for age, (source, f, g, square, first, second) in zip(ages, passages, strict=True):
        start = source.births.start
        if three is None:
            linear = [xp.zeros(len(g), start)] if start else []
        else:
            *linear, crossed = xp.split(three, [start] if start else [], 1)
            linear = [part * source.gains[0] for part in linear]
            if age <= oldest and step.settings.tilted:
                chains.append(xp.dot(crossed, f))
                f, g = f + crossed * first, g + crossed * second
            else:
                g = g + crossed * source.gains[1]
                if age <= oldest and source.path is not None:
                    chains.append(xp.dot(crossed, first * (source.path[0] * second + source.path[1] * first)))
        if age == 1 and not step.complete:
            return replace(reading, chain=_total(xp, chains))
        link = source.forward or (source.leg if age > 1 else xp.part(source.leg, layout.alive)).T
        three = multiply(xp.concatenate([*linear, g, f], 1), link)
        if source.entry is not None:
            three = multiply(three, source.entry.T)
        if source.x is not None:
            three = three + _thin(xp, square, source, xp.part(source.x, slice(three.shape[1])))
    k21 = three * (step.constants.k21_sources / 3)
    return replace(reading, chain=_total(xp, chains), k21=k21, inherited=crossed)
