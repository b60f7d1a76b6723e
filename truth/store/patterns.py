"""The patterns of ``--only``, which choose networks by name as a shell does files."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from sampling.errors import UserError


def patterns(only: str | Sequence[str]) -> tuple[str, ...]:
    return (only,) if isinstance(only, str) else tuple(only)


def matches(name: str, only: str | Sequence[str]) -> bool:
    """Without patterns, every name does."""
    return not only or any(fnmatchcase(name, pattern) for pattern in patterns(only))


def check_patterns(only: Sequence[str], names: Collection[str]) -> None:
    """One that matches nothing is probably misspelt."""
    for pattern in only:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UserError(f"no network is named like {pattern!r}: see mlptruth info")
