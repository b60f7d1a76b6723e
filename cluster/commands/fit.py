"""mlptruth fit"""

from __future__ import annotations

import shlex
from typing import Annotated

from typer import Argument, Option

from cluster.commands.options import Json, parse_count, print_json


def command(
    stores: Annotated[list[str], Argument(metavar="STORE...", help="Stores, or .npz files of truth.")],
    out: Annotated[str, Argument(metavar="OUT", help="A new JSON file.")],
    preset: Annotated[str, Option(metavar="default|accurate", help="The preset to fit.")] = "default",
    steps: Annotated[str, Option(metavar="N", help="Gradient steps, of one network each.")] = "200",
    head: Annotated[bool, Option("--head", help="Also train a small network inside the loop.")] = False,
    start_from: Annotated[
        str | None, Option(metavar="FILE", help="Go on from an earlier fit.  [default: the shipped one]")
    ] = None,
    seed: Annotated[int, Option(metavar="S", min=0, max=2**32 - 1, help="Of the head and the order.")] = 0,
    device: Annotated[str, Option(metavar="auto|cpu|cuda", help="For the gradients.")] = "auto",
    json: Json = False,
) -> None:
    """Fit the engine's own constants by gradient, and report on every eighth network, which is held out."""
    from cluster.learning.fitting import fit

    result = fit(
        stores, out, preset, parse_count(steps, "--steps"), head, start_from, seed, device, progress=True
    )
    if json:
        print_json(result.as_json())
        return
    print(f"Final MSE on the held-out networks, against the shipped {preset}: {result.ratio}")
    print(f"Wrote {out}. Score it on other networks with:")
    print(f"  mlptruth score STORE {preset} {shlex.quote(out)}")
