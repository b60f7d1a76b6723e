"""What `train` and `sweep` found, with the warnings that its reader needs."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from analytic.training.corrector.sweep import Gate, Outcome, Verdict, ablations
from analytic.training.results import Curve, Errors
from cluster.learning.material import Material
from truth.intervals import Interval, Ratio


@dataclass(frozen=True)
class Training:
    material: Material
    weights: Path
    teachers: tuple[Curve, ...]
    student: Curve | None
    held_out: Errors
    validation: Errors
    ensemble: Errors
    """Of the teachers' mean, on the held-out networks."""

    def notes(self) -> list[str]:
        notes, interval = _noise_notes(self.material, self.held_out), self.held_out.ratio.interval
        if interval is None or interval.high is None or interval.high >= 1:
            notes.append(
                "No gain is shown on the held-out networks: bake more networks, or run mlptruth sweep."
            )
        return notes

    def as_json(self) -> dict[str, Any]:
        figures = {name: _errors_json(getattr(self, name)) for name in ("held_out", "validation", "ensemble")}
        curves = {
            "teachers": list(map(asdict, self.teachers)),
            "student": self.student and asdict(self.student),
        }
        return {
            **_material_json(self.material),
            "weights": str(self.weights),
            **figures,
            "curves": curves,
            "notes": self.notes(),
        }


@dataclass(frozen=True)
class Sweep:
    material: Material
    folder: Path
    gate: Gate
    outcomes: tuple[Outcome, ...]
    verdict: Verdict

    def notes(self) -> list[str]:
        return _noise_notes(self.material, self.outcomes[0].errors)

    def as_json(self) -> dict[str, Any]:
        runs = {
            one.run.name: {**asdict(one.run.recipe), **_errors_json(one.errors), "curve": asdict(one.curve)}
            for one in self.outcomes
        }
        parts = {
            part: _ratio_json(found.ratio) | {"seeds": [_ratio_json(seed)["ratio"] for seed in found.seeds]}
            for part, found in ablations(self.outcomes).items()
        }
        verdict = asdict(self.verdict)
        return {
            **_material_json(self.material),
            "out": str(self.folder),
            "gate": asdict(self.gate),
            "verdict": verdict.pop("saturation"),
            **verdict,
            "runs": runs,
            "ablation": parts,
            "notes": self.notes(),
        }


def _noise_notes(material: Material, errors: Errors) -> list[str]:
    floor, error = np.mean(errors.floor), max(errors.corrected_mse.value, 0)
    calibrated = all(target.calibrated for target in material.targets[-len(errors.floor) :])
    if floor <= error * (1 if calibrated else 0.1):
        return []
    bound = "" if calibrated else ", an upper bound, so too much may be taken out"
    return [f"The held-out labels are too noisy to measure the gain well: their floor is {floor:.1e}{bound}."]


def _material_json(material: Material) -> dict[str, Any]:
    return {"preset": material.preset, "shape": material.targets[0].shape, "split": asdict(material.split)}


def _errors_json(errors: Errors) -> dict[str, Any]:
    return {
        **_interval_json("final_mse", errors.corrected_mse),
        **_interval_json("engine_mse", errors.engine_mse),
        "noise_floor": float(np.mean(errors.floor)),
        **_ratio_json(errors.ratio),
    }


def _ratio_json(ratio: Ratio) -> dict[str, Any]:
    return _interval_json("ratio", ratio.interval) | {"lower_on": ratio.lower, "networks": ratio.networks}


def _interval_json(name: str, interval: Interval | None) -> dict[str, Any]:
    ends = None if interval is None or interval.low is None else [interval.low, interval.high]
    return {name: interval and interval.value, f"{name}_interval": ends}
