"""Tables and paragraphs on a terminal."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]

    def __str__(self) -> str:
        """Plain aligned columns that never wrap or cut a name, whatever the terminal's width."""
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (self.header, *self.rows))


def print_parts(parts: Iterable[str | Table]) -> None:
    """With a blank line between them, and without tables that are empty."""
    print(*(part for part in parts if isinstance(part, str) or part.rows), sep="\n\n")
