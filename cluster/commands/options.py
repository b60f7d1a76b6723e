"""Options that several commands share, and values as people type them."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from cluster.counts import parse_count, parse_number
from sampling.errors import UserError

StorePath = Annotated[str, typer.Argument(metavar="STORE", help="A folder, or an s3:// or http:// address.")]
Workers = Annotated[
    int | None, typer.Option(help="Local workers; 1 is this process.  [default: one for each core]")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A running Dask scheduler to use instead.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Networks = Annotated[str | None, typer.Option(metavar="N", help="Only the first N networks.")]
Only = Annotated[
    list[str] | None, typer.Option(metavar="PATTERN", help="Networks named like '1024x16-*'.  [default: all]")
]
SpecKey = Annotated[
    str | None, typer.Option("--spec", metavar="KEY", help="Only this reference, as info lists it.")
]
Shape = Annotated[str | None, typer.Option(metavar="WIDTHxDEPTH", help="Only networks of this shape.")]
Engine = Annotated[
    str,
    typer.Option(
        "--engine",
        "--preset",
        metavar="ENGINE",
        help="A preset, your estimator's file or folder, or train's OUT.",
    ),
]
Save = Annotated[
    str | None, typer.Option(metavar="DIR", help="Keep each result there. The same command then resumes.")
]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page with plots.")]


def optional_count(text: str | None, option: str) -> int | None:
    return None if text is None else parse_count(text, option)


def optional_number(text: str | None, option: str) -> float | None:
    return None if text is None else float(parse_number(text, option))


def parse_layers(text: str) -> tuple[int, ...]:
    """``8-15`` or ``0,4,12-15``: layers count from 0, and ranges include both ends."""
    layers: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", part, re.ASCII)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise UserError(f"--layers {text!r} is not a list of layers: write it like 15, 8-15 or 0,4,12-15")
        layers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(layers))


def print_json(figures: dict[str, Any]) -> None:
    print(json.dumps(figures, allow_nan=False))
