"""From a source's legs to its terms: 3 k21 = F Q^T + G T^T + (T^2 Z) (T X)^T, whose diagonal is 3 k3."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from sampling.portable.namespace import Array, Namespace

from .sources import Source


@dataclass(frozen=True)
class Terms:
    """One source, or several side by side, as some neurons see them. Columns are birth neurons."""

    t: Array
    q: Array
    f: Array
    slope: Array
    """d Q + 6 y T, half of G's derivative in Q."""
    residual: Array
    """T X Z^T, or None."""
    g: Array = None
    square: Array = None
    """T^2."""
    k3: Array = None
    hub: Array = None
    """The sums over the columns, for each row."""


def begin(source: Source, t: Array, q: Array, residual: Array) -> Terms:
    """What older sources wait for: F."""
    dq = source.d * q
    slope = dq + source.y6 * t
    return Terms(t, q, t * (slope + dq), slope, residual)


def joined(xp: Namespace, holders: Sequence[object], name: str) -> Array:
    """An attribute of several sources, or of their terms, side by side."""
    return xp.concatenate([getattr(holder, name) for holder in holders], -1)


def starts_of(sources: Sequence[Source]) -> list[int]:
    """Where each source but the first starts, when they are side by side."""
    return list(accumulate(len(source.d) for source in sources[:-1]))


def finish(xp: Namespace, sources: Sequence[Source], terms: Sequence[Terms], fold: Array = None) -> Terms:
    """The sources side by side, with G and k3. With `fold`, a column of r, also the star's k4 and k31."""
    t, q, f, slope = (joined(xp, terms, name) for name in ("t", "q", "f", "slope"))
    ft, square = joined(xp, sources, "f") * t, t * t
    inner = ft if terms[0].residual is None else ft + joined(xp, terms, "residual")
    core = q * slope + t * inner
    g, hub = core + t * (joined(xp, sources, "y6") * q + inner + ft), None
    if fold is not None:
        # The fourth cumulant that one birth neuron makes: its (3,1) slice is folded in; hub is its diagonal.
        w3, s2, s3, s4 = map(xp.concatenate, zip(*(source.star or () for source in sources), strict=True))
        qt, rt = q * t, fold * t
        outer, inner = w3 * (q * q), s3 * square
        common = outer + s2 * qt + inner
        on_q, on_t = common + 2 * outer, common + 2 * inner
        f, g = f + rt * on_q, g + fold * q * on_t + rt * (s4 * square)
        hub = xp.dot(qt, on_q + on_t)
    return Terms(t, q, f, slope, None, g, square, xp.dot(t, core), hub)
