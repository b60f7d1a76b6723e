"""The third cumulant as a list of sources, one for each earlier layer.

A source is ``d T Q Q + 6 y T T Q + f T T T + (T X Z^T) T T``, symmetrised and summed over its birth neurons.
Its legs are pushed through the weights only once. What they are then is the source's *link*, and
later layers reach it by going back through the links in between (see reading.py).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sampling.portable.namespace import Array, Namespace
from sampling.portable.strassen import Factor

from .state import Layout, Post, Step


@dataclass(frozen=True)
class Source:
    """Vectors run over the birth neurons, which are the columns `births` of the leg T."""

    gain: Array
    """Over T's columns: the slope with which older sources pass the birth layer."""
    births: slice
    d: Array
    y6: Array
    f: Array
    leg: Array
    """A at birth, and the link [T, Q] once it is pushed."""
    x: Array = None
    z: Array = None
    """The residual's factors; X is pushed with the leg. With X but no Z, Z is the identity."""
    star: Sequence[Array] | None = None
    """w3, 3 s2, s3 and s4."""
    path: Sequence[Array] | None = None
    """6 w2 and 6 w2 w1 v, for the untilted chain term."""
    bend: Sequence[Array] | None = None
    backward: Factor | None = None
    forward: Factor | None = None
    """The link and its transpose, encoded for the many products that they enter."""
    entry: Array = None
    """For the bundle of compressed sources: the basis that leads from a layer's neurons to its link's rows."""


@dataclass(frozen=True)
class Terms:
    """One source as some neurons see it: 3 k21 = F Q^T + G T^T + thin (T X)^T."""

    t: Array
    q: Array
    f: Array
    g: Array
    thin: Array
    k3: Array
    slope: Array
    """d Q + 6 y T, half of G's derivative in Q."""
    square: Array
    """T^2."""


def push(step: Step, source: Source, weights: Array, layout: Layout) -> Source:
    """The newest source's first push, for the live neurons and those that are read."""
    t = weights[: source.births.stop, : max(layout.live, layout.rows.stop)].T
    link = step.xp.concatenate([t, step.multiply(t, source.leg)], 1)
    return replace(source, leg=link, x=None if source.x is None else step.multiply(t, source.x))


def expand(xp: Namespace, source: Source, t: Array, q: Array, tx: Array) -> Terms:
    """F, G and k3, from the legs over the birth neurons and the pushed X."""
    dq, yt, square = source.d * q, source.y6 * t, t * t
    slope, inner, thin = dq + yt, source.f * square, None
    outer = inner
    if tx is not None:
        residual = t * (tx if source.z is None else tx @ source.z.T)
        thin = square if source.z is None else square @ source.z
        inner = inner + residual
    core = q * slope + inner
    return Terms(t, q, t * (slope + dq), core + yt * q + inner + outer, thin, xp.dot(t, core), slope, square)


def settle(step: Step, source: Source, layout: Layout, post: Post, inherited: Array) -> Source:
    """The newest source as later layers will use it, once its first layer has been rectified.

    Q is a covariance, so the rectifier bends it too: by w2 / 2 times the cumulant of (z_k, z_k, birth neuron).
    `inherited` is three times the older sources' share of that, for the rows ``layout.pairs``.
    """
    xp, constants, link = step.xp, step.constants, source.leg[: layout.live]
    if step.settings.tilted:
        rows = slice(layout.pairs.start, min(layout.pairs.stop, layout.live))
        t, q = link[rows, source.births], link[rows, source.births.stop :]
        bend = q * (
            q * (source.bend[0] * (constants.link_square / 2)) + t * (source.bend[1] * constants.link_cross)
        )
        if inherited is not None:
            bend = bend + inherited[: len(q)] * (constants.link_chain / 6)
        bend = bend * (post.wick[2][rows] / (post.wick[1][rows] + 1e-6))[:, None]
        link = xp.add_into(link * 1.0, (rows, slice(source.births.stop, None)), bend)
    return replace(
        source,
        leg=link,
        x=None if source.x is None else source.x[: layout.live],
        backward=step.multiply.prepare(link, layout.rows.stop - layout.rows.start),
        forward=step.multiply.prepare(link.T, layout.pairs.stop - layout.pairs.start),
    )
