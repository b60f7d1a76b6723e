"""The parts of an engine's state that can be replaced or disturbed, and which of them a preset has."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from itertools import groupby

from analytic.frames import ORDERS
from analytic.portable.settings import Settings
from analytic.tapping import SLICES as SLICES
from analytic.tapping import Tapping
from sampling import UserError

CHANNELS = tuple(ORDERS)
"""`mean` is after the ReLU, and the others are cumulants of z."""
Anatomy = Settings | Tapping
"""What says which channels an engine has."""


def channels_of(settings: Anatomy) -> tuple[str, ...]:
    """Those that the preset carries by themselves: a k31 that is folded into k21 is not among them."""
    if isinstance(settings, Tapping):
        return tuple(name for name in CHANNELS if name in settings.layers)
    if not settings.third_order:
        return ("mean", "variance", "cov")
    separate = settings.second_order_pairs and not settings.folds
    return tuple(name for name in CHANNELS if name != "k31" or separate)


def checked_channels(channels: str | Iterable[str], settings: Anatomy) -> tuple[str, ...]:
    """From a list or ``"k3,k4"``, in the order of `CHANNELS`."""
    typed = channels.split(",") if isinstance(channels, str) else channels
    names, held = {str(name).strip().lower() for name in typed} - {""}, channels_of(settings)
    if not names or not names <= set(CHANNELS):
        cause = f"there is no channel {min(names - set(CHANNELS))!r}" if names else "no channel is named"
        raise UserError(f"{cause}: use any of {', '.join(held or CHANNELS)}")
    lacking = names - set(held)
    if lacking and isinstance(settings, Tapping):
        others = f", or use any of {', '.join(held)}" * bool(held)
        raise UserError(
            f"{settings.name} never taps {', '.join(sorted(lacking))}: "
            f'pass it through tap(layer, "{min(lacking)}", value){others}'
        )
    if settings.folds and "k31" in lacking and "k21" not in names:
        raise UserError(
            "this preset folds k31 into k21, so it has no k31 of its own: use k21, which has both"
        )
    if lacking := lacking - ({"k31"} if settings.folds else set()):
        raise UserError(
            f"this preset does not carry {', '.join(sorted(lacking))}: "
            f"use any of {', '.join(held)}, or another preset"
        )
    return tuple(name for name in CHANNELS if name in names)


def untapped(settings: Anatomy, channels: Iterable[str], layers: Iterable[int]) -> list[str]:
    """Those of `channels` that a user's engine taps in none of `layers`."""
    if not isinstance(settings, Tapping):
        return []
    return [name for name in channels if set(settings.layers.get(name, ())).isdisjoint(layers)]


def check_tapped(settings: Anatomy, channels: Iterable[str], layers: Iterable[int]) -> None:
    if isinstance(settings, Tapping) and (missing := untapped(settings, channels, layers)):
        raise UserError(
            f"{settings.name} taps {missing[0]} only at layers {layers_text(settings.layers[missing[0]])}, "
            f"not at {layers_text(layers)}: tap it there too, or use other --layers"
        )


def checked_layers(layers: int | Iterable[int], depth: int) -> tuple[int, ...]:
    try:
        found = sorted(
            {operator.index(layer) for layer in (layers if isinstance(layers, Iterable) else [layers])}
        )
    except TypeError:
        raise UserError(
            f"the layers {layers!r} are not whole numbers: give a list, or range(8, 16)"
        ) from None
    if not found:
        raise UserError("the list of layers is empty: give at least one")
    if found[0] < 0 or found[-1] >= depth:
        wrong = found[0] if found[0] < 0 else found[-1]
        raise UserError(f"layer {wrong} does not exist: a network of depth {depth} has 0 to {depth - 1}")
    return tuple(found)


def layers_text(layers: Iterable[int] | None) -> str:
    """As ``--layers`` takes them.

    >>> layers_text([0, 4, 12, 13, 14]), layers_text(None)
    ('0,4,12-14', 'all')
    """
    if layers is None:
        return "all"
    runs = [list(run) for _, run in groupby(enumerate(sorted(layers)), lambda item: item[1] - item[0])]
    return ",".join(f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else str(run[0][1]) for run in runs)
