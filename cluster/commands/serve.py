"""mlptruth serve"""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Annotated

from typer import Option

from cluster.commands.options import Json, Only, StorePath, print_json


def command(
    store: StorePath,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="0.0.0.0 lets anyone who can reach this machine read the store.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="0 takes any that is free.")] = 8765,
    only: Only = None,
    json: Json = False,
) -> None:
    """Serve a store over read-only HTTP, for truth.open("http://...") and for a browser."""
    from cluster.stores.serving import serve
    from truth.store.tree import Store

    def announce(url: str) -> None:
        if json:
            print_json({"store": store, "url": url})
        else:
            print(f"Serving {store} at {url} until Ctrl-C.")
        sys.stdout.flush()

    with suppress(KeyboardInterrupt):
        serve(Store.open(store).narrowed(only or ()), host, port, announce)
