"""Jobs on Dask, the command line, the HTTP service and reports.

Public names are listed in ``__init__.pyi``, and imported on first use: a command pays only for its own.
"""

from runpy import run_path

import lazy_loader

_require = run_path(f"{__path__[0]}/../sampling/shadowing.py")["require"]
_require("sampling", "truth")

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__ and name not in ("bake", "import_truth"):
        _require("analytic")
    return _load(name)
