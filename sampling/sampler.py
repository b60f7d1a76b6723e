"""One network under one spec on one device: block indices in, sums out."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, product
from operator import itemgetter

import numpy as np

from sampling.kernels.arrangement import Arrangement
from sampling.kernels.device import Device, Launch, Pass
from sampling.kernels.multilevel import choose_levels, exact_rows, weighted_runs
from sampling.kernels.pilot import out_of_range, run_pilot
from sampling.kernels.tally import Pairs, Tally
from sampling.layout import layout_of
from sampling.moments import neuron_cumulants, neuron_rows
from sampling.network import Network
from sampling.portable.library import Array
from sampling.spec import Spec
from sampling.sums import Sums

ROUNDED_SHARE = 16
"""A level with less than one row in so many has its slices in float32, since it magnifies their rounding."""


class Sampler:
    """A network's prepared copies. A block is a pure function of its index, and threads may share them."""

    def __init__(self, network: Network, spec: Spec, device: Device) -> None:
        self.spec, self.device, self.sha256, self.depth = spec, device, network.sha256, network.depth
        self._overflow = out_of_range(network, "has activations whose powers overflow", network.depth)
        self.layout = layout_of(network.sizes, spec)
        self.tile_bytes = device.tile_bytes
        design = self.layout.design
        # Without homogeneity each point gets its own chi radius in place of the exact factor.
        self._chi = None if network.homogeneous else design.sphere
        self._last, self._pairs = threading.local(), device.pairs(spec.precision == "mixed")
        with device.working():
            pilot = run_pilot(network, device, spec.stream(self.sha256, "pilot"), spec.pair_layers)
            trial = spec.stream(self.sha256, "trial")
            self._first_weights = pilot[0].weights
            unusual = None if network.all_relu and network.homogeneous else self._first_layer
            self.levels = choose_levels(device, self._pairs, pilot, spec, design, trial, unusual)
            self._arrangement = Arrangement(
                device, pilot, spec, design.radial if network.homogeneous else None
            )

        variants = product(
            weighted_runs(self.levels), set(network.activations), {False, bool(spec.pair_layers)}
        )
        for (level, rows, _), activation, watched in variants:
            count = rows.stop - rows.start
            device.check(Launch(level.precision, activation, count, design.mirrored, spec.stats, watched))

    def sums(self, blocks: range, merge: bool = True) -> list[Sums]:
        """Each block's sums in order; with `merge`, those of a whole round are added into one."""
        size, pieces = self.layout.round_blocks, list[Sums]()
        with self.device.working(), np.errstate(over="ignore", invalid="ignore"):
            for index, sums in self._each_block(blocks):
                origin = index - index % size
                if merge and index > origin >= blocks.start and origin + size <= blocks.stop:
                    pieces[-1] += sums
                else:
                    pieces.append(sums)
            pieces = [piece.map(self.device.fetch) for piece in pieces]
        if not all(np.isfinite(array).all() for piece in pieces for array in piece.scatter.values()):
            raise self._overflow
        return pieces

    def _each_block(self, blocks: range) -> Iterator[tuple[int, Sums]]:
        """Spans are always computed whole, so that a block's bits do not depend on what else was asked."""
        length = self.layout.span(self.device.kind)
        for start in range(blocks.start - blocks.start % length, blocks.stop, length):
            span = range(start, start + length)
            yield from (item for item in zip(span, self._span(span), strict=True) if item[0] in blocks)

    def _span(self, span: range) -> Iterator[Sums]:
        blocks = [self.layout.groups(block) for block in span]
        groups = [group for block in blocks for group in block]
        owner = np.repeat(np.arange(len(span)), [len(block) for block in blocks])
        batches = (owner == np.arange(len(span))[:, None]) * [len(group) for group in groups]
        weights, totals, done = self.device.array(batches, "float64"), dict[str, Tally](), 0
        while done < len(groups):
            tile = groups[done : done + self._groups_in_tile(int(batches.max()))]
            try:
                totals = self._accumulate(totals, tile, weights[:, done : done + len(tile)])
                done += len(tile)
            except self.device.out_of_memory:
                if len(tile) == 1:
                    raise
                self.tile_bytes //= 2

        scatter = {family: tally.scatter(weights.sum(1)) for family, tally in totals.items()}
        moments = {family: tally.moments for family, tally in totals.items()}
        self._arrangement.leave_units(moments, 1)
        self._arrangement.leave_units(scatter, 2)
        design = self.layout.design
        exact = exact_rows(self.levels) * design.points // design.rows
        for i, count in enumerate(batches.sum(axis=1).tolist()):
            sums = Sums(
                1, count, count * exact, len(blocks[i]) - 1, moments, scatter, self._arrangement.scales
            )
            yield sums.map(itemgetter(i))

    def _groups_in_tile(self, batches: int) -> int:
        pairs, width = len(self.spec.pair_layers), self._arrangement.columns
        activations = batches * self.layout.design.points * width * (8 + 4 * pairs)
        tables = 48 * width * (neuron_rows(self.spec.stats) * self.depth + 4 * pairs * width)
        return max(1, self.tile_bytes // (activations + tables))

    def _accumulate(
        self, totals: dict[str, Tally], groups: Sequence[range], weights: Array
    ) -> dict[str, Tally]:
        """`totals` with some more groups. If memory runs out, they are as they were."""
        arrangement = self._arrangement
        powers, joint = self._centred_moments(groups)
        centred = arrangement.centred(powers)
        raw = arrangement.moments(centred)
        updated = {
            "neuron": Tally.of(weights, raw, neuron_cumulants(self.device.xp, raw), totals.get("neuron"))
        }
        if self.spec.pair_layers:
            margins = arrangement.margins(centred, raw)
            updated["pair"] = self._pairs.tally(
                totals.get("pair"), weights, joint, margins, arrangement.pair_factors
            )
        return updated

    def _centred_moments(self, groups: Sequence[range]) -> tuple[Array, Array]:
        """Each group's unbiased moments about the pilot's means: of neurons, and of pairs."""
        device, design, layers = self.device, self.layout.design, self.spec.pair_layers
        width, columns = self._arrangement.width, self._arrangement.columns
        first_layer = self._first_layer(range(groups[0].start, groups[-1].stop))
        bounds = [0, *accumulate(map(len, groups))]
        powers = device.zeros((len(groups), neuron_rows(self.spec.stats), self.depth, columns))
        joint = device.zeros((len(groups), 4, len(layers), width, width))
        streams = [self.spec.stream(self.sha256, "rounding", group.start) for group in groups if layers]

        def add_pairs(pairs: Pairs, position: int, weight: float, group: int, centred: Array) -> None:
            pairs.add(centred, weight / len(groups[group]), joint[group, :, position], streams[group])

        for level, rows, weight in weighted_runs(self.levels):
            each = weight / (1 + design.mirrored)
            pairs = self._pairs if rows.stop * ROUNDED_SHARE > design.rows else device.pairs(False)
            watchers = {
                layer: partial(add_pairs, pairs, position, each) for position, layer in enumerate(layers)
            }
            level.kernel.add(Pass(first_layer[:, rows], design.mirrored, bounds, each, watchers), powers)
        powers /= device.array(np.diff(bounds), "float64")[:, None, None, None]
        return powers, joint

    def _first_layer(self, batches: range) -> Array:
        device, design, parts = self.device, self.layout.design, []
        for index in range(batches.start // design.batches, (batches.stop - 1) // design.batches + 1):
            if getattr(self._last, "index", None) != index:
                rng = self.spec.stream(self.sha256, "round", index)
                self._last.drawn = design.draw(device, rng, self._first_weights, index)
                self._last.index = index
            origin = index * design.batches
            wanted = range(max(batches.start - origin, 0), min(batches.stop - origin, design.batches))
            parts.append(design.project(device, self._last.drawn, wanted))
        first_layer = parts[0] if len(parts) == 1 else device.xp.concatenate(parts)
        if self._chi is None:
            return first_layer
        streams = (self.spec.stream(self.sha256, "radii", batch) for batch in batches)
        squares = np.array([rng.chisquare(self._chi, (design.rows, 1)) for rng in streams])
        return first_layer * device.array(np.sqrt(squares / self._chi))
