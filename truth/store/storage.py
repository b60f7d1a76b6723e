"""Where a store's files live. Paths are relative to the store's root, with ``/`` between names."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from sampling.errors import UserError

if TYPE_CHECKING:
    from zarr.abc.store import Store


MARKER = "zarr.json"
"""A group's attributes."""
INDEX = "index.json"
"""Under this name a server lists a folder's children."""
SYNC_THREADS = 32


class Storage(Protocol):
    location: str
    threads: int
    """How many requests are worth having in flight."""

    def get(self, path: str, span: range | None = None) -> bytes | None:
        """A file's bytes, or a span of them; None if it does not exist."""

    def size(self, path: str) -> int | None:
        """None unless it is a file."""

    def children(self, path: str) -> list[str]:
        """The names in a folder, in no order; none if it does not exist."""

    def put(self, files: Mapping[str, bytes]) -> None:
        """Write files. Each appears whole or not at all, and all survive a power cut once this returns."""

    def delete(self, path: str) -> None:
        """Remove a file or a folder, if it is there."""

    def check_writable(self) -> None:
        """Refuse a place that cannot take a store, leaving nothing behind."""

    def zarr(self) -> Store:
        """The same files for zarr to read."""


class LocalStorage:
    threads = 1

    def __init__(self, root: Path) -> None:
        self.root, self.location = root.absolute(), str(root)

    def get(self, path: str, span: range | None = None) -> bytes | None:
        try:
            with open(f"{self.root}/{path}", "rb") as file:  # noqa: PTH123 (pathlib would double `info`'s time)
                if span is None:
                    return file.read()
                file.seek(span.start)
                return file.read(len(span))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def size(self, path: str) -> int | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISREG((status := (self.root / path).stat()).st_mode):
                return status.st_size
        return None

    def children(self, path: str) -> list[str]:
        try:
            return [entry.name for entry in os.scandir(f"{self.root}/{path}")]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def put(self, files: Mapping[str, bytes]) -> None:
        try:
            self._put(files)
        except OSError as error:
            raise OSError(f"cannot write to {self.location} ({error.strerror})") from error

    def _put(self, files: Mapping[str, bytes]) -> None:
        changed: set[Path] = set()
        partials: dict[Path, Path] = {}
        try:
            for path, data in files.items():
                target = self.root / path
                changed |= {target.parent, *(it.parent for it in target.parents if not it.exists())}
                target.parent.mkdir(parents=True, exist_ok=True)
                partials[target] = target.with_name(f".{secrets.token_hex(4)}.partial")
                partials[target].write_bytes(data)
            _sync(partials.values())
            for target, partial in partials.items():
                partial.replace(target)
        except BaseException:
            for partial in partials.values():
                partial.unlink(missing_ok=True)
            raise
        _sync(changed if os.name == "posix" else ())

    def delete(self, path: str) -> None:
        target = self.root / path
        if target.is_dir():
            shutil.rmtree(target, ignore_errors=True)  # another writer may be pruning it too
        else:
            target.unlink(missing_ok=True)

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

    def zarr(self) -> Store:
        from zarr.storage import LocalStore

        return LocalStore(self.root, read_only=True)


def _sync(paths: Collection[Path]) -> None:
    """At once, since a disk takes little longer over many than over one."""

    def sync(path: Path) -> None:
        with suppress(FileNotFoundError):  # a writer that is far ahead prunes a snapshot as it appears
            descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
            try:
                os.fsync(descriptor)
            except OSError as error:  # shared folders and some network file systems cannot sync a folder
                if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF) or path.is_file():
                    raise
            finally:
                os.close(descriptor)

    with ThreadPoolExecutor(SYNC_THREADS) as pool:
        list((pool.map if len(paths) > 1 else map)(sync, paths))


class ConfinedStorage(LocalStorage):
    """For a server: whatever a link leads to outside the store does not exist."""

    def __init__(self, root: Path) -> None:
        super().__init__(root.resolve())

    def _inside(self, path: str) -> bool:
        return Path(os.path.realpath(self.root / path)).is_relative_to(self.root)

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
