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

NAMES = {"mean": "mean|^mu$|^loc$", "cov": "cov|^var|^sigma$"}
"""What each is called in a file of several arrays."""


def read_moment(given: str, which: str) -> np.ndarray:
    """`given` is a number, numbers with commas, or a file. `which` is ``mean`` or ``cov``."""
    with suppress(ValueError):
        return np.array(given.strip("[] ").split(","), float)
    path = Path(given).expanduser()
    try:
        if (suffix := path.suffix.lower()) in (".npy", ".npz"):
            loaded = load_numpy(path)
        elif suffix == ".safetensors":
            loaded = load_safetensors(path)[0]
        else:
            loaded = (json.loads if suffix == ".json" else _table)(path.read_text("utf-8-sig"))
        return np.asarray(_named(loaded, which, path) if isinstance(loaded, dict) else loaded)
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; give a number or a file") from None
    except (ValueError, csv.Error) as error:
        raise UserError(
            f"cannot read {path} ({error}): give .npy, .npz, .safetensors, .json, or a table in UTF-8"
        ) from None


def _named(arrays: dict[str, np.ndarray], which: str, path: Path) -> np.ndarray:
    """A lone array may have any name but one that says that it is something else."""
    names = [name for name in arrays if re.search(NAMES[which], name, re.I)]
    if len(arrays) == 1 and not re.search("|".join([*NAMES.values(), "std"]), min(arrays), re.I):
        names = list(arrays)
    if len(names) != 1:
        raise UserError(f"{path} holds {', '.join(arrays) or 'nothing'}: name one array {which}")
    return arrays[names[0]]


def _table(text: str) -> np.ndarray:
    """Labels above and to the left are dropped. Beside semicolons, a comma is a decimal one."""
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    delimiter = next((mark for mark in ";\t," if mark in "".join(lines)), None)
    cells = csv.reader(lines, delimiter=delimiter) if delimiter else map(str.split, lines)
    rows = [[cell.replace(",", ".") if delimiter == ";" else cell for cell in row] for row in cells]
    if len(rows) < 2:
        return np.array(rows, float)
    indexed = not rows[0][0] or not _numeric(rows[-1][:1])
    counted = len(rows) > len(rows[0]) > 1 and rows[0] == [str(it) for it in range(len(rows[0]))]
    headed = not rows[0][0] or counted or not _numeric(rows[0][indexed:])
    return np.array([row[indexed:] for row in rows[headed:]], float)


def _numeric(cells: list[str]) -> bool:
    with suppress(ValueError):
        return np.array(cells, float).size > 0
    return False
