"""Training runs, a stack at a time, with early stopping and a checkpoint after each epoch."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from analytic.training.corrector import stack
from analytic.training.corrector.corpus import load_corpus, measure_scaling, pick, whitening
from analytic.training.corrector.examples import Example
from analytic.training.corrector.loss import Loss
from analytic.training.corrector.stack import Adam
from analytic.training.labels import Labels
from analytic.training.machine import one_thread
from analytic.training.recipe import Recipe
from analytic.training.records import load_checkpoint, save_checkpoint
from analytic.training.results import Curve, Errors


@dataclass(frozen=True)
class Trained:
    recipe: Recipe
    row: Tensor
    """The weights at the epoch with the least validation loss."""
    curve: Curve


class Trainer:
    """What the runs of one job share. `advance` is told how many more epochs have been run or skipped."""

    def __init__(
        self,
        labels: Labels,
        examples: Sequence[Example],
        checkpoints: Path,
        device: str = "cpu",
        advance: Callable[[int], None] = lambda epochs: None,
    ) -> None:
        self.labels, self.checkpoints, self.advance = labels, checkpoints, advance
        self.corpus, self.count = load_corpus(labels.targets, examples, device), len(labels.split.training)
        self.scaling = measure_scaling(self.corpus, self.count)
        self.whitening, self.loss = whitening(self.corpus, self.scaling, self.count), Loss(self.corpus)

    @one_thread()
    def fit(
        self, recipes: Sequence[Recipe], start: Tensor | None = None, means: Tensor | None = None
    ) -> list[Trained]:
        """Runs that take steps of one shape share a stack. They learn `means`, by default the truth."""
        groups = defaultdict(list)
        for recipe in dict.fromkeys(recipes):
            groups[recipe.hidden, recipe.epochs, recipe.batch, recipe.networks].append(recipe)
        runs: list[Trained] = []
        for group in groups.values():
            size = stack.room(self.corpus, group[0].batch)
            for first in range(0, len(group), size):
                runs += self._fit_stack(group[first : first + size], start, means)
        return [next(run for run in runs if run.recipe == recipe) for recipe in recipes]

    def predict(self, runs: Sequence[Trained], places: Sequence[int]) -> Tensor:
        """The mean of `runs`."""
        rows = torch.stack([run.row for run in runs])
        return stack.predict(self.corpus, self.scaling, rows, runs[0].recipe.hidden, places).mean(1)

    def errors(self, runs: Sequence[Trained], names: Sequence[str]) -> Errors:
        corpus, places = self.corpus, self.labels.places(names)
        estimates = (self.predict(runs, places)[-1], corpus.means[-1, places])
        errors = [(means - corpus.truth[-1, places]).square().mean(-1) for means in estimates]
        return Errors(*(tuple(values.tolist()) for values in (*errors, corpus.noise[-1, places])))

    def _fit_stack(self, recipes: list[Recipe], start: Tensor | None, means: Tensor | None) -> list[Trained]:
        digest = hashlib.sha256(repr((recipes, means is None)).encode()).hexdigest()
        path = self.checkpoints / f"{digest[:16]}.npz"
        adam = self._first_state(recipes, start, path)
        for epoch in range(recipes[0].epochs + 1):
            curves = zip(adam.curves(), recipes, strict=True)
            running = [curve.goes_on(epoch, recipe.patience) for curve, recipe in curves]
            if any(running):
                training = self._train(recipes, adam, epoch, means) if epoch else adam.steps[:, 0] * torch.nan
                self._validate(recipes[0].hidden, adam, epoch, training, running)
                save_checkpoint(path, {name: x.cpu().numpy() for name, x in vars(adam).items()})
            self.advance(len(recipes) * bool(epoch))
        return list(map(Trained, recipes, adam.best, adam.curves()))

    def _first_state(self, recipes: Sequence[Recipe], start: Tensor | None, path: Path) -> Adam:
        xp = self.corpus.xp
        if saved := load_checkpoint(path):
            return Adam(**{name: xp.array(array) for name, array in saved.items()})
        rows = xp.array(
            torch.stack([stack.first_row(recipe, start, self.corpus.extra) for recipe in recipes])
        )
        losses = xp.zeros(len(rows), 1 + recipes[0].epochs, 2) + torch.nan
        anchor, steps = rows * (start is not None), xp.zeros(len(rows), 1)
        return Adam(rows, anchor, rows * 0, rows * 0, rows.clone(), rows.clone(), steps, losses)

    def _train(self, recipes: Sequence[Recipe], adam: Adam, epoch: int, means: Tensor | None) -> Tensor:
        """One epoch, and each run's mean loss over its steps."""
        corpus, hidden, losses = self.corpus, recipes[0].hidden, []
        mask = corpus.xp.array(torch.stack([stack.trainable(recipe, corpus.extra) for recipe in recipes]))
        rates = corpus.xp.array([[recipe.learning_rate] for recipe in recipes])

        def whiten(rows: Tensor) -> Tensor:
            """The inputs are strongly correlated, and much of the signal is in their differences."""
            weights = stack.as_cell(rows, hidden).from_inputs[..., : len(self.whitening)]
            weights.copy_(weights @ self.whitening)
            return rows

        for networks in (order := _order(recipes, self.count, epoch).to(mask.device)):
            rows, layers = adam.rows.detach().requires_grad_(), list(corpus.layers(networks))
            found = stack.corrected(corpus, self.scaling, rows, hidden, networks, layers)
            loss = self.loss(
                pick(corpus.truth if means is None else means, networks) - found, networks, layers
            )
            adam.update(torch.autograd.grad(loss.sum(), rows)[0], rates, mask, whiten, len(order))
            losses.append(loss.detach())
        return sum(losses) / len(order)

    def _validate(self, hidden: int, adam: Adam, epoch: int, training: Tensor, running: list[bool]) -> None:
        corpus, places, losses = self.corpus, self.labels.places(self.labels.split.validation), []
        for networks in stack.chunks(corpus, len(running), places):
            layers = list(corpus.layers(networks))
            means = stack.corrected(corpus, self.scaling, adam.average, hidden, networks, layers)
            losses.append(
                self.loss(pick(corpus.truth, networks) - means, networks, layers) * networks.shape[1]
            )
        validation = (torch.stack(losses).sum(0) / len(places)).nan_to_num(torch.finfo().max)
        going = torch.as_tensor(running, device=validation.device)
        better = going & ~(adam.losses[:, :, 1] <= validation[:, None]).any(1)
        adam.best[better] = adam.average[better]
        adam.losses[going, epoch] = torch.stack([training, validation], 1)[going]


def _order(recipes: Sequence[Recipe], available: int, epoch: int) -> Tensor:
    """(steps, runs, batch): each run's own shuffle, going round again to fill the last batch."""
    count, batch = min(recipes[0].networks or available, available), recipes[0].batch
    shuffles = [np.random.default_rng([recipe.seed, epoch]).permutation(count) for recipe in recipes]
    return torch.as_tensor(np.stack([np.resize(row, (-(-count // batch), batch)) for row in shuffles], 1))
