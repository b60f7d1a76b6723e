"""The third cumulant as a list of sources, and what the current neurons read from them.

A source is ``d T Q Q + 6 y T T Q + f T T T + (T X Z^T) T T``, symmetrised and summed over its birth neurons.
Its legs T and Q are never pushed forward. Each source keeps its *link*, the legs that it had one layer after
its birth, and a read goes back through the links and forward again. So only the rows that are read cost
anything, and each row can be followed with its own neuron held at zero (the tilt).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sampling.portable.namespace import Array, Namespace
from sampling.portable.strassen import Factor

from .state import Layout, Step


@dataclass(frozen=True)
class Source:
    """Vectors run over the birth neurons, which are the columns `births` of the leg T."""

    gain: Array
    """Over T's columns: the slope with which older sources pass this layer."""
    births: slice
    d: Array
    y6: Array
    f: Array
    leg: Array = None
    """A, until the first push turns it into the link. For the bundle, its link: it changes every layer."""
    star: Sequence[Array] | None = None
    """w3, 3 s2, s3 and s4."""
    path: Sequence[Array] | None = None
    """w2 and w2 w1 v, for the untilted chain term."""
    x: Array | None = None
    z: Array | None = None
    """The residual's factors. With X but no Z, Z is the identity."""
    link: Factor | None = None
    link_back: Factor | None = None
    """[T, Q] for the next layer's live neurons, and its transpose."""
    entry: Array = None
    """For the bundle of compressed sources: the basis that leads from those neurons to its link's rows."""


@dataclass(frozen=True)
class Terms:
    """One source's legs for the rows that are read, and 3 k21 = F Q^T + G T^T + extra T^T."""

    whole: Array
    """T, over all of its columns."""
    t: Array
    q: Array
    f: Array
    g: Array
    slope: Array
    """d Q + 6 y T, half of G's derivative in Q."""
    extra: Array | None
    k3: Array


@dataclass(frozen=True)
class Reading:
    """What the sources give the rows that are read. `k21` has the live neurons as columns."""

    k3: Sequence[Array]
    """From each source, newest first."""
    hub: Array | None
    chain: Array | None
    k21: Array
    terms: Sequence[Terms]
    entered: Array
    """The rows in the bundle's basis."""


def push(step: Step, source: Source, weights: Array, layout: Layout, last: bool) -> tuple[Source, Array]:
    """The newest source with its link, and its legs [T, Q] for the first neurons of the current layer."""
    xp, multiply, rows = step.xp, step.multiply, layout.rows.stop - layout.rows.start
    t = weights[: source.births.stop, : max(layout.live, layout.rows.stop)].T
    legs = xp.concatenate([t, multiply(t, source.leg)], 1)
    link = legs[: layout.live]
    if last:
        return source, legs
    return replace(
        source, leg=None, link=multiply.prepare(link, rows), link_back=multiply.prepare(link.T, rows)
    ), legs


def expand(xp: Namespace, source: Source, legs: Array) -> Terms:
    """The third cumulant's F and G, from the legs [T, Q]."""
    whole, t, q = legs[:, : source.births.stop], legs[:, source.births], legs[:, source.births.stop :]
    dq, yt, tt = source.d * q, source.y6 * t, t * t
    slope, cubic = dq + yt, source.f * tt
    core = q * slope + cubic
    g, extra = core + yt * q + 2 * cubic, None
    if source.x is not None:
        residual = whole @ source.x
        residual = t * (residual if source.z is None else residual @ source.z.T)
        extra = (tt if source.z is None else tt @ source.z) @ source.x.T
        core, g = core + residual, g + 2 * residual
    return Terms(whole, t, q, t * (slope + dq), g, slope, extra, xp.dot(t, core))


def read(
    step: Step, sources: Sequence[Source], legs: Array, layout: Layout, r: Array, complete: bool
) -> Reading:
    """Read `sources`, newest first, for the rows of the layout. Unless `complete`, k21 is left out."""
    xp, multiply, settings, constants = step.xp, step.multiply, step.settings, step.constants
    r = r[:, None]
    backward, star = r * (constants.backward_tilt / 6), r * constants.star_fold
    terms: list[Terms] = []
    hubs, entered, current = [], None, legs[layout.rows]
    for age, source in enumerate(sources, 1):
        terms.append(term := expand(xp, source, current))
        if source.star is not None and age <= settings.star_ages:
            terms[-1], hub = _fold_star(xp, source.star, term, star)
            hubs.append(hub)
        if age < len(sources):
            current, older = term.whole * source.gain, sources[age]
            if settings.tilted:
                current = xp.add_into(current, (slice(None), source.births), backward * term.f)
            if older.entry is not None:
                current = entered = multiply(current, older.entry)
            current = multiply(current, older.link or older.leg)

    oldest = max([age for layer, age in settings.chain_ages if step.layer >= layer], default=0)
    forward = r * (constants.forward_tilt / 3)
    chains, three = [], None
    for age in range(len(sources), 0, -1) if complete or oldest else ():
        source, term = sources[age - 1], terms[age - 1]
        f, g = term.f, term.g
        if three is not None and age <= oldest:
            crossed = three[:, source.births]
            chains.append(_chain(xp, source, term, crossed))
            if settings.tilted:
                crossed = forward * crossed
                f, g = f + crossed * (source.d * term.t), g + crossed * term.slope
        if age > 1 or complete:
            left = xp.concatenate([_on_t(xp, source, term, g, three), f], 1)
            three = multiply(left, source.link_back or (legs[: layout.live] if age == 1 else source.leg).T)
            three = three if source.entry is None else multiply(three, source.entry.T)
    return Reading(
        [term.k3 for term in terms],
        xp.sum(xp.stack(hubs), 0) if hubs else None,
        xp.sum(xp.stack(chains), 0) if chains else None,
        three * (constants.k21_sources / 3) if complete else None,
        terms,
        entered,
    )


def _fold_star(xp: Namespace, star: Sequence[Array], term: Terms, r: Array) -> tuple[Terms, Array]:
    """The fourth cumulant that one birth neuron makes: its (3,1) slice folded in, and its diagonal."""
    (w3, s2, s3, s4), t, q = star, term.t, term.q
    qt, tt = q * t, t * t
    outer, middle, inner = w3 * (q * q), s2 * qt, s3 * tt
    on_q, on_t = 3 * outer + middle + inner, outer + middle + 3 * inner
    rt = r * t
    folded = replace(term, f=term.f + rt * on_q, g=term.g + r * q * on_t + rt * (s4 * tt))
    return folded, xp.dot(qt, on_q + on_t)


def _chain(xp: Namespace, source: Source, term: Terms, three: Array) -> Array:
    """k4 from this source's neurons and older ones; `three` is 3 cumulant(z_i, z_i, birth neuron j)."""
    if source.path is None:
        return xp.dot(three, term.f)
    return xp.dot(three, term.t * (source.path[0] * term.q + source.path[1] * term.t))


def _on_t(xp: Namespace, source: Source, term: Terms, g: Array, three: Array | None) -> Array:
    """All that multiplies T^T: G, the residual's share, and the older sources through the gain."""
    if three is not None:
        g = xp.add_into(three * source.gain, (slice(None), source.births), g)
    elif source.births.start:
        g = xp.concatenate([xp.zeros(len(g), source.births.start), g], 1)
    return g if term.extra is None else g + term.extra
