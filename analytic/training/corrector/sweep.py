"""Whether a corrector has stopped gaining from size and training: the runs, the gate and the verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from analytic.portable.corrector import SQUARED
from analytic.training.recipe import PARTS, Recipe
from analytic.training.results import Curve, Errors, Result, ratio_json
from sampling import UserError
from truth.intervals import Ratio, paired_ratio

SEEDS = 3
AXES = {"hidden": (1 / 2, 2), "epochs": (1 / 2, 2), "learning_rate": (1 / 3, 3), "networks": (1 / 4, 1 / 2)}
"""The multiples of the baseline's values that are tried by default."""
_LEAST = {"hidden": SQUARED, "epochs": 1, "learning_rate": 0, "networks": 1}
BASELINE, ABLATION = "baseline", "without"
UNSEEN = 0.05
"""A gain as large as this, or as a larger margin, must be ruled out before saturation is claimed."""


@dataclass(frozen=True)
class Gate:
    """A gain up to `minimum` is saturation, and only one past `margin` can reject it.

    Both are shares of the baseline's final MSE. The spread is the standard deviation over its seeds.

    >>> Gate(minimum=0.01, margin=0.05).rejects_past(spread=0.01)
    0.05
    """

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
            "Saturation holds if the best run lowers the baseline's held-out final MSE by no more than 2 "
            f"seed spreads or {self.minimum:.1%}, and the intervals rule out {max(self.margin, UNSEEN):.1%}. "
            f"It is rejected past both 3 spreads and {self.margin:.1%}, if they show {self.minimum:.1%}."
        )


@dataclass(frozen=True)
class Variant:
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
class VariantResult:
    variant: Variant
    curve: Curve
    errors: Errors

    @property
    def mse(self) -> float:
        return self.errors.corrected_mse.value


@dataclass(frozen=True)
class Saturation:
    saturation: str
    """saturated, rejected or inconclusive."""
    best: str
    gain: float | None
    spread: float | None
    """Both are None where the labels' noise hides the baseline's error."""
    add: tuple[str, ...]
    """Any of capacity, training and data."""
    advice: str

    def __str__(self) -> str:
        word = "Not saturated (rejected)" if self.saturation == "rejected" else self.saturation.capitalize()
        if self.gain is None:
            return f"{word}. {self.advice}"
        return (
            f"{word}: the best run ({self.best}) gains {self.gain:.1%} on the baseline, whose seeds "
            f"spread by {self.spread:.1%}. {self.advice}"
        )


@dataclass(frozen=True)
class Sweep(Result):
    """`held_out` is the first baseline's."""

    gate: Gate
    outcomes: Sequence[VariantResult]
    verdict: Saturation

    def as_json(self) -> dict[str, Any]:
        runs = {
            one.variant.name: asdict(one.variant.recipe) | one.errors.as_json() | {"curve": asdict(one.curve)}
            for one in self.outcomes
        }
        parts = {
            part: ratio_json(ratio) | {"seeds": [ratio_json(seed)["ratio"] for seed in seeds]}
            for part, (ratio, *seeds) in ablations(self.outcomes).items()
        }
        verdict = asdict(self.verdict)
        head = {"out": str(self.folder), "gate": asdict(self.gate), "verdict": verdict.pop("saturation")}
        return super().as_json() | head | verdict | {"runs": runs, "ablation": parts}


def plan_runs(
    baseline: Recipe, available: int, values: Mapping[str, Sequence[float]], ablate: bool = False
) -> list[Variant]:
    """The baseline on each seed, then one change at a time. `values` replace an axis's defaults."""
    if unknown := set(values) - set(AXES):
        raise UserError(f"cannot vary {min(unknown)!r}: use {', '.join(AXES).replace('_', '-')}")
    if max(values.get("networks", ()), default=0) > available:
        raise UserError(f"only {available} networks are left to train on after the split: vary over fewer")
    seeded = [replace(baseline, seed=baseline.seed + seed) for seed in range(SEEDS)]
    runs = [Variant(BASELINE, recipe) for recipe in seeded]
    for axis, multiples in AXES.items():
        own = getattr(baseline, axis) or available
        tried = values.get(axis, [max(own * multiple, _LEAST[axis]) for multiple in multiples])
        rounded: list[Any] = [float(f"{x:.3g}") if axis == "learning_rate" else round(x) for x in tried]
        runs += [Variant(axis, replace(baseline, **{axis: x})) for x in sorted(set(rounded) - {own})]
    if len(runs) == SEEDS:
        raise UserError("every run would be the baseline: give --vary other values")
    return runs + [
        Variant(ABLATION, replace(one, without=(part,))) for part in PARTS * ablate for one in seeded
    ]


def judge(gate: Gate, outcomes: Sequence[VariantResult]) -> Saturation:
    """Three seeds give a rough spread, and the best of many runs is lucky, so the intervals must agree."""
    baselines = [one for one in outcomes if one.variant.axis == BASELINE]
    changed = {one.variant: one for one in outcomes if one.variant.axis in AXES}
    best = min(changed, key=lambda variant: changed[variant].mse)
    baseline, floor = np.mean([one.errors.corrected for one in baselines], 0), baselines[0].errors.floor
    if (level := np.mean(baseline - floor)) <= 0:
        advice = "The labels' noise hides the error: bake more samples for these networks."
        return Saturation("inconclusive", best.name, None, None, ("data",), advice)

    spread = float(np.std([one.mse for one in baselines], ddof=1) / level)
    holds, rejects = gate.holds_up_to(spread), gate.rejects_past(spread)
    gain = {variant: float(1 - one.mse / level) for variant, one in changed.items()}
    least, most = {}, {}
    for variant, one in changed.items():
        ratio = paired_ratio(one.errors.corrected, baseline, floor).interval
        low, high = (ratio.low, ratio.high) if ratio else (None, None)
        least[variant], most[variant] = (-np.inf, 1.0) if low is None or high is None else (1 - high, 1 - low)
    winners = [variant for variant in changed if gain[variant] > holds and least[variant] > gate.minimum]
    saturation = "inconclusive"
    if best in winners and gain[best] > rejects:
        saturation = "rejected"
    elif gain[best] <= holds and max(most.values()) < max(gate.margin, UNSEEN):
        saturation = "saturated"

    hidden = baselines[0].variant.recipe.hidden
    fewer = max((it for it in changed if it.axis == "networks"), key=lambda it: it.value, default=None)
    wanted = {
        "capacity": any(it.recipe.hidden > hidden for it in winners),
        "training": any(it.axis in ("epochs", "learning_rate") for it in winners),
        # A smaller cell that wins is a sign of overfitting.
        "data": (fewer is not None and gain[fewer] < -holds and most[fewer] < 0)
        or any(it.recipe.hidden < hidden for it in winners),
    }
    add = tuple(name for name, yes in wanted.items() if yes)
    return Saturation(
        saturation, best.name, gain[best], spread, add, _advice(saturation, add, fewer is not None)
    )


def ablations(outcomes: Sequence[VariantResult]) -> dict[str, list[Ratio]]:
    """The final MSE without each part over the baseline's: with the seeds averaged, and then for each."""
    baselines = [outcome.errors.corrected for outcome in outcomes if outcome.variant.axis == BASELINE]
    floor, found = outcomes[0].errors.floor, {}
    for part in PARTS:
        if own := [one.errors.corrected for one in outcomes if one.variant.recipe.without == (part,)]:
            pairs = [(np.mean(own, 0), np.mean(baselines, 0)), *zip(own, baselines, strict=True)]
            found[part] = [paired_ratio(one, base, floor) for one, base in pairs]
    return found


def _advice(saturation: str, add: Sequence[str], data_tried: bool) -> str:
    sentences = [
        "Add capacity: a larger hidden size does better."
        if "capacity" in add
        else "Do not add capacity: no larger corrector was seen to do better.",
        "Add data: the corrector is short of training networks."
        if "data" in add
        else "Do not add data: fewer networks were not seen to do worse." * data_tried,
        "Change the training: other epochs or another learning rate do better." * ("training" in add),
        "Only new inputs can gain more." * (saturation == "saturated" and data_tried and not add),
        "The gain is too uncertain, so this is a lean: hold out more networks to settle it."
        * (saturation == "inconclusive"),
    ]
    return " ".join(filter(None, sentences))
