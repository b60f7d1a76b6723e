"""Reading a user's corrector or fit, with every check that a submission has no need of."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path

import numpy as np

from analytic.portable import presets
from analytic.portable.corrector import cell_shapes
from analytic.portable.engine import run
from analytic.portable.features import INPUTS
from analytic.portable.fitted import Fitted
from analytic.portable.presets import Learned
from analytic.portable.trained import Trained
from sampling import UserError
from sampling.portable.namespace import NumpyNamespace

FILE = "corrector.json"
MAX_BYTES = 50 * 2**20

Location = str | os.PathLike[str]


def names_learned(text: Location) -> bool:
    path = Path(text).expanduser()
    return path.suffix.lower() == ".json" or (path / FILE).is_file()


def preset_of(text: Location) -> str | Learned:
    """A preset's name comes before a path."""
    named = isinstance(text, str) and (text in presets.PRESETS or not names_learned(text))
    return str(text) if named else read_learned(text)


def read_learned(location: Location) -> Learned:
    with _reading(location, "corrector or fit", "train or fit") as data:
        learned = presets.parse(data)
        return _checked_fit(learned) if isinstance(learned, Fitted) else _checked_corrector(learned)


def read_corrector(location: Location, any_engine: bool = False) -> Trained:
    """From the file, or the folder that `mlptruth train` wrote it to. `any_engine` is for retraining it."""
    with _reading(location, "corrector", "train") as data:
        return _checked_corrector(Trained.parse(data), any_engine)


def read_fit(location: Location) -> Fitted:
    """What `mlptruth fit` wrote."""
    with _reading(location, "fit", "fit") as data:
        return _checked_fit(Fitted.parse(data))


@contextmanager
def _reading(location: Location, kind: str, command: str) -> Iterator[bytes]:
    """A preset's name stands for its shipped file."""
    path = presets.path_of(str(location)) if location in presets.PRESETS else Path(location).expanduser()
    path = path / FILE if path.is_dir() else path
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise UserError(f"{location} is not a trained {kind}: give the OUT of a finished mlptruth {command}")
    try:
        yield path.read_bytes()
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        cause = error if type(error) in (ValueError, JSONDecodeError) else "it is damaged"
        raise UserError(f"cannot use {path} ({cause}): make a new one with mlptruth {command}") from None


def _checked_corrector(trained: Trained, any_engine: bool = False) -> Trained:
    if not any_engine:
        trained.check(presets.fingerprint(trained.preset))
    column = (len(INPUTS), 1)
    shapes = {"center": column, "inverse_spread": column, "scale": (), "limit": ()}
    shapes |= cell_shapes(len(trained.cell["head"][0]))
    arrays = {
        name: np.array(values, np.float32) for name, values in {**trained.scaling, **trained.cell}.items()
    }
    found = {name: array.shape for name, array in arrays.items() if np.isfinite(array).all()}
    if found != shapes or not all(isinstance(x, list) for x in (trained.sizes, trained.seen)):
        raise ValueError("it is damaged")
    return trained


def _checked_fit(fitted: Fitted) -> Fitted:
    """Every table is tried on a tiny network."""
    import scipy.special

    xp, tables = NumpyNamespace(np, scipy.special), [*fitted.changes.values(), fitted.head or {}]
    finite = all(np.isfinite(xp.array(values)).all() for table in tables for values in table.values())
    if not (finite and fitted.changes and all(isinstance(x, list) for x in (fitted.sizes, fitted.seen))):
        raise ValueError("it is damaged")
    for width in map(int, fitted.changes):
        engine = fitted.apply(xp, presets.PRESETS[fitted.preset], [width] * 2)
        list(run(xp, [xp.array(np.eye(4))] * 3, engine))
    return fitted
