"""What a path of truth names: a folder, a bucket, a server, a file, a data set, or the set that ships."""

from __future__ import annotations

import os
from pathlib import Path

from sampling.errors import UserError
from truth.store.storage import LocalStorage, Storage

OFFICIAL = "official"
OFFICIAL_FILE = Path(__file__).parents[1] / "data" / "official-1024x16.npz"


def open_storage(location: str | os.PathLike[str]) -> Storage:
    scheme, remote, _ = str(location).partition("://")
    if not scheme:
        raise UserError("the store's path is empty: give a folder, or an s3:// or http:// address")
    if not remote:
        return LocalStorage(Path(location).expanduser())
    if scheme not in ("s3", "http", "https"):
        raise UserError(f"cannot open {location}: give a folder, or an s3:// or http:// address")
    from truth.store.remote import ObjectStorage, ServedStorage

    return (ObjectStorage if scheme == "s3" else ServedStorage)(str(location))


def file_at(location: str | os.PathLike[str]) -> Path | None:
    """The ``.npz`` that `location` names; None if it may be a folder or an address."""
    path = Path(location).expanduser()
    if location == OFFICIAL and not path.exists():
        if not OFFICIAL_FILE.exists():
            raise UserError(
                f"this copy of mlptruth holds no official truth ({OFFICIAL_FILE.name}): make it with "
                "labels/remake.py, or give a store from mlptruth bake or mlptruth import"
            )
        return OFFICIAL_FILE
    local = "://" not in str(location)
    return path if local and (path.is_file() or (path.suffix == ".npz" and not path.exists())) else None


def is_importable(location: str | os.PathLike[str]) -> bool:
    """Whether it looks like an ``.npz`` of truth, a WhestBench data set or a ``zarr`` export."""
    if file := file_at(location):
        return file.suffix == ".npz" and file.exists()
    folder = Path(location).expanduser()
    return is_export(folder) or ((folder / "metadata.json").is_file() and any(folder.glob("data/*.parquet")))


def is_export(folder: Path) -> bool:
    """Its arrays have their chunks in ``c``, which no network's folder holds."""
    return all((folder / name / "c").is_dir() for name in ("network", "means", "n_samples"))
