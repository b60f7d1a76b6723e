"""mlptruth inject"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from cluster.commands.options import (
    Json,
    Scheduler,
    StorePath,
    Workers,
    parse_count,
    parse_layers,
    print_json,
    print_table,
    refuse,
)


def command(
    store: StorePath,
    preset: Annotated[str, Option(metavar="P", help="An engine preset.")] = "default",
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
    networks: Annotated[str | None, Option(metavar="N", help="Only the first N networks.")] = None,
    shape: Annotated[str | None, Option(metavar="WIDTHxDEPTH", help="Only networks of this shape.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with plots.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Put true values into a preset, and see how much of its final error goes.

    Each network needs two replicates: one is injected, the other scores, and then they swap. Every
    --channels runs with every --layers. With neither, it makes a standard table of injections.
    """
    from analytic import Injection
    from cluster.injecting import inject
    from cluster.reports import injection_tables, page

    if layers and not channels:
        raise refuse("--layers says where the channels are injected: add --channels")
    if report:
        page.check_destination(report)
    windows = [None if text == "all" else parse_layers(text) for text in layers or ["all"]]
    result = inject(
        store,
        preset,
        injections=[Injection(names, window) for names in channels or () for window in windows],
        compare=compare or report is not None,
        networks=None if networks is None else parse_count(networks, "--networks"),
        shape=shape,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    if json:
        print_json(result.as_json())
    else:
        print(injection_tables.summary(result), end="\n\n")
        print_table(**vars(injection_tables.ratios_table(result)))
        if compare:
            print("\nThe engine's own values: the root mean square of their error, over that of the truth.\n")
            print_table(**vars(injection_tables.comparisons_table(result)))
        for note in result.notes:
            print(f"\n{note}")
    if report:
        from cluster.reports.injections import injection_page

        page.write(report, injection_page(result))
