"""Whether two methods differ, and whether the truth is precise enough to tell.

With truth t + e, the difference of two methods' MSEs picks up -2 mean((a - b) e). A layer's errors have
about one degree of freedom for each hundred neurons, and a - b tends to lie along the same few
directions, so that term's variance is at most about 4 mean((a - b)^2) floor / degrees.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from truth.intervals import Ratio, paired_ratio
from truth.scoring.scores import MethodScore

NEURONS_PER_DEGREE = 100
SMALL_SHARE = 0.1
"""A noise floor under this share of an error does not matter to it."""
SMALLEST_DIFFERENCE = 0.05
"""The least that a bake is asked to resolve, as a share of the squared distance between two methods."""


@dataclass(frozen=True)
class Comparison:
    method: str
    baseline: str
    final_mse: Ratio
    adjusted: Ratio | None
    verdict: str
    needed_mse: float | None = None
    """The noise floor that would settle it, if the truth is too noisy."""
    sound: bool = True
    """False where failed runs or the truth's noise may have decided it."""


def compare(method: str, baseline: str, scores: dict[str, MethodScore]) -> Comparison:
    """On the networks that both ran on."""
    common = scores[method].names & scores[baseline].names
    scores = {name: scores[name].among(common) for name in (method, baseline)}
    sides = scores[method].networks, scores[baseline].networks
    errors = np.array([[network.final_mse for network in side] for side in sides])
    final, adjusted = paired_ratio(*errors), None
    if scores[method].adjusted and scores[baseline].adjusted:
        adjusted = paired_ratio(*([network.adjusted or 0.0 for network in side] for side in sides))
    if failed := [name for name in (method, baseline) if scores[name].failures]:
        return Comparison(method, baseline, final, adjusted, f"{' and '.join(failed)} failed", sound=False)
    gaps = [ours.final_means - theirs.final_means for ours, theirs in zip(*sides, strict=True)]
    if not any(gap.any() for gap in gaps):
        return Comparison(method, baseline, final, adjusted, "identical predictions")
    floors = np.array([network.layer_noise[-1] for network in sides[0]])
    if needed := _needed_mse(errors, gaps, floors, final.significant):
        return Comparison(method, baseline, final, adjusted, "truth too noisy", needed, sound=False)
    return Comparison(method, baseline, final, adjusted, _verdict(final, adjusted))


def _needed_mse(
    errors: np.ndarray, gaps: list[np.ndarray], floors: np.ndarray, significant: bool
) -> float | None:
    """None unless the truth's noise could hide the difference, and is not small beside the errors."""
    count, floor = len(floors), float(floors.mean())
    distances = np.array([np.mean(gap**2) for gap in gaps])
    degrees = np.array([max(1, len(gap) / NEURONS_PER_DEGREE) for gap in gaps])
    from_truth = 2 * math.sqrt(np.sum(distances * floors / degrees)) / count
    means = errors.mean(axis=1)
    difference, share = abs(float(means[0] - means[1])), 1 if significant else SMALL_SHARE
    if difference >= 2 * from_truth or floor <= share * means.min():
        return None
    resolved = float(np.clip(difference, SMALLEST_DIFFERENCE * distances.mean(), distances.mean()))
    return floor * min(SMALL_SHARE, (resolved / (6 * from_truth)) ** 2)


def _verdict(final: Ratio, adjusted: Ratio | None) -> str:
    if final.networks < 2:
        return "one network: no interval"
    if adjusted is None or adjusted.significant == final.significant:
        return "significant" if final.significant else "not significant"
    return f"significant in {'MSE' if final.significant else 'the adjusted score'} only"
