"""The options that `train` and `sweep` share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cluster.commands.options import parse_count, parse_number

if TYPE_CHECKING:
    from analytic.training.recipe import Recipe

Labels = Annotated[str, Argument(metavar="STORE", help="A store, or an .npz of truth.")]
Preset = Annotated[str, Option(metavar="NAME", help="The engine preset to correct.")]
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


def recipe_of(
    hidden: str, epochs: str, learning_rate: str, batch: str, patience: str, seed: int, without: str = ""
) -> Recipe:
    from analytic.training.recipe import Recipe

    return Recipe(
        parse_count(hidden, "--hidden"),
        parse_count(epochs, "--epochs"),
        float(parse_number(learning_rate, "--learning-rate")),
        parse_count(batch, "--batch"),
        parse_count(patience, "--patience"),
        without=tuple(sorted(set(without.replace(",", " ").split()))),
        seed=seed,
    )
