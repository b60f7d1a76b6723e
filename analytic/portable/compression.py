"""Old sources share one basis of low rank, since a long product of layers has few large directions."""

from __future__ import annotations

from collections.abc import Sequence

from sampling.portable.namespace import Array, Namespace

from .sources import Reading, Source
from .state import Step

_AGEING = 0.85
"""How much less a leg of the bundle matters with each layer, against the source that joins it."""


def compress(step: Step, sources: Sequence[Source], reading: Reading, width: int) -> Sequence[Source]:
    """Move the oldest whole source into the bundle, if it is due. Sources come newest first.

    The legs that were just read show which combinations of the link's columns the later layers see.
    One step of subspace iteration finds them, and the link is projected on them.
    """
    xp, multiply, rule = step.xp, step.multiply, step.settings.compression
    bundle = sources[-1] if sources[-1].entry is not None else None
    whole = len(sources) - (bundle is not None)
    if rule is None or whole < rule.age or step.depth - 1 - step.layer < rule.reads_left:
        return sources
    source, term = sources[whole - 1], reading.terms[whole - 1]
    link, count, rows = source.link.matrix if source.link else source.leg, len(source.d), len(term.t)
    rank = max(1, round(rule.rank * width))
    if rank >= min(rows, len(link), 2 * count):
        return sources

    # An error in T counts in proportion to G, and one in Q to F.
    weight = xp.constant(
        xp.sqrt(xp.concatenate([xp.dot(term.g, term.g, 0), xp.dot(term.f, term.f, 0)]) / rows)
    )
    weight = weight + xp.sum(weight) * (0.01 / count) + 1e-18
    seen = xp.concatenate([term.t, term.q], 1) * weight
    columns = link[:, source.births.start :] * weight
    if bundle is not None:
        passed = multiply(link[:, : source.births.stop], bundle.entry * (source.gain * _AGEING)[:, None])
        seen, columns = (
            xp.concatenate([seen, reading.entered * _AGEING], 1),
            xp.concatenate([columns, passed], 1),
        )
    seen = xp.constant(seen)
    basis = xp.orthonormal(multiply(seen.T, xp.orthonormal(multiply(seen, seen[:rank].T))))

    new = basis[: 2 * count].T / weight
    t, q, members = [new[:, :count]], [new[:, count:]], [source]
    if bundle is not None:
        old = multiply(basis[2 * count :].T / _AGEING, bundle.leg)
        t, q, members = [*t, old[:, : len(bundle.d)]], [*q, old[:, len(bundle.d) :]], [source, bundle]
    d, y6, f = (xp.concatenate([getattr(member, name) for member in members]) for name in ("d", "y6", "f"))
    x, z = (_block_diagonal(xp, [getattr(member, name) for member in members]) for name in ("x", "z"))
    merged = Source(
        None,
        slice(0, len(d)),
        d,
        y6,
        f,
        xp.concatenate([*t, *q], 1),
        x=x,
        z=z,
        entry=multiply(columns, basis),
    )
    return [*sources[: whole - 1], merged]


def _block_diagonal(xp: Namespace, blocks: Sequence[Array | None]) -> Array | None:
    first, second = blocks[0], blocks[-1]
    if first is None or second is None or len(blocks) == 1:
        return first
    top = xp.concatenate([first, xp.zeros(len(first), second.shape[1])], 1)
    return xp.concatenate([top, xp.concatenate([xp.zeros(len(second), first.shape[1]), second], 1)])
