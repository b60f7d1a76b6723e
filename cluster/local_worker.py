"""One local worker process. It reads its scheduler's address from stdin, and exits when stdin closes."""

from __future__ import annotations

import asyncio
import gc
import os
import shutil
import sys
import threading
from importlib import import_module
from queue import SimpleQueue

from cluster.runtime.clusters import LOCAL_SETTINGS, LOOPBACK


def main(name: int, threads: int, scratch: str, preload: list[str]) -> None:
    addresses: SimpleQueue[str] = SimpleQueue()

    def follow_parent() -> None:
        while line := os.read(0, 1024):
            addresses.put(line.decode().strip())
        shutil.rmtree(scratch, ignore_errors=True)  # the client was killed
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    gc.disable()  # imports make many objects and no garbage
    import dask

    dask.config.set(LOCAL_SETTINGS, temporary_directory=scratch)
    from distributed import Worker

    for module in preload:
        import_module(module)
    gc.freeze()
    gc.enable()

    async def work(address: str) -> None:
        async with Worker(address, name=name, nthreads=threads, memory_limit=0, **LOOPBACK) as worker:
            await worker.finished()

    asyncio.run(work(addresses.get()))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4:])
