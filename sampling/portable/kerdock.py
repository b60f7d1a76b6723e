"""Kerdock's n/2 + 1 mutually unbiased bases of R^n, for n a power of 4, as a fast transform.

Index coordinates by (x, b) in GF(2^m) x GF(2), with n = 2^(m+1). Basis u < n/2 is the Hadamard
matrix with its columns multiplied by (-1)^f_u, where

    f_u(x, b) = sum over j = 1 .. (m-1)/2 of tr((u x)^(2^j + 1))  +  b tr(u x)

and basis n/2 is the identity (Calderbank, Cameron, Kantor and Seidel, 1997). With their negatives
the bases integrate polynomials up to degree 5 over the sphere exactly.
"""

from __future__ import annotations

import math
from functools import cache

from .library import Array, Library

PRIMITIVE_POLYNOMIALS = {1: 0x3, 3: 0xB, 5: 0x25, 7: 0x83, 9: 0x211, 11: 0x805, 13: 0x201B}


def padded_dimension(inputs: int) -> int:
    """The smallest power of 4, from 4 up, that holds `inputs`."""
    dimension = 4
    while dimension < inputs:
        dimension *= 4
    return dimension


class KerdockBases:
    """The bases in dimension n, with points of length sqrt(n)."""

    def __init__(self, library: Library, n: int) -> None:
        self.library, self.n, self.side = library, n, math.isqrt(n)
        logarithms, signs = _tables(n.bit_length() - 2)
        self.logarithms = library.array(logarithms, "int64")
        self.signs = library.array(signs)
        indices = range(self.side)
        self.hadamard = library.array([[(-1) ** (i & j).bit_count() for j in indices] for i in indices])
        self.identity = library.array([[math.sqrt(self.side) * (i == j) for j in indices] for i in indices])

    def project(self, weights: Array, bases: range) -> Array:
        """Each basis times `weights` (n, outputs), as (bases, n, outputs).

        The Hadamard matrix is the Kronecker square of one of side sqrt(n), so a basis costs two
        thin products; the signs ride in the first.
        """
        xp, side, count = self.library.xp, self.side, len(bases)
        u = self.logarithms[bases.start : bases.stop]
        signs = xp.reshape(self.signs[u[:, None] + self.logarithms[None, :]], (u.shape[0], side, 1, side))
        first = signs * self.hadamard
        second = xp.broadcast_to(self.hadamard, (u.shape[0], side, side))
        if bases.stop > self.n // 2:
            first = xp.concatenate([first, xp.broadcast_to(self.identity, (1, side, side, side))])
            second = xp.concatenate([second, self.identity[None]])
        first = xp.reshape(xp.swapaxes(first, 0, 1), (side, count * side, side))
        half = xp.reshape(first @ xp.reshape(weights, (side, side, -1)), (side, count, -1))
        return xp.reshape(second @ xp.swapaxes(half, 0, 1), (count, self.n, -1))


@cache
def _tables(m: int) -> tuple[list[int], list[list[int]]]:
    """Logarithms in GF(2^m), and (-1)^f for b = 0 and 1 at ``log u + log x``. Zero's lies beyond."""
    order = 2**m - 1
    powers = [1]
    for _ in range(order - 1):
        doubled = powers[-1] << 1
        powers.append(doubled ^ PRIMITIVE_POLYNOMIALS[m] if doubled >> m else doubled)
    logarithms = [2 * order] * (order + 1)
    trace = [0] * order
    for k, element in enumerate(powers):
        logarithms[element] = k
        for j in range(m):
            trace[k] ^= powers[(k << j) % order]
    form = [sum(trace[k * (2**j + 1) % order] for j in range(1, (m + 1) // 2)) for k in range(order)]
    signs = [[(-1) ** form[k], (-1) ** (form[k] + trace[k])] for k in range(order)]
    return logarithms, signs * 2 + [[1, 1]] * (2 * order + 1)
