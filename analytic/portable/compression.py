"""Old sources share one basis of low rank, since a long product of layers has few large directions."""

from __future__ import annotations

from collections.abc import Sequence

from sampling.portable.namespace import Array, Namespace

from .reading import Reading
from .sources import Source
from .state import Step

_BUNDLE_WEIGHT = 1.1
"""How much the bundle counts against the source that joins it."""


def compress(step: Step, sources: Sequence[Source], reading: Reading | None, width: int) -> Sequence[Source]:
    """Move the oldest whole source into the bundle, if it is due. Sources come newest first.

    The legs that were just read show which combinations of the link's columns the later layers see.
    A step of subspace iteration finds them, and the link is projected on them.
    """
    xp, multiply, rule = step.xp, step.multiply, step.settings.compression
    if rule is None or reading is None:
        return sources
    bundle = sources[-1] if sources[-1].entry is not None else None
    whole = len(sources) - (bundle is not None)
    if whole < step.at(rule.age) or step.depth - 1 - step.layer < rule.reads_left:
        return sources
    source = sources[whole - 1]
    t_leg, q_leg, f_terms, g_terms = reading.terms_of(xp, source)
    count, live, rank = len(source.d), source.births.stop, max(1, round(rule.rank * width))
    if rank >= min(len(t_leg), len(source.leg), 2 * count):
        return sources

    # An error in T counts in proportion to G, and one in Q to F.
    weight = xp.constant(
        xp.sqrt(xp.concatenate([xp.dot(g_terms, g_terms, 0), xp.dot(f_terms, f_terms, 0)]) / len(t_leg))
    )
    weight = weight + xp.sum(weight) * (0.01 / count) + 1e-18
    seen = xp.concatenate([t_leg, q_leg], 1) * weight
    if bundle is None:
        start = xp.orthonormal(multiply(seen, seen[:rank].T))
    else:
        start, seen = reading.entered, xp.concatenate([seen, reading.entered * _BUNDLE_WEIGHT], 1)
    basis = xp.orthonormal(multiply(xp.constant(seen).T, xp.constant(start)))

    new, mix = basis[: 2 * count].T / weight, basis[: 2 * count] * weight[:, None]
    t, q, x, members = [new[:, :count]], [new[:, count:]], source.x, [source]
    if bundle is None:
        entry = multiply(source.leg[:, source.births.start :], mix)
    else:
        gain, held = source.gain[:, None], len(bundle.d)
        passed = gain * multiply(bundle.entry, basis[2 * count :] * _BUNDLE_WEIGHT)
        entry = multiply(
            source.leg, xp.concatenate([xp.add_into(passed, source.births, mix[:count]), mix[count:]])
        )
        old = multiply(basis[2 * count :].T / _BUNDLE_WEIGHT, bundle.leg)
        t, q, members = [*t, old[:, :held]], [*q, old[:, held:]], [source, bundle]
        x = None if x is None else xp.concatenate([x, source.leg[:, :live] @ (gain * bundle.x)], 1)
    d, y6, f = (xp.concatenate([getattr(member, name) for member in members]) for name in ("d", "y6", "f"))
    z = source.z if bundle is None or x is None else _block_diagonal(xp, source.z, bundle.z)
    blocks = () if bundle is None or z is None else (source.z, *(bundle.blocks or [bundle.z]))
    merged = Source(
        None,
        (None, xp.zeros(len(d))),
        slice(0, len(d)),
        d,
        y6,
        f,
        xp.concatenate([*t, *q], 1),
        x,
        z,
        blocks=blocks,
        entry=entry,
    )
    for factor in filter(None, (source.backward, source.forward)):
        factor.release()
    return [*sources[: whole - 1], merged]


def _block_diagonal(xp: Namespace, first: Array, second: Array) -> Array:
    top = xp.concatenate([first, xp.zeros(len(first), second.shape[1])], 1)
    return xp.concatenate([top, xp.concatenate([xp.zeros(len(second), first.shape[1]), second], 1)])
