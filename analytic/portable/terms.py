"""From a source's legs to its terms: 3 k21 = F Q^T + G T^T + thin (T X)^T, whose diagonal is 3 k3."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from sampling.portable.namespace import Array, Namespace

from .sources import Source


@dataclass(frozen=True)
class Terms:
    """One source as some neurons see it. Columns are its birth neurons."""

    t: Array
    q: Array
    f: Array
    slope: Array
    """d Q + 6 y T, half of G's derivative in Q."""
    residual: Array
    """T X Z^T, or None."""
    thin: Array
    g: Array = None


@dataclass(frozen=True)
class Finished:
    """Several sources' terms with G, and their sums for each row."""

    terms: Sequence[Terms]
    k3: Array
    hub: Array = None


def begin(source: Source, t: Array, q: Array, tx: Array) -> Terms:
    """All but G, which older sources do not wait for."""
    dq, residual, thin = source.d * q, None, None
    slope = dq + source.y6 * t
    if tx is not None:
        residual, thin = (tx, t * t) if source.z is None else (tx @ source.z.T, t * t @ source.z)
    return Terms(t, q, t * (slope + dq), slope, residual, thin)


def finish(xp: Namespace, sources: Sequence[Source], terms: Sequence[Terms], fold: Array = None) -> Finished:
    """G and k3 for sources side by side. With `fold`, a column of r, also the star's fourth cumulant."""

    def join(holders: Sequence[object], name: str, axis: int) -> Array:
        return xp.concatenate([getattr(holder, name) for holder in holders], axis)

    t, q, slope = (join(terms, name, 1) for name in ("t", "q", "slope"))
    ft = join(sources, "f", 0) * t
    inner = ft if terms[0].residual is None else ft + join(terms, "residual", 1)
    core = q * slope + t * inner
    g = core + t * (join(sources, "y6", 0) * q + inner + ft)
    f = hub = None
    if fold is not None:
        # The fourth cumulant that one birth neuron makes: its (3,1) slice is folded in; hub is its diagonal.
        w3, s2, s3, s4 = map(xp.concatenate, zip(*(source.star or () for source in sources), strict=True))
        qt, square, rt = q * t, t * t, fold * t
        outer, inner = w3 * (q * q), s3 * square
        common = outer + s2 * qt + inner
        on_q, on_t = common + 2 * outer, common + 2 * inner
        f, g = join(terms, "f", 1) + rt * on_q, g + fold * q * on_t + rt * (s4 * square)
        hub = xp.dot(qt, on_q + on_t)
    ends = accumulate(len(source.d) for source in sources)
    parts = [
        (slice(None), slice(end - len(source.d), end)) for source, end in zip(sources, ends, strict=True)
    ]
    done = [
        replace(term, g=g[part], f=term.f if f is None else f[part])
        for term, part in zip(terms, parts, strict=True)
    ]
    return Finished(done, xp.dot(t, core), hub)
