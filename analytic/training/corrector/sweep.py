"""Whether a corrector has stopped gaining from size and training: the runs, the gate and the verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from analytic.portable.corrector import SQUARED
from analytic.training.recipe import PARTS, Recipe
from analytic.training.results import Curve, Errors
from sampling import UserError
from truth.intervals import Ratio, paired_ratio

SEEDS = 3
AXES = {"hidden": (1 / 2, 2), "epochs": (1 / 2, 2), "learning_rate": (1 / 3, 3), "networks": (1 / 4, 1 / 2)}
"""The multiples of the baseline's values that are tried by default."""
_LEAST = {"hidden": SQUARED, "epochs": 1, "learning_rate": 0, "networks": 1}
BASELINE, ABLATION = "baseline", "without"


@dataclass(frozen=True)
class Gate:
    """Shares of the baseline's final MSE. The spread is the standard deviation over its seeds."""

    minimum: float = 0.01
    margin: float = 0.02

    def __post_init__(self) -> None:
        if not 0 <= self.minimum <= self.margin < 1:
            raise UserError(
                f"--minimum {self.minimum:g} and --margin {self.margin:g} make no gate: "
                "give shares of the error with 0 <= minimum <= margin < 1"
            )

    def holds_up_to(self, spread: float) -> float:
        return max(2 * spread, self.minimum)

    def rejects_past(self, spread: float) -> float:
        return max(3 * spread, self.margin)

    def __str__(self) -> str:
        return (
            "Saturation holds if the best run lowers the baseline's held-out final MSE by no more than "
            f"2 seed spreads or {self.minimum:.1%}. It is rejected past both 3 spreads and {self.margin:.1%}."
        )


@dataclass(frozen=True)
class Run:
    axis: str
    recipe: Recipe

    @property
    def value(self) -> Any:
        return self.recipe.seed if self.axis == BASELINE else getattr(self.recipe, self.axis)

    @property
    def name(self) -> str:
        if self.axis == ABLATION:
            return f"without {', '.join(self.value)}, seed {self.recipe.seed}"
        return f"{self.axis.replace('_', ' ')}{', seed' * (self.axis == BASELINE)} {self.value:g}"


@dataclass(frozen=True)
class Outcome:
    run: Run
    curve: Curve
    errors: Errors

    @property
    def mse(self) -> float:
        return self.errors.corrected_mse.value


@dataclass(frozen=True)
class Ablation:
    """The final MSE without a part over the baseline's: with the seeds averaged, and for each."""

    ratio: Ratio
    seeds: tuple[Ratio, ...]


@dataclass(frozen=True)
class Verdict:
    saturation: str
    """saturated, rejected or inconclusive."""
    best: str
    gain: float | None
    spread: float | None
    """Both are None where the labels' noise hides the baseline's error."""
    add: tuple[str, ...]
    """Any of capacity, training and data."""
    advice: str


def plan_runs(
    baseline: Recipe, available: int, values: Mapping[str, Sequence[float]], ablate: bool = False
) -> list[Run]:
    """The baseline on each seed, then one change at a time. `values` replace an axis's defaults."""
    if unknown := set(values) - set(AXES):
        raise UserError(f"cannot vary {min(unknown)!r}: use {', '.join(AXES).replace('_', '-')}")
    if max(values.get("networks", ()), default=0) > available:
        raise UserError(f"only {available} networks are left to train on after the split: vary over fewer")
    seeded = [replace(baseline, seed=baseline.seed + seed) for seed in range(SEEDS)]
    runs = [Run(BASELINE, recipe) for recipe in seeded]
    for axis, multiples in AXES.items():
        own = getattr(baseline, axis) or available
        tried = values.get(axis, [max(own * multiple, _LEAST[axis]) for multiple in multiples])
        rounded: list[Any] = [float(f"{x:.3g}") if axis == "learning_rate" else round(x) for x in tried]
        runs += [Run(axis, replace(baseline, **{axis: x})) for x in sorted(set(rounded) - {own})]
    if len(runs) == SEEDS:
        raise UserError("every run would be the baseline: give --vary other values")
    return runs + [Run(ABLATION, replace(one, without=(part,))) for part in PARTS * ablate for one in seeded]


def judge(gate: Gate, outcomes: Sequence[Outcome]) -> Verdict:
    baselines = [outcome for outcome in outcomes if outcome.run.axis == BASELINE]
    changed = [outcome for outcome in outcomes if outcome.run.axis in AXES]
    best, level = min(changed, key=lambda outcome: outcome.mse), np.mean([one.mse for one in baselines])
    if level <= 0:
        advice = "The labels' noise hides the error: bake more samples for these networks."
        return Verdict("inconclusive", best.run.name, None, None, ("data",), advice)

    def gain(outcome: Outcome) -> float:
        return float(1 - outcome.mse / level)

    spread = float(np.std([one.mse for one in baselines], ddof=1) / level)
    holds, rejects = gate.holds_up_to(spread), gate.rejects_past(spread)
    saturation = (
        "saturated" if gain(best) <= holds else "rejected" if gain(best) > rejects else "inconclusive"
    )
    winners, hidden = [one.run for one in changed if gain(one) > holds], baselines[0].run.recipe.hidden
    fewer = max(
        (one for one in changed if one.run.axis == "networks"), key=lambda one: one.run.value, default=None
    )
    wanted = {
        "capacity": any(run.recipe.hidden > hidden for run in winners),
        "training": any(run.axis in ("epochs", "learning_rate") for run in winners),
        # A smaller cell that wins is a sign of overfitting.
        "data": (fewer is not None and -gain(fewer) > holds)
        or any(run.recipe.hidden < hidden for run in winners),
    }
    add = tuple(name for name, yes in wanted.items() if yes)
    return Verdict(
        saturation, best.run.name, gain(best), spread, add, _advice(saturation, add, fewer is not None)
    )


def ablations(outcomes: Sequence[Outcome]) -> dict[str, Ablation]:
    baselines = [outcome.errors.corrected for outcome in outcomes if outcome.run.axis == BASELINE]
    floor, found = outcomes[0].errors.floor, {}
    for part in PARTS:
        if own := [one.errors.corrected for one in outcomes if one.run.recipe.without == (part,)]:
            seeds = tuple(paired_ratio(one, base, floor) for one, base in zip(own, baselines, strict=True))
            found[part] = Ablation(paired_ratio(np.mean(own, 0), np.mean(baselines, 0), floor), seeds)
    return found


def _advice(saturation: str, add: Sequence[str], data_tried: bool) -> str:
    sentences = [
        "Add capacity: a larger hidden size does better."
        if "capacity" in add
        else "Do not add capacity: no larger cell was seen to do better.",
        "Add data: the corrector is short of training networks."
        if "data" in add
        else "Do not add data: fewer networks do as well." * data_tried,
        "Change the training: other epochs or another learning rate do better." * ("training" in add),
        "Only new inputs can gain more." * (saturation == "saturated" and data_tried and not add),
        "The gain is near the seeds' spread, so this is a lean: hold out more networks to settle it."
        * (saturation == "inconclusive"),
    ]
    return " ".join(filter(None, sentences))
