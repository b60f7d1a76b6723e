"""Reading a user's trained corrector, with every check that a submission has no need of."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from analytic.portable import presets
from analytic.portable.corrector import cell_shapes
from analytic.portable.features import INPUTS
from analytic.portable.trained import Trained
from sampling import UserError

FILE = "corrector.json"
MAX_BYTES = 50 * 2**20


def names_corrector(text: str | os.PathLike[str]) -> bool:
    path = Path(text).expanduser()
    return path.suffix.lower() == ".json" or (path / FILE).is_file()


def preset_of(text: str | os.PathLike[str]) -> str | Trained:
    """A preset's name comes before a path."""
    named = isinstance(text, str) and (text in presets.PRESETS or not names_corrector(text))
    return str(text) if named else read_corrector(text)


def read_corrector(location: str | os.PathLike[str], any_engine: bool = False) -> Trained:
    """From the file, or the folder that `mlptruth train` wrote it to. `any_engine` is for retraining it."""
    path = (
        presets.path_of(presets.CORRECTED) if location == presets.CORRECTED else Path(location).expanduser()
    )
    path = path / FILE if path.is_dir() else path
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is not a trained corrector: give the OUT of a finished mlptruth train")
    try:
        trained = Trained.parse(path.read_bytes())
        if not any_engine:
            trained.check(presets.fingerprint(trained.preset))
        _check_arrays(trained)
    except (ValueError, TypeError, LookupError) as error:
        cause = error if type(error) is ValueError else "it is damaged"
        raise UserError(f"cannot use {path} ({cause}): make a new one with mlptruth train") from None
    return trained


def _check_arrays(trained: Trained) -> None:
    column = (len(INPUTS), 1)
    shapes = {"center": column, "inverse_spread": column, "scale": (), "limit": ()}
    shapes |= cell_shapes(len(trained.cell["head"][0]))
    arrays = {
        name: np.array(values, np.float32) for name, values in {**trained.scaling, **trained.cell}.items()
    }
    found = {name: array.shape for name, array in arrays.items() if np.isfinite(array).all()}
    if found != shapes or not all(isinstance(x, list) for x in (trained.sizes, trained.seen)):
        raise ValueError("it is damaged")
