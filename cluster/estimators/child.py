"""The process in which estimators run. It answers pickled requests on stdin until that closes."""

from __future__ import annotations

import gc
import importlib.util
import os
import pickle
import shutil
import signal
import sys
import threading
import time
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cluster.estimators.imports import Imports
from cluster.estimators.methods import Baseline, Estimator, Preset, Submission
from cluster.estimators.variants import with_attributes
from sampling.errors import UserError
from sampling.network import Network
from sampling.portable import baselines
from sampling.portable.model import Model
from sampling.portable.namespace import FlopscopeNamespace
from sampling.sobol_table import sobol_directions
from truth.scoring.rules import SETUP_SECONDS
from truth.scoring.scores import Attempt

if TYPE_CHECKING:
    from analytic.tapping import Taps

GRACE_SECONDS = 2.0
MEMORY_BYTES = 8 * 2**30
"""WhestBench's limit. Here a submission also gets room for the network's weights."""
COLLECT_CALLS = 30_000
"""Each flopscope call leaves a cycle of 1 kB, which the engine hides from the collector's triggers."""

FAULTS = (Exception, SystemExit, KeyboardInterrupt)

Predict = Callable[[], Any]


@dataclass(frozen=True)
class Request:
    """Without a seed it asks only for the loading and set-up, which are not on the estimator's clock."""

    method: Estimator
    network: Network
    label: str
    budget: int
    seconds: float
    seed: int | None = None
    setup_seconds: float = SETUP_SECONDS
    taps: Taps | None = None
    """Takes the place of a submission's own `tap`."""


@dataclass(frozen=True)
class Answer:
    """The run's times are the processor's. Only the parent sees whether the rest was spent asleep."""

    run: Attempt
    idle_seconds: float = 0.0
    taps: Taps | None = None


class Session:
    """Keeps the last network's weights, and a submission from its one ``setup`` to its ``teardown``."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.network: Network | None = None
        self.estimator: Any = None
        self.imports: Imports | None = None
        self.predictor: Any = None
        self.taps: Taps | None = None
        self.uncollected = 0

    def answer(self, request: Request) -> Answer:
        import flopscope.numpy as fnp

        if self.uncollected >= COLLECT_CALLS:
            gc.collect()
            self.uncollected = 0
        if self.network is None or self.network.name != request.network.name:
            self.network = request.network
        method, runs = request.method, request.seed is not None  # and a run may write to its weights
        weights = self.network.model(lambda it: fnp.asarray(it.copy() if runs else it))
        try:
            if isinstance(method, Submission) and self.estimator is None:
                return self._set_up(method, request)
            predict = self._prepare(request, weights)
        except FAULTS as error:
            return Answer(Attempt(None, 0, 0.0, failure=self._describe(error)))
        if not runs:
            return Answer(Attempt(None, 0))
        self.taps = request.taps
        with self.imports.applied() if self.imports else nullcontext():
            answer = _timed(lambda: self._metered(predict, request))
        return replace(answer, taps=self.taps and replace(self.taps, changes={}))

    def _tap(self, layer: int, name: str, value: Any) -> Any:
        """One method for all runs, since a ``setup`` may hand it on."""
        import flopscope.numpy as fnp

        new = self.taps(layer, name, value) if self.taps else value
        return value if new is value else fnp.asarray(new)

    def _metered(self, predict: Predict, request: Request) -> Attempt:
        import flopscope
        import flopscope.numpy as fnp

        shape = (request.network.depth, request.network.width)
        meter = flopscope.BudgetContext(request.budget, quiet=True)
        try:
            with meter:
                means = predict()
                if not hasattr(means, "shape"):
                    return Attempt(None, 0, failure=f"returned {type(means).__name__}, not an array")
                if (found := tuple(means.shape)) != shape:
                    return Attempt(None, 0, failure=f"returned an array of shape {found}, not {shape}")
                means = fnp.asarray(means, dtype="float32")
            means = np.array(means)
        except flopscope.BudgetExhaustedError:
            return Attempt(None, request.budget, failure=f"overspent the budget of {request.budget:,} FLOPs")
        except FAULTS as error:
            return Attempt(None, 0, failure=self._describe(error))
        finally:
            self.uncollected += len(meter.op_log)
        if not np.isfinite(means).all():
            return Attempt(None, 0, failure="returned NaN or infinity")
        trust = self.predictor.trust if self.predictor else 1.0
        bill: dict[str, float] = defaultdict(int)
        for call in meter.op_log:
            if call.flop_cost:
                bill[call.op_name] += call.flop_cost
        return Attempt(
            means, meter.flops_used, None, meter.residual_wall_time_s, trust=trust, operations=dict(bill)
        )

    def _prepare(self, request: Request, weights: Model) -> Predict:
        import flopscope

        method, network, seed = request.method, request.network, request.seed or 0
        self.predictor = None  # and its buffers
        if isinstance(method, Baseline):
            directions = sobol_directions(network.sizes[0]) if method.name == "sobol" else ()
            arguments = (method.name, seed, request.budget, method.flops, directions)
            return lambda: baselines.estimate(flopscope, weights, *arguments)
        if isinstance(method, Preset):
            from analytic.portable import presets
            from analytic.portable.learned import Learned
            from analytic.portable.predictor import Predictor

            engine = presets.resolve(Learned.parse(method.learned) if method.learned else method.name)
            engine = engine.for_model(weights)
            if request.seed is not None:  # as a submission's setup, this is not billed
                with flopscope.BudgetContext(10**15, quiet=True):
                    self.predictor = Predictor(FlopscopeNamespace(flopscope), engine, network.sizes)
            return lambda: self.predictor(weights)

        from whestbench import MLP

        mlp = MLP(network.width, network.depth, list(weights), seed, request.label)
        return lambda: self.estimator.predict(mlp, request.budget)

    def _set_up(self, submission: Submission, request: Request) -> Answer:
        _import_whestbench_lightly()
        from whestbench import SetupContext
        from whestbench.loader import load_estimator_from_path

        network, entry = request.network, submission.entry
        for name, data in submission.files:
            entry = self.scratch / "submission" / submission.entry.name
            (entry.parent / name).parent.mkdir(parents=True, exist_ok=True)
            (entry.parent / name).write_bytes(data)
        _limit_memory(MEMORY_BYTES + 16 * network.depth * network.width**2)
        _warn_as(entry.parent, submission.entry.parent)
        self.imports = Imports(entry.parent.resolve())

        def load() -> Attempt:
            estimator, _ = load_estimator_from_path(entry, submission.class_name)
            if submission.attributes:
                estimator = with_attributes(estimator, submission.attributes)
            if hasattr(estimator, "mlptruth_timed"):  # a corrector, whose score must owe nothing to a clock
                estimator.mlptruth_timed = False
            if request.taps:
                vars(estimator)["tap"] = self._tap
            shape = (network.width, network.depth)
            estimator.setup(SetupContext(*shape, request.budget, "1.0", None, str(entry.parent)))
            self.estimator = estimator
            return Attempt(None, 0)

        with self.imports.applied():
            return _timed(load)

    def _describe(self, error: BaseException) -> str:
        """With the last place in the estimator's own code. A syntax error names that itself."""
        owns = self.imports.owns if self.imports else lambda file: "portable" in Path(file).parts
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if owns(frame.filename)]
        named = own and not isinstance(error, SyntaxError)
        where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if named else ""
        kind = "" if isinstance(error, UserError) else f"raised {type(error).__name__}: "
        return f"{kind}{error}{where}"

    def tear_down(self) -> None:
        if self.imports and self.estimator is not None:
            with self.imports.applied():
                self.estimator.teardown()


def _timed(call: Callable[[], Attempt]) -> Answer:
    _excused.clear()
    wall, busy = time.monotonic(), time.process_time()
    run = call()
    wall, busy = time.monotonic() - wall, time.process_time() - busy
    return Answer(replace(run, seconds=busy - sum(_excused)), wall - busy)


_excused: list[float] = []
"""Seconds of imports that ``whest run`` would have made before it started its clock."""


def _import_whestbench_lightly() -> None:
    """Its ``__init__`` spends a second importing `datasets`, so that waits until a name needs it."""
    spec: Any = importlib.util.find_spec("whestbench")
    package: Any = importlib.util.module_from_spec(spec)
    sys.modules["whestbench"] = package
    sdk = importlib.import_module("whestbench.sdk")
    package.BaseEstimator, package.SetupContext, package.MLP = sdk.BaseEstimator, sdk.SetupContext, sdk.MLP

    def complete(name: str) -> Any:
        del package.__getattr__
        start = time.process_time()
        spec.loader.exec_module(package)
        _excused.append(time.process_time() - start)
        return getattr(package, name)

    package.__getattr__ = complete


def _warn_as(copy: Path, original: Path) -> None:
    """A warning names the user's own file, and not our copy of it."""
    usual = warnings.formatwarning
    warnings.formatwarning = lambda *it, **named: usual(*it, **named).replace(str(copy), str(original))


def _limit_memory(size: int) -> None:
    with suppress(ImportError, ValueError, OSError):  # not every system has the limit
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (size, size))


def _limit_processor(seconds: float) -> None:
    """The signal ends this process even where an estimator never lets another thread run."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _leave(scratch: Path) -> None:
    """Without waiting for an estimator's threads."""
    shutil.rmtree(scratch, ignore_errors=True)
    sys.stdout.flush()
    os._exit(0)


def _follow(parent: int, scratch: Path) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    time.sleep(GRACE_SECONDS)  # for a teardown
    _leave(scratch)


def serve(scratch: Path) -> None:
    """An estimator's prints go to stderr. If the parent is killed, a thread or a watchdog ends this too."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    threading.Thread(target=_follow, args=(os.getppid(), scratch), daemon=True).start()
    importlib.import_module("flopscope.numpy")  # while the parent reads the truth
    session = Session(scratch)
    with suppress(EOFError, BrokenPipeError):
        while True:
            request = pickle.load(requests)
            _limit_processor(request.seconds + 2 * GRACE_SECONDS)
            answer = session.answer(request)
            _limit_processor(0)
            sys.stdout.flush()
            pickle.dump(answer, answers)
            answers.flush()
    session.tear_down()
    _leave(scratch)
