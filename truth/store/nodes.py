"""Zarr groups whose attributes carry the store's format version and their own checksum."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from sampling.errors import UserError
from truth.store.storage import MARKER, Storage

FORMAT = 2
"""The newest that can be read. A group has format 1 unless it names activations."""
REMEMBERED = 50_000
_intact: set[bytes] = set()
"""The digests of markers that have passed their check, which takes most of the time of reading one."""


class DamagedError(UserError):
    """Stored bytes are not what was written: the `fault` names the file, and the `remedy` says what to do.

    >>> print(DamagedError("run.zarr/zarr.json is damaged"))
    run.zarr/zarr.json is damaged: bake or import it again to repair it
    """

    def __init__(self, fault: str, remedy: str = "bake or import it again to repair it") -> None:
        super().__init__(fault, remedy)
        self.fault, self.remedy = fault, remedy

    @classmethod
    def at(cls, storage: Storage, path: str, state: str = "damaged") -> DamagedError:
        return cls(f"{storage.location}/{path} is {state}")

    def __str__(self) -> str:
        return f"{self.fault}: {self.remedy}"


def marker_path(group: str) -> str:
    return f"{group}/{MARKER}" if group else MARKER


def encode_node(attributes: dict[str, Any]) -> bytes:
    body = {"format": 1, **attributes}
    node = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": {"mlptruth": body, "sha256": _checksum(body)},
    }
    return json.dumps(node, separators=(",", ":"), allow_nan=False).encode()


def decode_node(data: bytes) -> dict[str, Any] | None:
    """None unless it is intact."""
    try:
        body = json.loads(data)["attributes"]["mlptruth"]
        if (digest := hashlib.sha256(data).digest()) not in _intact and data != encode_node(body):
            return None
    except (ValueError, KeyError, TypeError):
        return None
    if len(_intact) > REMEMBERED:
        _intact.clear()
    _intact.add(digest)
    return body


def read_node(storage: Storage, group: str) -> dict[str, Any] | None:
    """A group's attributes, or None if it has not been committed."""
    data = storage.get(marker_path(group))
    if data is None:
        return None
    if (body := decode_node(data)) is None:
        raise DamagedError.at(storage, marker_path(group))
    if body["format"] > FORMAT:
        raise UserError(
            f"{storage.location} has format {body['format']}, newer than {FORMAT}: upgrade mlptruth"
        )
    return body


def _checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
