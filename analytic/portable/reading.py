"""What the current neurons read from the sources: back through the links for the legs, then forward for k21.

Only the rows that are read cost anything. And since each row makes its own journey, it can be followed
with its neuron held at zero (the *tilt*), which adds the chain term's (3,1) slice at no further product.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sampling.portable.namespace import Array, Namespace

from .sources import Source, Terms, expand
from .state import Layout, Step


@dataclass(frozen=True)
class Reading:
    """Lists are over sources, newest first. k3 and hub cover ``layout.rows``; the rest, ``layout.pairs``."""

    terms: Sequence[Terms]
    hubs: Sequence[Array]
    entered: Array
    """The rows in the bundle's basis."""
    chains: Sequence[Array] = field(default_factory=list)
    k21: Array = None
    """With the live neurons as columns."""
    inherited: Array = None
    """Three times the cumulant of (z_i, z_i, birth neuron of the newest source)."""


def read(step: Step, sources: Sequence[Source], layout: Layout, r: Array, complete: bool) -> Reading:
    """Read `sources`, newest first. `r` is zero outside ``layout.pairs``. Unless `complete`, k21 is left out."""
    reading = _go_back(step, sources, layout, r[:, None])
    oldest = max([age for layer, age in step.settings.chain_ages if step.layer >= layer], default=0)
    return (
        _come_forward(step, sources, layout, r[:, None], reading, oldest, complete)
        if complete or oldest
        else reading
    )


def _go_back(step: Step, sources: Sequence[Source], layout: Layout, r: Array) -> Reading:
    xp, multiply, settings = step.xp, step.multiply, step.settings
    tilt, fold = r * (step.constants.backward_tilt / 6), r * step.constants.star_fold
    terms, hubs, carrier, entered = [], [], None, None
    for age, source in enumerate(sources, 1):
        if carrier is None:
            legs, tx = source.leg[layout.rows], None if source.x is None else source.x[layout.rows]
        else:
            tx = None if source.x is None else multiply(carrier, source.x)
            if source.entry is not None:
                carrier = entered = multiply(carrier, source.entry)
            legs = multiply(carrier, source.backward or source.leg)
        term = expand(xp, source, legs[:, source.births], legs[:, source.births.stop :], tx)
        if age < len(sources):
            carrier = legs[:, : source.births.stop] * source.gain
            if settings.tilted:
                carrier = xp.add_into(carrier, (slice(None), source.births), tilt * term.f)
        if source.star is not None and age <= settings.star_ages:
            term, hub = _fold_star(xp, source.star, term, fold)
            hubs.append(hub)
        terms.append(term)
    return Reading(terms, hubs, entered)


def _come_forward(
    step: Step,
    sources: Sequence[Source],
    layout: Layout,
    r: Array,
    reading: Reading,
    oldest: float,
    complete: bool,
) -> Reading:
    """`three` is three times the cumulant of (z_i, z_i, neuron j), for the neurons of each layer in turn."""
    xp, multiply, rows = step.xp, step.multiply, layout.pairs_in_rows
    tilt = r[rows] * (step.constants.forward_tilt / 3)
    chains, three, crossed = [], None, None
    for age in range(len(sources), 0, -1):
        source, term = sources[age - 1], reading.terms[age - 1]
        f, g = term.f[rows], term.g[rows]
        if three is not None:
            crossed = three[:, source.births]
            if age <= oldest and step.settings.tilted:
                chains.append(xp.dot(crossed, f))
                shift = tilt * crossed
                f, g = f + shift * (source.d * term.t[rows]), g + shift * term.slope[rows]
            elif age <= oldest:
                t = term.t[rows]
                chains.append(xp.dot(crossed, t * (source.path[0] * term.q[rows] + source.path[1] * t)))
            g = xp.add_into(three * source.gain, (slice(None), source.births), g)
        elif source.births.start:
            g = xp.concatenate([xp.zeros(len(g), source.births.start), g], 1)
        if age == 1 and not complete:
            return replace(reading, chains=chains)
        link = source.forward or (source.leg if age > 1 else source.leg[: layout.live]).T
        three = multiply(xp.concatenate([g, f], 1), link)
        if source.entry is not None:
            three = multiply(three, source.entry.T)
        if source.x is not None:
            three = three + multiply(term.thin[rows], source.x[: three.shape[1]].T)
    return replace(reading, chains=chains, k21=three * (step.constants.k21_sources / 3), inherited=crossed)


def _fold_star(xp: Namespace, star: Sequence[Array], term: Terms, r: Array) -> tuple[Terms, Array]:
    """The fourth cumulant that one birth neuron makes: its (3,1) slice folded in, and its diagonal."""
    (w3, s2, s3, s4), t, q = star, term.t, term.q
    qt = q * t
    outer, inner = w3 * (q * q), s3 * term.square
    common = outer + s2 * qt + inner
    on_q, on_t = common + 2 * outer, common + 2 * inner
    rt = r * t
    folded = replace(term, f=term.f + rt * on_q, g=term.g + r * q * on_t + rt * (s4 * term.square))
    return folded, xp.dot(qt, on_q + on_t)
