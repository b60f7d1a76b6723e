"""An ensemble of correctors, taught to one student; and a corrector as figures and as a file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from analytic.portable.corrector import Corrector, cell_shapes
from analytic.portable.learned import corrector_of
from analytic.training.corrector.corpus import pick
from analytic.training.corrector.fitting import Fit, fit
from analytic.training.corrector.stack import as_cell, predict
from analytic.training.corrector.task import Task
from analytic.training.recipe import Recipe
from analytic.training.results import Errors

BLEND = 0.5
"""The teachers' share of the student's labels."""
_RESCALE_LIMIT = 4.0


@dataclass(frozen=True)
class Lesson:
    task: Task
    """With the scaling that was used."""
    teachers: Sequence[Fit]
    student: Fit
    """A lone teacher is its own student."""


def distil(task: Task, recipe: Recipe, ensemble: int, start: Corrector | None = None) -> Lesson:
    """The student starts as the best teacher, so on the validation networks it is never worse than any."""
    recipes = [replace(recipe, seed=recipe.seed + member) for member in range(ensemble)]
    row = None if start is None else task.corpus.xp.array(_row_of(start))
    task = task if row is None else rescaled(task, row, recipe.hidden)
    teachers = fit(task, recipes, row)
    best = min(teachers, key=lambda teacher: min(teacher.curve.validation))
    if ensemble == 1:
        return Lesson(task, teachers, best)
    taught = torch.cat(
        [_mean_prediction(task, teachers, [place]) for place in task.places(task.split.training)], 1
    )
    labels = torch.lerp(task.corpus.truth[:, : taught.shape[1]], taught, BLEND)
    return Lesson(
        task, teachers, fit(task, [replace(recipe, seed=recipe.seed + ensemble)], best.row, labels)[0]
    )


def rescaled(task: Task, row: Tensor, hidden: int) -> Task:
    """With the output scale at which weights from another shape fit the training networks best.

    The loss is a parabola in that scale, so three values give its least.
    """
    corpus, losses = task.corpus, task.corpus.xp.zeros(3)
    for place in task.places(task.split.training):
        networks = torch.full((3, 1), place, device=row.device)
        engine = pick(corpus.means, networks)
        change = predict(corpus, task.scaling, row[None], hidden, [place]) - engine
        errors = (
            pick(corpus.truth, networks) - engine - change * corpus.xp.array([[[-1.0]], [[0.0]], [[1.0]]])
        )
        losses += task.loss(errors, networks, corpus.layers(networks))
    factor = (losses[0] - losses[2]) / (2 * (losses[0] + losses[2] - 2 * losses[1]))
    scale = task.scaling.scale * float(factor.nan_to_num(1.0).clamp(1 / _RESCALE_LIMIT, _RESCALE_LIMIT))
    return replace(task, scaling=replace(task.scaling, scale=scale))


def final_errors(task: Task, fits: Sequence[Fit], names: Sequence[str]) -> Errors:
    """Of the mean of `fits`, on one part of the split."""
    corpus, places = task.corpus, list(task.places(names))
    estimates = (_mean_prediction(task, fits, places)[-1], corpus.means[-1, places])
    errors = [(means - corpus.truth[-1, places]).square().mean(-1) for means in estimates]
    return Errors(*(tuple(values.tolist()) for values in (*errors, corpus.noise[-1, places])))


def listed_corrector(task: Task, run: Fit) -> Corrector:
    """With nested lists for arrays, as its file holds it."""
    holders = {"scaling": task.scaling, "cell": as_cell(run.row, run.recipe.hidden)}
    tables = {
        field: {
            name: _listed(value) if torch.is_tensor(value) else value for name, value in vars(holder).items()
        }
        for field, holder in holders.items()
    }
    return corrector_of(tables)


def _mean_prediction(task: Task, fits: Sequence[Fit], places: Sequence[int]) -> Tensor:
    rows = torch.stack([run.row for run in fits])
    return predict(task.corpus, task.scaling, rows, fits[0].recipe.hidden, places).mean(1)


def _row_of(corrector: Corrector) -> Tensor:
    return torch.cat([torch.tensor(getattr(corrector.cell, name)).flatten() for name in cell_shapes(1)])


def _listed(tensor: Tensor) -> list[Any]:
    """With no more digits than float32 needs."""
    return tensor.cpu().numpy().astype(str).astype(np.float64).tolist()
