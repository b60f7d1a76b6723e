"""The four experiments: which disturbed runs each makes, and what it concludes from them.

They follow "A bias/variance error budget for factored K=3 cumulant propagation", a write-up for Phase 2 of
WhestBench. Defaults are its settings at 256x16, scaled to the network's shape.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self, TypeVar

import numpy as np

from analytic.experiments.branching import Branch
from analytic.experiments.budgets.disturbances import FROM_SOURCES, Closure, Noise, Truncation
from analytic.experiments.budgets.results import Conclusions, Line
from analytic.experiments.channels import (
    Anatomy,
    channels_of,
    check_tapped,
    checked_channels,
    checked_layers,
    layers_text,
)
from analytic.portable.settings import Settings
from analytic.tapping import Tapping
from sampling import UserError
from truth.intervals import mean_interval, paired_ratio

MAX_RUNS = 1024
Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class Experiment:
    name: ClassVar[str]

    def checked(self, settings: Anatomy, width: int, depth: int) -> Self:
        """With its defaults filled in, or refused."""
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    def branches(self, depth: int, seed: int) -> list[Branch]:
        raise NotImplementedError

    def conclude(self, added: np.ndarray) -> Conclusions:
        """`added` is the final MSE between each branch and the plain run: (branches, networks)."""
        raise NotImplementedError


@dataclass(frozen=True)
class NoiseBudget(Experiment):
    """Noise of each of `sigmas` at every layer, on one of `channels` at a time, and the power law that fits.

    Each source of at least `age` brings its own noise to k3 and k21.

    >>> NoiseBudget(["variance"], sigmas=[1e-4, 1e-3]).describe()
    'noise at every layer'
    """

    name: ClassVar[str] = "noise"
    channels: Sequence[str] = ()
    sigmas: Sequence[float] = (1e-5, 1e-4, 3e-4, 1e-3, 3e-3)
    age: int = 2

    def checked(self, settings: Anatomy, width: int, depth: int) -> Self:
        sigmas = _checked_values("--sigma", self.sigmas, 1e-15, 1e15)
        channels, age = _noisy_channels(self.channels, settings, self.age, depth)
        return replace(self, channels=channels, sigmas=sigmas, age=age)

    def describe(self) -> str:
        return f"noise at every layer{_per_source(self.channels, self.age)}"

    def branches(self, depth: int, seed: int) -> list[Branch]:
        return [
            Branch(0, Noise([channel], sigma, range(depth), self.age, seed))
            for channel in self.channels
            for sigma in self.sigmas
        ]

    def conclude(self, added: np.ndarray) -> Conclusions:
        rows, summary, sigmas = [], [], np.array(self.sigmas)
        for channel, runs in zip(
            self.channels, added.reshape(len(self.channels), len(sigmas), -1), strict=True
        ):
            rows += [
                Line.of(run, channel=channel, sigma=sigma)
                for sigma, run in zip(self.sigmas, runs, strict=True)
            ]
            fits = len(sigmas) > 1 and runs.min() > 0
            exponent = mean_interval(np.polyfit(np.log(sigmas), np.log(runs), 1)[0]) if fits else None
            coefficients = np.median(runs.T / sigmas**2, axis=1)
            summary.append(Line.of(coefficients, "coefficient", channel=channel).beside(exponent=exponent))
        return Conclusions(rows, summary)


@dataclass(frozen=True)
class WindowBudget(Experiment):
    """Noise of `sigma` on all `channels`, in each of `windows` of layers, then all. `age` is as for noise.

    >>> WindowBudget(["cov"], windows=[range(8), range(8, 16)]).describe()
    'noise of size 0.001 on cov'
    """

    name: ClassVar[str] = "window"
    channels: Sequence[str] = ()
    sigma: float = 1e-3
    windows: Sequence[Sequence[int]] = ()
    age: int = 2

    def checked(self, settings: Anatomy, width: int, depth: int) -> Self:
        _checked_values("--sigma", [self.sigma], 1e-15, 1e15)
        edges = sorted(
            {0, *(min(depth - 1, math.ceil(depth * edge / 16)) for edge in (6, 10, 13, 15)), depth}
        )
        windows = [
            checked_layers(window, depth)
            for window in list(self.windows) or [range(*it) for it in pairwise(edges)]
        ]
        channels, age = _noisy_channels(self.channels, settings, self.age, depth)
        for window in self.windows:
            check_tapped(settings, channels, window)
        return replace(self, channels=channels, windows=windows, age=age)

    def describe(self) -> str:
        channels = ",".join(self.channels)
        return f"noise of size {self.sigma:g} on {channels}{_per_source(self.channels, self.age)}"

    def branches(self, depth: int, seed: int) -> list[Branch]:
        return [
            Branch(min(layers), Noise(self.channels, self.sigma, layers, self.age, seed))
            for layers in [*self.windows, self._union]
        ]

    def conclude(self, added: np.ndarray) -> Conclusions:
        windows, together = added[:-1], Line.of(added[-1], layers=layers_text(self._union))
        first = windows[0] / len(self.windows[0])
        rows = [
            Line.of(run, layers=layers_text(layers)).beside(
                sensitivity=paired_ratio(run / len(layers), first).interval
            )
            for layers, run in zip(self.windows, windows, strict=True)
        ]
        return Conclusions(rows, [together.beside(sum_of_windows=mean_interval(windows.sum(axis=0)))])

    @property
    def _union(self) -> Sequence[int]:
        return sorted({layer for window in self.windows for layer in window})


@dataclass(frozen=True)
class TruncationBudget(Experiment):
    """Sources of at least `age` read at each of `ranks`, in `layers` only and in all: what gating gains.

    >>> TruncationBudget(ranks=[32], layers=range(8)).describe()
    'sources of age 2 and over read at low rank, in all layers or gated to 0-7'
    """

    name: ClassVar[str] = "truncation"
    ranks: Sequence[int] = ()
    layers: Sequence[int] = ()
    age: int = 2

    def checked(self, settings: Anatomy, width: int, depth: int) -> Self:
        _check_sources(settings, [self.age], "--age", depth - 1)
        ranks = list(self.ranks) or [max(1, width * eighths // 8) for eighths in (1, 2, 3)]
        layers = checked_layers(list(self.layers) or range(depth // 2), depth)
        return replace(self, ranks=_checked_values("--rank", ranks, 1, width), layers=layers)

    def describe(self) -> str:
        gate = layers_text(self.layers)
        return f"sources of age {self.age} and over read at low rank, in all layers or gated to {gate}"

    def branches(self, depth: int, seed: int) -> list[Branch]:
        return [
            Branch(min(layers), Truncation(rank, layers, self.age))
            for rank in self.ranks
            for layers in (self.layers, range(depth))
        ]

    def conclude(self, added: np.ndarray) -> Conclusions:
        rows = [
            Line.of(every, rank=rank).beside(
                added_mse_gated=mean_interval(gated), gain=paired_ratio(every, gated).interval
            )
            for rank, gated, every in zip(self.ranks, added[::2], added[1::2], strict=True)
        ]
        return Conclusions(rows, [])


@dataclass(frozen=True)
class ClosureBudget(Experiment):
    """Sources older than each of `ages` folded into their slices: the diagonal closure.

    >>> ClosureBudget().checked(Settings(), width=256, depth=16).ages
    [1, 2, 4]
    """

    name: ClassVar[str] = "closure"
    ages: Sequence[int] = ()

    def checked(self, settings: Anatomy, width: int, depth: int) -> Self:
        # Sources that are compressed together cannot be folded one by one.
        compression = isinstance(settings, Settings) and settings.compression
        oldest = min(depth - 2, math.ceil(min(compression.age)) if compression else depth)
        ages = list(self.ages) or [age for age in (1, 2, 4) if age <= oldest]
        return replace(self, ages=_check_sources(settings, ages, "--age", oldest))

    def describe(self) -> str:
        return "the sources older than each age folded into their slices"

    def branches(self, depth: int, seed: int) -> list[Branch]:
        return [Branch(age, Closure(age)) for age in self.ages]

    def conclude(self, added: np.ndarray) -> Conclusions:
        return Conclusions([Line.of(run, age=age) for age, run in zip(self.ages, added, strict=True)], [])


def _per_source(channels: Sequence[str], age: int) -> str:
    summed = [name for name in channels if name in FROM_SOURCES]
    return f", drawn anew for each source of age {age} and over" if summed and age else ""


def _noisy_channels(
    channels: Sequence[str], settings: Anatomy, age: int, depth: int
) -> tuple[list[str], int]:
    """With the age, which is 0 for a user's engine, since that has no sources."""
    if isinstance(settings, Tapping):
        if age not in (0, NoiseBudget.age):
            raise UserError(f"--age counts a preset's sources, which {settings.name} lacks: leave it out")
        return list(checked_channels(channels or channels_of(settings) or ["variance"], settings)), 0
    default = ("k3", "k21") if settings.third_order else ("variance", "cov")
    names = checked_channels(channels or default, settings)
    if set(names) & set(FROM_SOURCES):
        _check_sources(settings, [age], "--age", depth - 1)
    return [name for name in names if name in channels_of(settings)], age


def _check_sources(settings: Anatomy, ages: Sequence[int], option: str, oldest: int) -> list[int]:
    if isinstance(settings, Tapping):
        raise UserError(f"this experiment cuts a preset's sources: use noise or window on {settings.name}")
    if not settings.third_order:
        raise UserError(
            "this preset carries no third cumulant, so it has no sources: use another, such as k3-simple"
        )
    if oldest < 1:
        raise UserError("this network is too shallow to have old sources: use a deeper one")
    return _checked_values(option, ages, 1, oldest)


def _checked_values(option: str, values: Sequence[Number], low: Number, high: Number) -> list[Number]:
    """Sorted, and of the bounds' type."""
    if not 1 <= len(values) <= MAX_RUNS:
        raise UserError(f"{option} has {len(values)} values: give 1 to {MAX_RUNS:,}")
    for value in values:
        if not low <= value <= high or type(low)(value) != value:
            raise UserError(f"{option} {value:g} is out of range: use {low:g} to {high:g}")
    return sorted(set(map(type(low), values)))
