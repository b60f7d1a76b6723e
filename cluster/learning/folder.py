"""A job's folder. Its plan is written before any work, and only the same plan may go on in it."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.learning.material import Location, Material
from cluster.runtime.executor import Executor
from cluster.runtime.progress import progress_bar
from sampling.devices import resolve
from sampling.errors import UserError
from truth.store.storage import LocalStorage

if TYPE_CHECKING:
    from analytic.training.corrector.task import Task

PLAN, RESULT, REPORT = "plan.json", "result.json", "report.html"


class Folder:
    def __init__(self, out: Location, cache: Location | None, option: str) -> None:
        if not str(out) or "://" in f"{out} {cache}":
            raise UserError(f"{option} and --cache are folders on this machine: give a local path")
        self.path, self.option = Path(out).expanduser(), option
        self.cache = self.path / "features" if cache is None else Path(cache).expanduser()
        self.storage = LocalStorage(self.path)
        self.storage.check_writable()
        LocalStorage(self.cache).check_writable()

    def write(self, files: Mapping[str, str]) -> None:
        self.storage.put({name: text.encode(errors="replace") for name, text in files.items()})

    @contextmanager
    def task(
        self, material: Material, plan: dict[str, Any], executor: Executor, epochs: int
    ) -> Iterator[Task]:
        """Fix the plan, then load the networks. `epochs` is the most that all runs together will take."""
        from analytic.training.corrector.corpus import load_corpus
        from analytic.training.corrector.task import Task

        self._fix(plan | material.record())
        done, checkpoints = 0, LocalStorage(self.path / "checkpoints")

        def advance(more: int) -> None:
            nonlocal done
            report(done := done + more, epochs)

        try:
            corpus = load_corpus(
                material.targets, material.examples(self.cache, executor), resolve(material.device)
            )
            with progress_bar("train", "epochs", executor.progress) as report:
                yield replace(Task.of(corpus, material.split, checkpoints), advance=advance)
        except KeyboardInterrupt:
            if executor.progress:
                print("Stopped. The same command goes on from the last epoch.", file=sys.stderr)
            raise

    def _fix(self, plan: dict[str, Any]) -> None:
        text, stored = json.dumps(plan, indent=1) + "\n", self.storage.get(PLAN)
        if stored is None:
            if any(not name.startswith(".") for name in self.storage.children("")):
                raise UserError(f"{self.path} holds other files: give a new or empty folder as {self.option}")
            self.write({PLAN: text})
        elif differences := _differences(stored, json.loads(text)):
            raise UserError(
                f"{self.path} holds a run that differs in its {differences[0]}: give another {self.option}, "
                f"and --cache {self.cache} to keep its features"
            )


def _differences(stored: bytes, plan: dict[str, Any]) -> list[str]:
    try:
        earlier = dict(json.loads(stored))
    except (ValueError, TypeError):
        earlier = {}
    return [key.replace("_", " ") for key, value in plan.items() if earlier.get(key) != value]
