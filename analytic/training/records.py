"""What a job records: checkpoints as it goes, and at its end how its file was made."""

from __future__ import annotations

import io
import shlex
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from analytic.portable.engine import Engine
from analytic.portable.learned import Learned
from analytic.weights_file import Location
from truth.store.patterns import patterns
from truth.store.storage import LocalStorage


def save_checkpoint(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    LocalStorage(path.parent).put({path.name: buffer.getvalue()})


def load_checkpoint(path: Path) -> dict[str, np.ndarray]:
    """Empty for a missing file, or one that fails its checksums: both can be made again."""
    try:
        return dict(np.load(io.BytesIO(path.read_bytes())))
    except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError):
        return {}


def command_line(job: str, paths: Iterable[Location], **options: Any) -> str:
    """With the last part of each path only, since the file is made to be passed on."""
    words = ["mlptruth", job, *(Path(path).name for path in paths)]
    for name, value in options.items():
        if name == "only":
            words += [word for pattern in patterns(value or ()) for word in ("--only", pattern)]
        elif value is not None and value is not False:
            text = Path(value).name if name in ("start_from", "test_on") else str(value)
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [text])]
    return shlex.join(words)


def learned_from(
    base: Learned, start: Learned | None, engine: Engine, names: Iterable[str], provenance: Mapping[str, Any]
) -> Learned:
    """The file of `engine`, which has seen `names`, and all that its preset and its `start` have seen."""
    seen = [*names, *(start.seen if start else ()), *base.seen]
    return Learned(base.preset, engine, list(dict.fromkeys(seen)), provenance)
