"""mlptruth copy"""

from __future__ import annotations

import sys
from dataclasses import asdict
from typing import Annotated

from typer import Argument

from cluster.commands.options import Json, Only, SpecKey, print_json


def command(
    source: Annotated[str, Argument(metavar="SOURCE", help="A folder, or an s3:// or http:// address.")],
    target: Annotated[str, Argument(metavar="TARGET", help="A folder or an s3:// address: new, or a store.")],
    only: Only = None,
    key: SpecKey = None,
    json: Json = False,
) -> None:
    """Copy or download a store, or merge it into another.

    It checks every file. Of two bakes of one spec the longer is kept, so the same command again goes on.
    """
    from cluster.stores.copying import copy

    try:
        copied = copy(source, target, only=only or (), spec=key, progress=True)
    except KeyboardInterrupt:
        print("Stopped. The same command copies the rest.", file=sys.stderr)
        raise
    except OSError as error:
        raise OSError(f"{error}: once that is mended, the same command copies the rest") from None
    new = [item for item in copied if item.new]
    if json:
        print_json({"copied": len(new), "networks": list(map(asdict, copied))})
    else:
        old = len(copied) - len(new)
        done = (
            f"{len(new)} reference(s) of {len({item.name for item in new})} network(s)" if new else "nothing"
        )
        print(f"Copied {done} to {target}" + (f"; {old} had nothing new." if old else "."))
        if twice := [item.overlap for item in copied if item.overlap]:
            print(
                f"Both stores had {len(twice)} of the references, so {sum(twice):.3g} samples count once: "
                "the longer bake is kept.\nFor samples that add up, give each site its own --replicate."
            )
