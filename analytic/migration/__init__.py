"""Fits and correctors of format 1, which named their engine by a digest and did not hold it.

`presets-1.json` has every preset of that release, with its two digests. `fits-1.json` has what else named
the checkpoint of an unfinished fit. They must never change.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from analytic.portable.features import INPUTS
from analytic.portable.learned import FORMAT, Learned

_FIT, _CORRECTOR = "mlptruth engine fit", "mlptruth corrector"


def migrated(document: Any, any_engine: bool = False) -> Any:
    """In format 2, if it is in format 1. `any_engine` takes a corrector whose engine is not known."""
    if not isinstance(document, dict) or document.get("format") not in (_FIT, _CORRECTOR):
        return document
    if document.get("version") != 1:
        return {"format": FORMAT, "version": document.get("version")}
    name, is_fit = document["preset"], document["format"] == _FIT
    preset = _table("presets-1.json")[name]
    if document["engine"] != preset["digest" if is_fit else "fingerprint"] and not any_engine:
        raise ValueError(f"it was made for other settings of the preset {name}")
    engine = (_fit if is_fit else _corrector)(document, preset["engine"])
    seen = _networks(document["provenance"]) if is_fit else document["seen"]
    return {
        "format": FORMAT,
        "version": 2,
        "preset": name,
        "engine": engine,
        "seen": list(dict.fromkeys(seen + preset["seen"])),
        "provenance": document["provenance"],
    }


def released_preset(name: str, fingerprint: object) -> Learned | None:
    """The preset as it was, if a run folder of that release names it by this `fingerprint`."""
    if (preset := _table("presets-1.json").get(name)) and preset["fingerprint"] == fingerprint:
        return Learned.of({"format": FORMAT, "version": 2, "preset": name, "provenance": {}, **preset})
    return None


def released_provenance(provenance: Mapping[str, Any], preset: str, start: str) -> dict[str, Any]:
    """A fit's `provenance` as that release would have written it. `start` is a preset's name or a path."""
    fits = _table("fits-1.json")
    return {
        "command": provenance["command"],
        "version": "0.1.0",
        "settings": fits[preset]["settings"],
        "networks": provenance["networks"],
        "start": fits[start]["provenance"] if start in fits else provenance["start"],
    }


def _table(file: str) -> Any:
    return json.loads(Path(__file__).with_name(file).read_bytes())


def _fit(document: Mapping[str, Any], preset: Mapping[str, Any]) -> dict[str, Any]:
    constants = {"start": preset["constants"]["start"], "changes": document["changes"]}
    engine = {"settings": preset["settings"], "constants": constants}
    if document["head"] is None:
        return engine
    return engine | {"head": document["head"], "sizes": document["sizes"], "elsewhere": preset}


def _corrector(document: Mapping[str, Any], preset: Mapping[str, Any]) -> dict[str, Any]:
    if document["inputs"] != list(INPUTS):
        raise ValueError("it was made for an engine with other taps")
    sizes, corrector = document["sizes"], {name: document[name] for name in ("scaling", "cell")}
    under = preset if preset.get("sizes", sizes) == sizes else preset["elsewhere"]
    return {**under, "corrector": corrector, "sizes": sizes, "elsewhere": preset}


def _networks(record: Mapping[str, Any]) -> list[str]:
    """Those of every stage of a fit, and of the fits that it went on from."""
    parts = [part for part in record.values() if isinstance(part, Mapping)]
    return [*record.get("networks", []), *(name for part in parts for name in _networks(part))]
