"""What a reference is: its store, its cumulants with error bars, import, export and scoring."""

# ruff: noqa: E402
from runpy import run_path

run_path(f"{__path__[0]}/../sampling/shadowing.py")["require"]("sampling")

from sampling.spec import Spec
from truth.formats.exporting import export
from truth.formats.weights import read_weights
from truth.reader import References, open
from truth.store.nodes import DamagedError
from truth.store.snapshot import SnapshotGoneError
from truth.verification import verify

__all__ = [
    "DamagedError",
    "References",
    "SnapshotGoneError",
    "Spec",
    "export",
    "open",
    "read_weights",
    "verify",
]
