"""Moments and cumulants, for numpy or torch arrays with any leading axes.

A *table* maps a family of statistics to its array:

    "neuron"  (..., rows, depth, width)    orders 1 to 4 of h, orders 1 to 4 of z, and P(z > 0);
                                           with ``--stats means`` only orders 1 and 2 of h
    "pair"    (..., 4, pair layers, width, width)    the orders `PAIR_ORDERS` of (z_row, z_column)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sampling.portable.library import Array

Table = dict[str, Array]

POST, PRE, ACTIVE = slice(0, 4), slice(4, 8), 8
NEURON_ORDERS = (1, 2, 3, 4, 1, 2, 3, 4, 0)
PAIR_ORDERS = ((1, 1), (2, 1), (3, 1), (2, 2))


def neuron_rows(stats: str) -> int:
    return 2 if stats == "means" else len(NEURON_ORDERS)


def raw_moments(xp: Any, centred: Table, centre: Array, pair_layers: Sequence[int]) -> Table:
    """Raw moments from those of ``z - centre`` and ``h - max(centre, 0)``."""
    rows = _unstack(centred["neuron"], -3)
    neuron = _shift(rows[POST], centre * (centre > 0)) + _shift(rows[PRE], centre) + rows[ACTIVE:]
    table = {"neuron": xp.stack(neuron, -3)}
    if pair_layers:
        marginals = [row[..., list(pair_layers), :] for row in rows[PRE]]
        pairs = _shift_pairs(_unstack(centred["pair"], -4), marginals, centre[list(pair_layers)])
        table["pair"] = xp.stack(pairs, -4)
    return table


def cumulants(xp: Any, raw: Table, pair_layers: Sequence[int]) -> Table:
    """The cumulants that go with a table of raw moments, in the same places."""
    rows = _unstack(raw["neuron"], -3)
    pre = _cumulants(rows[PRE])
    table = {"neuron": xp.stack(_cumulants(rows[POST]) + pre + rows[ACTIVE:], -3)}
    if pair_layers:
        marginals = [row[..., list(pair_layers), :] for row in rows[PRE]]
        cov, k21, m31, m22 = _shift_pairs(_unstack(raw["pair"], -4), marginals, -marginals[0])
        variance = pre[1][..., list(pair_layers), :]
        down, across = variance[..., :, None], variance[..., None, :]
        table["pair"] = xp.stack([cov, k21, m31 - 3 * down * cov, m22 - down * across - 2 * cov * cov], -4)
    return table


def _unstack(array: Array, axis: int) -> list[Array]:
    rest = (slice(None),) * (-axis - 1)
    return [array[(..., row, *rest)] for row in range(array.shape[axis])]


def _shift(moments: list[Array], by: Array, zeroth: Array = 1) -> list[Array]:
    """E[(x + by)^p y] from E[x^p y] for p = 1, 2, ..., by Pascal's triangle; `zeroth` is E[y]."""
    shifted = [zeroth, *moments]
    for low in range(len(moments)):
        for order in range(len(moments), low, -1):
            shifted[order] = shifted[order] + by * shifted[order - 1]
    return shifted[1:]


def _cumulants(raw: list[Array]) -> list[Array]:
    if not raw:
        return []
    central = _shift(raw, -raw[0])
    fourth = [central[3] - 3 * central[1] * central[1]] if len(raw) == 4 else []
    return [raw[0], *central[1:3], *fourth]


def _shift_pairs(joint: list[Array], marginals: list[Array], by: Array) -> list[Array]:
    """The joint moments of ``x + by``, first moving the column variable and then the row variable."""
    m11, m21, m31, m22 = joint
    down, across = by[..., :, None], by[..., None, :]
    rows = [marginal[..., :, None] for marginal in marginals]
    columns = [marginal[..., None, :] for marginal in _shift(marginals[:2], by)]
    m11, m12 = _shift([m11, m21.mT], across, rows[0])
    m21, m22 = _shift([m21, m22], across, rows[1])
    once = _shift([m11, m21, m31 + across * rows[2]], down, columns[0])
    return [*once, _shift([m12, m22], down, columns[1])[1]]
