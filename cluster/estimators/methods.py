"""The table of methods: what a name or a path stands for, and which networks it can take."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, field, replace
from pathlib import Path

from cluster.counts import parse_count
from cluster.estimators.archives import ARCHIVES, unpacked
from cluster.estimators.sources import needed
from sampling.errors import UserError
from sampling.portable.baselines import BASELINES

MAX_FILES = 50
MAX_BYTES = 50 * 2**20
"""WhestBench's limits on a submission."""


@dataclass(frozen=True)
class Baseline:
    name: str
    flops: int | None = None
    """Its spend. By default that is the floor of the budget, or `best-sampler`'s own choice."""


@dataclass(frozen=True)
class Preset:
    name: str
    learned: str = field(default="", repr=False)
    """The text of a user's corrector or fit for this preset, which travels where a path would not."""


@dataclass(frozen=True)
class Submission:
    """A WhestBench estimator. `files` are set when it has to travel to another machine."""

    entry: Path
    folder: bool
    files: tuple[tuple[str, bytes], ...] = ()
    class_name: str | None = None
    attributes: tuple[tuple[str, str], ...] = ()
    """Class attributes to set, each with its value as it was typed."""

    def portable(self) -> Submission:
        """With the files that ``whest package`` ships of a folder, or those that a lone file leads to."""
        if self.files:
            return self
        if self.folder:
            from whestbench.packaging import collect_submission_files

            paths = collect_submission_files(self.entry.parent)
        else:
            paths = needed(self.entry)
        paths = [
            path for path in paths if not path.name.startswith(("._", ".DS_Store"))
        ]  # macOS leaves these
        if len(paths) > MAX_FILES or sum(path.stat().st_size for path in paths) > MAX_BYTES:
            raise UserError(f"{self.entry.parent} is past a submission's limits: keep to 50 files and 50 MiB")
        files = tuple((path.relative_to(self.entry.parent).as_posix(), path.read_bytes()) for path in paths)
        return replace(self, files=files)


@dataclass(frozen=True)
class Predictions:
    path: Path


Estimator = Baseline | Preset | Submission
Method = Estimator | Predictions


def method_of(text: str, flops: int | None = None) -> Method:
    """A name comes before a path (write ``./default``). ``NAME@FLOPS`` sets a baseline's spend."""
    name, at, spend = text.partition("@")
    if name in BASELINES:
        return Baseline(name, parse_count(spend, f"the spend of {name}") if at else flops)

    from analytic.portable.presets import PRESETS
    from analytic.weights_file import corrected_entry, names_learned, read_learned

    if text in PRESETS:
        return Preset(text)
    if text and (entry := corrected_entry(text)):
        return _submission(entry, folder=True)
    if text and names_learned(text):
        learned = read_learned(text)
        return Preset(learned.preset, learned.text())
    path = Path(text).expanduser()
    if text and path.is_dir():
        if not (path / "estimator.py").is_file():
            raise UserError(f"the folder {text} has no estimator.py: give a submission's folder, or one file")
        return _submission(path.resolve() / "estimator.py", folder=True)
    if path.is_file() and path.suffix.lower() in (".npz", ".npy"):
        return Predictions(path)
    if path.is_file() and path.suffix == ".py":
        return _submission(path.resolve(), folder=False)
    if path.is_file() and path.name.lower().endswith(ARCHIVES):
        entry, class_name = unpacked(path, MAX_FILES, MAX_BYTES)
        return replace(_submission(entry, folder=True), class_name=class_name)
    if path.is_file():
        raise UserError(f"{text} is not a method: give a .py estimator, its folder, its .tar.gz or an .npz")
    if name in PRESETS:
        raise UserError(f"the preset {name} chooses its own spend: leave out @{spend}")
    names = [*BASELINES, *PRESETS]
    close = "".join(f" (did you mean {name}?)" for name in difflib.get_close_matches(text, names, 1))
    raise UserError(f"there is no method or file {text!r}{close}: give a path, or one of {', '.join(names)}")


def _submission(entry: Path, folder: bool) -> Submission:
    from importlib.util import find_spec

    if find_spec("whestbench") is None:
        raise UserError(f"{entry.name} needs the whestbench package: install mlptruth's extra `whest`")
    return Submission(entry, folder)
