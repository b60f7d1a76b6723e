"""The patterns of ``--only``, which choose networks by name as a shell does files, and their refusals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import chain

from sampling.errors import UserError


def patterns(only: str | Sequence[str]) -> tuple[str, ...]:
    return (only,) if isinstance(only, str) else tuple(only)


def matches(name: str, only: str | Sequence[str]) -> bool:
    """Without patterns, every name does."""
    return not only or any(fnmatchcase(name, pattern) for pattern in patterns(only))


def check_patterns(only: Sequence[str], names: Sequence[str]) -> None:
    """One that matches nothing is probably misspelt."""
    for pattern in only:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise no_such_name(pattern, names)


def no_such_name(pattern: str, names: Sequence[str], what: str = "network") -> UserError:
    advice = f"names are like {names[0]}; see mlptruth info" if names else "see mlptruth info"
    if "," in pattern:
        advice = "give each pattern an --only of its own"
    return UserError(f"no {what} is named like {pattern!r}: {advice}")


def no_such_spec(key: str, keys: Iterable[Iterable[str]]) -> UserError:
    """`keys` are those of each chosen network."""
    common = [it for it, _ in Counter(chain.from_iterable(keys)).most_common(3)]
    advice = f"give a whole key, such as {' or '.join(common)}" if common else "see mlptruth info"
    return UserError(f"no chosen network has the spec {key}: {advice}")
