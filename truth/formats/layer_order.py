"""The one order and layout that a checkpoint's names and shapes allow.

Shapes alone never settle both: matrices that chain also chain reversed and transposed.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from sampling.errors import UserError
from truth.formats.layer_names import Layer, named_layout, numbers, pattern

LAYOUTS = ("in-out", "out-in")
ASK = "add --layout in-out if a layer is x @ W, or --layout out-in if it is W @ x"
RENAME = "number the layers from the input on, as in w0, w1"
COUNTS_UP = re.compile(r"|arr|array|l|fc|lin|linear|dense|layers?|h|hidden|blocks?|mlp|net|params?|theta")
MAY_COUNT_DOWN = re.compile(r"dec\w*|up\w*|rev\w*|inv\w*")
"""Of the word before a layer's number."""
PLACES = {"in|inp|input|first|stem": -2, "enc|encoder": -1, "dec|decoder": 1}
PLACES |= {"out|output|head|last|final|classifier|readout|logits": 2}
MAX_STEPS = 20_000

Series = list[Layer]
Reading = tuple[str, list[Layer]]


def only_reading(layers: list[Layer], given: str | None, ordered: bool) -> Reading:
    """`layers` come in the file's order, which is that in which they were saved if `ordered`."""
    stated, series = given or named_layout(layers), _series(layers)
    if len(series) > 1:
        _check_alike(layers)
    trusted = bool(given) or any(layer.bias is not None for layer in layers)

    def readings(layouts: Sequence[str]) -> list[Reading]:
        if len(series) == 1:
            return _counted(
                series[0], layouts, _doubted(series[0], layers, ordered) and (trusted or not stated)
            )
        # Words are too little to go on where no shape and no number bears them out.
        worded = len({layer.matrix.shape for layer in layers}) > 1 or len(series) < len(layers)
        found = [(it, chain) for it in layouts for chain in islice(_chains(series, it, worded), 2)]
        if not found and trusted:
            found = [(it, chain) for it in layouts for chain in islice(_chains(series, it, False), 2)]
        return found

    found = readings([stated] if stated else LAYOUTS)
    if len(found) == 1:
        return found[0]
    for (layout, one), (same, other) in pairwise(found):
        if layout == same:
            first, second = next((a, b) for a, b in zip(one, other, strict=True) if a is not b)
            raise _unclear(first, second)
    if found:
        raise UserError(f"its layout is ambiguous, since the shapes fit both ways: {ASK}")
    shapes = ", ".join(f"{layer.name} {layer.matrix.shape}" for layer in layers[:6])
    if stated and (others := readings(LAYOUTS)):
        raise UserError(f"the shapes ({shapes}) do not fit the layout {stated}: add --layout {others[0][0]}")
    raise UserError(f"the layers and biases do not fit together ({shapes}): check their shapes and order")


def _unclear(first: Layer, second: Layer) -> UserError:
    return UserError(f"the order of {first.name} and {second.name} is unclear: {RENAME}")


def _check_alike(layers: list[Layer]) -> None:
    """Data or a table of embeddings may chain with the layers by its shape."""
    called = any(layer.is_called_a_matrix for layer in layers)
    for layer in layers:
        data = not layer.is_called_a_matrix and (called or {"x", "y", "data", "inputs"} & set(layer.words))
        table = any(re.fullmatch(r"emb\w*|lora|mask", word) for word in layer.words)
        if layer.bias is None and (data or table):
            raise UserError(f"{layer.name} may not be a linear layer: leave it out, or {RENAME}")


def _series(layers: list[Layer]) -> list[Series]:
    """Layers whose names differ only in their numbers, by rising number. Sizes do not count as numbers."""
    alike, found = defaultdict(list), []
    for layer in layers:
        alike[pattern(layer.name)].append(layer)
    for group in alike.values():
        columns = list(zip(*(numbers(layer.name) for layer in group), strict=True))
        if all(sorted(numbers(layer.name)[-2:]) == sorted(layer.matrix.shape) for layer in group):
            del columns[-2:]
        counts = [column for column in columns if not _are_sizes(column, group)]
        keys = [tuple(column[row] for column in counts) for row in range(len(group))]
        if len(set(keys)) == len(group):
            found.append([group[keys.index(key)] for key in sorted(keys)])
        else:
            found += [[layer] for layer in group]
    return found


def _are_sizes(column: Sequence[int], group: Series) -> bool:
    consecutive = all(b - a == 1 for a, b in pairwise(sorted(column)))
    return not consecutive and all(it in layer.matrix.shape for it, layer in zip(column, group, strict=True))


def _counter(series: Series) -> str:
    """The word before the number that changes. There is none before a list's index, as in ``decoder.2``."""
    spelled = [re.split(r"(\d+)", layer.name) for layer in (series[0], series[-1])]
    before = next((spelled[0][i - 1] for i, (a, b) in enumerate(zip(*spelled, strict=True)) if a != b), "")
    words = () if before.endswith((".", "/", "[")) else Layer(before, series[0].matrix).words
    return words[-1] if words else ""


def _doubted(series: Series, saved: list[Layer], ordered: bool) -> bool:
    """Whether nothing but the numbers says that the layers are counted from the input."""
    if ordered and len(series) > 1 and all(a is b for a, b in zip(saved, reversed(series), strict=True)):
        return True
    return not ordered and not COUNTS_UP.fullmatch(_counter(series))


def _directions(series: Series) -> list[Series]:
    return [series, series[::-1]] if MAY_COUNT_DOWN.fullmatch(_counter(series)) else [series]


def _counted(series: Series, layouts: Sequence[str], doubted: bool) -> list[Reading]:
    found = []
    for layout in layouts:
        orders = [order for order in _directions(series) if _fits(order, layout)]
        if not orders and doubted and _fits(series[::-1], layout):
            orders = [series[::-1]]
        found += [(layout, order) for order in orders]
    return found


def _fits(layers: Sequence[Layer], layout: str) -> bool:
    """Whether each layer's outputs are as many as its biases and the next layer's inputs."""
    out = int(layout == "in-out")
    return all(a.matrix.shape[out] == b.matrix.shape[1 - out] for a, b in pairwise(layers)) and all(
        layer.bias is None or len(layer.bias) == layer.matrix.shape[out] for layer in layers
    )


def _place(series: Series) -> int:
    """How near to the output its name puts it. Words after a block's number speak of that block alone."""
    words = Layer(re.split(r"\d", series[0].name)[0], series[0].matrix).words
    places = (it for word in words for names, it in PLACES.items() if re.fullmatch(names, word))
    return next(places, 0)


def _chains(series: list[Series], layout: str, worded: bool) -> Iterator[list[Layer]]:
    """Every way to merge the series so that the shapes fit and, if `worded`, the names' places rise."""
    waiting: list[tuple[list[Layer], list[tuple[int, Series, bool]]]] = [
        ([], [(_place(it) * worded, it, len(_directions(it)) > 1) for it in series])
    ]
    for _ in range(MAX_STEPS):
        if not waiting:
            return
        chain, left = waiting.pop()
        if not left:
            yield chain
        earliest = min((place for place, _, _ in left), default=0)
        for index, (place, rest, either_way) in enumerate(left):
            for first, *others in [rest, rest[::-1]] if either_way else [rest]:
                if place == earliest and _fits([*chain[-1:], first], layout):
                    kept = [(place, others, False)] if others else []
                    waiting.append(([*chain, first], [*left[:index], *kept, *left[index + 1 :]]))
    raise _unclear(series[0][0], series[1][0])
