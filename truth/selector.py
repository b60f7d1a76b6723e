"""Which of a store's networks a job is about. Every job that takes some of them chooses here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from sampling.errors import UserError
from truth.reader import References
from truth.store.patterns import matches, no_such_name, patterns

Found = TypeVar("Found")


def shape_name(sizes: Sequence[int]) -> str:
    return f"{max(sizes[1:])}x{len(sizes) - 1}"


@dataclass(frozen=True)
class Selector:
    """The `first` networks that have this `shape`, and a name that matches a pattern in `only`.

    >>> Selector(shape="8x2", only=["*-7"]).admits("8x2-7", (8, 8, 8))
    True
    """

    first: int | None = None
    shape: str | None = None
    only: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.first is not None and not 0 < self.first <= 10**18:
            raise UserError(f"--networks {self.first:g} is out of range: use a positive number up to 1e+18")

    def admits(self, name: str, sizes: Sequence[int]) -> bool:
        return matches(name, self.only) and self.shape in (None, shape_name(sizes))

    def take(self, admitted: Iterable[Found], location: object) -> list[Found]:
        """The first of those that it admits. With none, it refuses `location`."""
        if taken := list(islice(admitted, self.first)):
            return taken
        of_shape = f" of shape {self.shape}" if self.shape else ""
        named = f" named like {' or '.join(patterns(self.only))}" if self.only else ""
        raise UserError(
            f"{location} has no truth for any network{of_shape}{named}: see mlptruth info, or bake some"
        )

    def read(self, references: References, read: Callable[[str], Found | None]) -> list[Found]:
        """``read(name)`` of each chosen network, in the store's order. Without truth, it gives None."""
        store = references.store
        names = [name for name in store.names() if matches(name, self.only)]
        for pattern in patterns(self.only):
            if not any(matches(name, pattern) and name in references for name in names):
                raise no_such_name(pattern, list(islice(references, 1)), "network with truth")

        def admitted(name: str) -> Found | None:
            if self.shape and not (name in references and self.admits(name, store.record(name)["sizes"])):
                return None
            return read(name)

        return self.take(filter(None, store.each(admitted, names)), store.storage.location)
