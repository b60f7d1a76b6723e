"""A run folder. Its plan is written before any work, and only the same plan may go on in it."""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from analytic.migration import released_preset
from analytic.portable import presets
from analytic.portable.learned import Learned
from analytic.tapping import Tapped, misfit
from analytic.training.corrector.examples import Example, cached_at, make_example
from analytic.training.corrector.own import OwnBase
from analytic.training.labels import Labels, split, usable
from analytic.training.machine import one_thread, require_memory, require_torch
from analytic.training.records import load_checkpoint, save_checkpoint
from analytic.weights_file import Location
from cluster.estimators.corrected import digest_of, joined
from cluster.estimators.pool import loading
from cluster.estimators.tapped import AnyEngine, TappedEstimator, engine_named, started
from cluster.runtime.executor import Executor, Where
from cluster.runtime.progress import progress_bar
from sampling.devices import resolve
from sampling.errors import UserError
from truth.scoring.targets import Target, load_targets
from truth.store.storage import LocalStorage

if TYPE_CHECKING:
    from analytic.training.corrector.fitting import Trainer

PLAN, RESULT = "plan.json", "result.json"


class Options(Where, total=False):
    """The keywords that `train` and `sweep` share. `RunFolder` has their defaults."""

    preset: AnyEngine
    engine: AnyEngine | None
    test_on: Location | None
    shape: str | None
    networks: int | None
    only: str | Sequence[str]
    cache: Location | None
    device: str
    progress: bool


class RunFolder:
    """Refuses what cannot be trained on, and writes nothing yet. `option` is the user's word for `out`."""

    def __init__(
        self,
        store: Location,
        out: Location,
        option: str,
        seen: Collection[str] = (),
        *,
        preset: AnyEngine = "default",
        engine: AnyEngine | None = None,
        test_on: Location | None = None,
        shape: str | None = None,
        networks: int | None = None,
        only: str | Sequence[str] = (),
        cache: Location | None = None,
        device: str = "auto",
        progress: bool = False,
        **where: Unpack[Where],
    ) -> None:
        require_torch()
        if not str(out) or "://" in f"{out} {cache}":
            raise UserError(f"{option} and --cache are folders on this machine: give a local path")
        chosen = engine_named(preset, engine)
        if not isinstance(chosen, Tapped) and not (isinstance(chosen, str) and chosen in presets.PRESETS):
            raise UserError(
                f"there is no preset {str(engine or preset)!r}: use one of {', '.join(presets.PRESETS)}, "
                "or your estimator's file or folder"
            )
        self.executor, self.device = Executor(progress=progress, **where), device
        self.path, self.option = Path(out).expanduser(), option
        self.cache = self.path / "features" if cache is None else Path(cache).expanduser()
        self.storage = LocalStorage(self.path)
        self.storage.check_writable()
        LocalStorage(self.cache).check_writable()

        def obstacle(target: Target) -> str | None:
            if target.form and isinstance(chosen, Tapped):
                return "has biases or other activations than ReLU, so only a preset is corrected on it"
            return misfit(chosen, target.sizes, target.activations, target.biased)

        targets = usable(load_targets(store, networks, shape, only), obstacle)
        tests = [] if test_on is None else usable(load_targets(test_on, shape=targets[0].shape), obstacle)
        parts = split([target.name for target in targets], [target.name for target in tests], seen)
        self.labels = Labels([*targets, *tests], parts, "pick one with --shape")

        self.earlier = _settings(self.storage.get(PLAN) or b"{}")
        self.base: Learned | OwnBase
        if isinstance(chosen, Tapped):
            self.base = self._own(chosen)
            self.plan: dict[str, Any] = {"estimator": self.base.digest}
        else:
            released = released_preset(chosen, self.earlier.get("engine"))
            self.base = released or presets.load(chosen)
            digest = self.earlier["engine"] if released else presets.fingerprint(chosen)
            self.plan = {"preset": chosen, "engine": digest}
        self.plan |= {"split": asdict(parts), "labels": self.labels.digest()}
        require_memory(self.labels, resolve(device), len(getattr(self.base, "features", ())))

    def _own(self, engine: Tapped) -> OwnBase:
        """An estimator's files are read once, so editing them meanwhile changes nothing."""
        if not isinstance(engine, TappedEstimator):
            return OwnBase.of(engine, self.labels.sizes)
        submission, home = engine.submission, engine.submission.entry.parent
        if submission.folder and any(it.resolve().is_relative_to(home) for it in (self.path, self.cache)):
            raise UserError(f"{self.option} and --cache would become part of {engine.name}: put them outside")
        engine = replace(engine, submission=submission.portable())
        joined(engine.submission)
        with started(engine, True) as running, ThreadPoolExecutor(1) as meanwhile:
            meanwhile.submit(import_module, "torch")
            return replace(
                OwnBase.of(running, self.labels.sizes, digest_of(engine.submission)), engine=engine
            )

    def write(self, name: str, text: str) -> None:
        self.storage.put({name: text.encode(errors="replace")})

    @contextmanager
    def trainer(self, plan: dict[str, Any], epochs: int) -> Iterator[Trainer]:
        """Fix the plan, then load the networks. `epochs` is the most that all runs together will take."""
        from analytic.training.corrector.fitting import Trainer

        self.plan, done = plan | self.plan, 0
        self._fix_plan()

        def advance(more: int) -> None:
            nonlocal done
            report(done := done + more, epochs)

        try:
            examples, device = self._examples(), resolve(self.device)
            with one_thread(), progress_bar("train", "epochs", self.executor.progress) as report:
                yield Trainer(self.labels, examples, self.path / "checkpoints", device, advance)
        except KeyboardInterrupt:
            if self.executor.progress:
                print("Stopped. The same command goes on from the last epoch.", file=sys.stderr)
            raise

    def _fix_plan(self) -> None:
        text = json.dumps(self.plan, indent=1) + "\n"
        if self.storage.get(PLAN) is None:
            if any(not name.startswith(".") for name in self.storage.children("")):
                raise UserError(f"{self.path} holds other files: give a new or empty folder as {self.option}")
            self.write(PLAN, text)
        elif changed := [key for key, value in _settings(text).items() if self.earlier.get(key) != value]:
            if "estimator" in changed and "estimator" in self.earlier:
                raise UserError(
                    f"{self.base.preset} has changed since the run in {self.path}, or is another estimator: "
                    f"give another {self.option}"
                )
            raise UserError(
                f"{self.path} holds a run that differs in its {changed[0].replace('_', ' ')}: "
                f"give another {self.option}, and --cache {self.cache} to keep its features"
            )

    def _examples(self) -> list[Example]:
        """From the cache. Each one that is missing is stored as it arrives."""
        targets = self.labels.targets
        paths = cached_at(self.cache, self.base, (target.network() for target in targets))
        found = list(map(load_checkpoint, paths))
        if missing := [place for place, example in enumerate(found) if not example]:
            base: Any = self.base
            with started(base.engine, self.executor.local) as engine:
                make = partial(make_example, base=replace(base, engine=engine), device=self.device)
                network_at = lru_cache(2)(lambda index: targets[missing[index]].network().unloaded())
                networks, count = map(network_at, range(len(missing))), len(missing)
                ahead = loading(network_at, [self.labels.sizes])
                made = self.executor.map(make, networks, count, "features", ahead=ahead)
                for example, place in zip(made, missing, strict=True):
                    save_checkpoint(paths[place], example)
                    found[place] = example
        return found


def _settings(plan: str | bytes) -> dict[str, Any]:
    """Without the gate's `rule`, which only puts its numbers into words. A damaged plan has none."""
    try:
        return dict(json.loads(plan, object_hook=lambda part: part | {"rule": None}))
    except (ValueError, TypeError):
        return {}
