"""A network as an estimator takes it, in the arrays of any library."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .activations import ACTIVATIONS
from .library import Array


class Model(list[Array]):
    """The (in, out) matrices, with each layer's bias and activation. A bare list has ReLUs and no biases."""

    def __init__(
        self, weights: Iterable[Array], biases: Iterable[Array] = (), activations: Sequence[str] = ()
    ) -> None:
        super().__init__(weights)
        given = list(biases)
        self.biased = bool(given)
        self.biases = given or [None] * len(self)
        self.activations = tuple(activations) or ("relu",) * len(self)

    @classmethod
    def of(cls, weights: Sequence[Array]) -> Model:
        return weights if isinstance(weights, Model) else cls(weights)

    @property
    def form(self) -> str:
        return form_of(self.activations, self.biased)

    @property
    def scalable(self) -> bool:
        """Whether every activation commutes with positive scaling."""
        return all(ACTIVATIONS[name].homogeneous for name in self.activations)

    @property
    def homogeneous(self) -> bool:
        return self.scalable and not self.biased


def form_of(activations: Sequence[str], biased: bool) -> str:
    """What sets a network apart from WhestBench's, for which it is empty.

    >>> form_of(["gelu", "gelu", "linear"], biased=True)
    'gelu then linear with biases'
    """
    alike = len(set(activations[:-1])) < 2
    named = " then ".join(dict.fromkeys(activations)) if alike else ",".join(activations)
    return f"{named} with biases" if biased else "" if named == "relu" else named
