"""The options that `train` and `sweep` share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cluster.commands.options import optional_count, parse_count, parse_number

if TYPE_CHECKING:
    from analytic.training.recipe import Recipe

Labels = Annotated[str, Argument(metavar="STORE", help="A store, or an .npz of truth.")]
Preset = Annotated[
    str,
    Option("--engine", "--preset", metavar="ENGINE", help="A preset, or your estimator's file or folder."),
]
Hidden = Annotated[str, Option(metavar="N", help="The size of the GRU's state.")]
Epochs = Annotated[str, Option(metavar="N", help="The most passes over the training networks.")]
LearningRate = Annotated[str, Option(metavar="X", help="Adam's step size.")]
Batch = Annotated[str, Option(metavar="N", help="Networks in a step.")]
Patience = Annotated[str, Option(metavar="N", help="Stop after this many epochs without a gain.")]
Seed = Annotated[int, Option(metavar="S", help="Of the first run; the others count up from it.")]
TestOn = Annotated[
    str | None, Option(metavar="STORE", help="Report on these networks.  [default: an eighth of the store's]")
]
Cache = Annotated[
    str | None, Option(metavar="DIR", help="For the engine's features; runs can share it.  [default: inside]")
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="For the engine and the training.")]


def parsed(typed: dict[str, Any]) -> tuple[Recipe, dict[str, Any]]:
    """The recipe, and the keywords that the two jobs share, from all of a command's values."""
    from analytic import Recipe
    from cluster.learning.folder import Options

    counts = {
        name: parse_count(typed[name], f"--{name}") for name in ("hidden", "epochs", "batch", "patience")
    }
    rate = float(parse_number(typed["learning_rate"], "--learning-rate"))
    without = tuple(sorted(set(typed.get("without", "").replace(",", " ").split())))
    shared = {name: value for name, value in typed.items() if name in Options.__optional_keys__}
    shared |= {"networks": optional_count(typed["networks"], "--networks"), "progress": True}
    shared["only"] = typed["only"] or ()
    return Recipe(**counts, learning_rate=rate, without=without, seed=typed["seed"]), shared
