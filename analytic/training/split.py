"""Which networks train, which stop and select, and which are only reported on."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sampling import UserError

SHARE = 1 / 8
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
    fresh, count = [name for name in ordered if name not in seen], max(LEAST, round(SHARE * len(ordered)))
    first = 0 if held_out else count
    aside = set(fresh[: first + count])
    if len(aside) < first + count or len(ordered) - len(aside) < LEAST:
        raise UserError(
            f"{len(fresh)} new network(s) are too few to split: bake at least {LEAST * (2 + bool(first))}, "
            "and 64 or more for a useful corrector"
        )
    return Split(
        tuple(name for name in ordered if name not in aside),
        tuple(fresh[first : first + count]),
        tuple(held_out or fresh[:first]),
    )
