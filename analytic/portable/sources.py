"""The third cumulant as a list of sources, one for each earlier layer.

A source is ``d T Q Q + 6 y T T Q + f T T T + (T X Z^T) T T``, symmetrised and summed over its birth neurons.
Its legs are pushed through the weights only once. What they are then is the source's *link*, and
later layers reach it by going back through the links in between (see reading.py).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sampling.portable.namespace import Array
from sampling.portable.strassen import Factor

from .cuts import granule_of
from .linear import Linear
from .state import Layout, Post, Pre, Step


@dataclass(frozen=True)
class Source:
    """Vectors run over the birth neurons, which are the columns `births` of the leg T."""

    gain: Array
    """Over T's columns: the slope with which older sources pass the birth layer."""
    gains: Sequence[Array]
    """The same in two parts: for the linear neurons, which come first, and for the birth neurons."""
    births: slice
    d: Array
    y6: Array
    f: Array
    leg: Array
    """A at birth, and the link [T, Q] once it is pushed."""
    x: Array = None
    z: Array = None
    """The residual's factors; X is pushed with the leg. With X but no Z, Z is the identity."""
    blocks: Sequence[Array] = ()
    """A bundle's Z is block diagonal, and these are the blocks."""
    star: Sequence[Array] | None = None
    """w3, 3 s2, s3 and s4."""
    path: Sequence[Array] | None = None
    """6 w2 and 6 w2 w1 v, for the untilted chain term."""
    bend: Sequence[Array] | None = None
    """What multiplies Q^2 and Q T in the change of the link's Q, and Q T in that of its T. See `settle`."""
    backward: Factor | None = None
    forward: Factor | None = None
    """The link and its transpose, encoded for the many products that they enter."""
    entry: Array = None
    """For the bundle of compressed sources: the basis from a layer's neurons to the link's rows."""


def push(step: Step, sources: Sequence[Source], linear: Linear) -> Sequence[Source]:
    """With the newest source's legs through the weights, for the live neurons and those that are read."""
    if not sources:
        return sources
    source, layout = sources[0], linear.pre.frame.layout
    granule = granule_of(len(linear.pre.mean))
    rows = min(layout.kept, -(-max(layout.live, layout.rows.stop) // granule) * granule)
    t = step.xp.part(linear.weights, slice(source.births.stop), slice(rows)).T
    link = step.xp.concatenate([t, step.multiply(t, source.leg)], 1)
    return [
        replace(source, leg=link, x=None if source.x is None else step.multiply(t, source.x)),
        *sources[1:],
    ]


def settle(step: Step, sources: Sequence[Source], inherited: Array, pre: Pre, post: Post) -> Sequence[Source]:
    """With the newest source as later layers will use it, once its first layer has been rectified.

    The legs are covariances and responses, so the rectifier bends them: row k changes by w2 / 2 times
    the cumulant of (z_k, z_k, birth neuron). `inherited` is three times the older
    sources' share of that.
    """
    if not sources:
        return sources
    xp, source, layout = step.xp, sources[0], pre.frame.layout
    link = xp.part(source.leg, layout.alive)
    if source.bend is not None:
        rows, (square, cross, gain) = (
            slice(layout.pairs.start, min(layout.pairs.stop, layout.live)),
            source.bend,
        )
        _, t, q = xp.split(xp.part(link, rows), [source.births.start, source.births.stop], 1)
        in_q = q * (q * square + t * cross)
        if inherited is not None:
            in_q = in_q + xp.part(inherited, slice(len(q))) * (step.constants.link_chain / 6)
        mills = xp.part(post.wick[2] / (post.wick[1] + 1e-6), rows)
        change = xp.scaled(xp.concatenate([q * t * gain, in_q], 1), mills)
        link = xp.add_into(link * 1.0, (rows, slice(source.births.start, None)), change)
    return [
        replace(source, leg=link, x=None if source.x is None else xp.part(source.x, layout.alive)),
        *sources[1:],
    ]


def prepare(step: Step, sources: Sequence[Source], layout: Layout) -> Sequence[Source]:
    """With the newest link encoded for the products of later layers, if there are several."""
    if not sources or sources[0].entry is not None or step.layer >= step.depth - 2:
        return sources
    backward = step.multiply.prepare(sources[0].leg, layout.rows.stop - layout.rows.start)
    forward = step.multiply.prepare(sources[0].leg.T, layout.pairs.stop - layout.pairs.start)
    return [replace(sources[0], backward=backward, forward=forward), *sources[1:]]
