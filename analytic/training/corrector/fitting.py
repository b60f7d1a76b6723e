"""Training runs, a stack at a time, with early stopping and a checkpoint after each epoch."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from analytic.training.corrector import stack
from analytic.training.corrector.corpus import pick
from analytic.training.corrector.examples import pack, unpack
from analytic.training.corrector.stepping import State, stepper
from analytic.training.corrector.task import Task
from analytic.training.recipe import Recipe
from analytic.training.results import Curve


@dataclass(frozen=True)
class Fit:
    recipe: Recipe
    row: Tensor
    """The weights at the epoch with the least validation loss."""
    curve: Curve


def fit(
    task: Task, recipes: Sequence[Recipe], start: Tensor | None = None, labels: Tensor | None = None
) -> list[Fit]:
    """Runs that take steps of one shape share a stack. They train on `labels`, by default the truth."""
    groups = defaultdict(list)
    for recipe in dict.fromkeys(recipes):
        groups[recipe.hidden, recipe.epochs, recipe.batch, recipe.networks].append(recipe)
    fits: dict[Recipe, Fit] = {}
    for group in groups.values():
        size = stack.room(task.corpus, group[0].batch)
        for first in range(0, len(group), size):
            fits |= {run.recipe: run for run in _fit_stack(task, group[first : first + size], start, labels)}
    return [fits[recipe] for recipe in recipes]


def _fit_stack(
    task: Task, recipes: Sequence[Recipe], start: Tensor | None, labels: Tensor | None
) -> list[Fit]:
    file = hashlib.sha256(repr((recipes, labels is None)).encode()).hexdigest()[:16] + ".npz"
    state, step = _first_state(task, recipes, start, file), None
    for epoch in range(recipes[0].epochs + 1):
        curves = _curves(state)
        running = [
            curve.goes_on(epoch, recipe.patience) for curve, recipe in zip(curves, recipes, strict=True)
        ]
        if any(running):
            training = torch.full_like(state.steps[:, 0], torch.nan)
            if epoch:
                order = _order(recipes, len(task.split.training), epoch).to(state.rows.device)
                step = step or stepper(
                    task, recipes, state, task.corpus.truth if labels is None else labels, order
                )
                training = sum(map(step, order)) / len(order)
            _validate(task, recipes[0].hidden, state, epoch, training, running)
            task.checkpoints.put({file: pack({name: x.cpu().numpy() for name, x in vars(state).items()})})
        task.advance(len(recipes) * bool(epoch))
    return list(map(Fit, recipes, state.best, _curves(state)))


def _first_state(task: Task, recipes: Sequence[Recipe], start: Tensor | None, file: str) -> State:
    xp = task.corpus.xp
    if saved := unpack(task.checkpoints.get(file)):
        return State(**{name: xp.array(array) for name, array in saved.items()})
    rows = xp.array(torch.stack([stack.first_row(recipe, start) for recipe in recipes]))
    losses = xp.zeros(len(rows), 1 + recipes[0].epochs, 2) + torch.nan
    anchor = rows * (start is not None)
    return State(rows, anchor, rows * 0, rows * 0, rows.clone(), rows.clone(), xp.zeros(len(rows), 1), losses)


def _curves(state: State) -> list[Curve]:
    reached = [losses[~np.isnan(losses[:, 1])] for losses in state.losses.cpu().numpy()]
    return [Curve(tuple(losses[1:, 0].tolist()), tuple(losses[:, 1].tolist())) for losses in reached]


def _order(recipes: Sequence[Recipe], available: int, epoch: int) -> Tensor:
    """(steps, runs, batch): each run's own shuffle, going round again to fill the last batch."""
    count, batch = min(recipes[0].networks or available, available), recipes[0].batch
    shuffles = [np.random.default_rng([recipe.seed, epoch]).permutation(count) for recipe in recipes]
    return torch.as_tensor(np.stack([np.resize(row, (-(-count // batch), batch)) for row in shuffles], 1))


def _validate(
    task: Task, hidden: int, state: State, epoch: int, training: Tensor, running: list[bool]
) -> None:
    corpus, losses = task.corpus, []
    for networks in stack.chunks(corpus, len(running), task.places(task.split.validation)):
        layers = list(corpus.layers(networks))
        means = stack.corrected(corpus, task.scaling, state.average, hidden, networks, layers)
        losses.append(task.loss(pick(corpus.truth, networks) - means, networks, layers) * networks.shape[1])
    validation = (torch.stack(losses).sum(0) / len(task.split.validation)).nan_to_num(torch.finfo().max)
    going = torch.as_tensor(running, device=validation.device)
    better = going & ~(state.losses[:, :, 1] <= validation[:, None]).any(1)
    state.best[better] = state.average[better]
    state.losses[going, epoch] = torch.stack([training, validation], 1)[going]
