"""Options that several commands share, and values as people type them."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

StorePath = Annotated[str, typer.Argument(metavar="STORE", help="A folder, or an s3:// or http:// address.")]
Workers = Annotated[
    int | None, typer.Option(help="Local workers; 1 is this process.  [default: one for each core]")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A running Dask scheduler to use instead.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Networks = Annotated[str | None, typer.Option(metavar="N", help="Only the first N networks.")]
Shape = Annotated[str | None, typer.Option(metavar="WIDTHxDEPTH", help="Only networks of this shape.")]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page with plots.")]

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.IGNORECASE | re.ASCII)
POWER = re.compile(r"(\d{1,6})(?:\^|\*\*)(-?\d{1,3})", re.ASCII)
THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+", re.ASCII)


def refuse(message: str) -> Exception:
    from sampling.errors import UserError  # importing numpy would slow --help

    return UserError(message)


def parse_number(text: str, option: str) -> Decimal:
    """A positive number such as ``1e9``, ``1_000_000``, ``1,000,000``, ``2^25`` or ``7.5e-11``."""
    plain = text.strip().replace("_", "")
    plain = plain.replace(",", "") if THOUSANDS.fullmatch(plain) else plain
    if power := POWER.fullmatch(plain):
        value = Decimal(power[1]) ** int(power[2]) if int(power[1]) else Decimal(0)
    elif NUMBER.fullmatch(plain):
        value = Decimal(plain)
    else:
        raise refuse(f"{option} {text!r} is not a number: write it like 1e9, 1_000_000 or 2^25")
    if not 1e-300 < value < 1e300:
        raise refuse(f"{option} must be a positive number of ordinary size, not {text}")
    return value


def parse_count(text: str, option: str) -> int:
    value = parse_number(text, option)
    if value != int(value):
        raise refuse(f"{option} must be a whole number, not {text}")
    return int(value)


def optional_count(text: str | None, option: str) -> int | None:
    return None if text is None else parse_count(text, option)


def parse_layers(text: str) -> tuple[int, ...]:
    """``8-15`` or ``0,4,12-15``: layers count from 0, and ranges include both ends."""
    layers: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", part, re.ASCII)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise refuse(f"--layers {text!r} is not a list of layers: write it like 15, 8-15 or 0,4,12-15")
        layers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(layers))


def print_json(figures: dict[str, Any]) -> None:
    print(json.dumps(figures, allow_nan=False))
