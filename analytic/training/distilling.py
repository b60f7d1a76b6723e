"""An ensemble of correctors, taught to one student; and a corrector as figures and as a file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from analytic.portable.corrector import cell_shapes
from analytic.portable.trained import Trained
from analytic.training.fitting import Fit, fit
from analytic.training.recipe import Recipe
from analytic.training.results import Errors
from analytic.training.stack import as_cell, predict
from analytic.training.task import Task

BLEND = 0.5
"""The teachers' share of the student's labels."""


@dataclass(frozen=True)
class Lesson:
    teachers: Sequence[Fit]
    student: Fit
    """A lone teacher is its own student."""


def distil(task: Task, recipe: Recipe, ensemble: int, start: Trained | None = None) -> Lesson:
    """The student starts as the best teacher, so on the validation networks it is never worse than any."""
    recipes = [replace(recipe, seed=recipe.seed + member) for member in range(ensemble)]
    teachers = fit(task, recipes, None if start is None else _row_of(start))
    best = min(teachers, key=lambda teacher: min(teacher.curve.validation))
    if ensemble == 1:
        return Lesson(teachers, best)
    taught = torch.cat(
        [_mean_prediction(task, teachers, [place]) for place in task.places(task.split.training)], 1
    )
    labels = torch.lerp(task.corpus.truth[:, : taught.shape[1]], taught, BLEND)
    return Lesson(teachers, fit(task, [replace(recipe, seed=recipe.seed + ensemble)], best.row, labels)[0])


def final_errors(task: Task, fits: Sequence[Fit], names: Sequence[str]) -> Errors:
    """Of the mean of `fits`, on one part of the split."""
    corpus, places = task.corpus, list(task.places(names))
    estimates = (_mean_prediction(task, fits, places)[-1], corpus.means[-1, places])
    errors = [(means - corpus.truth[-1, places]).square().mean(-1) for means in estimates]
    return Errors(*(tuple(values.tolist()) for values in (*errors, corpus.noise[-1, places])))


def tables(task: Task, run: Fit) -> dict[str, Any]:
    """The fields of `Trained` that hold numbers."""
    holders = {"scaling": task.scaling, "cell": as_cell(run.row, run.recipe.hidden)}
    return {
        field: {
            name: _listed(value) if torch.is_tensor(value) else value for name, value in vars(holder).items()
        }
        for field, holder in holders.items()
    }


def _mean_prediction(task: Task, fits: Sequence[Fit], places: Sequence[int]) -> Tensor:
    rows = torch.stack([run.row for run in fits])
    return predict(task.corpus, task.scaling, rows, fits[0].recipe.hidden, places).mean(1)


def _row_of(trained: Trained) -> Tensor:
    return torch.cat([torch.tensor(trained.cell[name]).flatten() for name in cell_shapes(1)])


def _listed(tensor: Tensor) -> list[Any]:
    """With no more digits than float32 needs."""
    return tensor.cpu().numpy().astype(str).astype(np.float64).tolist()
