"""mlptruth score"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cluster.commands.options import (
    Json,
    Scheduler,
    Workers,
    parse_count,
    parse_number,
    print_json,
    print_table,
)


def command(
    store: Annotated[
        str,
        Argument(metavar="STORE", help="A store, an .npz of truth, or `official` (1024x16)."),
    ],
    methods: Annotated[list[str], Argument(metavar="METHOD...", help="Names or paths, as above.")],
    flops: Annotated[
        str | None, Option(metavar="F", help="What a baseline spends at most.  [default: a tenth of B]")
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="B", help="[default: the official one for the shape]")
    ] = None,
    repeats: Annotated[str, Option(metavar="R", help="Runs on each network, with different seeds.")] = "1",
    networks: Annotated[str | None, Option(metavar="N", help="Only the first N networks.")] = None,
    shape: Annotated[str | None, Option(metavar="WIDTHxDEPTH", help="Only networks of this shape.")] = None,
    time_limit: Annotated[
        str | None, Option(metavar="SECONDS", help="For one run.  [default: 60, or 120 at 1024x16]")
    ] = None,
    per_layer: Annotated[bool, Option("--per-layer", help="Also print each layer's MSE.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a page with plots.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Score methods against the truth, and say which differences are significant.

    A method is a baseline (iid, antithetic, whitened, lattice, sobol, frames, kerdock, best-sampler; iid@1e10
    sets its spend), an engine preset (such as default), the OUT of mlptruth train, a WhestBench estimator's
    file or folder, or an .npz of predictions.
    """
    from cluster.reports import page, score_tables
    from cluster.scoring import score

    if report:
        page.check_destination(report)
    scores = score(
        store,
        methods,
        flops=None if flops is None else parse_count(flops, "--flops"),
        budget=None if budget is None else parse_count(budget, "--budget"),
        repeats=parse_count(repeats, "--repeats"),
        networks=None if networks is None else parse_count(networks, "--networks"),
        shape=shape,
        time_limit=None if time_limit is None else float(parse_number(time_limit, "--time-limit")),
        states=report is not None,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    if json:
        print_json(scores.as_json())
    else:
        print(score_tables.summary(scores))
        tables = [score_tables.methods_table(scores), score_tables.pairs_table(scores)]
        for table in tables + [score_tables.layers_table(scores)] * per_layer:
            if table.rows:
                print()
                print_table(table.header, table.rows)
        for note in scores.notes():
            print(f"\n{note}")
    if report:
        from cluster.reports.scores import score_page

        page.write(report, score_page(scores))
