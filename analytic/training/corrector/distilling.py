"""An ensemble of correctors, taught to one student."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from analytic.portable.corrector import Corrector, Scaling, cell_shapes
from analytic.portable.learned import corrector_of
from analytic.training.corrector.corpus import pick
from analytic.training.corrector.fitting import Trained, Trainer
from analytic.training.corrector.stack import as_cell, predict
from analytic.training.recipe import Recipe

BLEND = 0.5
"""The teachers' share of the student's labels."""
_RESCALE_LIMIT = 4.0


def distil(
    trainer: Trainer, recipe: Recipe, ensemble: int, start: Corrector | None
) -> tuple[list[Trained], Trained]:
    """The teachers, and a student that starts as the best, so that its validation loss is never worse.

    A lone teacher is its own student.
    """
    *recipes, last = (replace(recipe, seed=recipe.seed + member) for member in range(ensemble + 1))
    row = None
    if start:
        parts = [torch.tensor(getattr(start.cell, name)).flatten() for name in cell_shapes(1)]
        row = trainer.corpus.xp.array(torch.cat(parts))
        trainer.scaling = _rescaled(trainer, row, recipe.hidden)
    teachers = trainer.fit(recipes, row)
    best = min(teachers, key=lambda teacher: min(teacher.curve.validation))
    if ensemble == 1:
        return teachers, best
    taught = torch.cat([trainer.predict(teachers, [place]) for place in range(trainer.count)], 1)
    means = torch.lerp(trainer.corpus.truth[:, : trainer.count], taught, BLEND)
    return teachers, trainer.fit([last], best.row, means)[0]


def _rescaled(trainer: Trainer, row: Tensor, hidden: int) -> Scaling:
    """With the output scale at which weights from another shape fit the training networks best.

    The loss is a parabola in that scale, so three values give its least.
    """
    corpus, losses = trainer.corpus, trainer.corpus.xp.zeros(3)
    for place in range(trainer.count):
        networks = torch.full((3, 1), place, device=row.device)
        engine = pick(corpus.means, networks)
        change = predict(corpus, trainer.scaling, row[None], hidden, [place]) - engine
        errors = (
            pick(corpus.truth, networks) - engine - change * corpus.xp.array([[[-1.0]], [[0.0]], [[1.0]]])
        )
        losses += trainer.loss(errors, networks, corpus.layers(networks))
    factor = (losses[0] - losses[2]) / (2 * (losses[0] + losses[2] - 2 * losses[1]))
    scale = trainer.scaling.scale * float(factor.nan_to_num(1.0).clamp(1 / _RESCALE_LIMIT, _RESCALE_LIMIT))
    return replace(trainer.scaling, scale=scale)


def listed_corrector(scaling: Scaling, run: Trained) -> Corrector:
    """With nested lists for arrays, as its file holds it, and no more digits than float32 needs."""

    def listed(holder: object) -> dict[str, Any]:
        return {
            name: value.cpu().numpy().astype(str).astype(float).tolist() if torch.is_tensor(value) else value
            for name, value in vars(holder).items()
        }

    return corrector_of({"scaling": listed(scaling), "cell": listed(as_cell(run.row, run.recipe.hidden))})
