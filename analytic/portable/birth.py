"""A layer's new source: the part of h's third cumulant that the older sources do not carry."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from sampling.portable.namespace import Array, Namespace

from .closure import trace_slice
from .rectifier import Pairs
from .sources import Source
from .state import Post, Pre, Step

_SHIFTED = ("gain", "leg", "d", "y6", "f", "bend0", "bend1", "bend2")


@dataclass(frozen=True)
class Birth:
    sources: Sequence[Source] = ()
    """The new one, if the engine has any."""
    traces: Sequence[Array] = ()
    """`Carried.trace` and `Carried.whole_trace`, if it has those."""


def give_birth(step: Step, pre: Pre, post: Post, pairs: Pairs, shifts: Mapping[str, Array]) -> Birth:
    """`shifts` holds a learned head's additions to the new source's vectors, by name."""
    if not step.settings.third_order:
        return Birth()
    xp, layout, settings = step.xp, pre.frame.layout, step.settings
    known = _known(step, pre, post, shifts)
    gain, gain_square, *row_factors = xp.pointwise(_live_vectors, layout.alive, **known)
    d, y6, f, *vectors = xp.pointwise(_birth_vectors, layout.births, **known)
    column_factors, star, path, bend = vectors[:2], vectors[2:6], vectors[6:8], vectors[8:]
    source = Source(
        gain,
        xp.split(gain, [layout.births.start]),
        layout.births,
        d,
        y6,
        f,
        _leg(step, pre, row_factors, column_factors),
        star=star if settings.star_ages else None,
        path=None if settings.tilted else path,
        bend=bend if settings.bent_links else None,
    )
    old = xp.scaled(_held_by_sources(step, pre), gain_square, gain)
    traces = _match_trace(step, post, pairs, source, old, shifts) if settings.trace else ()
    # The new source's diagonal is what U and the residual leave of k3(h).
    taken = [xp.part(traces[0], layout.births) * xp.part(post.variance, layout.births) * 3] if traces else []
    x = z = None
    if settings.residual_rank != 0:
        x, z = _fit(step, _residual(step, post, pairs, source, traces, old))
        taken += [] if z is None else [xp.dot(xp.part(x, layout.births), z)]
    if taken:
        f = f - sum(taken[1:], taken[0]) * step.constants.f
    return Birth([replace(source, f=f, x=x, z=z)], traces)


def _known(step: Step, pre: Pre, post: Post, shifts: Mapping[str, Array]) -> dict[str, Any]:
    """Each neuron's values, under the names that the two formulas below use."""
    known = {"c": step.constants, "corrected": step.settings.corrected_slopes}
    known |= {"v": pre.variance, "k3": pre.k3, "trace": 0.0 if pre.trace is None else pre.trace, "r": post.r}
    known |= {"mean": post.mean, "h2": post.variance, "h3": post.k3, "h4": post.k4}
    known |= {f"w{k}": post.wick[k] for k in (0, 1, 2, 3, 5)} | {"v0": post.slopes[0], "v1": post.slopes[1]}
    for k in (1, 2):
        known[f"over_w{k}"] = 1 / (post.wick[k] + 1e-4) if step.settings.bent_links else 0.0
    return known | {f"to_{name}": shifts.get(name, 0.0) for name in _SHIFTED}


def _gain(n: SimpleNamespace) -> Array:
    return n.v1 * (n.c.gain if n.corrected else 1.0) + n.to_gain


def _live_vectors(**known: Any) -> list[Array]:
    """The gain and its square; and the factors on A's rows."""
    n = SimpleNamespace(**known)
    gain = _gain(n)
    return [gain, gain * gain, n.w1 + n.to_leg, n.w2 * (n.c.leg_rows / 2), n.w2]


def _birth_vectors(**known: Any) -> list[Array]:
    """d, 6 y and f; the factors on A's columns; and the vectors of `Source.star`, `.path` and `.bend`."""
    n = SimpleNamespace(**known)
    c, gain, off = n.c, _gain(n), 1 - n.w1
    d = 3 * c.d * n.w2 + (c.d_k3 / 2 * n.k3 * n.w5 if n.corrected else 0.0) + n.to_d
    y6 = 6 * c.y * (n.v0 - n.mean * n.v1) + n.to_y6
    f = c.f * (n.h3 - gain * gain * gain * (n.k3 - 3 * n.v * n.trace)) + n.to_f
    s2 = 6 * (n.w1 * off - n.w0 * n.w2)
    star = (n.w3, s2, 3 * off * (n.h2 - n.mean * n.mean), n.h4)
    path = (6 * n.w2, 6 * n.w2 * n.w1 * n.v)
    bend = (
        c.link_square / 2 * n.r + n.to_bend0,
        c.link_cross / 3 * s2 * n.over_w2 + n.to_bend1,
        c.link_gain * n.w2 * n.over_w1 + n.to_bend2,
    )
    return [d, y6, f, c.leg_columns / 2 * n.r, c.leg_square / 2 * n.r, *star, *path, *bend]


def _leg(step: Step, pre: Pre, rows: Sequence[Array], columns: Sequence[Array]) -> Array:
    """A: how each live neuron of h moves with each birth neuron's gate."""
    xp, live, births = step.xp, pre.frame.layout.alive, pre.frame.layout.births
    cov = xp.part(pre.cov, live, births)
    if not step.settings.second_order_leg:
        return xp.scaled(cov, rows[0])
    first = xp.scaled(cov + xp.part(pre.k21, births, live).T * columns[0], rows[0])
    return (
        first + xp.scaled(xp.part(pre.k21, live, births), rows[1]) + xp.scaled(cov * cov, rows[2], columns[1])
    )


def _held_by_sources(step: Step, pre: Pre) -> Array:
    """k21 among the live neurons, without U's part."""
    xp, live = step.xp, pre.frame.layout.alive
    k21 = xp.part(pre.k21, live, live)
    if pre.trace is None:
        return k21
    return xp.with_diagonal(
        k21 - trace_slice(xp, pre.variance, pre.cov, pre.trace, 2 * pre.trace, live, live), 0.0
    )


def _match_trace(
    step: Step, post: Post, pairs: Pairs, source: Source, old: Array, shifts: Mapping[str, Array]
) -> tuple[Array, Array]:
    """Choose U so that the sources and 3 Sym(U x C) together have the trace of h's third cumulant.

    `old` is the (2,1) slice of the older sources, once through the gain.
    """
    xp, covered, leg = step.xp, slice(len(pairs.cov)), source.leg
    whole = xp.contract("aij,ai->j", pairs.columns, pairs.square_slopes)
    new = xp.add_into(leg @ source.y6, source.births, xp.dot(leg, leg, axis=0) * source.d)
    held = xp.padded(new / 3 + xp.sum(old, 0), slice(len(old)), len(whole))
    traces = xp.stack([whole - held, whole + xp.part(post.k3, covered)])

    # (tr C) U + 2 C U = trace, solved to first order in C and exactly for a C of rank one.
    traces = traces / pairs.trace - traces @ pairs.cov / (pairs.trace * pairs.trace / 2 + pairs.energy)
    trace, whole = xp.unstack(traces)
    trace = trace * step.constants.trace_birth
    return trace + xp.part(shifts["trace"], covered) if shifts else trace, whole


def _residual(
    step: Step, post: Post, pairs: Pairs, source: Source, traces: Sequence[Array], old: Array
) -> Array:
    """E: what the (2,1) slice still lacks, with the live neurons as rows and the doubled index as columns."""
    xp, live, births, every = step.xp, slice(len(old)), source.births, slice(None)
    columns, slopes = xp.part(pairs.columns, every, births, live), xp.part(pairs.square_slopes, every, births)
    missing = xp.contract("aij,ai->ij", columns, slopes) - xp.part(old, births)
    if traces:
        missing = missing - trace_slice(xp, post.variance, pairs.cov, traces[0], 2 * traces[0], births, live)
    born = xp.part(source.leg, births)
    residual = xp.add_into(3 * missing, (every, births), born * born * -source.d).T - source.leg * source.y6
    xp.with_diagonal(xp.part(residual, births), 0.0)
    return residual


def _fit(step: Step, residual: Array) -> tuple[Array, Array | None]:
    """X and Z with X Z^T near the residual."""
    xp, rank = step.xp, step.settings.residual_rank
    if rank is None:
        return residual, None
    fixed = xp.constant(residual)
    if step.settings.exact_residual:
        finite = math.isfinite(float(xp.sum(xp.dot(fixed, fixed))))  # or the SVD would raise
        x = (xp.left_singular_vectors(fixed) if finite else fixed * math.nan)[:, :rank]
    else:
        x = fixed @ xp.once(_waves, fixed.shape[1], rank)
        x = xp.orthonormal(fixed @ xp.orthonormal(fixed.T @ xp.orthonormal(x)))
    return x, residual.T @ x


def _waves(xp: Namespace, length: int, count: int) -> Array:
    """Slow cosines: the residual's large factors are smooth in a, which orders the neurons."""
    places = xp.lib.cumsum(xp.indicator(length), 0) - 0.5
    return xp.lib.cos(xp.outer(places, xp.table(tuple(k * math.pi / length for k in range(count)))))
