"""mlptruth train"""

from __future__ import annotations

import shlex
from typing import Annotated

from typer import Argument, Context, Option

from cluster.commands import learning
from cluster.commands.options import Json, Networks, Only, Scheduler, Shape, Workers, parse_count, print_json


def command(
    context: Context,
    store: learning.Labels,
    out: Annotated[
        str, Argument(metavar="OUT", help="A folder for the weights, the curves and the checkpoints.")
    ],
    preset: learning.Preset = "default",
    hidden: learning.Hidden = "32",
    epochs: learning.Epochs = "60",
    learning_rate: learning.LearningRate = "2e-3",
    batch: learning.Batch = "1",
    patience: learning.Patience = "12",
    ensemble: Annotated[str, Option(metavar="N", help="Teachers to distil into one student.")] = "4",
    without: Annotated[
        str, Option(metavar="PARTS", help="Of own, structure, neighbourhood, messages, carry, memory.")
    ] = "",
    start_from: Annotated[
        str | None, Option(metavar="OUT", help="Tune an earlier corrector, which may be for another shape.")
    ] = None,
    seed: learning.Seed = 0,
    test_on: learning.TestOn = None,
    shape: Shape = None,
    only: Only = None,
    networks: Networks = None,
    cache: learning.Cache = None,
    device: learning.Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Train a corrector for an engine on a store's networks. OUT is then a method for score and package.

    The same command again goes on from the last epoch that was finished.
    """
    from cluster.reports.training import train, training_document

    recipe, options = learning.parsed(context.params)
    teachers = parse_count(ensemble, "--ensemble")
    result = train(store, out, recipe, ensemble=teachers, start_from=start_from, **options)
    if json:
        print_json(result.as_json())
        return
    print(training_document(result))
    print(f"\nWrote {result.weights}, and its curves in {result.folder / 'report.html'}.")
    print("Score it on other networks with:")
    print(f"  mlptruth score STORE {shlex.quote(preset)} {shlex.quote(str(result.weights))}")
    print(f"Make it a submission with:\n  mlptruth package {shlex.quote(str(out))} submission.tar.gz")
