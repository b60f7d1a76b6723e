"""mlptruth budget"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cluster.commands.networks import (
    Activation,
    InputCov,
    InputMean,
    Layout,
    NetworkChoice,
    Output,
    Seeds,
    SeedsFile,
    Weights,
)
from cluster.commands.options import Engine, Json, Report, Save, Scheduler, Workers, parse_layers
from cluster.commands.output import present
from cluster.counts import parse_count, parse_number
from sampling.errors import UserError

if TYPE_CHECKING:
    from analytic.experiments.budgets.kinds import Experiment

DEFAULT_NETWORKS, DEFAULT_WIDTH = "4", "256"
FIELDS = {
    "noise": {"channels": "channels", "sigma": "sigmas", "age": "age"},
    "window": {"channels": "channels", "sigma": "sigma", "layers": "windows", "age": "age"},
    "truncation": {"rank": "ranks", "layers": "layers", "age": "age"},
    "closure": {"age": "ages"},
}
"""For each experiment, its options and the fields that they set."""
PARSERS: dict[str, Callable[[Any], Any]] = {
    "channels": lambda text: text.split(","),
    "sigma": lambda text: float(parse_number(text, "--sigma")),
    "sigmas": lambda text: [float(parse_number(part, "--sigma")) for part in text.split(",")],
    "layers": lambda texts: parse_layers(",".join(texts)),
    "windows": lambda texts: [parse_layers(text) for text in texts],
    "ranks": lambda text: [parse_count(part, "--rank") for part in text.split(",")],
    "age": lambda text: parse_count(text, "--age"),
    "ages": lambda text: [parse_count(part, "--age") for part in text.split(",")],
}


def command(
    experiment: Annotated[str, Argument(metavar="noise|window|truncation|closure")],
    preset: Engine = "default",
    seeds: Seeds = None,
    seeds_file: SeedsFile = None,
    networks: Annotated[
        str | None, Option(metavar="COUNT", help="The seeds 0 to COUNT - 1.  [default: 4]")
    ] = None,
    weights: Weights = None,
    layout: Layout = None,
    width: Annotated[str | None, Option(metavar="N", help="Of seeded networks.  [default: 256]")] = None,
    depth: Annotated[str | None, Option(metavar="N", help="Of seeded networks.  [default: 16]")] = None,
    activation: Activation = None,
    output: Output = None,
    input_mean: InputMean = None,
    input_cov: InputCov = None,
    channels: Annotated[
        str | None, Option(metavar="k3,k21", help="noise, window: what gets the noise.")
    ] = None,
    sigma: Annotated[str | None, Option(metavar="S,...", help="noise: its sizes. window: one size.")] = None,
    layers: Annotated[
        list[str] | None, Option(metavar="8-15", help="window: a window; repeat it. truncation: the gate.")
    ] = None,
    rank: Annotated[str | None, Option(metavar="R,...", help="truncation: the ranks to keep.")] = None,
    age: Annotated[
        str | None,
        Option(metavar="A", help="The youngest source disturbed (2). closure: the oldest kept (1,2,4)."),
    ] = None,
    seed: Annotated[int, Option(metavar="K", help="Of the noise.")] = 0,
    precision: Annotated[str, Option(metavar="float32|float64", help="Of the engine.")] = "float32",
    save: Save = None,
    report: Report = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Disturb an engine's state, and see how far its final means move. It needs no store.

    noise: random error of several sizes, and the power law that fits. window: the same error in one window
    of layers at a time. truncation: old sources read at low rank, in early layers or in all. closure: old
    sources folded into their slices.
    """
    from cluster.reports.budgets import document_of
    from cluster.studies.budget import budget

    chosen = _experiment(
        experiment, {"channels": channels, "sigma": sigma, "layers": layers, "rank": rank, "age": age}
    )
    if not weights:
        width = DEFAULT_WIDTH if width is None else width
        networks = DEFAULT_NETWORKS if (seeds, seeds_file, networks) == (None, None, None) else networks
    choice = NetworkChoice(
        seeds,
        seeds_file,
        networks,
        weights,
        None,
        width,
        depth,
        layout,
        None,
        None,
        activation,
        output,
        input_mean,
        input_cov,
    )
    job = partial(
        budget,
        chosen,
        choice.networks() or (),
        preset,
        seed=seed,
        precision=precision,
        save=save,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    present(job, document_of, json, report)


def _experiment(name: str, typed: dict[str, Any]) -> Experiment:
    """An option that the experiment does not take is refused, never dropped."""
    from analytic import ClosureBudget, NoiseBudget, TruncationBudget, WindowBudget

    if name not in FIELDS:
        raise UserError(f"there is no experiment {name!r}: use one of {', '.join(FIELDS)}")
    fields, given = FIELDS[name], {option: text for option, text in typed.items() if text is not None}
    if unused := given.keys() - fields.keys():
        raise UserError(f"--{min(unused)} has no effect on {name}, which takes --{', --'.join(fields)}")
    kind = next(it for it in (NoiseBudget, WindowBudget, TruncationBudget, ClosureBudget) if it.name == name)
    return kind(**{fields[option]: PARSERS[fields[option]](text) for option, text in given.items()})
