"""mlptruth remove"""

from __future__ import annotations

import sys
from dataclasses import asdict
from typing import Annotated

from typer import Option

from cluster.commands.options import Json, SpecKey, StorePath, print_json
from cluster.runtime.progress import progress_bar


def command(
    store: StorePath,
    only: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Networks named like '1024x16-*'; '*' for all.")
    ] = None,
    key: SpecKey = None,
    yes: Annotated[bool, Option("--yes", help="Delete without asking.")] = False,
    json: Json = False,
) -> None:
    """Delete networks from a store, or one reference of each.

    It lists what would go, and deletes only with --yes, or if you confirm at a terminal.
    """
    from cluster.reports.store import removal_document
    from truth.store.removal import Removal
    from truth.store.tree import Store

    removal = Removal.of(Store.open(store), only or (), key)
    if not json:
        print(removal_document(removal.items), flush=True)
    if not yes and not json and sys.stdin.isatty():
        print("Delete these for good? [y/N] ", end="", file=sys.stderr, flush=True)
        yes = sys.stdin.readline().strip().lower() in ("y", "yes")
    if yes:
        with progress_bar("remove", "networks") as report:
            removal.run(report)
    if json:
        print_json({"removed": yes, "networks": list(map(asdict, removal.items))})
    elif yes:
        count = sum(len(item.samples) for item in removal.items)
        print(f"Removed {count} reference(s) of {len(removal.items)} network(s).")
    else:
        print("Nothing was removed: add --yes to delete these.")
