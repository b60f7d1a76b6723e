"""mlptruth sweep"""

from __future__ import annotations

from typing import Annotated

from typer import Context, Option

from cluster.commands import learning
from cluster.commands.options import (
    Json,
    Networks,
    Only,
    Scheduler,
    Shape,
    Workers,
    parse_count,
    parse_number,
    print_json,
)
from sampling.errors import UserError


def command(
    context: Context,
    store: learning.Labels,
    out: Annotated[
        str | None, Option(metavar="DIR", help="For the gate and the results.  [default: NAME.sweep]")
    ] = None,
    vary: Annotated[
        list[str] | None,
        Option(metavar="AXIS=X,Y", help="Values of hidden, epochs, learning-rate or networks to try."),
    ] = None,
    minimum: Annotated[float, Option(metavar="SHARE", help="A gain up to this is always saturation.")] = 0.01,
    margin: Annotated[float, Option(metavar="SHARE", help="Only a gain past this can reject it.")] = 0.02,
    ablate: Annotated[
        bool, Option("--ablate", help="Also retrain without each part, on three seeds.")
    ] = False,
    preset: learning.Preset = "default",
    hidden: learning.Hidden = "32",
    epochs: learning.Epochs = "60",
    learning_rate: learning.LearningRate = "2e-3",
    batch: learning.Batch = "1",
    patience: learning.Patience = "12",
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
    """Retrain the corrector with one change at a time, and say whether to add capacity or data.

    The baseline runs on three seeds. The gate is written to disk before the first run, and the same
    command again goes on where it stopped.
    """
    from analytic import Gate
    from cluster.reports.training import sweep, sweep_document

    baseline, options = learning.parsed(context.params)
    gate, values = Gate(minimum, margin), _values(vary or [])
    result = sweep(store, out, baseline, gate=gate, vary=values, ablate=ablate, **options)
    if json:
        print_json(result.as_json())
        return
    print(sweep_document(result))
    print(f"\nThe gate, the figures and the learning curves are in {result.folder}.")


def _values(options: list[str]) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    for option in options:
        name, equals, listed = option.partition("=")
        if not equals:
            raise UserError(f"--vary {option!r} names no values: write it like hidden=16,64")
        axis = name.strip().replace("-", "_")
        parse = parse_number if axis == "learning_rate" else parse_count
        values.setdefault(axis, []).extend(float(parse(x, f"--vary {name}")) for x in listed.split(",") if x)
    return values
