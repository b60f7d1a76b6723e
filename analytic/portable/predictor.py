"""An engine as `score` and a submission run it: with its products planned to fit an allowance of calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise

from sampling.portable.clock import Allowance, uncollected
from sampling.portable.namespace import Array, Namespace
from sampling.portable.rehearsal import Pace
from sampling.portable.shapes import Shape
from sampling.portable.strassen import Products

from .engine import Engine, run, sizes_of
from .layer import Layer

_COVARIANCE_CALLS = 80
"""An upper bound for one layer of covariance propagation."""


class Predictor:
    """Making it does all that depends on no network. One of other `sizes` gets plain products."""

    def __init__(
        self, xp: Namespace, engine: Engine, sizes: Sequence[int], allowance: Allowance | None = None
    ) -> None:
        self.xp, self.engine, self.sizes, allowance = xp, engine, list(sizes), allowance or Allowance()
        planned = engine.for_sizes(sizes)

        def rehearse(shapes: Namespace, multiply: Products) -> Iterator[Array]:
            weights = [Shape(shapes.lib, shape) for shape in pairwise(sizes)]
            return (_means(shapes, layer) for layer in run(shapes, weights, planned, multiply=multiply))

        self.pace = Pace(xp, rehearse, allowance)
        self.planned = planned.on(xp) if allowance.arrays else planned
        self.trust = 1.0
        """The least share of the expansion in any layer of the last network."""

    def __call__(self, weights: Sequence[Array]) -> Array:
        """Every layer's means, (depth, width), from (in, out) matrices. Narrower layers end in zeros."""
        self.trust, rows, width = 1.0, [], max(sizes_of(weights)[1:])
        with uncollected():
            self.pace.start()
            for layer in self._layers(weights):
                self.trust = min(self.trust, layer.trust)
                rows.append(self.xp.padded(row := _means(self.xp, layer), slice(len(row)), width))
            self.pace.allowance.finish(self.pace.made)
            return self.xp.stack(rows)

    def _layers(self, weights: Sequence[Array]) -> Iterator[Layer]:
        pace, depth, rehearsed = self.pace, len(weights), sizes_of(weights) == self.sizes
        engine = self.planned if rehearsed else self.engine
        layers, layer = run(self.xp, weights, engine, multiply=pace.multiply), None
        for index in range(depth):
            calls = pace.plain[index] if rehearsed else max(pace.plain)
            needed = calls + (depth - index) * _COVARIANCE_CALLS
            if layer is not None and layer.trust > 0 and pace.allowance.must_stop(pace.made, needed):
                yield from self._last_resort(weights, engine, layer)
                return
            pace.before(index) if rehearsed else pace.before_plain(calls)
            yield (layer := next(layers))

    def _last_resort(self, weights: Sequence[Array], engine: Engine, done: Layer) -> Iterator[Layer]:
        """Where even plain products would break a limit, the remaining layers carry only covariances."""
        self.pace.before_plain(0)
        settings = engine.for_sizes(sizes_of(weights)).settings
        cheap = Engine(replace(settings, third_order=False, corrected_slopes=False, cuts=None))
        start = replace(done.start, sources=(), advice=replace(done.start.advice, shifts={}), trust=1.0)
        for layer in islice(run(self.xp, weights, cheap, multiply=self.pace.multiply, start=start), 1, None):
            yield replace(layer, trust=0.0)


def _means(xp: Namespace, layer: Layer) -> Array:
    scale = layer.pre.frame.scale
    return layer.means(xp) if scale == 1 else layer.means(xp) * scale
