"""A layer's new source: the part of h's third cumulant that the older sources do not carry."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sampling.portable.namespace import Array

from .closure import trace_slice
from .rectifier import Pairs
from .sources import Source
from .state import Post, Pre, Step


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
    xp, constants, layout = step.xp, step.constants, pre.frame.layout
    live, births, gain, d = layout.live, layout.births, post.slopes[1], post.wick[2] * (3 * constants.d)
    if step.settings.corrected_slopes:
        d, gain = d + pre.k3 * post.wick[5] * (constants.d_k3 / 2), gain * constants.gain
    y6, slope = (post.slopes[0] - post.mean * post.slopes[1]) * (6 * constants.y), post.wick[1]
    if shifts:
        gain, d, y6, slope = gain + shifts["gain"], d + shifts["d"], y6 + shifts["y6"], slope + shifts["leg"]
    carried_k3 = pre.k3 if pre.trace is None else pre.k3 - 3 * pre.variance * pre.trace
    f = (post.k3 - gain * gain * gain * carried_k3)[births]
    source = Source(gain[:live], births, d[births], y6[births], f, _leg(step, pre, post, slope))

    # The (2,1) slice that the older sources hold, once through the gain.
    old = pre.k21[:live, :live]
    if pre.trace is not None:
        trace = pre.trace[:live]
        old = xp.with_diagonal(
            old - trace_slice(pre.variance[:live], pre.cov[:live, :live], trace, trace), 0.0
        )
    gain = source.gain
    old = (gain * gain)[:, None] * old * gain
    traces = _match_trace(step, post, pairs, source, old, shifts) if step.settings.trace else ()
    if traces:
        f = f - 3 * post.variance[births] * traces[0][births]
    x = z = None
    if step.settings.residual_rank != 0:
        x, z = _fit(step, _residual(step, post, pairs, source, traces, old))
        f = f if z is None else f - xp.dot(x[births], z)
    f = f * constants.f + shifts["f"][births] if shifts else f * constants.f
    return Birth([_with_fourth_order(step, pre, post, replace(source, f=f, x=x, z=z), shifts)], traces)


def _with_fourth_order(
    step: Step, pre: Pre, post: Post, source: Source, shifts: Mapping[str, Array]
) -> Source:
    """Add the vectors of the fourth-order terms that live on the same legs."""
    settings, constants, births = step.settings, step.constants, source.births
    w = post.wick[:, births]
    w0, w1, w2, mean = w[0], w[1], w[2], post.mean[births]
    off = 1 - w1
    s2 = 6 * (w1 * off - w0 * w2)
    star = path = bend = None
    if settings.star_ages:
        star = (w[3], s2, 3 * off * (post.variance[births] - mean * mean), post.k4[births])
    if settings.chain_ages and not settings.tilted:
        path = (6 * w2, 6 * w2 * w1 * pre.variance[births])
    if settings.bent_links:
        bend = [
            post.r[births] * (constants.link_square / 2),
            s2 / (w2 + 1e-4) * (constants.link_cross / 3),
            w2 / (w1 + 1e-4) * constants.link_gain,
        ]
        if shifts:
            bend = [vector + shifts[f"bend{index}"][births] for index, vector in enumerate(bend)]
    return replace(source, star=star, path=path, bend=bend)


def _leg(step: Step, pre: Pre, post: Post, slope: Array) -> Array:
    """A: how each live neuron of h moves with each birth neuron's gate."""
    constants, live, births = step.constants, pre.frame.layout.live, pre.frame.layout.births
    cov, slope = pre.cov[:live, births], slope[:live, None]
    if not step.settings.second_order_leg:
        return slope * cov
    r = post.r[births]
    first = cov + pre.k21[births, :live].T * (r * (constants.leg_columns / 2))
    second = pre.k21[:live, births] * (constants.leg_rows / 2) + cov * cov * (r * (constants.leg_square / 2))
    return slope * first + post.wick[2][:live, None] * second


def _match_trace(
    step: Step, post: Post, pairs: Pairs, source: Source, old: Array, shifts: Mapping[str, Array]
) -> tuple[Array, Array]:
    """Choose U so that the sources and 3 Sym(U x C) together have the trace of h's third cumulant."""
    xp, kept, leg = step.xp, len(pairs.cov), source.leg
    whole = xp.contract("aij,ai->j", pairs.columns, pairs.square_slopes)
    new = xp.add_into(leg @ source.y6, source.births, xp.dot(leg, leg, axis=0) * source.d)
    with_diagonal = whole + post.k3[:kept]
    traces = xp.stack([xp.add_into(whole, slice(len(old)), new / -3 - xp.sum(old, 0)), with_diagonal])

    # (tr C) U + 2 C U = trace, solved to first order in C and exactly for a C of rank one.
    traces = traces / pairs.trace - traces @ pairs.cov / (pairs.trace * pairs.trace / 2 + pairs.energy)
    trace = traces[0] * step.constants.trace_birth
    return trace + shifts["trace"][:kept] if shifts else trace, traces[1]


def _residual(
    step: Step, post: Post, pairs: Pairs, source: Source, traces: Sequence[Array], old: Array
) -> Array:
    """E: what the (2,1) slice still lacks, with the live neurons as rows and the doubled index as columns."""
    xp, live, births = step.xp, len(old), source.births
    missing = xp.contract("aij,ai->ij", pairs.columns[:, births, :live], pairs.square_slopes[:, births])
    missing = missing - old[births]
    if traces:
        trace, cov = traces[0], pairs.cov[births, :live]
        missing = missing - trace_slice(post.variance[births], cov, trace[births], trace[:live])
    born = source.leg[births]
    missing = xp.add_into(missing, (slice(None), births), born * born * (source.d / -3))
    residual = 3 * missing.T - source.leg * source.y6
    xp.with_diagonal(residual[births], 0.0)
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
        x = fixed @ xp.table(_waves(fixed.shape[1], rank))
        x = xp.orthonormal(fixed @ xp.orthonormal(fixed.T @ xp.orthonormal(x)))
    return x, residual.T @ x


@functools.cache
def _waves(length: int, count: int) -> tuple[tuple[float, ...], ...]:
    """Slow cosines: the residual's large factors are smooth in a, which orders the neurons."""
    return tuple(
        tuple(math.cos(k * math.pi * (j + 0.5) / length) for k in range(count)) for j in range(length)
    )
