"""`mlptruth serve`: a store's files over read-only HTTP, with an index for each folder and a front page."""

from __future__ import annotations

import asyncio
import io
import ipaddress
import json
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar
from zipfile import ZipFile

from tornado.httpserver import HTTPServer
from tornado.iostream import StreamClosedError
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler

from cluster.reports.page import html_of
from cluster.reports.store import front_page
from sampling.errors import UserError
from truth.store.history import OPEN, SNAPSHOT_NAME, History
from truth.store.nodes import marker_path
from truth.store.patterns import matches
from truth.store.pulses import PULSE, read_pulse
from truth.store.storage import AHEAD, INDEX, MARKER, ConfinedStorage, LocalStorage
from truth.store.summary import summarise
from truth.store.tree import KEY, NAME, WEIGHTS, Store

SNAPSHOT = rf"{NAME.pattern}/({WEIGHTS}|{KEY.pattern})/{SNAPSHOT_NAME.pattern}"
FOLDER = re.compile(rf"{NAME.pattern}(/({WEIGHTS}|{KEY.pattern}))?|{SNAPSHOT}(/\w+)?")
FILE = re.compile(rf"(({FOLDER.pattern})/)?zarr\.json|{SNAPSHOT}({re.escape(OPEN)}|/\w+/c(\.0)+)")
"""Only what a store is made of is served, whatever else lies in its folder."""
PIECE_BYTES, SMALL_BYTES = 2**22, 2**18
PAGE_SECONDS = 2.0

Result = TypeVar("Result")


class _Handler(RequestHandler):
    SUPPORTED_METHODS = ("GET", "HEAD")

    def prepare(self) -> None:
        # A web page can point a name of its own at this machine's loopback, and then read what answers.
        if self.settings["loopback"] and not _is_loopback(self.request.host_name):
            raise HTTPError(403, reason="Served To Localhost Only")

    @property
    def store(self) -> Store:
        return self.settings["store"]

    def admits(self, path: str) -> bool:
        return path == MARKER or matches(path.partition("/")[0], self.store.only)

    async def look(self, function: Callable[..., Result], *arguments: Any, small: bool = True) -> Result:
        """A `small` look at a folder takes less time than handing it to a thread would."""
        if small and isinstance(self.store.storage, LocalStorage):
            return function(*arguments)
        return await asyncio.to_thread(function, *arguments)

    def set_default_headers(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")

    def compute_etag(self) -> None:
        return None

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, HTTPError | StreamClosedError):
            super().log_exception(kind, error, traceback)

    async def head(self, *path: str) -> None:
        await self.get(*path)  # type: ignore[misc]


class _Front(_Handler):
    async def get(self) -> None:
        self.set_header("Refresh", "30")
        self.write(await asyncio.to_thread(self.settings["page"]))


class _Info(_Handler):
    async def get(self) -> None:
        self.write({"networks": await asyncio.to_thread(summarise, self.store)})


class _Index(_Handler):
    async def get(self, prefix: str) -> None:
        if prefix and not FOLDER.fullmatch(prefix[:-1]):
            raise HTTPError(404)
        self.write({"children": await self.look(self._children, prefix, small=bool(prefix))})

    def _children(self, prefix: str) -> list[str]:
        paths = {name: prefix + name for name in self.store.storage.children(prefix[:-1])}
        if prefix and not self.admits(prefix):
            return []
        if not prefix:
            held = (name for name in paths if self.admits(name) and (name == MARKER or self.store.keys(name)))
            return sorted([*filter(FOLDER.fullmatch, held), *filter(PULSE.fullmatch, paths)])
        return sorted(name for name, path in paths.items() if FOLDER.fullmatch(path) or FILE.fullmatch(path))


class _Ahead(_Index):
    """Many answers in one, each under the path that it answers."""

    async def get(self, group: str) -> None:
        gather = self._markers if NAME.fullmatch(group) else self._arrays
        if not self.admits(group) or not (NAME.fullmatch(group) or re.fullmatch(SNAPSHOT, group)):
            raise HTTPError(404)
        with ZipFile(packed := io.BytesIO(), "w") as archive:
            for path, data in (await self.look(gather, group)).items():
                if data is not None:
                    archive.writestr(path, data)
        self.set_header("Content-Type", "application/zip")
        self.write(packed.getvalue())

    def _markers(self, name: str) -> dict[str, bytes | None]:
        """Of the network, each spec and its largest snapshot, with the listings that lead to them."""
        storage, groups = self.store.storage, [name, *(f"{name}/{key}" for key in self.store.keys(name))]
        largest = [path for it in groups[1:] for path in History(storage, it).paths()[:1]]
        found = {path: storage.get(path) for path in map(marker_path, (*groups, *largest))}
        return found | {
            f"{it}/{INDEX}": json.dumps({"children": self._children(f"{it}/")}).encode() for it in groups
        }

    def _arrays(self, snapshot: str) -> dict[str, bytes | None]:
        """The small files. From S3, a reader's own requests go side by side, and so are quicker."""
        if not isinstance(storage := self.store.storage, LocalStorage):
            return {}
        folders = [f"{snapshot}/{name}" for name in storage.children(snapshot)]
        paths = filter(FILE.fullmatch, (f"{it}/{name}" for it in folders for name in storage.children(it)))
        return {path: storage.get(path) for path in paths if (storage.size(path) or 0) <= SMALL_BYTES}


class _Pulse(_Handler):
    async def get(self, path: str) -> None:
        if (pulse := await asyncio.to_thread(read_pulse, self.store.storage, path)) is None:
            raise HTTPError(404)
        places = {key: list(filter(self.admits, names)) for key, names in pulse.places.items()}
        self.set_header("Content-Type", "application/json")
        self.write(replace(pulse, places=places, machine="", process=0).encoded())


class _File(_Handler):
    async def get(self, path: str) -> None:
        storage = self.store.storage
        size = await self.look(storage.size, path) if FILE.fullmatch(path) and self.admits(path) else None
        if size is None:
            raise HTTPError(404)
        span = self._span(size)
        self.set_header(
            "Content-Type", "application/json" if path.endswith(".json") else "application/octet-stream"
        )
        self.set_header("Accept-Ranges", "bytes")
        self.set_header("Content-Length", len(span))
        for start in range(0, len(span) if self.request.method == "GET" else 0, PIECE_BYTES):
            piece = await self.look(
                storage.get, path, span[start : start + PIECE_BYTES], small=len(span) <= SMALL_BYTES
            )
            if piece is None:  # pruned meanwhile
                raise HTTPError(404)
            self.write(piece)
            await self.flush()

    def _span(self, size: int) -> range:
        """The bytes that a Range header asks for. As HTTP allows, any but a single range is ignored."""
        asked = re.fullmatch(r"bytes=(\d{0,18})-(\d{0,18})", self.request.headers.get("Range", ""), re.ASCII)
        if not asked or not any(asked.groups()):
            return range(size)
        first, last = asked.groups()
        if first:
            span = range(int(first), min(size, int(last or size) + 1))
        else:
            span = range(max(0, size - int(last)), size)
        self.set_status(206 if span else 416)
        self.set_header("Content-Range", f"bytes {span[0]}-{span[-1]}/{size}" if span else f"bytes */{size}")
        return span


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class _Page:
    """Draws the front page for one visitor at a time, and spends at most a fifth of its time on that."""

    def __init__(self, store: Store) -> None:
        self.store, self.lock, self.html, self.expires = store, threading.Lock(), "", 0.0

    def __call__(self) -> str:
        with self.lock:
            if (start := time.monotonic()) > self.expires:
                self.html = html_of(front_page(self.store.storage.location, summarise(self.store)))
                self.expires = start + max(PAGE_SECONDS, 5 * (time.monotonic() - start))
            return self.html


@contextmanager
def _listening(host: str, port: int) -> Iterator[list[socket.socket]]:
    if not 0 <= port < 2**16:
        raise UserError(f"--port {port} is out of range: use 1 to 65535, or 0 for any that is free")
    try:
        sockets = bind_sockets(port, host or "127.0.0.1")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise UserError(
            f"cannot listen on {host}:{port} ({cause}): choose another --port or --host"
        ) from None
    try:
        yield sockets
    finally:
        for item in sockets:
            item.close()


def serve(store: Store, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. `announce` gets the address once it answers."""
    if isinstance(store.storage, LocalStorage):
        store = Store(ConfinedStorage(store.storage.root), store.only)
    with _listening(host, port) as sockets:
        routes: Any = [
            ("/", _Front),
            (r"/info\.json", _Info),
            (rf"/(.+/|){re.escape(INDEX)}", _Index),
            (f"/(.+)/{re.escape(AHEAD)}", _Ahead),
            (f"/({PULSE.pattern})", _Pulse),
            ("/(.+)", _File),
        ]
        loopback = all(_is_loopback(item.getsockname()[0]) for item in sockets)
        settings: Any = {"store": store, "page": _Page(store), "loopback": loopback}

        async def run() -> None:
            application = Application(routes, log_function=lambda handler: None, **settings)
            HTTPServer(application, max_body_size=1024, idle_connection_timeout=600).add_sockets(sockets)
            name, number = sockets[0].getsockname()[:2]
            announce(f"http://[{name}]:{number}" if ":" in name else f"http://{name}:{number}")
            await asyncio.Event().wait()

        asyncio.run(run())
