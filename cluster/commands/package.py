"""mlptruth package"""

from __future__ import annotations

import shlex
from typing import Annotated

from typer import Argument, Option

from cluster.commands.options import Json, optional_count, print_json


def command(
    method: Annotated[str, Argument(metavar="METHOD", help="A baseline, a preset or train's OUT.")],
    out: Annotated[str, Argument(metavar="OUT", help="A new folder, or a .tar.gz to upload.")],
    flops: Annotated[
        str | None,
        Option(metavar="F", help="What a baseline spends at most.  [default: a tenth of the budget]"),
    ] = None,
    json: Json = False,
) -> None:
    """Make a WhestBench submission that needs only flopscope."""
    from cluster.estimators.packaging import package

    files = package(method, out, flops=optional_count(flops, "--flops"))
    if json:
        print_json({"method": method, "out": out, "files": files})
    elif out.endswith(".tar.gz"):
        print(f"Packed {len(files)} files into {out}.")
    else:
        entry = shlex.quote(f"{out.rstrip('/')}/estimator.py")
        print(f"Wrote {len(files)} files to {out}. Check them with: whest validate --estimator {entry}")
