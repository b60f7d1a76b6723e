"""Rounding weights so that their errors cancel on the inputs that a layer really gets.

Rows are rounded one at a time, from the least active input. Each row's error is handed to the rows still to
come, as far as their inputs predict its own (Babai's nearest plane, which GPTQ applies to networks).
"""

from __future__ import annotations

import numpy as np

BLOCK = 512
"""Errors are handed on only within so many inputs. A pilot has too few points to fit more."""
DAMPING = 0.3
"""The share by which the pilot's variances are raised, so that its chance correlations count for less."""
STRIDE = 16
"""The rows whose errors are handed on in one product."""


def block_covariances(values: np.ndarray) -> list[np.ndarray]:
    """The blocks on the diagonal of the covariance of `values` (points, inputs)."""
    centred = values - values.mean(axis=0)
    blocks = (centred[:, left : left + BLOCK] for left in range(0, centred.shape[1], BLOCK))
    return [block.T @ block / len(block) for block in blocks]


def round_with_feedback(
    weights: np.ndarray, covariances: list[np.ndarray], step: np.ndarray, top: int
) -> None:
    """Round to whole numbers within `top` of zero, in place. Row i reads input i in units of ``step[i]``."""
    for first, covariance in zip(range(0, len(weights), BLOCK), covariances, strict=False):
        rows, steps = weights[first : first + BLOCK], step[first : first + len(covariance)]
        size = len(steps)  # the rest are padding
        codes = covariance[:size, :size] / np.outer(steps, steps)
        np.fill_diagonal(codes, codes.diagonal() * (1 + DAMPING) + 1)
        factor = np.linalg.cholesky(codes)
        shares = np.ascontiguousarray((factor / factor.diagonal()).T, np.float32)
        errors = rows[:size].copy()
        for stop in range(size, 0, -STRIDE):
            start = max(0, stop - STRIDE)
            rows[start:stop] += shares[start:stop, stop:] @ errors[stop:]
            for i in reversed(range(start, stop)):
                row = rows[i]
                row += shares[i, i + 1 : stop] @ errors[i + 1 : stop]
                errors[i] -= np.rint(row, out=row)
    np.clip(weights, -top, top, out=weights)
