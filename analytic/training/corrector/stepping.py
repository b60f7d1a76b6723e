"""One step of Adam for every run of a stack. torch's own takes one learning rate, and has no whitening."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from analytic.training.corrector import stack
from analytic.training.corrector.corpus import pick
from analytic.training.corrector.task import Task
from analytic.training.recipe import Recipe

MOMENTUM, SQUARE_MOMENTUM, LARGEST_GRADIENT = 0.9, 0.99, 1.0
DECAY_EPOCHS = 16
"""Weights fall toward their anchor by a factor e in this many epochs, which holds small sets back more."""
RECENCY = 8
"""What is validated and kept is an average of the steps' weights, step t counting as t^RECENCY."""

Step = Callable[[Tensor], Tensor]
"""From each run's networks, (runs, batch), to each run's loss before the step."""


@dataclass(frozen=True)
class State:
    """A row for each run. Everything is updated in place, as a CUDA graph needs."""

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


def stepper(task: Task, recipes: Sequence[Recipe], state: State, labels: Tensor, order: Tensor) -> Step:
    """`order` is any epoch's."""
    corpus, hidden = task.corpus, recipes[0].hidden
    mask = corpus.xp.array(torch.stack(list(map(stack.trainable, recipes))))
    rates = corpus.xp.array([[recipe.learning_rate] for recipe in recipes])

    def whiten(rows: Tensor) -> Tensor:
        """The inputs are strongly correlated, and much of the signal is in their differences."""
        weights = stack.as_cell(rows, hidden).from_inputs[..., : len(task.whitening)]
        weights.copy_(weights @ task.whitening)
        return rows

    def step(networks: Tensor) -> Tensor:
        rows, layers = state.rows.detach().requires_grad_(), list(corpus.layers(networks))
        errors = pick(labels, networks) - stack.corrected(
            corpus, task.scaling, rows, hidden, networks, layers
        )
        losses = task.loss(errors, networks, layers)
        gradient = whiten(torch.autograd.grad(losses.sum(), rows)[0].nan_to_num(0.0, 0.0, 0.0) * mask)
        gradient *= (LARGEST_GRADIENT / gradient.norm(dim=1, keepdim=True)).clamp(max=1)

        steps = state.steps.add_(1)
        mean = state.mean.lerp_(gradient, 1 - MOMENTUM) / (1 - MOMENTUM**steps)
        square = state.square.lerp_(gradient.square(), 1 - SQUARE_MOMENTUM) / (1 - SQUARE_MOMENTUM**steps)
        decay = (state.rows - state.anchor) / (DECAY_EPOCHS * len(order))
        state.rows.sub_(mask * (rates * whiten(mean / (square.sqrt() + 1e-8)) + decay))
        state.average.lerp_(state.rows, (RECENCY + 1) / (steps + RECENCY))
        return losses.detach()

    return _Graphed(step, order[0], state) if order.is_cuda else step


class _Graphed:
    """A step is some 2,000 small kernels, which a CUDA graph launches at once."""

    def __init__(self, step: Step, networks: Tensor, state: State) -> None:
        self.step = step  # it keeps alive the tensors whose addresses the graph holds
        self.networks, self.graph = networks.clone(), torch.cuda.CUDAGraph()
        before, stream = [tensor.clone() for tensor in vars(state).values()], torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step(self.networks)  # libraries set themselves up outside the capture
        with torch.cuda.graph(self.graph, stream=stream):
            self.losses = step(self.networks)
        for tensor, value in zip(vars(state).values(), before, strict=True):
            tensor.copy_(value)

    def __call__(self, networks: Tensor) -> Tensor:
        self.networks.copy_(networks)
        self.graph.replay()
        return self.losses.clone()
