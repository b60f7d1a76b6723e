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


def tap(step: Step, pre: Pre) -> Array:
    """A (neurons, len(TAPS)) array."""
    xp, width, layout = step.xp, len(pre.mean), pre.frame.layout
    inverse = inverse_root(xp, pre.variance)
    a = pre.mean * inverse
    known = {"a": a, "density": xp.exp(a * a * -0.5), "share": xp.normal_cdf(a), **pre.parts}
    known["variance"] = pre.variance * (width / (xp.sum(pre.variance) + 1e-30))
    known |= {name: value for name, value in (("k3", pre.k3), ("k4", pre.k4)) if value is not None}
    reads = {"rows": xp.indicator(width, layout.rows), "pairs": xp.indicator(width, layout.pairs)}
    columns = xp.pointwise_rows(_own_taps, inverse=inverse, **reads, **known).T

    inverse, probes = xp.part(inverse, layout.covered), columns[layout.covered, 1:5]
    cov = xp.scaled(pre.cov, inverse) * inverse
    matrices = [cov, energy := cov * cov, energy * cov]
    if pre.k21 is not None:
        k21 = xp.scaled(pre.k21, inverse * inverse, inverse)
        matrices += [k21, k21.T, cross := k21 * cov, cross.T, k21 * k21]
    absent = [probes * 0.0] * 5 if pre.k21 is None else []
    sums = xp.concatenate([*(matrix @ probes for matrix in matrices), *absent], 1)
    return xp.concatenate([columns, xp.padded(sums, layout.covered, width)], 1)


def _own_taps(
    a: Array,
    density: Array,
    share: Array,
    variance: Array,
    inverse: Array,
    rows: Array,
    pairs: Array,
    **terms: Array,
) -> list[Array]:
    """`OWN` and `PARTS`."""
    square = inverse * inverse
    third, fourth = square * inverse, square * square
    units = {"k3": third, "k4": fourth, "young": third, "old": third, "hub": fourth, "chain": fourth}
    units |= {"trace": inverse, "whole_trace": inverse}
    standardised = [terms.get(name, 0.0) * unit for name, unit in units.items()]
    return [a, density, a * density, a * a * density, share, variance, *standardised, rows + pairs]
