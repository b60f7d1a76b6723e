"""mlptruth inject"""

from __future__ import annotations

from functools import partial
from typing import Annotated

from typer import Option

from cluster.commands.options import (
    Json,
    Networks,
    Report,
    Scheduler,
    Shape,
    StorePath,
    Workers,
    optional_count,
    parse_layers,
    print_json,
    refuse,
)
from cluster.commands.output import Table, print_parts

COMPARED = "The engine's own values: the root mean square of their error, over that of the truth."


def command(
    store: StorePath,
    preset: Annotated[
        str, Option(metavar="P", help="An engine preset, or the OUT of mlptruth train.")
    ] = "default",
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
    networks: Networks = None,
    shape: Shape = None,
    report: Report = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Put true values into a preset, and see how much of its final error goes.

    Each network needs two replicates: one is injected, the other scores, and then they swap. Every
    --channels runs with every --layers. With neither, it makes a standard table of injections.
    """
    from analytic import Injection
    from analytic.experiments.oracles.results import Injections
    from cluster.reports import injection_tables, page
    from cluster.runtime.stopping import show_even_if_stopped
    from cluster.studies.inject import inject

    if layers and not channels:
        raise refuse("--layers says where the channels are injected: add --channels")
    if report:
        page.check_destination(report)
    windows = [None if text == "all" else parse_layers(text) for text in layers or ["all"]]
    job = partial(
        inject,
        store,
        preset,
        injections=[Injection(names, window) for names in channels or () for window in windows],
        compare=compare or report is not None,
        networks=optional_count(networks, "--networks"),
        shape=shape,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )

    def show(result: Injections) -> None:
        if json:
            print_json(result.as_json())
        else:
            parts: list[str | Table] = [
                injection_tables.summary(result),
                injection_tables.ratios_table(result),
            ]
            if compare:
                parts += [COMPARED, injection_tables.comparisons_table(result)]
            print_parts([*parts, *result.notes])
        if report:
            from cluster.reports.injections import injection_page

            page.write(report, injection_page(result))

    show_even_if_stopped(job, show)
