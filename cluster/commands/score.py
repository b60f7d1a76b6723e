"""mlptruth score"""

from __future__ import annotations

from functools import partial
from typing import Annotated

from typer import Argument, Option

from cluster.commands.options import (
    Json,
    Networks,
    Only,
    Report,
    Save,
    Scheduler,
    Shape,
    Workers,
    optional_count,
    optional_number,
)
from cluster.commands.output import present
from cluster.counts import parse_count


def command(
    store: Annotated[
        str,
        Argument(metavar="STORE", help="A store, an .npz of truth, or `official` (1024x16)."),
    ],
    methods: Annotated[list[str], Argument(metavar="METHOD", help="Names or paths, as above.")],
    flops: Annotated[
        str | None, Option(metavar="F", help="What a baseline spends at most.  [default: a tenth of B]")
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="B", help="An estimator's FLOPs.  [default: the official budget]")
    ] = None,
    repeats: Annotated[str, Option(metavar="R", help="Runs on each network, with different seeds.")] = "1",
    networks: Networks = None,
    shape: Shape = None,
    only: Only = None,
    by: Annotated[
        str | None, Option(metavar="width", help="Give each width's error, and the exponent of its fall.")
    ] = None,
    time_limit: Annotated[
        str | None, Option(metavar="SECONDS", help="For one run.  [default: 60, or 120 at 1024x16]")
    ] = None,
    per_layer: Annotated[bool, Option("--per-layer", help="Also print each layer's MSE.")] = False,
    save: Save = None,
    report: Report = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Score methods against the truth, and say which differences are significant.

    A method is a baseline (iid, antithetic, whitened, lattice, sobol, frames, kerdock, best-sampler; iid@1e10
    sets its spend), an engine preset (such as default), the OUT of mlptruth train, a WhestBench estimator's
    file, folder or .tar.gz (mine.py:NAME=0.5,1 sets a class attribute), an .npz of predictions, or the DIR of
    an earlier --save.
    """
    from cluster.reports.scores import document_of
    from cluster.studies.score import score

    job = partial(
        score,
        store,
        methods,
        flops=optional_count(flops, "--flops"),
        budget=optional_count(budget, "--budget"),
        repeats=parse_count(repeats, "--repeats"),
        networks=optional_count(networks, "--networks"),
        shape=shape,
        only=only or (),
        by=by,
        time_limit=optional_number(time_limit, "--time-limit"),
        states=report is not None,
        save=save,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    present(job, partial(document_of, per_layer=per_layer), json, report)
