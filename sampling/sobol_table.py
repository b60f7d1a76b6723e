"""Joe and Kuo's Sobol direction numbers, read off SciPy's sequence."""

from __future__ import annotations

from functools import cache

from sampling.portable.sobol import BITS, Directions


@cache
def sobol_directions(inputs: int) -> Directions:
    """The sequence is in Gray-code order, so its point 2^(k+1) - 1 is the k-th direction number itself."""
    from scipy.stats import qmc

    sequence, rows = qmc.Sobol(inputs, scramble=False), []
    for k in range(BITS):
        sequence.fast_forward(2 ** (k + 1) - 1 - sequence.num_generated)
        rows.append((sequence.random(1)[0] * 2**BITS).astype(int).tolist())
    return rows
