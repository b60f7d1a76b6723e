"""`cluster.package`: a WhestBench submission, made from the same modules that `score` runs."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import warnings
from importlib.metadata import version
from importlib.util import find_spec

from cluster.estimators.archives import ARCHIVES
from cluster.estimators.methods import Baseline, Preset, Submission, method_of
from cluster.estimators.modules import with_modules
from sampling.errors import UserError
from sampling.network import MAX_WIDTH
from sampling.portable.clock import CALLS, OUTSIDE_SECONDS
from sampling.sobol_table import sobol_directions
from truth.scoring.rules import OFFICIAL_BUDGETS
from truth.selector import shape_name
from truth.store.storage import appearing

ARCHIVE = """import sys, pathlib, whestbench.packaging as whest
whest.package_submission(pathlib.Path(sys.argv[1]), output_path=pathlib.Path(sys.argv[2]))"""
"""whestbench imports what it packs, and those modules would stand in for the next submission's."""

BASELINE = '''"""The sampling baseline {name}, packaged by mlptruth {version} (MIT licence)."""

import json
from pathlib import Path

import flopscope
from whestbench import BaseEstimator

from sampling.portable import baselines
from sampling.portable.clock import setting_up

NAME = {name!r}
FLOPS = {flops!r}
TABLE = Path(__file__).with_name("sobol.json")
DIRECTIONS = json.loads(TABLE.read_text(encoding="utf-8"))["directions"] if NAME == "sobol" else ()


class Estimator(BaseEstimator):
    clock = None

    def setup(self, context):
        if NAME == baselines.BEST:
            with setting_up(flopscope) as self.clock:
                pass

    def predict(self, mlp, budget):
        options = (FLOPS, DIRECTIONS, self.clock)
        return baselines.estimate(flopscope, mlp.weights, NAME, mlp.seed, budget, *options)
'''
ENGINE = '''"""The cumulant engine, from its preset {name}, packaged by mlptruth {version} (MIT licence)."""

from pathlib import Path

import flopscope
from whestbench import BaseEstimator

from analytic.portable.learned import Learned
from analytic.portable.predictor import Predictor
from sampling.portable.clock import setting_up
from sampling.portable.namespace import FlopscopeNamespace

CALLS = {calls:_}
"""The most array calls for one network. A slow machine gets fewer."""
OUTSIDE_SECONDS = {seconds}
"""The limit on the time outside flopscope."""


class Estimator(BaseEstimator):
    def setup(self, context):
        sizes = [context.width] * (context.depth + 1) if context else [1024] * 17
        with setting_up(flopscope, CALLS, OUTSIDE_SECONDS) as clock:
            engine = Learned.parse(Path(__file__).with_name("learned.json").read_bytes()).engine
            self.predictor = Predictor(FlopscopeNamespace(flopscope), engine, sizes, clock)

    def predict(self, mlp, budget):
        return self.predictor(mlp.weights)
'''


def package(method: str, out: str | os.PathLike[str], *, flops: int | None = None) -> list[str]:
    """Write `method` as a submission in the folder `out`, or as its archive if that ends in ``.tar.gz``.

    A baseline spends `flops`. Returns the files' names.

    >>> "estimator.py" in package("kerdock", "submission")
    True
    """
    from cluster.estimators.corrected import corrected_cautions, is_corrected

    chosen = method_of(str(method), flops)
    if isinstance(chosen, Submission) and is_corrected(chosen):
        for caution in corrected_cautions(method, chosen):
            warnings.warn(caution, stacklevel=2)
    elif not isinstance(chosen, Baseline | Preset):
        raise UserError(f"{method} is not a baseline or a preset: use whest package for your own estimator")
    if flops and not isinstance(chosen, Baseline):
        raise UserError(f"{method} chooses its own spend: leave out --flops")
    archive = str(out).lower().endswith(ARCHIVES)
    if archive and find_spec("whestbench") is None:
        raise UserError(
            "an archive needs the whestbench package: install the extra `whest`, or give a folder"
        )
    if str(out).endswith(".py"):
        raise UserError(f"a submission has several files: give a folder or a .tar.gz, not {out}")
    with appearing(out) as path:
        files, folder = _files(chosen), path.with_name("submission") if archive else path
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        if archive:
            subprocess.run([sys.executable, "-P", "-B", "-c", ARCHIVE, folder, path], check=True)
    if (sizes := _corrected_sizes(files)) and sizes not in OFFICIAL_BUDGETS:
        warnings.warn(
            f"{method} corrects only {shape_name(sizes)} networks, and so none of WhestBench's: "
            "for the competition, train it on 1024x16",
            stacklevel=2,
        )
    return sorted(files)


def _corrected_sizes(files: dict[str, bytes]) -> tuple[int, ...]:
    from analytic.portable.correction import Correction
    from analytic.portable.learned import Learned
    from cluster.estimators.corrected import CORRECTION

    if CORRECTION in files:
        return tuple(Correction.parse(files[CORRECTION]).sizes)
    return tuple(Learned.parse(files["learned.json"]).engine.sizes or ()) if "learned.json" in files else ()


def _files(method: Baseline | Preset | Submission) -> dict[str, bytes]:
    if isinstance(method, Submission):
        return dict(method.portable().files)
    template = BASELINE if isinstance(method, Baseline) else ENGINE
    entry = template.format(version=version("mlptruth"), calls=CALLS, seconds=OUTSIDE_SECONDS, **vars(method))
    files = with_modules(entry)
    if isinstance(method, Preset):
        from analytic.portable.presets import load

        files["learned.json"] = (method.learned or load(method.name).text()).encode()
    if method.name == "sobol":
        credit = "S. Joe and F. Y. Kuo (2008), BSD licence, by way of SciPy"
        files["sobol.json"] = json.dumps(
            {"credit": credit, "directions": sobol_directions(MAX_WIDTH)}
        ).encode()
    return files
