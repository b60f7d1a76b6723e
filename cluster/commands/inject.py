"""mlptruth inject"""

from __future__ import annotations

from functools import partial
from typing import Annotated

from typer import Option

from cluster.commands.options import (
    Engine,
    Json,
    Networks,
    Only,
    Report,
    Save,
    Scheduler,
    Shape,
    StorePath,
    Workers,
    optional_count,
    parse_layers,
)
from cluster.commands.output import present
from sampling.errors import UserError


def command(
    store: StorePath,
    preset: Engine = "default",
    channels: Annotated[
        list[str] | None,
        Option(
            metavar="variance,k3,k4", help="Of mean, variance, k3, k4, cov, k21, k31 and k22. Repeatable."
        ),
    ] = None,
    layers: Annotated[list[str] | None, Option(metavar="8-15", help="Repeatable.  [default: all]")] = None,
    compare: Annotated[
        bool, Option("--compare", help="Also set the engine's own values against the truth, by layer.")
    ] = False,
    independent: Annotated[
        bool, Option("--independent", help="Take imports as replicates: they share no samples with others.")
    ] = False,
    networks: Networks = None,
    shape: Shape = None,
    only: Only = None,
    save: Save = None,
    report: Report = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Put true values into an engine, and see how much of its final error goes.

    Each network needs two replicates: one is injected, the other scores, and then they swap. Every
    --channels runs with every --layers. With neither, it makes a standard table of injections.
    """
    from analytic import Injection
    from cluster.reports.injections import document_of
    from cluster.studies.inject import inject

    if layers and not channels:
        raise UserError("--layers says where the channels are injected: add --channels")
    windows = [None if text == "all" else parse_layers(text) for text in layers or ["all"]]
    job = partial(
        inject,
        store,
        preset,
        injections=[Injection(names, window) for names in channels or () for window in windows],
        compare=compare or report is not None,
        independent=independent,
        networks=optional_count(networks, "--networks"),
        shape=shape,
        only=only or (),
        save=save,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    present(job, partial(document_of, compare=compare), json, report)
