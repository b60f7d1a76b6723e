"""Moments and cumulants, for numpy or torch arrays with any leading axes.

A *table* maps a family of statistics to its array:

    "neuron"  (..., rows, depth, width)    orders 1 to 4 of h, orders 1 to 4 of z, and P(z > 0);
                                           with ``--stats means`` only orders 1 and 2 of h
    "pair"    (..., 4, pair layers, width, width)    the orders `PAIR_ORDERS` of (z_row, z_column)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sampling.portable.library import Array

Table = dict[str, Array]
Values = tuple[Array, ...]
"""Arrays that broadcast together, or plain numbers: the CPU compiles the same formulas for one pair."""

POST, PRE, ACTIVE = slice(0, 4), slice(4, 8), 8
NEURON_ORDERS = (1, 2, 3, 4, 1, 2, 3, 4, 0)
PAIR_ORDERS = ((1, 1), (2, 1), (3, 1), (2, 2))


def neuron_rows(stats: str) -> int:
    return 2 if stats == "means" else len(NEURON_ORDERS)


def shift_neurons(xp: Any, moments: Array, pre: Array, post: Array) -> Array:
    """The neuron family's moments of ``z + pre`` and ``h + post``, from those of z and h."""
    rows = _unstack(moments, -3)
    return xp.stack(_shift(rows[POST], post) + _shift(rows[PRE], pre) + rows[ACTIVE:], -3)


def shift_table(moments: Table, pre: Array, post: Array, pair_layers: Sequence[int]) -> Table:
    """`shift_neurons` for a whole table, in numpy."""
    table = {"neuron": shift_neurons(np, moments["neuron"], pre, post)}
    if layers := list(pair_layers):
        pairs = broadcast_pairs(moments["pair"], moments["neuron"][PRE, layers])
        table["pair"] = np.stack(shift_pair(*pairs, pre[layers, :, None], pre[layers, None, :])[:4])
    return table


def neuron_cumulants(xp: Any, raw: Array) -> Array:
    rows = _unstack(raw, -3)
    return xp.stack(_cumulants(rows[POST]) + _cumulants(rows[PRE]) + rows[ACTIVE:], -3)


def cumulants(xp: Any, raw: Table, pair_layers: Sequence[int]) -> Table:
    """The cumulants that go with a table of raw moments, in the same places."""
    table = {"neuron": neuron_cumulants(xp, raw["neuron"])}
    if pair_layers:
        margins = raw["neuron"][..., PRE, list(pair_layers), :]
        table["pair"] = xp.stack(pair_cumulants(*broadcast_pairs(raw["pair"], margins)), -4)
    return table


def mixture(parts: Sequence[np.ndarray], shares: Sequence[float] | np.ndarray) -> np.ndarray:
    """Orders 1 to 4 of the cumulants of pooled samples, from those of the `parts`."""
    first = parts[0]
    moments = [
        np.array(_shift([0 * k1, k2, k3, k4 + 3 * k2 * k2], k1 - first[0])) for k1, k2, k3, k4 in parts
    ]
    whole = np.array(_cumulants(list(np.tensordot(shares, moments, 1))))
    whole[0] += first[0]
    return np.where(np.equal(parts, first).all((0, 1)), first, whole)  # what is exact stays so


def broadcast_pairs(joint: Array, margins: Array) -> tuple[Values, Values, Values]:
    """The pair family and then its order (1, 2); `margins` down the rows; and across the columns."""
    moments, rows = _unstack(joint, -4), _unstack(margins, -3)
    return (
        (*moments, moments[1].mT),
        tuple(row[..., :, None] for row in rows),
        tuple(row[..., None, :] for row in rows),
    )


def pair_terms(centred: Values, row: Values, column: Values, factors: Values) -> Values:
    """A pair's four raw moments and then its four cumulants, from its five centred moments.

    `row` and `column` each hold a neuron's centre less its origin, its centred moments of orders 1 to 4,
    and its raw moments, about the origin, of orders 1 to 3.
    Those include `factors`, which are for the orders 2, 3 and 4.
    """
    m11, m21, m31, m22, m12 = shift_pair(centred, row[1:], column[1:], row[0], column[0])
    second, third, fourth = factors
    raw = (m11 * second, m21 * third, m31 * fourth, m22 * fourth, m12 * third)
    return raw[:4] + pair_cumulants(raw, row[5:], column[5:])


def pair_cumulants(raw: Values, row: Values, column: Values) -> Values:
    """cov, k21, k31 and k22, from a pair's five raw moments and those of its neurons."""
    cov, k21, m31, m22, _ = shift_pair(raw, row, column, -row[0], -column[0])
    down, across = row[1] - row[0] * row[0], column[1] - column[0] * column[0]
    return cov, k21, m31 - 3 * down * cov, m22 - down * across - 2 * cov * cov


def shift_pair(joint: Values, x: Values, y: Values, a: Array, b: Array) -> Values:
    """The five moments of (x + a, y + b) from those of (x, y), by Pascal's triangle: y moves, and then x."""
    m11, m21, m31, m22, m12 = joint
    n01, n11, n21 = y[0] + b, m11 + b * x[0], m21 + b * x[1]
    n02, n12, n22 = y[1] + b * (y[0] + n01), m12 + b * (m11 + n11), m22 + b * (m21 + n21)
    s11, s12, half = n11 + a * n01, n12 + a * n02, n21 + a * n11
    s21 = half + a * s11
    return s11, s21, m31 + b * x[2] + a * (n21 + half + s21), n22 + a * (n12 + s12), s12


def _unstack(array: Array, axis: int) -> list[Array]:
    rest = (slice(None),) * (-axis - 1)
    return [array[(..., row, *rest)] for row in range(array.shape[axis])]


def _shift(moments: list[Array], by: Array) -> list[Array]:
    """E[(x + by)^p] from E[x^p] for p = 1, 2, ..., by Pascal's triangle."""
    shifted = [1, *moments]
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
