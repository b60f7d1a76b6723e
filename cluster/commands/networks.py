"""The options that say which networks a command is about."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from cluster.commands.options import parse_count, refuse

if TYPE_CHECKING:
    from sampling.network import Network

MAX_NETWORKS = 10**6


def networks_from(
    seeds: str | None, count: str | None, width: str | None, depth: str | None
) -> list[Network] | None:
    """None if no option names any."""
    from sampling.network import Network

    if seeds is not None and count is not None:
        raise refuse("give only one of --seeds and --networks")
    if seeds is not None:
        chosen = [_seed(part) for part in seeds.split(",")]
    elif count is not None:
        if (number := parse_count(count, "--networks")) > MAX_NETWORKS:
            raise refuse(f"--networks {count} is past the limit: use at most {MAX_NETWORKS:,}")
        chosen = list(range(number))
    elif width is not None or depth is not None:
        raise refuse("--width and --depth shape seeded networks: add --seeds, --seeds-file or --networks")
    else:
        return None
    shape = (
        parse_count("1024" if width is None else width, "--width"),
        parse_count("16" if depth is None else depth, "--depth"),
    )
    return [Network.from_seed(seed, *shape) for seed in chosen]


def _seed(text: str) -> int:
    if not re.fullmatch(r"\s*\d{1,30}\s*", text, re.ASCII):
        raise refuse(f"{text!r} is not a seed: write whole numbers with all their digits, as in --seeds 7,8")
    return int(text)
