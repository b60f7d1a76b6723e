"""Any Gaussian input as ``mean + u @ root``, with u a standard one."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from sampling.errors import UserError

ROUNDING = 1e-4
"""How far a correlation may be off, as it is in a file with few digits."""


def fold_input(
    weights: np.ndarray, bias: np.ndarray | float, mean: ArrayLike, cov: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and bias that make of a standard Gaussian what these make of N(`mean`, `cov`)."""
    size, mean, cov = len(weights), _real(mean, "mean"), _real(cov, "covariance")
    if mean.size not in (1, size):
        raise UserError(f"the input's mean has shape {mean.shape}: give one number, or {size}")
    if cov.size not in (1, size) and cov.squeeze().shape != (size, size):
        raise UserError(
            f"the input's covariance has shape {cov.shape}: "
            f"give one variance, {size} of them, or a {size} by {size} matrix"
        )
    full = cov.size > size
    variances = np.diag(cov.squeeze()) if full else cov.ravel()
    if variances.min() < 0:
        raise UserError(f"the input's covariance has the variance {variances.min():g}: none may be negative")
    deviations = np.sqrt(variances)
    folded = deviations[:, None] * weights
    if full:
        units = np.where(deviations > 0, deviations, deviations.max() or 1)
        folded = _root(cov.squeeze() / np.outer(units, units)) @ folded
    return folded, bias + np.broadcast_to(mean.ravel(), size) @ weights


def _root(correlation: np.ndarray) -> np.ndarray:
    """The symmetric one, which is unique and which a singular matrix has too."""
    if np.abs(correlation - correlation.T).max() > ROUNDING:
        raise UserError("the input's covariance is not symmetric: give the matrix itself, and not a factor")
    values, vectors = np.linalg.eigh((correlation + correlation.T) / 2)
    if values[0] < -ROUNDING * len(values) ** 0.5:
        raise UserError(
            f"the input's covariance is not positive semidefinite (its correlations have the eigenvalue "
            f"{values[0]:.2g}): check it, or save it with more digits"
        )
    values[values < 1e-12 * values[-1]] = 0
    return (vectors * np.sqrt(values)) @ vectors.T


def _real(given: ArrayLike, what: str) -> np.ndarray:
    array = np.asarray(given)
    if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise UserError(f"the input's {what} must hold finite real numbers")
    return array.astype(np.float64)
