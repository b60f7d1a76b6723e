"""mlptruth export"""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from typing import Annotated

from typer import Argument, Option

from cluster.commands.options import Json, Only, Scheduler, StorePath, Workers, print_json


def command(
    store: StorePath,
    out: Annotated[str, Argument(metavar="OUT", help="A new folder, or a new file for npz.")],
    format: Annotated[str, Option(metavar="whest|zarr|npz")],
    only: Only = None,
    variables: Annotated[
        str, Option(metavar="A,B|all", help="Besides the means.  [default: all for zarr, none for npz]")
    ] = "",
    split: Annotated[
        str | None, Option(metavar="NAME", help="For whest.  [default: as imported, or public]")
    ] = None,
    key: Annotated[
        str | None, Option("--spec", metavar="KEY", help="As info lists it.  [default: all, pooled]")
    ] = None,
    replicate: Annotated[int | None, Option(metavar="K", help="Only this replicate.")] = None,
    with_weights: Annotated[
        bool, Option("--with-weights", help="For zarr and npz: add your own networks' weights and biases.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Write a store as a WhestBench data set, as plain Zarr for xarray, or as an .npz."""
    import truth
    from cluster.runtime.executor import Executor

    exported = truth.export(
        truth.open(store, key=key, replicate=replicate),
        out,
        format,
        only=only or (),
        variables=variables.replace(",", " ").split(),
        split=split,
        with_weights=with_weights,
        mapper=partial(Executor(None, scheduler, workers, progress=True).map, title="export"),
    )
    if json:
        print_json({"out": out, "format": format, **asdict(exported)})
        return
    print(f"Exported {', '.join(exported.variables)} of {len(exported.names)} network(s) to {out}.")
    if exported.left_out and format != "whest":
        print(f"Left out {', '.join(exported.left_out)}: add them with --variables all.")
    if count := len(exported.without_weights):
        print(f"Left out the weights of {count} network(s) of your own: add them with --with-weights.")
