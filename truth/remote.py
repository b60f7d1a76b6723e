"""Stores that are not on this machine: in S3-compatible storage, or behind ``mlptruth serve``."""

from __future__ import annotations

import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import obstore
from obstore.exceptions import BaseError
from obstore.store import HTTPStore, S3Store

from sampling.errors import UserError
from truth.nodes import MARKER
from truth.storage import INDEX

if TYPE_CHECKING:
    from zarr.abc.store import Store

CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
S3_ADVICE = "check the bucket, AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


class ObjectStorage:
    """An object appears whole or not at all, and is durable once it is acknowledged."""

    threads = 16
    advice = S3_ADVICE
    retries = 20
    """With back-off, enough for a bake to sit out some minutes of outage."""

    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        try:
            with self._errors():
                self.objects = self._connect({"max_retries": 1})  # the first contact fails fast
            if self.get(MARKER) is None:
                self.children("")  # which fails if there is no such bucket
        except OSError as error:
            raise UserError(f"{error}: {self.advice}") from None
        self.objects = self._connect({"max_retries": self.retries})

    def _connect(self, retry: Any) -> Any:
        """Without credentials it is anonymous. A machine's own role is asked for only if the user says so."""
        bucket, _, prefix = self.location.partition("://")[2].partition("/")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
        signed = any(map(os.environ.get, CREDENTIALS))
        signed |= os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"
        config: Any = {"skip_signature": not signed} | ({"endpoint": endpoint} if endpoint else {})
        options: Any = {"timeout": timedelta(minutes=10), "read_timeout": timedelta(seconds=60)}
        options |= {"allow_http": True} if endpoint.startswith("http://") else {}
        return S3Store(
            bucket, prefix=prefix or None, config=config, client_options=options, retry_config=retry
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """The library's errors, which run to many lines, as one short OSError."""
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            text = str(error)
            found = re.search(r"<Code>(\w+)</Code>", text) or re.search(r'(?s).*message: "([^"]+)"', text)
            cause = found[1] if found else text.partition("\n")[0].rpartition(" - ")[2][:200]
            raise OSError(f"cannot use {self.location} ({cause})") from None

    def get(self, path: str, span: range | None = None) -> bytes | None:
        options: Any = {"range": (span.start, span.stop)} if span else None
        with self._errors(), suppress(FileNotFoundError):
            return bytes(obstore.get(self.objects, path, options=options).bytes())
        return None

    def size(self, path: str) -> int | None:
        with self._errors(), suppress(FileNotFoundError):
            return obstore.head(self.objects, path)["size"]
        return None

    def children(self, path: str) -> list[str]:
        with self._errors():
            listing = obstore.list_with_delimiter(self.objects, path or None)
        paths = [*listing["common_prefixes"], *(item["path"] for item in listing["objects"])]
        return [child.rpartition("/")[2] for child in paths if child != path]

    def put(self, files: Mapping[str, bytes]) -> None:
        with self._errors(), ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(self._put, files, files.values()))

    def _put(self, path: str, data: bytes) -> None:
        # One request where S3 allows it: a multipart upload that is killed stays on the bill, unseen.
        obstore.put(self.objects, path, data, use_multipart=len(data) > 2**32)

    def delete(self, path: str) -> None:
        with self._errors():
            for found in (*(item["path"] for item in obstore.list(self.objects, path).collect()), path):
                with suppress(FileNotFoundError):
                    obstore.delete(self.objects, found)

    def check_writable(self) -> None:
        probe = f".{secrets.token_hex(4)}.partial"
        try:
            self.put({probe: b""})
            self.delete(probe)
        except OSError as error:
            raise UserError(f"{error}: {self.advice}") from None

    def zarr(self) -> Store:
        from zarr.storage import ObjectStore

        return ObjectStore(self.objects, read_only=True)


class ServedStorage(ObjectStorage):
    """HTTP cannot list a folder, so the server makes an index for each."""

    threads = 4
    advice = "check the address, and that mlptruth serve is running there"
    retries = 4

    def _connect(self, retry: Any) -> Any:
        options: Any = {
            "allow_http": True,
            "timeout": timedelta(minutes=10),
            "read_timeout": timedelta(seconds=30),
        }
        return HTTPStore(self.location, client_options=options, retry_config=retry)

    def children(self, path: str) -> list[str]:
        try:
            return list(json.loads(self.get(f"{path}/{INDEX}".lstrip("/")) or b"")["children"])
        except (ValueError, KeyError, TypeError):
            raise UserError(f"there is no store at {self.location}: {self.advice}") from None

    def check_writable(self) -> None:
        raise UserError(f"{self.location} is read-only: write to a folder or an s3:// address")
