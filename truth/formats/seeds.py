"""Seeds as people save them: JSON or JSON Lines, one to a line, or a column of a table."""

from __future__ import annotations

import csv
import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from sampling.errors import UserError

MAX_BYTES = 2**27
WHOLE = re.compile(r"\+?(\d{1,30})(?:[.,]00?)?", re.ASCII)
GROUPED = re.compile(r"[1-9]\d{0,2}([,_' \u00a0\u202f\u2019])\d{3}(\1\d{3})*", re.ASCII)
SCIENTIFIC = re.compile(r"\d{1,30}([.,]\d{0,30})?e\+?\d{1,3}", re.IGNORECASE | re.ASCII)
HEADERS = (r"mlp.?seeds?", r"seeds?", r"(.{0,20}[^a-z])?seeds?([^a-z].{0,20})?")
"""The names of a column of seeds, the surest first."""
ROUNDED = "a spreadsheet has rounded it, and so names another network; save the original seeds as text"
NUMERIC = re.compile(r"""[='"]*[+-]?\d[\d\s.,_'+e"]*$""", re.IGNORECASE)
COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")
"""But not a spreadsheet's error, such as #REF!."""
NOT_SPACE = re.compile(r"\S")
TITLE_LINES = 50


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]


def parse_seed(text: str) -> int:
    plain = text.strip().lstrip("='").strip('"')  # the ways to make a spreadsheet keep it as text
    if SCIENTIFIC.fullmatch(plain):
        value = Decimal(plain.replace(",", "."))
        if value.adjusted() >= len(value.as_tuple().digits) or (value > 2**53 and float(value) == value):
            raise UserError(f"seed {plain} has lost digits: {ROUNDED}")
        plain = str(int(value)) if value == int(value) else plain  # as numpy.savetxt writes small seeds
    if grouped := GROUPED.fullmatch(plain):
        return int(plain.replace(grouped[1], ""))
    if whole := WHOLE.fullmatch(plain):
        return int(whole[1])
    raise UserError(f"{text[:40]!r} is not a seed: write a whole number from 0, with all its digits")


def read_seeds(path: str | os.PathLike[str]) -> list[int]:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the path") from None
    try:
        if "\0" in text or len(text) == MAX_BYTES:
            raise UserError("it is not a short UTF-8 text: save the seeds as CSV UTF-8, text or JSON")
        seeds = _from_json(text) if text.lstrip().startswith(("[", "{")) else _from_table(text)
        if not seeds:
            raise UserError("it holds no seeds: give at least one")
        _check_digits(seeds)
    except (UserError, csv.Error) as error:
        raise UserError(f"cannot use {path}: {error}") from None
    return seeds


def _check_digits(seeds: list[int]) -> None:
    """Rounded seeds may be written out in full, ending in zeros. Chance does that once in 1,000 files."""
    long = [seed for seed in seeds if seed > 2**53]
    odds = sum(math.log10(math.ulp(seed)) for seed in long)
    if odds > 3 and all(Decimal(repr(float(seed))) == seed for seed in long):
        raise UserError(
            f"seed {long[0]} ends in zeros for lost digits: {ROUNDED} (if it is right, use --seeds)"
        )


def _column(names: list[str]) -> int | None:
    for header in HEADERS:
        found = [index for index, name in enumerate(names) if re.fullmatch(header, name, re.IGNORECASE)]
        if len(found) > 1:
            raise UserError(f"{names[found[0]]!r} and {names[found[1]]!r} may both be the seeds: keep one")
        if found:
            return found[0]
    return None


def _from_json(text: str) -> list[int]:
    def seeds_in(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if (column := _column(list(value))) is None:
            raise UserError('it has no key for the seeds: give a list, or name it "seeds"')
        return list(value.values())[column]

    try:
        documents = list(_documents(text))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"it is not valid JSON ({error}): write it like [7, 8]") from None
    if len(documents) > 1 and not all(isinstance(document, dict) for document in documents):
        raise UserError('its lines may be rows of a table: write one list, or each line like {"seed": 7}')
    listed = map(seeds_in, documents)
    items = (item for it in listed for item in (it if isinstance(it, list) else [it]))
    return [parse_seed(str(seeds_in(item))) for item in items]


def _documents(text: str) -> Iterator[Any]:
    """One JSON value, or one after another as in JSON Lines. Numbers stay text, with all their digits."""
    decoder, end = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_unique), 0
    while start := NOT_SPACE.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(merged := dict(pairs)) < len(pairs):
        raise UserError("a key appears twice in one object: keep one")
    return merged


def _from_table(text: str) -> list[int]:
    lines = [line.partition(" # ")[0].strip(" ") for line in text.split("\n")]
    numeric = [re.sub(r'"[^"]*"', "", line) for line in lines if re.search(r"\d", line)]
    delimiter = next(
        (mark for mark in "\t;,|" if 2 * sum(mark in line for line in numeric) > len(numeric)), " "
    )
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [_Row(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    seeds: list[int] = []
    for row in _seed_cells(rows, delimiter):
        try:
            seeds += map(parse_seed, row.cells)
        except UserError as error:
            raise UserError(f"on line {row.line}, {error}") from None
    return seeds


def _seed_cells(rows: list[_Row], delimiter: str) -> list[_Row]:
    """The column under a header that names seeds, or else the one column or row below any titles."""
    titles = list(takewhile(lambda row: not _has_number(row, delimiter), rows[:TITLE_LINES]))
    data = [row for row in rows if not COMMENT.match(row.cells[0])]
    for header in reversed(titles):
        below = [row for row in data if row.line > header.line]
        if not below or (column := _column(header.cells)) is None:
            continue
        columns = len(header.cells)
        if columns > 1 and (delimiter != " " or columns == len(below[0].cells)):
            return [_cell(row, column, columns) for row in below]
        return _only_column(below, delimiter)
    if titles and delimiter != " " and sum(map(bool, titles[-1].cells)) > 1:
        raise UserError(f"no column of line {titles[-1].line} is named seed: give the seeds that header")
    below = list(dropwhile(lambda row: row in titles and row.cells[0][:1].isalpha(), data))
    return _only_column(below or data, delimiter)


def _has_number(row: _Row, delimiter: str) -> bool:
    """Among words, only a number at the start counts, since a title may hold one."""
    cells = row.cells[:1] if delimiter == " " else row.cells
    return not COMMENT.match(row.cells[0]) and any(map(NUMERIC.match, cells))


def _cell(row: _Row, column: int, columns: int) -> _Row:
    if any(row.cells[columns:]):
        raise UserError(f"line {row.line} has more cells than the header: quote or remove them")
    if row.cells[0].lower().rstrip(":") in ("total", "sum", "mean", "average"):
        raise UserError(f"line {row.line} is a {row.cells[0]} and not a network: remove it")
    return _Row(row.line, row.cells[column : column + 1] or [""])


def _only_column(rows: list[_Row], delimiter: str) -> list[_Row]:
    rows = [_Row(row.line, list(filter(None, row.cells))) for row in rows]
    for row in (row for row in rows if len(row.cells) > 1):
        whole = delimiter.join(row.cells)
        if SCIENTIFIC.fullmatch(whole):
            raise UserError(f"seed {whole} on line {row.line} has lost digits: {ROUNDED}")
        if GROUPED.fullmatch(whole) and (len(row.cells[0]) < 3 or "0" in {cell[0] for cell in row.cells}):
            raise UserError(f"line {row.line}, {whole!r}, may be one seed or several: give each its own line")
        if len(rows) > 1 and any(map(NUMERIC.match, row.cells)):
            raise UserError(f"line {row.line} has several columns: put the header `seed` above the seeds")
    return rows
