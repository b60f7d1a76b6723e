"""mlptruth info"""

from __future__ import annotations

from cluster.commands.options import Json, Only, StorePath, print_json


def command(store: StorePath, only: Only = None, json: Json = False) -> None:
    """List a store's networks with their samples, noise floors, progress and provenance."""
    from cluster.reports.store import document_of
    from truth.store.summary import summarise
    from truth.store.tree import Store

    rows = summarise(Store.open(store).narrowed(only or ()))
    if json:
        print_json({"store": store, "networks": rows})
    else:
        print(str(document_of(rows, provenance=True)) or f"{store} holds no networks yet.")
