"""Reading a user's corrector or fit, with every check that a submission has no need of."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np

from analytic.migration import migrated
from analytic.portable import correction, presets
from analytic.portable.constants import FittedConstants
from analytic.portable.correction import Correction
from analytic.portable.corrector import Corrector, cell_shapes
from analytic.portable.engine import Engine, run
from analytic.portable.features import INPUTS
from analytic.portable.learned import Learned
from analytic.portable.scope import obstacle
from sampling import UserError
from sampling.portable.model import Model
from sampling.portable.namespace import NumpyNamespace

FILE = "corrector.json"
SUBMISSION, CORRECTION = "submission", "_mlptruth_corrector.json"
"""In the folder of a corrector for a user's estimator: the submission of both, and its copy of `FILE`."""
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
MAX_BYTES = 50 * 2**20

Location = str | os.PathLike[str]
Preset = Location | Learned | Engine
"""A name, the path of a corrector or a fit, or an engine. A worker could not follow the path."""


def names_learned(text: Location) -> bool:
    path = Path(text).expanduser()
    return path.suffix.lower() == ".json" or (path / FILE).is_file()


def corrected_entry(text: Location) -> Path | None:
    """The submission's entry, if `text` names a corrector for a user's estimator."""
    path = Path(text).expanduser()
    folder = (path.parent if path.name == FILE else path) / SUBMISSION
    return (
        folder.resolve() / "estimator.py" if (folder / CORRECTION).is_file() and names_learned(text) else None
    )


def preset_of(text: Location) -> str | Learned:
    """A preset's name comes before a path."""
    named = isinstance(text, str) and (text in presets.PRESETS or not names_learned(text))
    return str(text) if named else read_learned(text)


def loaded(preset: Preset) -> str | Learned | Engine:
    return preset if isinstance(preset, Engine | Learned) else preset_of(preset)


def engine_of(preset: Preset, sizes: Sequence[int]) -> Engine:
    try:
        return presets.resolve(loaded(preset)).for_sizes(sizes)
    except ValueError as error:
        raise UserError(str(error)) from None


def engine_on(preset: Preset, model: Model) -> Engine:
    try:
        return presets.resolve(loaded(preset)).for_model(model)
    except ValueError as error:
        raise UserError(str(error)) from None


def obstacle_to(preset: Preset, activations: Sequence[str]) -> str | None:
    """Why the preset cannot run on these activations, to follow its name."""
    return obstacle(engine_of(preset, [1, 1]).settings, activations)


def read_learned(location: Location) -> Learned:
    return _read(location, "corrector or fit", "train or fit")


def read_corrector(location: Location, any_engine: bool = False) -> Learned:
    """From the file, or the folder that `mlptruth train` wrote it to. `any_engine` is for retraining it."""
    learned = _read(location, "corrector", "train", any_engine)
    if learned.engine.corrector is None:
        raise UserError(f"{location} is not a corrector's weights: give the OUT of a finished mlptruth train")
    return learned


def read_fit(location: Location) -> Learned:
    """What `mlptruth fit` wrote at `location`, or the shipped fit of the preset with that name.

    >>> read_fit("corrected").engine.head is not None
    True
    """
    learned = _read(location, "fit", "fit")
    if learned.engine.corrector is not None or not isinstance(learned.engine.constants, FittedConstants):
        raise UserError(f"{location} is not a fit: give the OUT of a finished mlptruth fit")
    return learned


def _read(location: Location, kind: str, command: str, any_engine: bool = False) -> Learned:
    """A preset's name stands for its shipped file."""
    if isinstance(location, str) and location in presets.PRESETS:
        return presets.load(location)
    with _opened(location, kind, command) as data:
        document = json.loads(data)
        if isinstance(document, dict) and document.get("format") == correction.FORMAT:
            raise UserError(
                f"{location} corrects your own engine {document['engine']}, and no preset: use it with that "
                "engine, as in analytic.corrected(engine, OUT)"
            )
        learned = Learned.of(migrated(document, any_engine))
        _require(isinstance(learned.seen, list) and isinstance(learned.preset, str))
        _check(learned.engine)
    return learned


def read_correction(location: Location) -> Correction:
    """What `mlptruth train` wrote for a user's own engine."""
    with _opened(location, "corrector", "train") as data:
        found = Correction.parse(data)
        _check_corrector(found.corrector, 1 + len(found.features))
    return found


def read_start(location: Location) -> Learned | Correction:
    """A corrector of either kind, to be trained further."""
    with suppress(UserError):
        return read_correction(location)
    return read_corrector(location, any_engine=True)


@contextmanager
def _opened(location: Location, kind: str, command: str) -> Iterator[bytes]:
    """The file's bytes. Whatever goes wrong with them in the block is one line."""
    path = Path(location).expanduser()
    path = path / FILE if path.is_dir() else path
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise UserError(f"{location} is not a trained {kind}: give the OUT of a finished mlptruth {command}")
    try:
        yield path.read_bytes()
    except UserError:
        raise
    except _FAULTS as error:
        cause = error if type(error) in (ValueError, json.JSONDecodeError) else "it is damaged"
        raise UserError(f"cannot use {path} ({cause}): make a new one with mlptruth {command}") from None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("it is damaged")


def _check(engine: Engine) -> None:
    """Every table is tried on a tiny network."""
    import scipy.special

    if engine.elsewhere is not None:
        _require(isinstance(engine.sizes, list))
        _check(engine.elsewhere)
    if engine.corrector is not None:
        _check_corrector(engine.corrector)
    xp, constants = NumpyNamespace(np, scipy.special), engine.constants
    tables = [constants]
    if isinstance(constants, FittedConstants):
        tables = [constants.at_width(int(width)) for width in constants.changes]
    arrays = [list(map(astuple, table)) for table in tables]
    arrays += vars(engine.head).values() if engine.head else ()
    _require(tables and all(np.isfinite(xp.array(values)).all() for values in arrays))
    weights = [np.eye(16, dtype="float32") * np.float32(2**0.5)] * 2
    with np.errstate(all="ignore"):
        list(run(xp, weights, Engine(engine.settings, tables[0], engine.head)))


def _check_corrector(corrector: Corrector, extra: int = 0) -> None:
    column = (len(INPUTS) + extra, 1)
    shapes = {"center": column, "inverse_spread": column, "scale": (), "limit": ()}
    shapes |= cell_shapes(corrector.hidden, extra)
    tables = vars(corrector.scaling) | vars(corrector.cell)
    arrays = {name: np.array(values, np.float32) for name, values in tables.items()}
    _require({name: array.shape for name, array in arrays.items() if np.isfinite(array).all()} == shapes)
