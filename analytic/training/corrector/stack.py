"""Several correctors of one size as the rows of one matrix, so that they share every kernel launch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from analytic.portable.corrector import MESSAGES, Cell, Scaling, advance, apply, cell_shapes, strangeness
from analytic.portable.features import GROUPS, INPUTS, Features
from analytic.portable.taps import TAPS
from analytic.training.corrector.corpus import Corpus, pick
from analytic.training.recipe import Recipe
from analytic.training.results import Curve

MOMENTUM, SQUARE_MOMENTUM, LARGEST_GRADIENT = 0.9, 0.99, 1.0
DECAY_EPOCHS = 16
"""Weights fall toward their anchor by a factor e in this many epochs, which holds small sets back more."""
RECENCY = 8
"""What is validated and kept is an average of the steps' weights, step t counting as t^RECENCY."""
_LINKS_AT_ONCE = {"cpu": 2**21, "cuda": 2**26}
"""Of one layer. Past this a stack saves no time, and only takes memory."""


def _parameters(hidden: int, extra: int = 0) -> int:
    return sum(map(math.prod, cell_shapes(hidden, extra).values()))


def as_cell(rows: Tensor, hidden: int) -> Cell:
    """Views of (..., parameters), with the same axes in front."""
    shapes = cell_shapes(hidden, (rows.shape[-1] - _parameters(hidden)) // (3 * hidden))
    parts = rows.split([math.prod(shape) for shape in shapes.values()], -1)
    return Cell(*(part.unflatten(-1, shape) for part, shape in zip(parts, shapes.values(), strict=True)))


def first_row(recipe: Recipe, start: Tensor | None = None, extra: int = 0) -> Tensor:
    """Unless it has a `start`, a new corrector has a zero head: it begins by changing nothing."""
    mask = trainable(recipe, extra)
    if start is None:
        rng, bound = np.random.default_rng([recipe.seed, 0]), recipe.hidden**-0.5
        start = torch.as_tensor(rng.uniform(-bound, bound, len(mask)), dtype=torch.float32)
        as_cell(start, recipe.hidden).head.zero_()
        as_cell(start, recipe.hidden).head_bias.zero_()
    cell = as_cell(row := start.cpu() * mask, recipe.hidden)
    cell.memory.fill_(0.0 if "memory" in recipe.without else 0.5**0.5)
    cell.carry.fill_(0.0 if "carry" in recipe.without else 1.0)
    return row


def trainable(recipe: Recipe, extra: int = 0) -> Tensor:
    """1 or 0 for each parameter. An input whose weights stay zero is as if held at its training mean."""
    mask = torch.ones(_parameters(recipe.hidden, extra))
    cell = as_cell(mask, recipe.hidden)
    cell.memory.zero_()
    cell.carry.zero_()
    names = (*TAPS, *TAPS[-1:] * extra, *INPUTS[len(TAPS) :])  # extra inputs go with the last taps
    for part in recipe.without:
        cell.from_inputs[:, [at for at, name in enumerate(names) if name in GROUPS.get(part, ())]] = 0
    if "messages" in recipe.without:
        cell.from_inputs[:, len(names) : len(names) + MESSAGES] = 0
    return mask


@dataclass(frozen=True)
class Adam:
    """A row for each run, as a checkpoint holds it. torch's own has one learning rate, and no whitening."""

    rows: Tensor
    anchor: Tensor
    """The weights that the run was started from, or zero."""
    mean: Tensor
    square: Tensor
    average: Tensor
    best: Tensor
    steps: Tensor
    losses: Tensor
    """(runs, 1 + epochs, 2): the training and the validation loss; NaN where not run."""

    def update(
        self, gradient: Tensor, rates: Tensor, mask: Tensor, whiten: Callable[[Tensor], Tensor], epoch: int
    ) -> None:
        """`mask` is 1 for the parameters that train, and `epoch` the number of steps in one."""
        gradient = whiten(gradient.nan_to_num(0.0, 0.0, 0.0) * mask)
        gradient *= (LARGEST_GRADIENT / gradient.norm(dim=1, keepdim=True)).clamp(max=1)
        steps = self.steps.add_(1)
        mean = self.mean.lerp_(gradient, 1 - MOMENTUM) / (1 - MOMENTUM**steps)
        square = self.square.lerp_(gradient.square(), 1 - SQUARE_MOMENTUM) / (1 - SQUARE_MOMENTUM**steps)
        decay = (self.rows - self.anchor) / (DECAY_EPOCHS * epoch)
        self.rows.sub_(mask * (rates * whiten(mean / (square.sqrt() + 1e-8)) + decay))
        self.average.lerp_(self.rows, (RECENCY + 1) / (steps + RECENCY))

    def curves(self) -> list[Curve]:
        reached = [losses[~np.isnan(losses[:, 1])] for losses in self.losses.cpu().numpy()]
        return [Curve(tuple(losses[1:, 0].tolist()), tuple(losses[:, 1].tolist())) for losses in reached]


def corrected(
    corpus: Corpus, scaling: Scaling, rows: Tensor, hidden: int, networks: Tensor, layers: Iterable[Features]
) -> Tensor:
    """Each row's means on its own row of `networks`: (layers, rows, networks, neurons)."""
    xp, cell, errors = corpus.xp, as_cell(rows[:, None], hidden), []
    state = xp.zeros(*networks.shape, hidden + 1, corpus.means.shape[-1])
    for features in layers:
        state = advance(xp, scaling, cell, features, state)
        errors.append(state[..., hidden:, :])
    sigma, means = pick(corpus.sigma, networks), pick(corpus.means, networks)
    return apply(xp, scaling, torch.stack(errors), sigma, means, corpus.floor)


def room(corpus: Corpus, copies: int) -> int:
    """How many groups of `copies` networks are worth holding at once."""
    return max(1, _LINKS_AT_ONCE[corpus.means.device.type] // (copies * corpus.means.shape[-1] ** 2))


def chunks(corpus: Corpus, rows: int, places: Sequence[int]) -> list[Tensor]:
    """`places` as (rows, networks) arrays, each small enough to evaluate at once."""
    networks = torch.as_tensor(places, device=corpus.means.device)
    return [chunk.expand(rows, -1) for chunk in networks.split(room(corpus, rows))]


def predict(corpus: Corpus, scaling: Scaling, rows: Tensor, hidden: int, places: Sequence[int]) -> Tensor:
    """Every row on the same networks, as in use: it gives up at a strange or diverged layer."""
    parts = []
    for networks in chunks(corpus, len(rows), places):
        means = corrected(corpus, scaling, rows, hidden, networks, corpus.layers(networks))
        strange = strangeness(corpus.xp, scaling, pick(corpus.inputs, networks[:1])).amax(-1) > scaling.limit
        given_up = (strange | pick(corpus.diverged, networks[:1])).cumsum(0) > 0
        parts.append(torch.where(given_up[..., None], pick(corpus.means, networks), means))
    return torch.cat(parts, 2)
