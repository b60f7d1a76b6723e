"""Two losses over all layers. Both take errors (layers, rows, networks, neurons) and give a number a row.

Each layer's MSE is divided by the engine's own against the same labels. That divisor keeps the labels'
noise, so a layer or a network counts for less the more noise hides its error.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from analytic.portable.features import Features
from analytic.training.corpus import Corpus, pick

LAST_LAYER_WEIGHT = 5.0


@dataclass(frozen=True)
class Loss:
    corpus: Corpus
    total_weight: Tensor
    added_weight: Tensor

    @classmethod
    def of(cls, corpus: Corpus) -> Loss:
        errors, shares = corpus.truth - corpus.means, corpus.labelled.float()
        each = torch.arange(errors.shape[1], device=errors.device)[:, None]
        added = torch.cat([_added(corpus, pick(errors, one), one, corpus.layers(one)) for one in each], 1)
        pairs = torch.cat([shares[:1], shares[1:] * shares[:-1]])
        shares[-1] *= LAST_LAYER_WEIGHT
        return cls(corpus, _weight(shares, errors), _weight(pairs, added))

    def total(self, errors: Tensor, networks: Tensor) -> Tensor:
        """Yoo's loss, less the labels' noise."""
        squares = errors.square().mean(-1) - pick(self.corpus.noise, networks)
        return (squares * pick(self.total_weight, networks)).sum(0).mean(-1)

    def added(self, errors: Tensor, networks: Tensor, layers: Iterable[Features]) -> Tensor:
        """The same for what each layer adds to the error, without what it inherits through its slope.

        The labels' noise, and the error that no input predicts, are mostly inherited. Taking them out
        makes the layers nearly independent samples, as generalised least squares would.
        """
        squares = _added(self.corpus, errors, networks, layers).square().mean(-1)
        return (squares * pick(self.added_weight, networks)).sum(0).mean(-1)


def _added(corpus: Corpus, errors: Tensor, networks: Tensor, layers: Iterable[Features]) -> Tensor:
    sigma = pick(corpus.sigma, networks)
    inherited = [
        features.slope * (before[..., None, :] @ features.links)[..., 0, :]
        for features, before in zip(islice(layers, 1, None), errors / sigma, strict=False)
    ]
    return errors - sigma * torch.stack([torch.zeros_like(errors[0]), *inherited])


def _weight(shares: Tensor, errors: Tensor) -> Tensor:
    return (shares / shares.sum(0) / errors.square().mean(-1)).nan_to_num(0.0, 0.0)
