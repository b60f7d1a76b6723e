"""The corrector on a user's own engine: its means and taps are dressed as our engine's layers.

What the engine does not tap is filled in cheaply. Without a variance, the neurons are taken to be
uncorrelated. Without k3 and k4, z is taken to be Gaussian.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sampling.portable.namespace import Array, Namespace
from sampling.portable.strassen import Products

from .corrector import Corrector
from .engine import COVARIANCE, Engine, sizes_of
from .layer import Layer
from .learned import corrector_of, plain
from .linear import inverse_root
from .rectifier import rectify
from .state import Frame, Layout, Pre, Step
from .taps import tap

FORMAT = "mlptruth corrector for an own engine"
VERSION = 1
READ = ("variance", "k3", "k4", "cov", "k21")
"""The channels that a corrector reads, where they are tapped."""

Values = Mapping[tuple[str, int], Array]
"""What was tapped, by name and layer."""


def layers_of(
    xp: Namespace, weights: Sequence[Array], means: Array, values: Values, features: Sequence[str]
) -> Iterator[Layer]:
    """After our own taps come the engine's departure from the mean that we would find, and its `features`."""
    before = xp.zeros(len(weights[0]))
    spread, multiply = before + 1.0, Products(xp, 0, 0.0)
    for index, (matrix, mean) in enumerate(zip(weights, xp.unstack(means), strict=True)):
        own = {name: xp.array(value) for (name, layer), value in values.items() if layer == index}
        width, zeros = len(mean), xp.zeros(len(mean))
        variance = xp.maximum(own["variance"], 0.0) if "variance" in own else spread @ (matrix * matrix)
        cov, k21 = (xp.with_diagonal(own[name], 0.0) if name in own else None for name in ("cov", "k21"))
        kept = 1 if cov is None and k21 is None else width  # one neuron has no pairs
        frame = Frame(index, Layout(kept, width, *(slice(0, width),) * 3))
        cov = xp.zeros(kept, kept) if cov is None else cov
        pre = Pre(frame, before @ matrix, variance, cov, own.get("k3", zeros), own.get("k4", zeros), k21)
        step = Step(xp, multiply, COVARIANCE.settings, COVARIANCE.constants[0], index, len(weights))
        post = rectify(step, pre)
        extra = [
            (mean - post.mean) * inverse_root(xp, variance),
            *(own.get(name, zeros) for name in features),
        ]
        taps = xp.concatenate([tap(step, pre), xp.stack(extra, 1)], 1)
        yield Layer(pre, replace(post, mean=mean), matrix, 1.0, 1.0, taps, None)  # type: ignore[arg-type]
        before, spread = mean, post.variance


@dataclass(frozen=True)
class Correction:
    """What `mlptruth train` wrote for a user's engine."""

    engine: str
    """Its name."""
    digest: str
    features: Sequence[str]
    sizes: Sequence[int]
    corrector: Corrector
    seen: Sequence[str]
    provenance: Mapping[str, Any]

    def reads(self, name: str) -> bool:
        return name in READ or name in self.features

    def __call__(self, xp: Namespace, weights: Sequence[Array], means: Array, values: Values) -> Array:
        """The engine's `means`, corrected if the network has the trained sizes. It writes to `values`."""
        if sizes_of(weights) != list(self.sizes):
            return means
        return xp.stack(list(self.rows(xp, weights, means, values)))

    def rows(self, xp: Namespace, weights: Sequence[Array], means: Array, values: Values) -> Iterator[Array]:
        """Each layer's corrected means in turn, so that a caller who is late can stop."""
        corrector: Any = Engine(COVARIANCE.settings, corrector=self.corrector).on(xp).corrector
        layers = corrector(xp, layers_of(xp, weights, xp.array(means), values, self.features))
        return (layer.post.mean for layer in layers)

    def text(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **plain(self)}, allow_nan=False) + "\n"

    @classmethod
    def parse(cls, text: str | bytes) -> Correction:
        document = json.loads(text)
        if document.pop("format") != FORMAT:
            raise ValueError("it is not from mlptruth train with an engine of your own")
        if (version := document.pop("version")) != VERSION:
            raise ValueError(f"its format version is {version!r}, and this mlptruth reads up to {VERSION}")
        return cls(**document | {"corrector": corrector_of(document["corrector"])})
