"""A user's estimator and its corrector as one submission, which `train` writes and `score` runs."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from analytic.weights_file import CORRECTION, SUBMISSION, read_correction
from cluster.estimators.methods import MAX_BYTES, MAX_FILES, Submission
from cluster.estimators.modules import with_modules
from sampling.errors import UserError
from truth.scoring.scores import NetworkScore
from truth.selector import shape_name

OWN, SOURCE = "_mlptruth_own.py", "source.json"
_CORRECTION_BYTES = 2**20
_LATE_OUTSIDE, _LATE = 0.35, 100.0
"""About the seconds, outside flopscope and in all, past which the entry's clock gives up."""
ENTRY = '''"""An estimator, in {own}, followed by its corrector, which mlptruth made (MIT licence)."""

import time
from pathlib import Path

import flopscope
from whestbench import BaseEstimator

import {module} as own
from analytic.portable.correction import Correction
from sampling.portable.clock import CALLS, OUTSIDE_SECONDS, Allowance, Clock, setting_up, uncollected
from sampling.portable.namespace import FlopscopeNamespace

LAYER_CALLS = 180
"""The corrector's flopscope calls for a layer."""
OWN_CALLS = 16_000
"""The estimator's calls are not counted. So many fill the limit, near which their number matters."""
LATE_SETUP_SECONDS = 2.0
"""After a set-up this long, the clock takes the usual price of a call and spends no time measuring it."""


def own_class():
    """The one that whestbench would take."""
    defined = [it for it in vars(own).values() if isinstance(it, type) and it.__module__ == own.__name__]
    estimators = [it for it in defined if issubclass(it, BaseEstimator)]
    return next((it for it in estimators if it.__name__ == "Estimator"), estimators[0])


class Estimator(BaseEstimator):
    values, clock = None, Allowance()
    mlptruth_timed = True
    """Whether it answers uncorrected when a time limit is near. mlptruth score turns that off."""

    def __init__(self):
        self.correction = Correction.parse(Path(__file__).with_name("{correction}").read_bytes())
        self.own = own_class()()
        vars(self.own)["tap"] = self.record

    def tap(self, layer, name, value):
        return value

    def record(self, layer, name, value):
        value = self.tap(layer, name, value)
        if self.values is not None and self.correction.reads(name):
            self.values[name, int(layer)] = value.astype("float32")  # a copy, as it may be overwritten
        return value

    def setup(self, context):
        started = time.perf_counter()
        self.own.setup(context)
        if self.mlptruth_timed and time.perf_counter() > started + LATE_SETUP_SECONDS:
            self.clock = Clock(flopscope, CALLS, OUTSIDE_SECONDS)
        elif self.mlptruth_timed:
            with setting_up(flopscope) as self.clock:
                pass

    def predict(self, mlp, budget):
        self.clock.start()
        self.values = {{}} if [mlp.width] * (mlp.depth + 1) == self.correction.sizes else None
        weights = list(mlp.weights)
        means = self.own.predict(mlp, budget)
        values, self.values = self.values, None
        if values is None:
            return means
        with uncollected():
            try:
                return self.corrected(FlopscopeNamespace(flopscope), weights, means, values)
            except flopscope.BudgetExhaustedError:  # the call that would overspend is not made
                return means

    def corrected(self, xp, weights, means, values):
        calls, depth = LAYER_CALLS + len(self.correction.features), len(weights)

        def late(done):
            return done < depth and self.clock.must_stop(OWN_CALLS + done * calls, (depth - done) * calls)

        if late(0):
            return means
        rows = []
        for row in self.correction.rows(xp, weights, means, values):
            rows.append(row)
            if late(len(rows)):
                return means
        return xp.stack(rows)

    def teardown(self):
        self.own.teardown()
'''


def digest_of(submission: Submission) -> str:
    """Of the files that it would ship. A lone file may have any name."""
    lone, files = not submission.folder and submission.entry.name, submission.portable().files
    listed = sorted((name * (name != lone), hashlib.sha256(data).hexdigest()) for name, data in files)
    return hashlib.sha256(repr(listed).encode()).hexdigest()


def joined(submission: Submission) -> dict[str, bytes]:
    """The files of both, but for the corrector's weights. `submission` is `portable`."""
    own = dict(submission.files)
    if any(name.startswith("_mlptruth_") for name in own):
        raise UserError(f"mlptruth made {submission.entry.parent}: train on its preset, or on your estimator")
    own[OWN] = own.pop(submission.entry.name)
    if "estimator.py" in own:
        raise UserError(
            f"{submission.entry.name} imports estimator.py, the name of a submission's entry: rename that"
        )
    ours = with_modules(ENTRY.format(own=OWN, module=Path(OWN).stem, correction=CORRECTION))
    files, size = MAX_FILES - len(ours) - 1, MAX_BYTES - sum(map(len, ours.values())) - _CORRECTION_BYTES
    if len(own) > files or sum(map(len, own.values())) > size:
        raise UserError(
            f"{submission.entry.parent} leaves no room for a corrector in a submission: "
            f"keep to {files} files and {size // 2**20} MiB"
        )
    return own | ours


def run_files(submission: Submission, out: Path, correction: str) -> dict[str, bytes]:
    """What `train` adds to `out`. The estimator's place stays out of the submission, which is passed on."""
    files = joined(submission) | {CORRECTION: correction.encode()}
    source = {"entry": os.path.relpath(submission.entry, out.resolve()), "folder": submission.folder}
    return {f"{SUBMISSION}/{name}": it for name, it in files.items()} | {SOURCE: json.dumps(source).encode()}


def is_corrected(submission: Submission) -> bool:
    return submission.folder and submission.entry.with_name(CORRECTION).is_file()


def late_cautions(name: str, submission: Submission, networks: Iterable[NetworkScore]) -> Iterator[str]:
    if is_corrected(submission):
        late = sum(
            (it.residual_seconds or 0) > _LATE_OUTSIDE or (it.longest_seconds or 0) > _LATE for it in networks
        )
        if late:
            yield (
                f"{name} is near or past a time limit on {late} network(s). Here it is always corrected, but "
                "under whest run it drops the correction to stay in time: speed your estimator up."
            )


def corrected_cautions(
    name: str, submission: Submission, names: Collection[str] = (), sizes: Collection[tuple[int, ...]] = ()
) -> Iterator[str]:
    """For a use on the networks with these `names` and `sizes`."""
    if not is_corrected(submission):
        return
    correction, out = read_correction(submission.entry.with_name(CORRECTION)), submission.entry.parents[1]
    if (out / SOURCE).is_file():
        noted = json.loads((out / SOURCE).read_bytes())
        source = Submission((out / noted["entry"]).resolve(), noted["folder"])
        if source.entry.is_file() and digest_of(source) != correction.digest:
            path = shlex.quote(os.path.relpath(source.entry.parent if source.folder else source.entry))
            yield (
                f"{path} has changed since {name} was trained, and {name} holds the estimator as it was "
                f"then: train a new corrector with --engine {path}"
            )
    if seen := len(set(names) & set(correction.seen)):
        yield (
            f"{name} was trained or selected on {seen} of these networks, which flatters it: "
            "score it on others, or see the held-out figure that its training printed."
        )
    if others := sum(list(it) != correction.sizes for it in sizes):
        yield (
            f"{name} corrects only {shape_name(correction.sizes)} networks: "
            f"on {others} of these it is {correction.engine} alone."
        )
