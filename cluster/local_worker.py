"""One local worker process. It reads its scheduler's address from stdin, and exits when stdin closes."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from importlib import import_module


def main(name: int, threads: int, preload: list[str]) -> None:
    from cluster.quiet import quieten_dask

    quieten_dask()
    from distributed import Worker

    for module in preload:
        import_module(module)
    address = sys.stdin.readline().strip()

    def exit_with_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    async def work() -> None:
        options = {
            "host": "127.0.0.1",
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
            "memory_limit": 0,
        }
        async with Worker(address, name=name, nthreads=threads, **options) as worker:
            await worker.finished()

    if address:
        threading.Thread(target=exit_with_parent, daemon=True).start()
        asyncio.run(work())


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
