"""Dimensionless numbers for each neuron, which heads and correctors learn from."""

from __future__ import annotations

from sampling.portable.namespace import Array

from .linear import inverse_root
from .state import Pre, Step

OWN = ("a", "density", "density_slope", "density_bend", "share", "variance", "k3", "k4")
"""a, exp(-a^2 / 2), a and a^2 times that, Phi(a), the variance over its mean, standardised k3 and k4."""
PARTS = ("young", "old", "hub", "chain", "trace", "whole_trace", "read")
"""Standardised terms of k3 and k4 (zero where a preset has none), and how many reads each neuron had."""
MATRICES = ("cov", "cov^2", "cov^3", "k21", "k21.T", "k21*cov", "(k21*cov).T", "k21^2")
PROBES = ("density", "density_slope", "density_bend", "share")
TAPS = (*OWN, *PARTS, *(f"{matrix} @ {probe}" for matrix in MATRICES for probe in PROBES))
"""The last ones sum a standardised slice over the other neurons, weighted by one of their own taps."""

_ORDERS = {"young": 3, "old": 3, "hub": 4, "chain": 4, "trace": 1, "whole_trace": 1}


def tap(step: Step, pre: Pre) -> Array:
    """A (neurons, len(TAPS)) array."""
    xp, width, layout, kept = step.xp, len(pre.mean), pre.frame.layout, pre.frame.layout.kept
    inverse, zeros = inverse_root(xp, pre.variance), xp.zeros(width)
    a, square = pre.mean * inverse, inverse * inverse
    powers = {1: inverse, 3: square * inverse, 4: square * square}
    density = xp.exp(a * a * -0.5)
    slope, relative = a * density, pre.variance * (width / (xp.sum(pre.variance) + 1e-30))
    own = [a, density, slope, a * slope, xp.normal_cdf(a), relative]
    own += [zeros if value is None else value * powers[order] for value, order in ((pre.k3, 3), (pre.k4, 4))]
    parts = {**pre.parts, "trace": pre.trace}
    for name, order in _ORDERS.items():
        part = parts.get(name)
        if part is not None and len(part) < width:
            part = xp.add_into(xp.zeros(width), layout.pairs if name == "chain" else layout.rows, part)
        own.append(zeros if part is None else part * powers[order])
    own.append(xp.add_into(xp.add_into(xp.zeros(width), layout.rows, 1.0), layout.pairs, 1.0))
    columns = xp.stack(own, 1)

    inverse, probes = inverse[:kept], columns[:kept, 1:5]
    cov = inverse[:, None] * pre.cov * inverse
    k21 = cov * 0.0 if pre.k21 is None else square[:kept, None] * pre.k21 * inverse
    energy, cross = cov * cov, k21 * cov
    matrices = (cov, energy, energy * cov, k21, k21.T, cross, cross.T, k21 * k21)
    sums = xp.concatenate([matrix @ probes for matrix in matrices], 1)
    sums = sums if kept == width else xp.concatenate([sums, xp.zeros(width - kept, sums.shape[1])])
    return xp.concatenate([columns, sums], 1)
