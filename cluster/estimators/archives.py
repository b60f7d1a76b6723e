"""A submission's ``.tar.gz``, as ``whest package`` and ``mlptruth package`` write it."""

from __future__ import annotations

import atexit
import json
import shutil
import tarfile
import tempfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

from sampling.errors import UserError

ARCHIVES = (".tar.gz", ".tgz")
MANIFEST = "manifest.json"


def unpacked(archive: Path, most_files: int, most_bytes: int) -> tuple[Path, str | None]:
    """Its entry, in a folder that lasts as long as this process, and the class that its manifest names."""
    try:
        files = _files(archive, most_files, most_bytes)
        entries = [name for name in files if name.name == "estimator.py"]
        home = min(entries, key=lambda name: len(name.parts), default=PurePosixPath()).parent
        if not entries or not all(name.is_relative_to(home) for name in files):
            raise UserError(f"{archive} has no estimator.py at its top: make it with whest package")
        manifest = files.pop(home / MANIFEST, None)
        class_name = json.loads(manifest).get("entrypoint", {}).get("class") if manifest else None
        scratch = tempfile.mkdtemp(prefix="mlptruth-")
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        folder = Path(scratch, archive.name).resolve()
        for name, data in files.items():
            (path := folder / name.relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    except UserError:
        raise
    except (tarfile.TarError, zlib.error, OSError, EOFError, ValueError, AttributeError) as error:
        raise UserError(f"cannot unpack {archive} ({error}): make it again with whest package") from None
    return folder / "estimator.py", class_name and str(class_name)


def _files(archive: Path, most_files: int, most_bytes: int) -> dict[PurePosixPath, bytes]:
    """Nothing is written until every member is known to be a plain file that stays inside."""
    files: dict[PurePosixPath, bytes] = {}
    size = 0
    with tarfile.open(archive, "r:gz") as members:
        for count, member in enumerate(members):
            name, strict = PurePosixPath(member.name), PureWindowsPath(member.name)
            if strict.anchor or ".." in strict.parts or not (member.isfile() or member.isdir()):
                raise UserError(
                    f"{archive} holds {member.name!r}, which is no plain file inside it: "
                    "make it with whest package"
                )
            size += member.size
            # The manifest, folders and macOS's ._ files are not among the files that count.
            if size > most_bytes + 2**20 or len(files) > most_files + 1 or count > 10 * most_files:
                raise UserError(f"{archive} is past a submission's limits: keep to 50 files and 50 MiB")
            if not name.name.startswith("._") and (file := members.extractfile(member)):
                files[name] = file.read()
    return files
