"""Adam on a stack of correctors, with early stopping and a checkpoint after each epoch."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from analytic.portable.corrector import Scaling
from analytic.training import stack
from analytic.training.corpus import Corpus, pick
from analytic.training.examples import pack, unpack
from analytic.training.loss import Loss
from analytic.training.recipe import Recipe
from analytic.training.results import Curve
from analytic.training.split import Split
from truth.storage import Storage

MOMENTUM, SQUARE_MOMENTUM, LARGEST_GRADIENT = 0.9, 0.99, 1.0
DECAY_EPOCHS = 16
"""Weights decay by a factor e over this many epochs, so a small training set is held back more."""
ADDED_SHARE = 0.9
"""The share of `Loss.added` in what is minimised. The curves show `Loss.total`."""
RECENCY = 8
"""What is validated and kept is an average of the steps' weights, step t counting as t^RECENCY."""


@dataclass(frozen=True)
class Task:
    """What the runs of one job share. The corpus holds the split's networks in its order."""

    corpus: Corpus
    split: Split
    scaling: Scaling
    loss: Loss
    checkpoints: Storage
    advance: Callable[[int], None] = lambda epochs: None
    """Told of the epochs that have been run or skipped, over all runs."""

    def places(self, names: Sequence[str]) -> range:
        first = self.split.names.index(names[0])
        return range(first, first + len(names))


@dataclass(frozen=True)
class Fit:
    recipe: Recipe
    row: Tensor
    """The weights at the epoch with the least validation loss."""
    curve: Curve


@dataclass(frozen=True)
class _State:
    """A row for each run. Everything is updated in place, as a CUDA graph needs."""

    rows: Tensor
    mean: Tensor
    square: Tensor
    average: Tensor
    best: Tensor
    steps: Tensor
    losses: Tensor
    """(runs, 1 + epochs, 2): the training and the validation loss; NaN where not run."""


def fit(
    task: Task, recipes: Sequence[Recipe], start: Tensor | None = None, labels: Tensor | None = None
) -> list[Fit]:
    """Runs that take steps of one shape go in one stack. They train on `labels`, by default the truth."""
    groups = defaultdict(list)
    for recipe in dict.fromkeys(recipes):
        groups[recipe.hidden, recipe.epochs, recipe.batch, recipe.networks].append(recipe)
    fits = {run.recipe: run for group in groups.values() for run in _fit_stack(task, group, start, labels)}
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
                step = step or _stepper(task, recipes, state, labels, order)
                training = sum(map(step, order)) / len(order)
            _validate(task, recipes[0].hidden, state, epoch, training, running)
            task.checkpoints.put({file: pack({name: x.cpu().numpy() for name, x in vars(state).items()})})
        task.advance(len(recipes) * bool(epoch))
    return list(map(Fit, recipes, state.best, _curves(state)))


def _first_state(task: Task, recipes: Sequence[Recipe], start: Tensor | None, file: str) -> _State:
    xp = task.corpus.xp
    if saved := unpack(task.checkpoints.get(file)):
        return _State(**{name: xp.array(array) for name, array in saved.items()})
    rows = xp.array(torch.stack([stack.first_row(recipe, start) for recipe in recipes]))
    losses = xp.zeros(len(rows), 1 + recipes[0].epochs, 2) + torch.nan
    return _State(rows, rows * 0, rows * 0, rows.clone(), rows.clone(), xp.zeros(len(rows), 1), losses)


def _curves(state: _State) -> list[Curve]:
    reached = [losses[~np.isnan(losses[:, 1])] for losses in state.losses.cpu().numpy()]
    return [Curve(tuple(losses[1:, 0].tolist()), tuple(losses[:, 1].tolist())) for losses in reached]


def _order(recipes: Sequence[Recipe], available: int, epoch: int) -> Tensor:
    """(steps, runs, batch): each run's own shuffle, going round again to fill the last batch."""
    count, batch = recipes[0].networks or available, recipes[0].batch
    shuffles = [np.random.default_rng([recipe.seed, epoch]).permutation(count) for recipe in recipes]
    return torch.as_tensor(np.stack([np.resize(row, (-(-count // batch), batch)) for row in shuffles], 1))


def _stepper(
    task: Task, recipes: Sequence[Recipe], state: _State, labels: Tensor | None, order: Tensor
) -> Callable[[Tensor], Tensor]:
    corpus = task.corpus
    mask = corpus.xp.array(torch.stack(list(map(stack.trainable, recipes))))
    rates = mask * corpus.xp.array([[recipe.learning_rate] for recipe in recipes])
    decay = mask / (DECAY_EPOCHS * len(order))

    def step(networks: Tensor) -> Tensor:
        rows = state.rows.detach().requires_grad_()
        layers = list(corpus.layers(networks))
        means = stack.corrected(corpus, task.scaling, rows, recipes[0].hidden, networks, layers)
        errors = pick(corpus.truth if labels is None else labels, networks) - means
        losses = task.loss.total(errors, networks)
        objective = torch.lerp(losses, task.loss.added(errors, networks, layers), ADDED_SHARE)
        gradient = torch.autograd.grad(objective.sum(), rows)[0].nan_to_num(0.0, 0.0, 0.0) * mask
        gradient *= (LARGEST_GRADIENT / gradient.norm(dim=1, keepdim=True)).clamp(max=1)
        steps = state.steps.add_(1)
        mean = state.mean.lerp_(gradient, 1 - MOMENTUM) / (1 - MOMENTUM**steps)
        square = state.square.lerp_(gradient.square(), 1 - SQUARE_MOMENTUM) / (1 - SQUARE_MOMENTUM**steps)
        state.rows.sub_(rates * mean / (square.sqrt() + 1e-8) + decay * state.rows)
        state.average.lerp_(state.rows, (RECENCY + 1) / (steps + RECENCY))
        return losses.detach()

    return _graphed(step, order[0], state) if order.is_cuda else step


def _graphed(step: Callable[[Tensor], Tensor], example: Tensor, state: _State) -> Callable[[Tensor], Tensor]:
    """A step is some 1,500 small kernels, which a graph launches at once."""
    before = [tensor.clone() for tensor in vars(state).values()]
    networks, graph, stream = example.clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(networks)  # libraries set themselves up outside the capture
    with torch.cuda.graph(graph, stream=stream):
        losses = step(networks)
    for tensor, value in zip(vars(state).values(), before, strict=True):
        tensor.copy_(value)

    def replay(chosen: Tensor, _alive: object = step) -> Tensor:
        """The graph holds only the addresses of the tensors that `step` keeps alive."""
        networks.copy_(chosen)
        graph.replay()
        return losses.clone()

    return replay


def _validate(
    task: Task, hidden: int, state: _State, epoch: int, training: Tensor, running: list[bool]
) -> None:
    corpus, places = task.corpus, task.places(task.split.validation)
    means = stack.predict(corpus, task.scaling, state.average, hidden, places)
    networks = torch.as_tensor([places], device=means.device)
    validation = task.loss.total(pick(corpus.truth, networks) - means, networks).nan_to_num(torch.finfo().max)
    going = torch.as_tensor(running, device=means.device)
    better = going & ~(state.losses[:, :, 1] <= validation[:, None]).any(1)
    state.best[better] = state.average[better]
    state.losses[going, epoch] = torch.stack([training, validation], 1)[going]
