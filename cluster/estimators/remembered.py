"""The runs that ``score --save`` keeps, and their folder as a method.

``methods/`` has a record for each name and digest, and ``runs/METHOD/NETWORK/BUDGET-REPEAT.npz`` each run.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path

from cluster.runtime.saved import MARK, Saved, digest
from sampling.errors import UserError
from sampling.network import Network
from sampling.portable.baselines import BASELINES
from truth.scoring.rules import Rules
from truth.scoring.scores import Attempt
from truth.scoring.targets import Target

VERSION_DIGITS = 8


def network_key(network: Network) -> str:
    return digest(network.identity, network.sizes)


def _place(method: str, network: Network) -> str:
    return f"runs/{method}/{network_key(network)}"


def run_key(method: str, network: Network, rules: Rules, repeat: int) -> str:
    """`method` is a digest. The repeat stands for the seed."""
    return f"{_place(method, network)}/{rules.budget}-{repeat}"


def stands(run: Attempt, rules: Rules) -> bool:
    """Whether a new run would end the same. A crash may come from outside, and time limits can change."""
    if "crashed: " in (failure := run.failure or ""):
        return False
    if limit := re.search(r"ran past the time limit of (\S+) s$", failure):
        return float(limit[1]) >= (rules.setup_seconds if "in set-up" in failure else rules.seconds)
    return (run.seconds or 0) <= rules.seconds and (run.setup_seconds or 0) <= rules.setup_seconds


@dataclass(frozen=True)
class Remembered:
    """One version of one method in a folder."""

    saved: Saved
    digest: str
    cautions: Sequence[str]
    """What was known against its figures when it was saved."""
    found: dict[str, dict[int, list[str]]] = field(default_factory=dict)

    def keys(self, target: Target) -> dict[int, list[str]]:
        """Of its runs on these very weights, by the budget that they were given."""
        if target.name not in self.found:
            place, own = _place(self.digest, target.network()), self.found.setdefault(target.name, {})
            names = (re.fullmatch(r"(\d+)-(\d+)\.npz", name) for name in self.saved.storage.children(place))
            for budget, repeat in sorted((int(it[1]), int(it[2])) for it in names if it):
                own.setdefault(budget, []).append(f"{place}/{budget}-{repeat}")
        return self.found[target.name]

    def _budget(self, target: Target, rules: Rules) -> int:
        return min(self.keys(target), key=lambda budget: (budget > rules.budget, abs(budget - rules.budget)))

    def runs(self, target: Target, rules: Rules) -> list[Attempt]:
        """All its repeats, from the budget nearest to today's, which they must keep."""
        runs = map(self.saved.read, self.keys(target)[self._budget(target, rules)])
        failure = f"overspent the budget of {rules.budget:,} FLOPs"
        return [
            replace(run, means=None, failure=failure)
            if not run.failure and run.flops + run.charge > rules.budget
            else run
            for run in runs
        ]

    def notes(
        self, name: str, targets: Sequence[Target], rules: dict[tuple[int, ...], Rules]
    ) -> Iterator[str]:
        budgets = {(self._budget(it, rules[it.sizes]), rules[it.sizes].budget) for it in targets}
        for then, now in sorted(pair for pair in budgets if pair[0] != pair[1]):
            yield f"{name} was given a budget of {then:.3g} FLOPs, and is scored under one of {now:.3g}."
        yield from (f"When {name} was saved: {caution}" for caution in self.cautions)


def _records(saved: Saved) -> list[tuple[str, Remembered]]:
    """Oldest first."""
    files = (f"methods/{name}" for name in saved.storage.children("methods") if fnmatch(name, "[!.]*.json"))
    records = sorted(saved.document(file, "saved_at", "name", "digest", "cautions") for file in files)
    return [(name, Remembered(saved, own, cautions)) for _, name, own, cautions in records]


def enter(saved: Saved, name: str, method: str, cautions: Iterable[str]) -> Iterator[str]:
    """Make the digest `method` the one that `name` stands for. It yields a note if that was another."""
    earlier = dict(_records(saved)).get(name)
    record = {"name": name, "digest": method, "saved_at": time.time(), "cautions": list(cautions)}
    saved.begin()
    saved.storage.put({f"methods/{digest(name, method)}.json": json.dumps(record).encode()})
    if earlier and earlier.digest != method:
        yield (
            f"{name} has changed since it was saved. Its earlier runs are not used, and stay "
            f"as the method {saved.name}:{name}~{earlier.digest[:VERSION_DIGITS]}."
        )


def remembered_in(text: str) -> dict[str, Remembered]:
    """By name: the methods of ``DIR``, or the one of ``DIR:NAME``. It is empty if `text` is neither."""
    folders = [text, *(text[: colon.start()] for colon in re.finditer(":", text))]
    folder = next((it for it in folders if it and (Path(it).expanduser() / MARK).is_file()), None)
    if folder is None or text.partition("@")[0] in BASELINES:
        return {}

    from analytic.portable.presets import PRESETS

    if text in PRESETS:
        return {}
    records = _records(Saved(folder, [Attempt]))
    latest, wanted = dict(records), text[len(folder) + 1 :]
    if not latest:
        raise UserError(f"{folder} holds no scores: give the --save of mlptruth score")
    if not wanted:
        return {text if len(latest) == 1 else f"{folder}:{name}": own for name, own in latest.items()}
    known = latest | {f"{name}~{own.digest[:VERSION_DIGITS]}": own for name, own in records}
    if wanted not in known:
        raise UserError(f"{folder} holds no method {wanted!r}: use one of {', '.join(known)}")
    return {text: known[wanted]}
