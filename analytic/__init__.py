"""The cumulant engine, its corrector and training, oracle injection and error budgets.

Public names are listed in ``__init__.pyi``, and imported on first use: a preset needs only `portable`.
"""

from runpy import run_path

import lazy_loader

run_path(f"{__path__[0]}/../sampling/shadowing.py")["require"]("sampling", "truth")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
