"""A formula on vectors as three array calls: gather each monomial's factors, multiply them, and add up."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Monomial = tuple[int, ...]
"""The numbers of its factors, in rising order."""


class Polynomial:
    """What a formula gets in place of a vector, to find out what it computes."""

    def __init__(self, terms: Mapping[Monomial, float]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}

    def __add__(self, other: Polynomial | float) -> Polynomial:
        terms = defaultdict(float, self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] += factor
        return Polynomial(terms)

    def __mul__(self, other: Polynomial | float) -> Polynomial:
        terms: dict[Monomial, float] = defaultdict(float)
        for right, scale in _terms(other).items():
            for left, factor in self.terms.items():
                terms[tuple(sorted(left + right))] += factor * scale
        return Polynomial(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | float) -> Polynomial:
        return self + -other

    def __rsub__(self, other: float) -> Polynomial:
        return -self + other

    def __truediv__(self, other: float) -> Polynomial:
        return self * (1 / other)


def _terms(value: Polynomial | float) -> Mapping[Monomial, float]:
    return value.terms if isinstance(value, Polynomial) else {(): value}


@functools.lru_cache(maxsize=1024)
def expand(
    formula: Callable[..., Sequence[Any]], vectors: tuple[str, ...], others: tuple[tuple[str, Any], ...]
) -> tuple[list[list[int]], list[list[float]]]:
    """Each monomial's factors, and each result's multiples of the monomials.

    Factors count from 1, in the order of the arguments named in `vectors`. Factor 0 is the constant one.
    """
    variables = {name: Polynomial({(number,): 1.0}) for number, name in enumerate(vectors, 1)}
    results = [_terms(result) for result in formula(**variables, **dict(others))]
    monomials = list(dict.fromkeys(monomial for result in results for monomial in result)) or [()]
    degree = max(1, *map(len, monomials))
    factors = [[*monomial, *[0] * (degree - len(monomial))] for monomial in monomials]
    return factors, [[float(result.get(monomial, 0)) for monomial in monomials] for result in results]
