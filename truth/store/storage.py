"""Where a store's files live. Paths are relative to the store's root, with ``/`` between names."""

# pathlib would double the time of `info` and `copy`.
# ruff: noqa: PTH102, PTH108, PTH112, PTH113, PTH116, PTH123, PTH208
from __future__ import annotations

import ctypes
import errno
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from sampling.errors import UserError

MARKER = "zarr.json"
"""A group's attributes."""
INDEX = "index.json"
"""Under this name a server lists a folder's children."""
AHEAD = "ahead.zip"
"""Under this name it sends at once what a reader will ask of a network's markers, or a snapshot's files."""
SYNC_THREADS = 32
MANY_FILES = 200
"""More than a commit has. So many are synced with their whole file system, which is quicker."""


class Storage(Protocol):
    location: str
    threads: int
    """How many requests are worth having in flight."""

    def get(self, path: str, span: range | None = None) -> bytes | None:
        """A file's bytes, or a span of them, which if negative is its end; None if it does not exist."""

    def size(self, path: str) -> int | None:
        """None unless it is a file."""

    def children(self, path: str) -> list[str]:
        """The names in a folder, in no order; none if it does not exist."""

    def put(self, files: Mapping[str, bytes], atomic: bool = True) -> None:
        """Write files, which survive a power cut once this returns.

        If `atomic`, each appears whole or not at all. If not, it must be new, or a part of the same bytes.
        """

    def delete(self, path: str, file: bool = False) -> None:
        """Remove a file or a folder, if it is there. Saying that it is a `file` saves S3 a listing."""

    def check_writable(self) -> None:
        """Refuse a place that cannot take a store, leaving nothing behind."""

    def ahead(self, group: str) -> Storage:
        """Itself, for one look at a network or a snapshot, whose small parts it may fetch all at once."""


class LocalStorage:
    threads = 1

    def __init__(self, root: Path) -> None:
        self.root, self.location = root.absolute(), str(root)

    def get(self, path: str, span: range | None = None) -> bytes | None:
        try:
            with open(f"{self.root}/{path}", "rb", buffering=0 if span is None else -1) as file:
                if span is None:
                    return file.read()
                held = range(os.fstat(file.fileno()).st_size)[span.start : span.stop or None]
                file.seek(held.start)
                return file.read(len(held))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def size(self, path: str) -> int | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISREG((status := os.stat(f"{self.root}/{path}")).st_mode):
                return status.st_size
        return None

    def children(self, path: str) -> list[str]:
        try:
            return os.listdir(f"{self.root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            return []

    def put(self, files: Mapping[str, bytes], atomic: bool = True) -> None:
        try:
            self._put(files, atomic)
        except OSError as error:
            raise OSError(f"cannot write to {self.location} ({error.strerror})") from error

    def _put(self, files: Mapping[str, bytes], atomic: bool) -> None:
        changed: set[str] = set()
        written: dict[str, str] = {}
        try:
            for path, data in files.items():
                folder = (target := f"{self.root}/{path}").rpartition("/")[0]
                if folder not in changed:
                    changed |= {folder, *_make_folder(folder)}
                written[target] = f"{folder}/.{secrets.token_hex(4)}.partial" if atomic else target
                with open(written[target], "wb", opener=_without_cutting) as file:
                    file.write(data)
            if atomic:
                _sync(written.values())
                for target, partial in written.items():
                    Path(partial).replace(Path(target))
        except BaseException:
            for partial in written.values() if atomic else ():
                Path(partial).unlink(missing_ok=True)
            raise
        _sync([*(() if atomic else written), *(changed if os.name == "posix" else ())])

    def delete(self, path: str, file: bool = False) -> None:
        if os.path.isdir(target := f"{self.root}/{path}"):
            shutil.rmtree(target, ignore_errors=True)  # another writer may be pruning it too
        else:
            with suppress(FileNotFoundError):
                os.unlink(target)

    def check_writable(self) -> None:
        nearest = next(path for path in (self.root, *self.root.parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise UserError(
                f"cannot write to {self.location}: {nearest} is not a folder; choose another path"
            )
        probe = nearest / f".{secrets.token_hex(4)}.partial"
        try:
            probe.touch()
        except OSError as error:
            raise UserError(
                f"cannot write to {self.location}: {error.strerror}; choose another path"
            ) from None
        probe.unlink()

    def ahead(self, group: str) -> Storage:
        return self


def _without_cutting(path: str, flags: int) -> int:
    """So that two copies can write the same file at once."""
    return os.open(path, flags & ~os.O_TRUNC, 0o666)


def _make_folder(folder: str) -> list[str]:
    """The folders that it changed."""
    parent = folder.rpartition("/")[0] or "/"
    try:
        os.mkdir(folder)
    except FileExistsError:
        return []
    except FileNotFoundError:
        above = _make_folder(parent)
        Path(folder).mkdir(exist_ok=True)
        return [*above, parent]
    return [parent]


def _sync(paths: Collection[str]) -> None:
    """At once, since a disk takes little longer over many than over one."""
    if len(paths) > MANY_FILES and sys.platform == "linux":
        return _sync_file_system(next(iter(paths)))

    def sync(path: str) -> None:
        with suppress(FileNotFoundError):  # a writer that is far ahead prunes a snapshot as it appears
            descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
            try:
                os.fsync(descriptor)
            except OSError as error:  # shared folders and some network file systems cannot sync a folder
                if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF) or os.path.isfile(path):
                    raise
            finally:
                os.close(descriptor)

    with ThreadPoolExecutor(SYNC_THREADS) as pool:
        list((pool.map if len(paths) > 1 else map)(sync, paths))


def _sync_file_system(path: str) -> None:
    descriptor = os.open(next(filter(Path.exists, Path(path).parents)), os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
    finally:
        os.close(descriptor)


class ConfinedStorage(LocalStorage):
    """For a server: whatever a link leads to outside the store does not exist."""

    def __init__(self, root: Path) -> None:
        super().__init__(root.resolve())

    def _inside(self, path: str) -> bool:
        return (os.path.realpath(f"{self.root}/{path}") + os.sep).startswith(f"{self.root}{os.sep}")

    def get(self, path: str, span: range | None = None) -> bytes | None:
        return super().get(path, span) if self._inside(path) else None

    def size(self, path: str) -> int | None:
        return super().size(path) if self._inside(path) else None

    def children(self, path: str) -> list[str]:
        return super().children(path) if self._inside(path) else []


@contextmanager
def appearing(out: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write a file or a folder at. It becomes `out`, which must be new, if all goes well."""
    if "://" in str(out):
        raise UserError(f"cannot write to {out}: give a local path")
    target = Path(out).expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{out} already exists: remove it, or choose another path")
    LocalStorage(target.parent).check_writable()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{secrets.token_hex(4)}.partial")
    scratch.mkdir()
    try:
        yield scratch / "out"
        if target.is_dir():
            target.rmdir()
        (scratch / "out").rename(target)
    finally:
        shutil.rmtree(scratch)
