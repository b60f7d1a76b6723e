"""One network under one spec on one device: block indices in, sums out."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate, groupby, pairwise
from operator import add

import numpy as np

from sampling.device import Device, Pass
from sampling.ladder import build_ladder
from sampling.layout import layout_of
from sampling.moments import NEURON_ORDERS, PAIR_ORDERS, Table, cumulants, neuron_rows, raw_moments
from sampling.network import Network
from sampling.pilot import run_pilot
from sampling.portable.library import Array
from sampling.spec import Spec
from sampling.sums import Sums


class Sampler:
    """Holds the prepared copies of a network. A block is a pure function of its index; threads may share it."""

    def __init__(self, network: Network, spec: Spec, device: Device) -> None:
        self.spec, self.device, self.sha256 = spec, device, network.sha256
        self.width, self.depth = network.width, network.depth
        self.layout = layout_of(network.sizes, spec)
        self.span = self.layout.span(device.kind)
        self.tile_bytes = device.tile_bytes
        design = self.layout.design
        self._draw_radii = network.biases is not None and design.sphere is not None
        self._last = threading.local()
        with device.working():
            pilot = run_pilot(network, device, spec.stream(self.sha256, "pilot"), spec.pair_layers)
            self.ladder = build_ladder(device, pilot, spec, design, spec.stream(self.sha256, "trial"))
            self._first_weights = pilot[0].weights
            self._padded = max(len(layer.mean) for layer in pilot)
            places = [np.pad(layer.place, (0, self.width - len(layer.place))) for layer in pilot]
            self._places = device.array(
                np.array(places) + self._padded * np.arange(self.depth)[:, None], "int64"
            )
            self._centre = device.array(
                np.array([p.mean[i] for p, i in zip(pilot, places, strict=True)]), "float64"
            )
            # A bias breaks homogeneity: each point then gets a chi radius, in place of the exact factor.
            units = np.array([layer.unit for layer in pilot])
            factor = np.array([units**p * (1 if self._draw_radii else design.radial(p)) for p in range(5)])
            self._factors = {
                "neuron": factor[list(NEURON_ORDERS[: neuron_rows(spec.stats)]), :, None],
                "pair": factor[[a + b for a, b in PAIR_ORDERS]][:, list(spec.pair_layers), None, None],
            }
            self._factors = {family: device.array(f, "float64") for family, f in self._factors.items()}

    def sums(self, blocks: range, merge: bool = True) -> list[Sums]:
        """Each block's sums in order; with `merge`, those of a whole round are added into one."""
        size, result = self.layout.round_blocks, []
        with self.device.working():
            for _, numbered in groupby(self._each_block(blocks), lambda item: item[0] // size):
                index, first = next(numbered)
                rest = (sums for _, sums in numbered)
                whole = merge and index % size == 0 and index + size <= blocks.stop
                pieces = [reduce(add, rest, first)] if whole else [first, *rest]
                result += [piece.map(self.device.fetch) for piece in pieces]
        if not all(np.isfinite(table).all() for piece in result for table in piece.scatter.values()):
            raise FloatingPointError(f"blocks {blocks.start} to {blocks.stop - 1} overflowed")
        return result

    def _each_block(self, blocks: range) -> Iterator[tuple[int, Sums]]:
        """Spans are always computed whole, so that a block's bits do not depend on what else was asked."""
        for start in range(blocks.start - blocks.start % self.span, blocks.stop, self.span):
            span = range(start, start + self.span)
            yield from (item for item in zip(span, self._span(span), strict=True) if item[0] in blocks)

    def _span(self, span: range) -> list[Sums]:
        device, blocks = self.device, [self.layout.groups(block) for block in span]
        groups = [group for block in blocks for group in block]
        owner = np.repeat(np.arange(len(span)), [len(block) for block in blocks])
        batches = device.array((owner == np.arange(len(span))[:, None]) * [len(g) for g in groups], "float64")
        totals: dict[str, list[Array]] = {}
        done = 0
        while done < len(groups):
            tile = groups[done : done + self._groups_in_tile(max(map(len, groups)))]
            try:
                raw = self._moments(tile)
                cumulant = cumulants(device.xp, raw, self.spec.pair_layers)
                weights, updated = batches[:, done : done + len(tile)], {}
                for family in raw:
                    terms = (raw[family], cumulant[family], cumulant[family] * cumulant[family])
                    shape = (len(span), *raw[family].shape[1:])
                    sums = [(weights @ term.reshape(len(tile), -1)).reshape(shape) for term in terms]
                    updated[family] = list(map(add, totals[family], sums)) if totals else sums
            except device.out_of_memory:
                if len(tile) == 1:
                    raise
                self.tile_bytes //= 2
                continue
            totals, done = updated, done + len(tile)

        counts = [sum(map(len, block)) for block in blocks]
        divisor = device.array(np.array(counts), "float64")
        scatter = {
            family: squares - first * first / divisor.reshape(-1, *[1] * (first.ndim - 1))
            for family, (_, first, squares) in totals.items()
        }
        exact = self.ladder[-1].rows * self.layout.design.points // self.layout.design.rows
        return [
            Sums(
                1,
                count,
                count * exact,
                len(blocks[i]) - 1,
                {family: total[0][i] for family, total in totals.items()},
                {family: array[i] for family, array in scatter.items()},
            )
            for i, count in enumerate(counts)
        ]

    def _groups_in_tile(self, batches: int) -> int:
        pairs, width = len(self.spec.pair_layers), self._padded
        activations = batches * self.layout.design.points * width * (8 + 4 * pairs)
        tables = 48 * width * (neuron_rows(self.spec.stats) * self.depth + 4 * pairs * width)
        return max(1, self.tile_bytes // (activations + tables))

    def _moments(self, groups: Sequence[range]) -> Table:
        """Each group's unbiased raw moments: the ladder's telescoping sum, as weights on runs of rows."""
        device, design, layers = self.device, self.layout.design, self.spec.pair_layers
        first_layer = self._first_layer(range(groups[0].start, groups[-1].stop))
        bounds = [0, *accumulate(map(len, groups))]
        powers = device.zeros((len(groups), neuron_rows(self.spec.stats), self.depth, self._padded))
        joint = device.zeros((len(groups), 4, len(layers), self.width, self.width))
        for rung, head in zip(self.ladder, [*(rung.rows for rung in self.ladder[1:]), 0], strict=True):
            runs = [(slice(head, rung.rows), 1 / rung.rows)]
            runs += [(slice(head), 1 / rung.rows - 1 / head)] if head else []
            for rows, weight in runs:
                trip = Pass(
                    first_layer[:, rows],
                    design.mirrored,
                    bounds,
                    weight * design.rows / design.points,
                    layers,
                )
                for position, centred in enumerate(rung.kernel.add(trip, powers)):
                    self._add_pairs(centred[:, :, : self.width], trip, joint[:, :, position])

        batches = device.array(np.diff(bounds), "float64")[:, None, None, None]
        neuron = device.take(powers.reshape(*powers.shape[:2], -1), self._places) / batches
        raw = raw_moments(
            device.xp, {"neuron": neuron, "pair": joint / batches[..., None]}, self._centre, layers
        )
        return {family: array * self._factors[family] for family, array in raw.items()}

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
        if self._draw_radii and design.sphere:
            streams = (self.spec.stream(self.sha256, "radii", batch) for batch in batches)
            squares = np.array([rng.chisquare(design.sphere, (design.rows, 1)) for rng in streams])
            return first_layer * device.array(np.sqrt(squares / design.sphere))
        return first_layer

    def _add_pairs(self, centred: Array, trip: Pass, joint: Array) -> None:
        width = centred.shape[2]
        for group, (start, stop) in enumerate(pairwise(trip.bounds)):
            once = centred[start:stop].reshape(-1, width)
            twice = once * once
            for row, (left, right) in enumerate(
                [(once, once), (twice, once), (twice * once, once), (twice, twice)]
            ):
                joint[group, row, :width, :width] += trip.weight * (left.T @ right)
