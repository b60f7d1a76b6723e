"""The multipliers of the engine's terms, and how fitted ones carry to other widths."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

_DEEPEST = 16
"""Later layers have the fitted constants of the last of these."""
_FADING = 0.7
"""Much of a fit makes up for terms that fall with the width. Of one at width 256, 0.38 was best at 1024."""


@dataclass(frozen=True)
class Constants:
    """One layer's multipliers; while they are fitted, torch's scalars stand in. Defaults are the recipe's.

    A stored file lacks any constant that is newer, so a new one's default must change nothing.
    """

    k4_isotropic: float = 1.0
    """Of kappa v^2 in k4."""
    k22_isotropic: float = 1.0
    """Of kappa v_i v_j / 3 in k22."""
    k22_square: float = 1.0
    """Of 2 kappa S^2 / 3 in k22."""
    k31_isotropic: float = 0.0
    """Of kappa v_i S in k31."""
    memoryless: float = 0.0
    """The memoryless law's multiple of C, times the width."""
    hub: float = 1.0
    """Of the hub term in k4, less its mean over the neurons."""
    hub_mean: float = 0.0
    """Of that mean, most of which kappa already holds."""
    chain: float = 0.42
    """Of the chain term in k4."""
    star_fold: float = 1.0
    """Of the hub term's r k31 / 3 in k21."""
    forward_tilt: float = 1.0
    """Of the tilt's change to Q, on a row's way forward."""
    backward_tilt: float = 1.0
    """Of the r F / 6 that the tilt adds to a row on its way back."""
    untilt: float = 1.0
    """Of the chain term that takes the tilt out of k3 again."""
    k3_sources: float = 1.0
    """Of what the sources give to k3."""
    k21_sources: float = 1.0
    """Of what they give to k21."""
    k3_trace: float = 1.0
    """Of U's part of k3, in the rows that are read."""
    k21_trace: float = 1.0
    """Of U's part of k21, in the rows that are read."""
    k3_fill: float = 1.0
    """Of the whole trace's part of k3, in the rows that are cut."""
    k21_fill: float = 1.0
    """Of the whole trace's part of k21, in the rows and columns that are cut."""
    trace_birth: float = 1.0
    """Of the new U."""
    k3_square: float = 0.0
    """Of the Edgeworth term k3^2 / 72, which is of the order of k4's."""
    pair_cross: float = 1.0
    """Of the terms in S k21 of the pair expansion."""
    pair_cube: float = 1.0
    """Of its term in S^3."""
    leg_rows: float = 1.0
    """Of w2_i k21 / 2 in A."""
    leg_columns: float = 1.0
    """Of w1_i r_j k21^T / 2 in A."""
    leg_square: float = 1.0
    """Of w2_i r_j S^2 / 2 in A."""
    link_chain: float = 0.0
    """Of the older sources' share in the bend of a link's Q."""
    link_square: float = 0.0
    """Of Q^2 in that bend."""
    link_cross: float = 0.0
    """Of Q T in that bend."""
    link_gain: float = 0.0
    """Of Q T in the bend of a link's T."""
    gain: float = 1.0
    """Of V1, as the slope with which older sources pass the layer."""
    d: float = 1.0
    """Of 3 w2 in a new source's d."""
    d_k3: float = 1.0
    """Of k3 w5 / 2 in its d."""
    y: float = 1.0
    """Of its y."""
    f: float = 1.0
    """Of its f."""


Changes = Mapping[str, Sequence[Any]]
"""For each constant, its change at each layer."""


def depth_basis(layer: int) -> tuple[float, float, float]:
    """Whatever is fitted is a quadratic in the layer, so that few networks settle it."""
    x = 2 * min(layer, _DEEPEST - 1) / (_DEEPEST - 1) - 1
    return 1.0, x, x * x - 1 / 3


def changed(start: Constants, changes: Changes) -> list[Constants]:
    return [
        replace(start, **{name: getattr(start, name) + values[layer] for name, values in changes.items()})
        for layer in range(_DEEPEST)
    ]


@dataclass(frozen=True)
class FittedConstants(Sequence[Constants]):
    """Constants that depend on the network's width. As a sequence, it holds those of the widest fit."""

    start: Constants
    changes: Mapping[str, Changes]
    """For each width that was fitted."""

    def changes_at(self, width: int) -> Changes:
        """Between fitted widths the changes are linear in log width. Past the widest they fade."""
        widths = sorted(map(int, self.changes))
        below = max([fitted for fitted in widths if fitted <= width], default=widths[0])
        above = min([fitted for fitted in widths if fitted >= width], default=widths[-1])
        share = 0.0 if above == below else math.log(width / below) / math.log(above / below)
        scale, wide = min(1.0, above / width) ** _FADING, self.changes[str(above)]
        return {
            name: [scale * (low + (high - low) * share) for low, high in zip(narrow, wide[name], strict=True)]
            for name, narrow in self.changes[str(below)].items()
        }

    def at_width(self, width: int) -> list[Constants]:
        return changed(self.start, self.changes_at(width))

    @functools.cached_property
    def _widest(self) -> list[Constants]:
        return self.at_width(max(map(int, self.changes)))

    def __getitem__(self, layer: Any) -> Any:
        return self._widest[layer]

    def __len__(self) -> int:
        return _DEEPEST
