"""The labelled networks of a job: which train, which stop and select, and which are only reported on."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from sampling import UserError
from truth.scoring.targets import Target

ONE_IN = 8
LEAST = 2


@dataclass(frozen=True)
class Split:
    training: tuple[str, ...]
    validation: tuple[str, ...]
    held_out: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.training, *self.validation, *self.held_out)


def split(names: Collection[str], held_out: Sequence[str] = (), seen: Collection[str] = ()) -> Split:
    """Order the networks by the digests of their names; hold out the first eighth and validate on the next.

    Given `held_out` networks take the first eighth's place. Networks `seen` by earlier training only train.

    >>> split([f"8x2-{seed}" for seed in range(6)]).held_out
    ('8x2-3', '8x2-2')
    """
    if spoiled := set(held_out) & set(seen):
        raise UserError(f"the starting weights have seen {min(spoiled)}: hold out other networks")
    ordered = sorted(set(names) - set(held_out), key=lambda name: hashlib.sha256(name.encode()).digest())
    fresh, count = [name for name in ordered if name not in seen], max(LEAST, round(len(ordered) / ONE_IN))
    first = 0 if held_out else count
    aside = set(fresh[: first + count])
    if len(aside) < first + count or len(ordered) - len(aside) < LEAST:
        raise UserError(
            f"{len(fresh)} new network(s) are too few to split: bake at least {LEAST * (2 + bool(first))}, "
            "and 64 or more for a useful corrector"
        )
    training = tuple(name for name in ordered if name not in aside)
    return Split(training, tuple(fresh[first : first + count]), tuple(held_out or fresh[:first]))


def split_in_order(names: Sequence[str], seen: Collection[str]) -> Split:
    """For a job that selects nothing: every eighth network is held out, unless it was `seen` before."""
    if len(names) < 2:
        raise UserError("a fit needs two or more networks, as one is held out: bake more")
    if not (held_out := tuple(name for name in names[::ONE_IN] if name not in seen)):
        raise UserError("an earlier fit has seen every network that would be held out: bake other seeds")
    return Split(tuple(name for name in names if name not in held_out), (), held_out)


def usable(targets: Sequence[Target], obstacle: Callable[[Target], str | None]) -> list[Target]:
    """Those without an `obstacle`. The others are left out with a warning."""
    if unfit := {target.name: why for target in targets if (why := obstacle(target))}:
        reason = "{} {}".format(*next(iter(unfit.items())))
        if len(unfit) == len(targets):
            raise UserError(reason)
        warnings.warn(f"{len(unfit)} network(s) are left out. {reason}", stacklevel=2)
    return [target for target in targets if target.name not in unfit]


class Labels:
    """`targets` in the order of their `split`. They must have one shape; `way_out` says how to get that."""

    def __init__(self, targets: Sequence[Target], split: Split, way_out: str = "use one") -> None:
        if len(shapes := sorted({target.shape for target in targets})) > 1:
            raise UserError(f"what is learned is for one shape, and these are {', '.join(shapes)}: {way_out}")
        self.sizes, self.shape, self.split = targets[0].sizes, targets[0].shape, split
        self.form = targets[0].form
        for target in targets:
            if target.form != self.form:
                raise UserError(
                    f"what is learned is for one kind of network, and {target.name} differs from "
                    f"{targets[0].name} in its activations or biases: keep each kind in its own store"
                )
            if len(target.sizes) < 3 or len(set(target.sizes[1:])) > 1 or target.sizes != self.sizes:
                raise UserError(
                    f"{target.name} has the sizes {list(target.sizes)}: use networks with one input "
                    "dimension, and two or more layers of one width"
                )
        self._named = {target.name: target for target in targets}
        self.targets = self.part(split.names)

    def part(self, names: Sequence[str]) -> list[Target]:
        return [self._named[name] for name in names]

    def places(self, names: Sequence[str]) -> list[int]:
        return list(map(self.split.names.index, names))

    def digest(self) -> str:
        return hashlib.sha256(np.array([target.means for target in self.targets], "<f4").data).hexdigest()
