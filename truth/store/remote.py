"""Stores that are not on this machine: in S3-compatible storage, or behind ``mlptruth serve``."""

from __future__ import annotations

import copy
import io
import ipaddress
import json
import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, partial
from typing import Any, TypeVar
from urllib.parse import urlsplit
from zipfile import BadZipFile, ZipFile

import obstore
from obstore.exceptions import BaseError
from obstore.store import HTTPStore, S3Store

from sampling.errors import UserError
from truth.store.storage import AHEAD, INDEX, MARKER, Storage

Result = TypeVar("Result")

CREDENTIALS = (
    ("AWS_ACCESS_KEY_ID",),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
"""With half of a pair, obstore would ask for the machine's own role."""
SENT = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION")
SILENCE_SECONDS = 60.0
"""After so long without a byte from the server, a request is given up and tried again."""
HASTY_SECONDS = 10.0
"""The same, until the server has been heard from."""
SLOWEST_UPLOAD = 50_000
"""Bytes a second."""
PART_BYTES = 2**26
"""S3 takes at most 10,000 parts."""
TRANSIENT = re.compile(r"<Code>(RequestTimeout\w*|IncompleteBody|BadDigest|OperationAborted)</Code>")
"""S3's answers to a request that stalled or was mangled on its way. obstore retries no such 4xx status."""
RETRY_SECONDS = 0.5
_first_process = cache(os.getpid)


class ObjectStorage:
    """An object appears whole or not at all, and is durable once it is acknowledged."""

    threads = 16
    advice = "check the bucket, AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    outage = timedelta(minutes=3)
    """How long a failing request is tried again."""

    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self._proxy: str | None = None
        try:
            with self._errors():
                self._hasty, self._patient = (
                    self._connect(1, HASTY_SECONDS),
                    self._connect(10_000, SILENCE_SECONDS),
                )
            self._answering = False
            if self.get(MARKER) is None:
                self.children("")  # which fails if there is no such bucket
        except OSError as error:
            raise UserError(f"{error}: {self.advice}") from None

    @property
    def objects(self) -> Any:
        """The first contact fails fast, and so does the clearing up after an outage has been sat out."""
        if os.getpid() != _first_process():  # a fork lacks obstore's threads, and would wait for ever
            raise UserError(
                f"cannot use {self.location} in a fork of a process that has used a remote store: "
                'use threads, or multiprocessing.get_context("spawn")'
            )
        return self._patient if self._answering else self._hasty

    def _connect(self, retries: int, silence: float) -> Any:
        """obstore's waits are random and often stay near 0.1 s, so only the time may limit the retries."""
        return self._store(
            {"read_timeout": timedelta(seconds=silence), "timeout": timedelta(days=1)},
            {"max_retries": retries, "retry_timeout": self.outage},
        )

    def _store(self, options: Any, retry: Any) -> Any:
        bucket, _, prefix = self.location.partition("://")[2].partition("/")
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
            raise UserError(f"{self.location} names no bucket: write it like s3://BUCKET/run.zarr")
        config = _s3_config()
        if config.get("endpoint", "").startswith("http://"):
            options |= {"allow_http": True}
        options |= self._route(config.get("endpoint", "https://s3.amazonaws.com"))
        return S3Store(
            bucket, prefix=prefix or None, config=config, client_options=options, retry_config=retry
        )

    def _route(self, address: str) -> dict[str, str]:
        """Options that keep a request to this machine away from the environment's proxy."""
        parts = urlsplit(address)
        if _is_this_machine(host := parts.hostname or ""):
            # obstore heeds exclusions only for a proxy that it is given, which is then never used.
            return {"proxy_url": f"{parts.scheme}://{parts.netloc}", "proxy_excludes": host}
        names = (f"{parts.scheme}_proxy", f"{parts.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
        self._proxy = next(filter(os.environ.get, names), None)
        return {}

    def _retried(self, request: Callable[..., Result], *arguments: Any) -> Result:
        deadline = time.monotonic() + self.outage.total_seconds()
        while True:
            try:
                return request(*arguments)
            except BaseError as error:
                if not TRANSIENT.search(str(error)) or time.monotonic() > deadline:
                    raise
            time.sleep(RETRY_SECONDS)

    def _ask(self, request: Callable[[], Result]) -> Result:
        return _interruptibly(partial(self._retried, request))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """The library's errors, which run to many lines, as one short OSError."""
        try:
            yield
            self._answering = True
        except UserError:
            raise
        except (BaseError, OSError, ValueError) as error:
            self._answering, text = False, str(error)
            found = re.search(r"<Code>(\w+)</Code>", text) or re.search(r'(?s).*message: "([^"]+)"', text)
            cause = found[1] if found else text.partition("\n")[0].rpartition(" - ")[2][:200]
            cause += f"; {self._proxy} is set, so the proxy may be at fault" if self._proxy else ""
            raise OSError(f"cannot use {self.location} ({cause})") from None

    def get(self, path: str, span: range | None = None) -> bytes | None:
        options: Any = None
        if span:
            options = {"range": {"suffix": len(span)} if span.start < 0 else (span.start, span.stop)}
        with self._errors(), suppress(FileNotFoundError):
            return self._ask(lambda: bytes(obstore.get(self.objects, path, options=options).bytes()))
        return None

    def size(self, path: str) -> int | None:
        with self._errors(), suppress(FileNotFoundError):
            return self._ask(lambda: obstore.head(self.objects, path))["size"]
        return None

    def children(self, path: str) -> list[str]:
        with self._errors():
            listing = self._ask(lambda: obstore.list_with_delimiter(self.objects, path or None))
        paths = [*listing["common_prefixes"], *(item["path"] for item in listing["objects"])]
        return [child.rpartition("/")[2] for child in paths if child != path]

    def put(self, files: Mapping[str, bytes], atomic: bool = True) -> None:
        # obstore counts the time of an upload as the server's silence, and these share one link.
        size = sum(map(len, files.values()))
        with self._errors(), ThreadPoolExecutor(self.threads) as pool:
            objects = self.objects
            if size > SLOWEST_UPLOAD * SILENCE_SECONDS / 2:
                objects = self._connect(
                    objects.retry_config["max_retries"], SILENCE_SECONDS + size / SLOWEST_UPLOAD
                )
            list(pool.map(partial(self._retried, _put, objects), files, files.values()))

    def delete(self, path: str, file: bool = False) -> None:
        with self._errors(), ThreadPoolExecutor(self.threads) as pool:
            listing = [] if file else self._ask(lambda: obstore.list(self.objects, path).collect())
            inside = [item["path"] for item in listing]
            list(pool.map(partial(self._retried, _delete, self.objects), [*inside, path]))

    def check_writable(self) -> None:
        probe = f".{secrets.token_hex(4)}.partial"
        try:
            self.put({probe: b""})
            self.delete(probe)
        except OSError as error:
            raise UserError(f"{error}: {self.advice}") from None

    def ahead(self, group: str) -> Storage:
        return self


class ServedStorage(ObjectStorage):
    """HTTP cannot list a folder, so the server makes an index for each."""

    threads = 4
    advice = "check the address, and that mlptruth serve is running there"
    outage = timedelta(seconds=5)

    def __init__(self, location: str) -> None:
        self._sent: dict[str, bytes] = {}
        super().__init__(location)

    def ahead(self, group: str) -> Storage:
        """What was sent answers once, so whoever asks again, to see what has changed, hears the server."""
        primed = copy.copy(self)
        with suppress(BadZipFile), ZipFile(io.BytesIO(self.get(f"{group}/{AHEAD}") or b"")) as sent:
            primed._sent = {path: sent.read(path) for path in sent.namelist()}
        return primed

    def get(self, path: str, span: range | None = None) -> bytes | None:
        sent = self._sent.pop(path, None)
        return super().get(path, span) if sent is None or span else sent

    def _store(self, options: Any, retry: Any) -> Any:
        options |= {"allow_http": True} | self._route(self.location)
        return HTTPStore(self.location, client_options=options, retry_config=retry)

    def children(self, path: str) -> list[str]:
        try:
            return list(json.loads(self.get(f"{path}/{INDEX}".lstrip("/")) or b"")["children"])
        except (ValueError, KeyError, TypeError):
            raise UserError(f"there is no store at {self.location}: {self.advice}") from None

    def check_writable(self) -> None:
        raise UserError(f"{self.location} is read-only: write to a folder or an s3:// address")


def _is_this_machine(host: str) -> bool:
    with suppress(ValueError):
        return (address := ipaddress.ip_address(host)).is_loopback or address.is_unspecified
    return host.rstrip(".").rpartition(".")[2] == "localhost"


def _s3_config() -> Any:
    """Without credentials it is anonymous. A machine's own role is asked for only if the user says so.

    obstore panics on what does not fit in a request, so that is refused here.
    """
    if spaced := [name for name in SENT if re.search(r"[^!-~]", os.environ.get(name, ""))]:
        raise UserError(f"{spaced[0]} holds a space, a line ending or another stray character: remove it")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and not re.fullmatch(r"https?://[!-~]+", endpoint):
        raise UserError(f"the S3 endpoint {endpoint!r} is not an address: write it like https://HOST")
    signed = any(all(map(os.environ.get, names)) for names in CREDENTIALS)
    signed |= os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"
    config = {"skip_signature": not signed, "disable_bulk_delete": True}  # which not every provider has
    return config | ({"endpoint": endpoint} if endpoint else {})


def _interruptibly(request: Callable[[], Result]) -> Result:
    """obstore is deaf to Ctrl-C while it waits, so the main thread has another wait for it."""
    if threading.current_thread() is not threading.main_thread():
        return request()
    answer: Future[Result] = Future()

    def ask() -> None:
        try:
            answer.set_result(request())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer.result()


def _put(objects: Any, path: str, data: bytes) -> None:
    """One request where S3 allows it: a multipart upload that is killed stays on the bill, unseen."""
    obstore.put(objects, path, data, use_multipart=len(data) > 2**32, chunk_size=PART_BYTES)


def _delete(objects: Any, path: str) -> None:
    with suppress(FileNotFoundError):
        obstore.delete(objects, path)
