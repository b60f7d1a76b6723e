"""An estimate's squared error from two replicates, with both kinds of noise taken out exactly.

Let A and B be independent oracles, and f(A) the estimate that was given A. Score f(A) on B and f(B) on A.
The mean of the two holds the references' noise, (A - B)^2 / 2, and the noise that the oracles put into
the estimate, (f(A) - f(B))^2 / 2. What is left without them is

    (f(A) - A) (f(B) - B),

a product of two independent residuals. So it is unbiased for the error that a perfect oracle would leave,
as far as f is linear in the noise, and it needs no error bars. One network's value can be negative.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sampling import UserError


@dataclass(frozen=True)
class CrossError:
    """Mean squared errors over neurons: one for each layer, if the arrays had layers."""

    net: np.ndarray
    oracle_noise: np.ndarray
    reference_noise: np.ndarray

    @property
    def raw(self) -> np.ndarray:
        """Each estimate against the other replicate, with nothing taken out."""
        return self.net + self.oracle_noise + self.reference_noise


def cross_error(estimates: Sequence[ArrayLike], references: Sequence[ArrayLike]) -> CrossError:
    """Each of two `estimates` was made with the replicate at its place in `references`, or with no oracle.

    >>> error = cross_error([[1.5, 2.0], [1.5, 2.0]], [[1.1, 2.0], [0.9, 2.0]])
    >>> print(error.raw.round(3), error.reference_noise.round(3), error.net.round(3))
    0.13 0.01 0.12
    """
    made, true = np.asarray(estimates, np.float64), np.asarray(references, np.float64)
    if made.shape != true.shape or len(made) != 2:
        raise UserError(
            f"the estimates have shape {made.shape} and the references {true.shape}: give two alike of each"
        )
    squares = (net_squares(made, true), noise_squares(made), noise_squares(true))
    return CrossError(*(np.nanmean(square, axis=-1) for square in squares))


def net_squares(
    estimates: Sequence[np.ndarray] | np.ndarray, references: Sequence[np.ndarray] | np.ndarray
) -> np.ndarray:
    return (estimates[0] - references[0]) * (estimates[1] - references[1])


def noise_squares(pair: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """The mean of the two's noise."""
    return (pair[0] - pair[1]) ** 2 / 2
