"""What the runs of one job share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from analytic.portable.corrector import Scaling
from analytic.training.corrector.corpus import Corpus, measure_scaling, whitening
from analytic.training.corrector.loss import Loss
from analytic.training.split import Split
from truth.store.storage import Storage


@dataclass(frozen=True)
class Task:
    corpus: Corpus
    """The split's networks, in its order."""
    split: Split
    scaling: Scaling
    whitening: Tensor
    loss: Loss
    checkpoints: Storage
    advance: Callable[[int], None] = lambda epochs: None
    """Told how many more epochs have been run or skipped."""

    @classmethod
    def of(cls, corpus: Corpus, split: Split, checkpoints: Storage) -> Task:
        scaling = measure_scaling(corpus, count := len(split.training))
        return cls(corpus, split, scaling, whitening(corpus, scaling, count), Loss(corpus), checkpoints)

    def places(self, names: Sequence[str]) -> range:
        """Of one part of the split."""
        first = self.split.names.index(names[0])
        return range(first, first + len(names))
