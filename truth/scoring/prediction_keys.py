"""Which array, or which row of `means`, in a file of predictions is for which network."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from importlib.util import find_spec

import numpy as np

from sampling.errors import UserError
from sampling.network import Network
from truth.scoring.targets import Target
from truth.seeds import estimator_seeds
from truth.store import locations

COLUMNS = ("name", "mlp_seed", "mlp_name", "mlp_id")
"""The first that a file has says what its rows are."""
FORMS = "save one array under each network's name, or `means` with `mlp_seed`, `name`, `mlp_name` or `mlp_id`"
OFFICIAL_NAME = re.compile(r"[a-z]+(-[a-z]+)+(-\d+)?")
Place = tuple[str, int | None, int]
"""An array's name, the row in it (None for the whole), and the number of rows."""


def places(file: dict[str, np.ndarray], targets: Sequence[Target]) -> Iterator[Place]:
    column = next((name for name in COLUMNS if name in file), None) if "means" in file else None
    labels = _labels(file[column], column) if column else list(file)
    rows = defaultdict(list)
    for row, label in enumerate(labels):
        rows[label].append(row)
    aliases = {target.name: _aliases(target, column, rows) for target in targets if target.name not in file}
    claims = Counter(alias for own in aliases.values() for alias in own if alias in rows)
    if not column and aliases and all(str(it.seed) in rows for it in targets) and "means" not in file:
        _refuse_seeds_or_rows(targets, aliases)
    for target in targets:
        found = [alias for alias in aliases.get(target.name, ()) if alias in rows]
        if target.name in file:
            yield target.name, None, 1
        elif "means" in file and not column:
            if len(targets) > 1:
                raise UserError(f"it does not say which network each row is for: {FORMS}")
            yield "means", 0, 1
        elif not found:
            raise UserError(_absence(target, column, rows))
        elif len(found) > 1:
            raise UserError(f"it has {target.name} twice, as {found[0]} and as {found[1]}: keep one")
        elif len(rows[found[0]]) > 1:
            raise UserError(f"it has {target.name} twice: keep one")
        elif claims[found[0]] > 1 and column != "mlp_seed":
            sharers = " and ".join([name for name, own in aliases.items() if found[0] in own][:2])
            raise UserError(
                f"{found[0]} stands for both {sharers}: use `name`, or --only to score one data set"
            )
        else:
            yield ("means", rows[found[0]][0], len(labels)) if column else (found[0], None, 1)


def _labels(array: np.ndarray, column: str) -> list[str]:
    labels = np.ravel(array)
    if labels.dtype.kind == "f" and column in ("mlp_seed", "mlp_id"):
        if labels.max(initial=0) > 2 ** np.finfo(labels.dtype).nmant:
            raise UserError(
                f"{column} is a float, which has rounded its last digits: save the seeds as int64"
            )
        return [f"{label:.17g}" for label in labels.tolist()]
    return labels.astype(str).tolist()


def _aliases(target: Target, column: str | None, labels: Collection[str]) -> set[str]:
    """What it may be called. An official name or row is looked up only in a file that has such labels."""
    if column == "mlp_seed":
        return set() if target.form or target.seed is None else {str(target.seed)}
    aliases = set() if column == "mlp_id" else {target.name, target.label}
    known = any(alias in labels for alias in aliases)
    if column != "mlp_id" and not known and any(map(OFFICIAL_NAME.fullmatch, labels)):
        aliases.add(_official_name(target))
    if column in (None, "mlp_id") and (numbers := [it for it in labels if it.isascii() and it.isdigit()]):
        row = _official_row(target)
        aliases.update(number for number in numbers if int(number) == row)
    return aliases


def _official_name(target: Target) -> str:
    """WhestBench draws it from the estimator's seed."""
    if target.label != target.name or target.seed is None or target.form:
        return target.label
    if find_spec("whestbench") is None:
        raise UserError("WhestBench's names need the whestbench package: install mlptruth's extra `whest`")
    from whestbench.naming import generate_mlp_name

    return str(generate_mlp_name(estimator_seeds(Network.from_seed(target.seed, 1, 1), 1)[0]))


def _official_row(target: Target) -> int | None:
    """In the data set that it was imported from, or else in the `official` set."""
    if target.row is not None or target.form or not locations.OFFICIAL_FILE.is_file():
        return target.row
    with np.load(locations.OFFICIAL_FILE) as official:
        seeds, sizes = official["mlp_seed"].tolist(), (int(official["width"]),) * (int(official["depth"]) + 1)
    return seeds.index(target.seed) if target.sizes == sizes and target.seed in seeds else None


def _refuse_seeds_or_rows(targets: Sequence[Target], aliases: dict[str, set[str]]) -> None:
    if any(str(it.seed) not in aliases.get(it.name, {str(it.seed)}) for it in targets):
        raise UserError(
            "its arrays are named by numbers that could be seeds or rows: "
            "save `means` with `mlp_seed` or `mlp_id`"
        )


def _absence(target: Target, column: str | None, labels: Collection[str]) -> str:
    if column == "mlp_seed" and target.form:
        return f"mlp_seed stands for WhestBench's networks, and {target.name} is none: use `name`"
    numbered = column == "mlp_id" or (not column and any(label.isdigit() for label in labels))
    if numbered and (row := _official_row(target)) is not None:
        return f"it has no means for {target.name}, the row {row}: rows count from 0; --networks scores fewer"
    if numbered:
        return (
            f"it numbers its networks, and {target.name} has no row in the official set or in an imported "
            "data set: save `means` with `mlp_seed` or `name`"
        )
    if "arr_0" in labels:
        return f"its arrays have no names, so their order is unknown: {FORMS}"
    return f"it has no means for {target.name}: {FORMS}; --networks and --shape score fewer"
