"""mlptruth fit"""

from __future__ import annotations

import shlex
from typing import Annotated

from typer import Argument, Option

from cluster.commands.options import Json, Only, optional_count, optional_number, parse_count, print_json


def command(
    *,
    stores: Annotated[
        list[str] | None, Argument(metavar="STORE", help="Stores, or .npz files of truth.")
    ] = None,
    out: Annotated[str, Argument(metavar="OUT", help="A new JSON file.")],
    only: Only = None,
    fresh: Annotated[
        str | None, Option(metavar="WIDTHxDEPTH", help="In place of stores: draw and bake as it goes.")
    ] = None,
    samples: Annotated[
        str | None, Option(metavar="N", help="For each fresh label.  [default: twice the width squared]")
    ] = None,
    preset: Annotated[str, Option(metavar="default|accurate", help="The preset to fit.")] = "default",
    steps: Annotated[str, Option(metavar="N", help="Gradient steps.")] = "200",
    batch: Annotated[str, Option(metavar="N", help="Networks in each step.")] = "1",
    minutes: Annotated[
        str | None, Option(metavar="M", help="Stop after so long; the same command goes on.")
    ] = None,
    head: Annotated[bool, Option("--head", help="Also train a small network inside the loop.")] = False,
    start_from: Annotated[
        str | None, Option(metavar="FILE", help="Go on from an earlier fit.  [default: the shipped one]")
    ] = None,
    seed: Annotated[int, Option(metavar="S", min=0, max=2**32 - 1, help="Of the head and the order.")] = 0,
    device: Annotated[str, Option(metavar="auto|cpu|cuda", help="For gradients and labels.")] = "auto",
    workers: Annotated[int, Option(metavar="N", help="Processes that share a batch, and a card.")] = 1,
    json: Json = False,
) -> None:
    """Fit the engine's own constants by gradient, and report on networks that are held out."""
    from cluster.learning.fitting import fit

    result = fit(
        stores or [],
        out,
        preset,
        parse_count(steps, "--steps"),
        head,
        start_from,
        seed,
        device,
        progress=True,
        only=only or (),
        fresh=fresh,
        samples=optional_count(samples, "--samples"),
        batch=parse_count(batch, "--batch"),
        minutes=optional_number(minutes, "--minutes"),
        workers=workers,
    )
    if json:
        print_json(result.as_json())
        return
    print(f"Final MSE on the held-out networks, against the shipped {preset}: {result.ratio}")
    if result.steps_left:
        print(f"Stopped with {result.steps_left:,} step(s) left. The same command goes on.")
    print(f"Wrote {result.file}. Score it on other networks with:")
    print(f"  mlptruth score STORE {preset} {shlex.quote(str(result.file))}")
