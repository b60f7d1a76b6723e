"""Haar-random rotations of a weight matrix."""

from __future__ import annotations

from typing import Any

from .library import Array, Library


def rotate(library: Library, rng: Any, weights: Array, rows: int, copies: int = 1) -> Array:
    """``Q @ weights`` for `copies` independent Haar-random Q of shape (rows, n) with orthonormal columns.

    Householder QR of a Gaussian matrix reflects independent Gaussian vectors of falling length
    (Stewart, 1980), so they are drawn directly and nothing is factored. With those reflections
    as the columns of V, their product is ``I - V T V'`` where the inverse of T is the upper
    triangle of ``V'V`` with half its diagonal. The result has shape (copies, rows, outputs).
    """
    xp, n = library.xp, weights.shape[0]
    identity = library.array(library.host.eye(rows, n, dtype="float32"))
    vectors = xp.tril(library.normal(rng, (copies, rows, n)))
    length = xp.sqrt(xp.sum(vectors * vectors, axis=1, keepdims=True))
    lead = xp.sum(vectors * identity, axis=1, keepdims=True)
    sign = 1 - 2 * library.array(lead < 0)
    vectors = vectors + identity * (sign * (length + 1e-9))  # the last vector is one number, maybe zero
    transposed = xp.swapaxes(vectors, 1, 2)
    gram = transposed @ vectors
    signed = xp.swapaxes(sign, 1, 2) * weights
    triangle = xp.triu(gram) - 0.5 * identity[:n] * gram
    reflected = vectors @ library.solve_upper(triangle, transposed[:, :, :n] @ signed)
    return xp.concatenate([reflected[:, :n] - signed, reflected[:, n:]], axis=1)
