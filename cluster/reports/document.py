"""A result as a document, which a terminal shows as text and `page` shows as HTML.

>>> table = Table(["method", "MSE"], [["iid", "1e-5"]])
>>> print(Document("Scores", "One network.", [Section("Methods", [table])], ["It is noisy."]))
One network.
<BLANKLINE>
method  MSE
iid     1e-5
<BLANKLINE>
It is noisy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = 100
LONGEST_LABEL = 60


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    labels: int = 1
    """How many columns name a row."""

    def __str__(self) -> str:
        """Columns past `COLUMNS` go on in another block. No name is cut: a long one gets its own line."""
        columns = [_padded(column) for column in zip(self.header, *self.rows, strict=True)]
        labels = ["  ".join(cells) for cells in zip(*columns[: self.labels], strict=True)]
        labels = [label.rstrip() for label in labels]
        indent = max((len(label) for label in labels if len(label) <= LONGEST_LABEL), default=0)
        starts = [it.ljust(indent) if len(it) <= indent else f"{it}\n{'':{indent}}" for it in labels]
        blocks = [
            "\n".join("  ".join(cells).rstrip() for cells in zip(starts, *block, strict=True))
            for block in _fitting(columns[self.labels :], COLUMNS - indent)
        ]
        return f"{self.caption}\n" * bool(self.caption) + "\n\n".join(blocks)


@dataclass(frozen=True)
class Chart:
    """It is drawn only for a page."""

    draw: Callable[[], Figure]
    caption: str


@dataclass(frozen=True)
class Section:
    """Its title is shown only on a page. Without anything to show, it is left out."""

    title: str
    parts: Sequence[str | Table | Chart]
    page_only: bool = False

    @property
    def shown(self) -> list[str | Table | Chart]:
        return [part for part in self.parts if (part.rows if isinstance(part, Table) else part)]


@dataclass(frozen=True)
class Document:
    title: str
    summary: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    """What must not be missed: first on a page, and last on a terminal."""

    def __str__(self) -> str:
        parts = [part for section in self.sections if not section.page_only for part in section.shown]
        texts = [str(part) for part in parts if not isinstance(part, Chart)]
        return "\n\n".join(filter(None, [self.summary, *texts, *self.notes]))


def partial_mark(finished: int, unfinished: int) -> str:
    """What the summary of a stopped job begins with."""
    mark = f"PARTIAL: stopped after the first {finished} of {finished + unfinished} networks. "
    return mark if unfinished else ""


def cell(figure: object, spec: str) -> str:
    return "-" if figure is None else format(figure, spec)


def _padded(column: Sequence[str]) -> list[str]:
    width = max(map(len, column))
    return [text.ljust(width) for text in column]


def _fitting(columns: Sequence[list[str]], room: int) -> Iterator[list[list[str]]]:
    block: list[list[str]] = []
    for column in columns:
        if block and sum(2 + len(it[0]) for it in (*block, column)) > room:
            yield block
            block = []
        block.append(column)
    yield block
