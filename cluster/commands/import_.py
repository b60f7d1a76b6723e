"""mlptruth import"""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from cluster.commands.options import Json, Scheduler, StorePath, Workers, print_json


def command(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A WhestBench data set, an .npz or a zarr export.")
    ],
    store: StorePath,
    split: Annotated[str | None, Option(metavar="NAME", help="Of a data set.  [default: all]")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Add truth from a WhestBench data set, an .npz or a zarr export to a store.

    It keeps its own sample count. Where it has no error bars, it gets those of plain sampling.
    """
    from cluster.reports.store import document_of
    from cluster.stores.importing import import_truth
    from truth.store.summary import summarise_some

    imported = import_truth(source, store, split=split, workers=workers, scheduler=scheduler, progress=True)
    rows = summarise_some(store, [(item.name, item.key) for item in imported])
    new = sum(item.new for item in imported)
    if json:
        print_json({"imported": new, "networks": rows})
    else:
        print(document_of(rows))
        old = len(imported) - new
        print(f"Imported {new} network(s)" + (f"; {old} were already there." if old else "."))
