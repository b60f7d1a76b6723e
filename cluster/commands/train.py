"""mlptruth train"""

from __future__ import annotations

import shlex
from typing import Annotated

from typer import Argument, Option

from cluster.commands import learning
from cluster.commands.options import (
    Json,
    Networks,
    Scheduler,
    Shape,
    Workers,
    optional_count,
    parse_count,
    print_json,
)
from cluster.commands.output import print_parts


def command(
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
    networks: Networks = None,
    cache: learning.Cache = None,
    device: learning.Device = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Train a corrector for the engine on a store's networks. OUT is then a method for score and package.

    The same command again goes on from the last epoch that was finished.
    """
    from cluster.learning.training import train
    from cluster.reports import training as report

    result = train(
        store,
        out,
        learning.recipe_of(hidden, epochs, learning_rate, batch, patience, seed, without),
        preset=preset,
        ensemble=parse_count(ensemble, "--ensemble"),
        start_from=start_from,
        test_on=test_on,
        shape=shape,
        networks=optional_count(networks, "--networks"),
        cache=cache,
        device=device,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    if json:
        print_json(result.as_json())
        return
    print_parts([report.summary(result.material), report.training_table(result), *result.notes()])
    print(f"\nWrote {result.weights}, with curves in report.html. Score it on other networks with:")
    print(f"  mlptruth score STORE {preset} {shlex.quote(str(result.weights))}")
