"""Naming a user's file that hides one of our packages, whose names are common ones.

The other packages run this by its path, since `sampling` may be the one that is hidden.
"""

from importlib.util import find_spec
from pathlib import Path


def require(*packages: str) -> None:
    for name in packages:
        spec, ours = find_spec(name), Path(__file__).parents[1] / name / "__init__.py"
        if spec and spec.origin and not ours.samefile(spec.origin):
            theirs = Path(spec.origin).parent if spec.submodule_search_locations else spec.origin
            raise ImportError(f"{theirs} hides mlptruth's package {name}: rename it, or move it", name=name)
