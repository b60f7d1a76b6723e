"""An input's mean or covariance, as it is typed or saved."""

from __future__ import annotations

import csv
import json
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from sampling.errors import UserError
from truth.formats.arrays import load_numpy, load_safetensors
from truth.formats.seeds import COMMENT

NAMES = {"mean": "mean|^mu$|^loc$", "cov": "cov|^var|^sigma$"}
"""What each is called in a file of several arrays or columns."""
DEVIATIONS = "std|deviation|^sd$|^scale"


def read_moment(given: str, which: str) -> np.ndarray:
    """`given` is a number, numbers with commas, or a file. `which` is ``mean`` or ``cov``."""
    with suppress(ValueError):
        return np.array(given.strip("[] ").split(","), float)
    path = Path(given).expanduser()
    suffix, loaded = path.suffix.lower(), None
    if suffix in (".npy", ".npz", ".safetensors"):
        loaded = load_safetensors(path)[0] if suffix == ".safetensors" else load_numpy(path)
    try:
        if loaded is None:
            loaded = (json.loads if suffix == ".json" else _table)(path.read_text("utf-8-sig"))
        return np.asarray(_named(loaded, which) if isinstance(loaded, dict) else loaded)
    except UserError as error:
        raise UserError(f"cannot use {path}: {error}") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; give a number or a file") from None
    except (ValueError, csv.Error) as error:
        raise UserError(
            f"cannot read {path} ({error}): give .npy, .npz, .safetensors, .json, or a table in UTF-8"
        ) from None


def _named(arrays: dict[str, np.ndarray], which: str) -> np.ndarray:
    """A lone array may have any name but one that says that it is something else."""
    names = [name for name in arrays if re.search(NAMES[which], name, re.I)]
    if len(arrays) == 1 and not re.search("|".join([*NAMES.values(), DEVIATIONS]), min(arrays), re.I):
        names = list(arrays)
    if len(names) != 1:
        squared = ", with variances and not deviations" * (which == "cov")
        raise UserError(f"it holds {', '.join(arrays) or 'nothing'}: name one array {which}{squared}")
    if names[0].lower() == "sigma" and np.squeeze(arrays[names[0]]).ndim < 2:
        raise UserError(f"{names[0]} may hold deviations or variances: give the variances, and name them cov")
    return arrays[names[0]]


def _table(text: str) -> np.ndarray | dict[str, np.ndarray]:
    """A matrix without its labels, or columns by name. Beside semicolons, a comma is a decimal one."""
    lines = [line for line in text.splitlines() if line.strip(" \t,;")]
    lines = [line for line in lines if not COMMENT.match(re.split("[\t,;]", line)[0])]
    delimiter = next((mark for mark in ";\t," if mark in "".join(lines)), None)
    cells = csv.reader(lines, delimiter=delimiter) if delimiter else map(str.split, lines)
    rows = [[cell.replace(",", ".") if delimiter == ";" else cell for cell in row] for row in cells]
    if not rows:
        raise UserError("it holds no numbers")
    if not any(row[-1].strip() for row in rows):
        rows = [row[:-1] for row in rows]
    if len(rows) > 1 and len(rows[0]) == len(rows[1]) - 1 and not any(map(_numeric, rows[0])):
        rows[0].insert(0, "")  # as R writes it, and pandas prints it
    if uneven := [line for line, row in zip(lines, rows, strict=False) if len(row) != len(rows[-1])]:
        raise UserError(f"the line {uneven[0][:40]!r} and the last differ in length: keep only the table")
    first = rows[0]
    indexed = not first[0] or not any(_numeric(row[0]) for row in rows[1:] or rows)
    counted = len(rows) > len(first) > 1 and first == [str(it) for it in range(len(first))]
    headed = len(rows) > 1 and (not first[0] or counted or not any(map(_numeric, first)))
    body = [row[indexed:] for row in rows[headed:]]
    if bad := [cell for row in body for cell in row if not _numeric(cell)]:
        raise UserError(f"the cell {bad[0][:40]!r} is not a plain number: write it like -1234.5")
    values = np.array(body, float)
    if headed and len(values) > values.shape[1]:
        return dict(zip(first[indexed:], values.T, strict=True))
    return values


def _numeric(cell: str) -> bool:
    with suppress(ValueError):
        float(cell)
        return True
    return False
