"""The job behind `mlptruth fit`."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from analytic import read_fit
from analytic.portable.presets import fingerprint, load
from cluster.runtime.progress import progress_bar
from sampling import UserError
from sampling.devices import resolve
from truth.intervals import Ratio, paired_ratio
from truth.scoring.targets import Target, load_targets
from truth.store.storage import appearing

FITTED = ("default", "accurate")
_MAX_STEPS = 10**7


@dataclass(frozen=True)
class Fitting:
    ratio: Ratio
    """Of the final MSE on the held-out networks, to that of the preset as it is shipped."""
    held_out: Sequence[str]

    def as_json(self) -> dict[str, Any]:
        return {"ratio": self.ratio.interval and asdict(self.ratio.interval), "held_out": list(self.held_out)}


def fit(
    stores: Sequence[str],
    out: str,
    preset: str = "default",
    steps: int = 200,
    head: bool = False,
    start_from: str | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> Fitting:
    if find_spec("torch") is None:
        raise UserError('fitting needs torch: install the extra, as in pip install ".[train]"')
    if preset not in FITTED:
        raise UserError(f"the preset {preset!r} has no constants to fit: use {' or '.join(FITTED)}")
    if not 1 <= steps <= _MAX_STEPS:
        raise UserError(f"--steps {steps} is out of range: use 1 to {_MAX_STEPS:,}")
    if Path(out).suffix.lower() != ".json":
        raise UserError(f"a fit is a JSON file, which other commands know by its name: use {out}.json")
    device, start = resolve(device), load(preset) if start_from is None else read_fit(start_from)
    targets = list({target.name: target for store in stores for target in load_targets(store)}.values())
    _check(targets)
    seen = {name for earlier in (start, load(preset)) for name in earlier.seen}
    held = [target for target in targets[::8] if target.name not in seen]
    if not held:
        raise UserError("an earlier fit has seen every network that would be held out: bake other seeds")
    held_out = [target.name for target in held]
    trained = [target for target in targets if target.name not in held_out]

    from analytic.training.constants.descent import Labelled
    from analytic.training.constants.fitting import Fit, final_errors, fit

    words = ["mlptruth", "fit", *(Path(path).name for path in (*stores, out))]  # the file is passed on
    words += ["--preset", preset, "--steps", str(steps), "--seed", str(seed), *["--head"] * head]
    words += [] if start_from is None else ["--start-from", Path(start_from).name]
    provenance = {
        "command": shlex.join(words),
        "version": version("mlptruth"),
        "preset": fingerprint(preset),
        "networks": [target.name for target in trained],
        "start": start.provenance,
    }
    training, testing = ([Labelled(one.network(), one.means) for one in part] for part in (trained, held))
    checkpoint = _checkpoint(out, provenance, trained)
    with appearing(out) as path, progress_bar("fit", "steps", progress) as update:
        fitted = fit(
            Fit(preset, steps, head, seed, start),
            training,
            provenance,
            device,
            lambda done: update(done, steps),
            checkpoint,
        )
        path.write_text(fitted.text(), encoding="utf-8")
    checkpoint.unlink(missing_ok=True)
    floors = [target.noise_floor for target in held]
    ratio = paired_ratio(final_errors(fitted, testing), final_errors(preset, testing), floors)
    return Fitting(ratio, held_out)


def _checkpoint(out: str, provenance: dict[str, Any], targets: Sequence[Target]) -> Path:
    """Beside `out`, and named by all that decides the fit, so that only the same fit goes on from it."""
    digest, path = hashlib.sha256(repr(provenance).encode()), Path(out).expanduser()
    for target in targets:
        digest.update(target.means.tobytes())
    return path.parent / f"{path.name}.{digest.hexdigest()[:12]}.partial"


def _check(targets: Sequence[Target]) -> None:
    if len(targets) < 2:
        raise UserError("a fit needs two or more networks, as one is held out: bake more")
    if len(shapes := sorted({target.shape for target in targets})) > 1:
        raise UserError(
            f"a fit is for one shape, and these are {', '.join(shapes)}: fit each in turn, with --start-from"
        )
    for target in targets:
        if target.biased or len(set(target.sizes)) > 1 or len(target.sizes) < 4:
            raise UserError(f"cannot fit on {target.name}: use three or more square layers without biases")
        if np.isnan(target.means).any():
            raise UserError(f"{target.name} lacks the truth for some layers: bake it, which gives them all")
