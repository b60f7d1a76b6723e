"""Jobs on Dask, the command line, the HTTP service and reports.

Public names are imported on first use, so that a command pays only for what it needs.
"""

from importlib import import_module
from runpy import run_path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cluster.baking.run import bake as bake
    from cluster.estimators.packaging import package as package
    from cluster.learning.sweeping import sweep as sweep
    from cluster.learning.training import train as train
    from cluster.stores.importing import import_truth as import_truth
    from cluster.studies.budget import budget as budget
    from cluster.studies.inject import inject as inject
    from cluster.studies.score import score as score

_require = run_path(f"{__path__[0]}/../sampling/shadowing.py")["require"]
_require("sampling", "truth")

_HOMES = {
    "bake": "cluster.baking.run",
    "budget": "cluster.studies.budget",
    "import_truth": "cluster.stores.importing",
    "inject": "cluster.studies.inject",
    "package": "cluster.estimators.packaging",
    "score": "cluster.studies.score",
    "sweep": "cluster.learning.sweeping",
    "train": "cluster.learning.training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cluster' has no attribute {name!r}")
    if name not in ("bake", "import_truth"):
        _require("analytic")
    return getattr(import_module(_HOMES[name]), name)
