"""Loops over networks take a `mapper`, through which a caller can put them on a cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

Map = Callable[[Callable[[Any], Any], Iterable[Any], int], Iterator[Any]]
"""Like `map`, and it is also told the number of items."""


def serially(function: Callable[[Any], Any], items: Iterable[Any], count: int) -> Iterator[Any]:
    return map(function, items)
