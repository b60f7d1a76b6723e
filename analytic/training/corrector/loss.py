"""Losses over all layers. They take errors (layers, rows, networks, neurons) and give a number a row.

Each is a weighted mean over layers of (MSE - the engine's MSE) / the engine's MSE, both against the same
labels. So the engine scores zero, and the labels' noise cancels. The divisor keeps that noise: a layer or
a network counts for less the more noise hides its error.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from analytic.portable.features import Features
from analytic.training.corrector.corpus import Corpus, pick

LAST_LAYER_WEIGHT = 5.0
ADDED_SHARE = 0.9


@dataclass(frozen=True)
class _Yardstick:
    engine: Tensor
    weight: Tensor

    @classmethod
    def of(cls, errors: Tensor, shares: Tensor) -> _Yardstick:
        engine = errors.square().mean(-1)
        return cls(engine, (shares / shares.sum(0) / engine).nan_to_num(0.0, 0.0))

    def __call__(self, errors: Tensor, networks: Tensor) -> Tensor:
        change = errors.square().mean(-1) - pick(self.engine, networks)
        return (change * pick(self.weight, networks)).sum(0).mean(-1)


class Loss:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        errors, shares = corpus.truth - corpus.means, (corpus.labelled & ~corpus.diverged).float()
        each = torch.arange(errors.shape[1], device=errors.device)[:, None]
        added = torch.cat([self._new(pick(errors, one), one, corpus.layers(one)) for one in each], 1)
        self._added = _Yardstick.of(added, torch.cat([shares[:1], shares[1:] * shares[:-1]]) * corpus.bends)
        shares[-1] *= LAST_LAYER_WEIGHT
        self._total = _Yardstick.of(errors, shares)

    def __call__(self, errors: Tensor, networks: Tensor, layers: Iterable[Features]) -> Tensor:
        """What is minimised. `total` keeps a share, for the errors that build up over the layers."""
        return torch.lerp(self.total(errors, networks), self.added(errors, networks, layers), ADDED_SHARE)

    def total(self, errors: Tensor, networks: Tensor) -> Tensor:
        """Yoo's loss."""
        return self._total(errors, networks)

    def added(self, errors: Tensor, networks: Tensor, layers: Iterable[Features]) -> Tensor:
        """The same for what each layer adds to the error, without what it inherits through its slope.

        The labels' noise, and the error that no input predicts, are mostly inherited. Taking them out
        makes the layers nearly independent samples, as generalised least squares would.
        """
        return self._added(self._new(errors, networks, layers), networks)

    def _new(self, errors: Tensor, networks: Tensor, layers: Iterable[Features]) -> Tensor:
        sigma = pick(self.corpus.sigma, networks)
        inherited = [
            features.slope * (before[..., None, :] @ features.links)[..., 0, :]
            for features, before in zip(islice(layers, 1, None), errors / sigma, strict=False)
        ]
        return errors - sigma * torch.stack([torch.zeros_like(errors[0]), *inherited])
