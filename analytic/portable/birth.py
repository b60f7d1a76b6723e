"""A layer's new source: the part of h's third cumulant that the older sources do not carry."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sampling.portable.namespace import Array

from .closure import trace_slice
from .linear import inverse_root
from .rectifier import Pairs
from .sources import Source
from .state import Post, Pre, Step


@dataclass(frozen=True)
class Birth:
    source: Source
    trace: Array = None
    whole_trace: Array | None = None


def give_birth(step: Step, pre: Pre, post: Post, pairs: Pairs, shifts: Mapping[str, Array]) -> Birth:
    """`shifts` holds a learned head's additions to the new source's vectors, by name."""
    xp, constants, layout = step.xp, step.constants, pre.frame.layout
    live, births, (w0, w1, w2, w3, w4, w5) = layout.live, layout.births, post.wick
    values = {
        "gain": post.slopes[1],
        "d": 3 * w2,
        "y": post.slopes[0] - post.mean * post.slopes[1],
        "leg": w1,
    }
    inverse = inverse_root(xp, pre.variance)
    r = pre.mean * inverse * -inverse
    if step.settings.higher_terms:
        w6 = r * w5 - 3 * w4 * inverse * inverse
        correction = pre.k3 * w5 * (constants.d_k3 / 2) + pre.k4 * w6 * (constants.d_k4 / 8)
        values["d"] = (values["d"] + correction) * constants.d
        values["y"] = values["y"] * constants.y
        values["leg"] = w1 + (post.slopes[1] - w1) * constants.leg_slope
        values["gain"] = values["gain"] * constants.gain
    values = {name: value + shifts[name] if name in shifts else value for name, value in values.items()}
    gain, d, y = values["gain"][:live], values["d"][births], values["y"][births]
    leg = _leg(step, pre, post, values["leg"], r)

    carried_k3 = pre.k3 if pre.trace is None else pre.k3 - 3 * pre.variance * pre.trace
    cube = values["gain"] * values["gain"] * values["gain"]
    f = (post.k3 - cube * carried_k3)[births]
    birth = Birth(Source(gain, births, d, 6 * y, f, leg))
    if step.settings.trace:
        birth = _match_trace(step, pre, post, pairs, birth.source, shifts)
        f = f - 3 * post.variance[births] * birth.trace[births]
    x = z = None
    if step.settings.residual_rank != 0:
        x, z = _fit(step, _residual(step, pre, post, pairs, birth))
        f = f if z is None else f - xp.dot(x[births], z)
    f = f * constants.f + shifts["f"][births] if "f" in shifts else f * constants.f

    star = path = None
    if step.settings.star_ages:
        off = 1 - w1
        s3 = 3 * off * (post.variance - post.mean * post.mean)
        star = [vector[births] for vector in (w3, 6 * (w1 * off - w0 * w2), s3, post.k4)]
    if step.settings.chain_ages and not step.settings.tilted:
        path = [6 * w2[births], (6 * w2 * w1 * pre.variance)[births]]
    return replace(
        birth,
        source=replace(
            birth.source,
            f=f,
            x=x,
            z=z,
            star=star,
            path=path,
            bend=[r[births], (2 * (w1 * (1 - w1) + 1e-6 * w0) / (w2 + 1e-6) - 2 * w0)[births]],
        ),
    )


def _leg(step: Step, pre: Pre, post: Post, slope: Array, r: Array) -> Array:
    """A: how each live neuron of h moves with each birth neuron's gate."""
    constants, live, births = step.constants, pre.frame.layout.live, pre.frame.layout.births
    cov, slope = pre.cov[:live, births], slope[:live, None]
    if not step.settings.higher_terms:
        return slope * cov
    r = r[births]
    first = slope * cov + post.wick[1][:live, None] * pre.k21[births, :live].T * (
        r * (constants.leg_columns / 2)
    )
    second = pre.k21[:live, births] * (constants.leg_rows / 2) + cov * cov * (r * (constants.leg_square / 2))
    return first + post.wick[2][:live, None] * second


def _match_trace(
    step: Step, pre: Pre, post: Post, pairs: Pairs, source: Source, shifts: Mapping[str, Array]
) -> Birth:
    """Choose U so that the sources and 3 Sym(U x C) together have the trace of h's third cumulant."""
    xp, layout, gain = step.xp, pre.frame.layout, source.gain
    kept, live = layout.kept, layout.live
    whole = sum(u @ column for u, column in zip(pairs.square_slopes, pairs.columns, strict=True))
    square = gain * gain
    old = square @ pre.k21[:live, :live]
    if pre.trace is not None:
        trace, weighted = pre.trace[:live], square * pre.variance[:live]
        old = old - (xp.sum(weighted) - weighted) * trace - 2 * ((square * trace) @ pre.cov[:live, :live])
    held = gain * old + source.leg @ (source.y6 / 3)
    held = xp.add_into(held, source.births, xp.dot(source.leg, source.leg, axis=0) * source.d / 3)
    traces = xp.stack([xp.add_into(whole * 1.0, slice(live), -held), whole + post.k3[:kept]])

    # (tr C) U + 2 C U = trace, solved to first order in C and exactly for a C of rank one.
    total = xp.sum(post.variance) + 1e-15
    largest = xp.sum(xp.dot(pairs.cov, pairs.cov)) / total
    traces = (traces - traces @ pairs.cov * (2 / (total + 2 * largest))) / total
    trace = traces[0] * step.constants.trace_birth
    return Birth(source, trace + shifts["trace"][:kept] if "trace" in shifts else trace, traces[1])


def _residual(step: Step, pre: Pre, post: Post, pairs: Pairs, birth: Birth) -> Array:
    """E: what the (2,1) slice still lacks, with the live neurons as rows and the doubled index as columns."""
    xp, source, live, births = step.xp, birth.source, pre.frame.layout.live, birth.source.births
    block, gain, leg = (births, slice(live)), source.gain, source.leg
    old = pre.k21[block]
    if pre.trace is not None:
        old = old - trace_slice(pre.variance[births], pre.cov[block], pre.trace[births], pre.trace[:live])
    missing = -(gain[births] * gain[births])[:, None] * old * gain
    for u, column in zip(pairs.square_slopes, pairs.columns, strict=True):
        missing = missing + u[births, None] * column[block]
    if birth.trace is not None:
        trace = birth.trace
        missing = missing - trace_slice(post.variance[births], pairs.cov[block], trace[births], trace[:live])
    missing = xp.add_into(missing, (slice(None), births), leg[births] * leg[births] * (source.d / -3))
    residual = 3 * missing.T - leg * source.y6
    xp.with_diagonal(residual[births], 0.0)
    return residual


def _fit(step: Step, residual: Array) -> tuple[Array, Array | None]:
    """X and Z with X Z^T near the residual."""
    xp, rank = step.xp, step.settings.residual_rank
    if rank is None:
        return residual, None
    if step.settings.exact_residual:
        x = xp.left_singular_vectors(residual)[:, :rank]
    else:
        x = xp.orthonormal(residual[:, :: max(1, residual.shape[1] // rank)][:, :rank])
        for _ in range(2):
            x = xp.orthonormal(residual @ xp.orthonormal(residual.T @ x))
    return x, residual.T @ x
