"""What a reference is: its store, its cumulants with error bars, import, export and scoring."""

from sampling.spec import Spec
from truth.exporting import export
from truth.nodes import DamagedError
from truth.reader import References, open
from truth.snapshot import SnapshotGoneError

__all__ = ["DamagedError", "References", "SnapshotGoneError", "Spec", "export", "open"]
