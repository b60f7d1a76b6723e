"""Loops over networks take a `mapper`, through which a caller can put them on a cluster."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

Map = Callable[[Callable[[Any], Any], Iterable[Any], int], Iterator[Any]]
"""Like `map`, and it is also told the number of items."""


def serially(function: Callable[[Any], Any], items: Iterable[Any], count: int) -> Iterator[Any]:
    return map(function, items)


def in_threads(threads: int, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, for work that waits. It runs only a little ahead of the results that are taken."""
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Result]] = deque()
        try:
            for item in items:
                ahead.append(pool.submit(function, item))
                if len(ahead) > 2 * threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
