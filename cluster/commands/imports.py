"""mlptruth import"""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from cluster.commands.info import print_references, rows_of
from cluster.commands.options import Json, Scheduler, StorePath, Workers, print_json


def command(
    source: Annotated[str, Argument(metavar="SOURCE", help="A WhestBench data set's folder, or an .npz.")],
    store: StorePath,
    split: Annotated[str | None, Option(metavar="NAME", help="Of a data set.  [default: all]")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Add truth from a WhestBench data set or an .npz to a store.

    It keeps its own sample count. Where it has no error bars, it gets those of plain sampling.
    """
    from cluster.stores.importing import import_truth

    imported = import_truth(source, store, split=split, workers=workers, scheduler=scheduler, progress=True)
    rows, new = (
        rows_of(store, [(item.name, item.key) for item in imported]),
        sum(item.new for item in imported),
    )
    if json:
        print_json({"imported": new, "networks": rows})
    else:
        print_references(rows)
        print(
            f"Imported {new} network(s)"
            + (f"; {len(imported) - new} were already there." if new < len(imported) else ".")
        )
