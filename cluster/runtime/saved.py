"""The folder of ``--save``: each result is kept as it is made, under a key for all that decides it.

A result is an ``.npz`` of its arrays, with its other fields as JSON in the array ``record``.
"""

from __future__ import annotations

import hashlib
import io
import json
import operator
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cluster.runtime.executor import Ahead, Executor
from sampling.errors import UserError
from truth.formats.arrays import load_numpy
from truth.store.storage import LocalStorage

MARK, FORMAT, VERSION = "saved.json", "mlptruth-saved", 1
Location = str | os.PathLike[str]
Call = Callable[[], Any]


def digest(*parts: object) -> str:
    """Of plain values."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Saved:
    """Refuses a folder that holds something else, and writes nothing yet. Results are made of `kinds`."""

    def __init__(self, location: Location, kinds: Collection[type]) -> None:
        if not str(location) or "://" in str(location):
            raise UserError("--save is a folder on this machine: give a local path")
        self.name, self.kinds = str(location), {kind.__name__: kind for kind in kinds}
        self.storage = LocalStorage(Path(location).expanduser())
        self.reused = 0
        if self.storage.size(MARK) is not None:
            if (mark := self.document(MARK, "format", "version")) != [FORMAT, VERSION]:
                raise UserError(f"{location} has the format {mark[0]} {mark[1]}: upgrade mlptruth to read it")
        elif any(not name.startswith(".") for name in self.storage.children("")):
            raise UserError(f"{location} holds other files: give --save a new folder, or an earlier --save")

    def document(self, path: str, *fields: str) -> list[Any]:
        try:
            return list(map(json.loads(self.storage.get(path) or b"").__getitem__, fields))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(
                f"{self.name}/{path} is damaged: copy it again, or save to a new folder"
            ) from None

    def begin(self) -> None:
        self.storage.check_writable()
        self.storage.put({MARK: json.dumps({"format": FORMAT, "version": VERSION}).encode()})

    def write(self, key: str, result: object) -> None:
        arrays: dict[str, Any] = {}
        record = json.dumps(_encoded(result, "result", arrays))
        np.savez(file := io.BytesIO(), record=record.encode(), **arrays)
        self.storage.put({f"{key}.npz": file.getvalue()})

    def read(self, key: str) -> Any:
        with suppress(UserError, ValueError, LookupError, TypeError):
            if isinstance(arrays := load_numpy(self.storage.root / f"{key}.npz"), dict):
                return json.loads(arrays["record"].item(), object_hook=partial(self._decoded, arrays))
        raise UserError(f"{self.name}/{key}.npz is damaged: repeat the command that saved it")

    def _decoded(self, arrays: dict[str, np.ndarray], tagged: dict[str, Any]) -> Any:
        tag = tagged.pop("is")
        plain: dict[str, Callable[[Any], Any]] = {"array": arrays.__getitem__, "tuple": tuple, "dict": dict}
        return plain[tag](tagged["of"]) if tag in plain else self.kinds[tag](**tagged)

    def holds(self, key: str, stands: Callable[[Any], bool]) -> bool:
        try:
            return stands(self.read(key))
        except UserError:
            return False

    def notes(self) -> list[str]:
        return [f"{self.reused} result(s) were read from {self.name}, and not run again."] * bool(self.reused)


def _encoded(value: Any, path: str, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return {"is": "array", "of": path}
    if is_dataclass(value):
        fields = {name: _encoded(it, f"{path}.{name}", arrays) for name, it in vars(value).items()}
        return {"is": type(value).__name__, **fields}
    if isinstance(value, dict):
        return {"is": "dict", "of": _encoded(list(map(list, value.items())), path, arrays)}
    if isinstance(value, list | tuple):
        items = [_encoded(it, f"{path}.{place}", arrays) for place, it in enumerate(value)]
        return items if isinstance(value, list) else {"is": "tuple", "of": items}
    return value.item() if isinstance(value, np.generic) else value


def resumed(
    executor: Executor,
    saved: Saved | None,
    count: int,
    calls: Callable[[int], Sequence[Call]],
    keys: Callable[[int], Sequence[str]],
    title: str,
    worker_bytes: int,
    stands: Callable[[int, Any], bool] = lambda index, result: True,
    ahead: Ahead = None,
) -> Iterator[list[Any]]:
    """The results of each of `count` networks' `calls`, in order: those `saved` under their `keys`, if that
    still `stands`, and otherwise new ones.

    A worker on this machine saves each result at once. Others share no disk, so theirs are saved on arrival.
    """
    if saved is None:
        tasks = (partial(_run, calls(index)) for index in range(count))
        yield from executor.map(operator.call, tasks, count, title, worker_bytes, ahead)
        return
    saved.begin()
    named = [keys(index) for index in range(count)]
    missing = [
        {place: key for place, key in enumerate(own) if not saved.holds(key, partial(stands, index))}
        for index, own in enumerate(named)
    ]
    left = [index for index in range(count) if missing[index]]

    def task(index: int) -> Call:
        own = calls(index)
        wanted = [own[place] for place in missing[index]]
        return partial(_run, wanted, saved if executor.local else None, list(missing[index].values()))

    options = (len(left), title, worker_bytes, ahead and (lambda place: ahead(left[place])))
    results = executor.map(operator.call, map(task, left), *options) if left else iter(())
    for own, lacking in zip(named, missing, strict=True):
        new = dict(zip(lacking, next(results), strict=True)) if lacking else {}
        for place in () if executor.local else new:
            saved.write(own[place], new[place])
        saved.reused += len(own) - len(new)
        yield [new[place] if place in new else saved.read(key) for place, key in enumerate(own)]
    next(results, None)  # which lets the workers go


def _run(calls: Sequence[Call], saved: Saved | None = None, keys: Sequence[str] = ()) -> list[Any]:
    results = []
    for place, call in enumerate(calls):
        results.append(call())
        if saved:
            saved.write(keys[place], results[-1])
    return results
