"""What a saved result was made by. Two methods with one digest compute the same, at the same price."""

from __future__ import annotations

import hashlib
import inspect
import json
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, TypeVar

from cluster.estimators.methods import Baseline, Estimator, Preset, Submission
from cluster.estimators.modules import ROOT
from cluster.runtime.saved import Saved, digest
from sampling.errors import UserError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from analytic.tapping import Subject

Pinned = TypeVar("Pinned")


def pinned(method: Pinned, saved: Saved | None) -> Pinned:
    """An estimator that is being saved runs from a copy of the files in its digest, which no edit reaches."""
    if saved and (own := getattr(method, "submission", None)):
        return replace(method, submission=pinned(own, saved))  # type: ignore[type-var]
    if not saved or not isinstance(method, Submission):
        return method
    if method.folder and saved.storage.root.resolve().is_relative_to(method.entry.parent):
        raise UserError(f"--save would become part of {method.entry.parent}: put it outside")
    return method.portable()  # type: ignore[return-value]


def method_digest(method: Estimator) -> str:
    """A submission must be `pinned`."""
    own: tuple[object, ...]
    if isinstance(method, Baseline):
        own = (method.name, method.flops, _code("sampling/portable"))
    elif isinstance(method, Preset):
        from analytic.portable.presets import load

        text = method.learned or load(method.name).text()
        own = (text, _code("sampling/portable"), _code("analytic/portable"))
    else:
        files = sorted((name, hashlib.sha256(data).hexdigest()) for name, data in method.files)
        own = (method.entry.name, files, method.class_name, sorted(method.attributes))
    return digest(*own, version("flopscope"))


def subject_digest(subject: Subject, sizes: Sequence[int]) -> str:
    """With the code of the experiments. A function is known by its source and by one run."""
    from analytic.portable.learned import plain
    from analytic.portable.presets import resolve
    from analytic.tapping import Function, Tapped
    from analytic.weights_file import loaded

    if isinstance(subject, Function):
        from analytic.training.corrector.own import OwnBase

        own = OwnBase.of(subject, sizes).digest
        with suppress(OSError, TypeError):
            own += inspect.getsource(subject.function)
    elif isinstance(subject, Tapped):
        own = method_digest(vars(subject)["submission"])
    else:
        own = json.dumps(plain(resolve(loaded(subject))))
    return digest(own, _code("sampling/portable"), _code("analytic"))


@cache
def _code(folder: str) -> str:
    return hashlib.sha256(
        b"".join(it.read_bytes() for it in sorted((ROOT / folder).rglob("*.py")))
    ).hexdigest()
