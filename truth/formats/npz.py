"""Networks of one shape in one ``.npz``, with a leading axis over networks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np

from sampling.errors import UserError
from sampling.network import Network
from truth.estimates.imported import Source
from truth.formats.arrays import load_numpy
from truth.reference import Reference
from truth.store.tree import Store
from truth.variables import DIMENSIONS, NEURON, ORDERED, PAIR

REQUIRED = ("mlp_seed", "width", "depth", "n_samples", "means")
KNOWN = {"avg_variance": float, "weights_sha256": str, "calibrated": bool}
NO_SEED = -1


def read_npz(path: Path) -> list[Source]:
    """The whole file is checked before anything is returned."""
    loaded = load_numpy(path)
    try:
        return _sources(loaded if isinstance(loaded, dict) else {})
    except UserError as error:
        raise UserError(f"cannot import {path}: {error}") from None


def _sources(file: dict[str, np.ndarray]) -> list[Source]:
    if missing := [name for name in REQUIRED if name not in file]:
        raise UserError(f"it has no {missing[0]}; an .npz needs {', '.join(REQUIRED)}")
    seeds = _whole(file, "mlp_seed")
    widths, depths, samples = (_whole(file, name, len(seeds)) for name in ("width", "depth", "n_samples"))
    if len(set(widths)) != 1 or len(set(depths)) != 1 or min(samples) < 1:
        raise UserError("it needs at least one network, a single width and depth, and positive n_samples")
    width, depth = widths[0], depths[0]
    networks = list(_networks(file, seeds, width, depth))
    layers = _layers(file, "layer", depth) or list(range(depth))
    pair_layers = _layers(file, "pair_layer", depth)
    shapes = {
        NEURON: (len(seeds), len(layers), width),
        ORDERED: (len(seeds), 4, len(layers), width),
        PAIR: (len(seeds), len(pair_layers), width, width),
    }
    variables = {name: _shaped(file, name, shapes[DIMENSIONS[name]]) for name in DIMENSIONS if name in file}
    for name, values in list(variables.items()):
        if values.dtype == np.float32 and (errors := variables.get(f"{name}_se")) is not None:
            rounding = np.spacing(np.abs(values)).astype(np.float64) / np.sqrt(12)
            variables[f"{name}_se"] = np.where(errors > 0, np.fmax(errors, rounding), errors)
    labels = {name: _each(file, name, len(seeds)) for name in (*KNOWN, "mlp_name") if name in file}

    sources = []
    for index, network in enumerate(networks):
        arrays = {}
        for name, stacked in variables.items():
            arrays[name] = stacked[index].astype(np.float64)
            if DIMENSIONS[name] != PAIR:
                spread = np.full((*stacked.shape[1:-2], depth, width), np.nan)
                spread[..., layers, :] = arrays[name]
                arrays[name] = spread
        _check_values(arrays, network)
        known = {name: labels[name][index] for name in KNOWN if name in labels}
        for name, value in known.items():
            if not isinstance(value, KNOWN[name]) or (isinstance(value, float) and not 0 <= value < np.inf):
                raise UserError(f"{name} cannot be {value!r}: mend it, or leave it out")
        origin = {"mlp_name": str(labels["mlp_name"][index])} if "mlp_name" in labels else {}
        sources.append(Source(network, samples[index], arrays, known | {"pair_layers": pair_layers}, origin))
    return sources


def _networks(file: dict[str, np.ndarray], seeds: list[int], width: int, depth: int) -> Iterator[Network]:
    """A row without a seed is known by its weights in the file, or by a seeded network's name."""
    names, kinds, digests = (
        _each(file, name, len(seeds))
        if name in file and file[name].dtype.kind in "SU"
        else [None] * len(seeds)
        for name in ("name", "activations", "weights_sha256")
    )
    for seed, name, kind, digest in zip(seeds, names, kinds, digests, strict=True):
        if seed != NO_SEED:
            network = Network.from_seed(seed, width, depth, kind or "relu")
        elif f"{name}/weights0" in file:
            weights, biases = (
                [file[key] for layer in range(depth) if (key := f"{name}/{part}{layer}") in file]
                for part in ("weights", "bias")
            )
            network = Network.from_weights(weights, biases or None, name, kind or "relu")
            if digest not in (None, network.sha256):
                raise UserError(
                    f"the weights or activations of {name} are not those of its truth: export it again"
                )
        elif seeded := Network.from_name(name or ""):
            network = seeded
        else:
            raise UserError(
                "it has networks without a seed, whose weights it lacks: export them --with-weights"
            )
        if (network.width, network.depth) != (width, depth):
            raise UserError(f"{network.name} is not {width}x{depth}: mend width and depth")
        yield network


def repeated(sources: Sequence[Source]) -> str | None:
    """The network that is there most often, in words, unless each is there once."""
    ((name, times),) = Counter(source.network.name for source in sources).most_common(1)
    return f"{name} {times} times" if times > 1 else None


def _each(file: dict[str, np.ndarray], name: str, count: int) -> list[Any]:
    values = file[name].astype(str) if file[name].dtype.kind == "S" else file[name]
    if values.size not in (1, count):
        raise UserError(f"{name} has {values.size} values for {count} networks: give one, or one for each")
    return np.broadcast_to(values.ravel(), count).tolist()


def _whole(file: dict[str, np.ndarray], name: str, count: int | None = None) -> list[int]:
    values, dtype = _each(file, name, file[name].size if count is None else count), file[name].dtype
    if dtype.kind == "f" and name == "mlp_seed" and max(values, default=0) > 2 ** np.finfo(dtype).nmant:
        raise UserError(f"mlp_seed is {dtype}, which has rounded its last digits: save the seeds as int64")
    digits = [str(value).removesuffix(".0") for value in values]
    if not all(text.removeprefix("-").isdecimal() for text in digits):
        raise UserError(f"{name} must hold whole numbers")
    return list(map(int, digits))


def _layers(file: dict[str, np.ndarray], name: str, depth: int) -> list[int]:
    layers = [layer + depth * (layer < 0) for layer in _whole(file, name)] if name in file else []
    if len(set(layers)) < len(layers) or not all(0 <= layer < depth for layer in layers):
        raise UserError(f"{name} is {file[name].tolist()}: name distinct layers from 0 to {depth - 1}")
    return layers


def _shaped(file: dict[str, np.ndarray], name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Axes of length 1 may be left out, and an error may be one value for a layer, a network or the file."""
    array = file[name]
    if array.dtype.kind not in "fiu":
        raise UserError(f"{name} has dtype {array.dtype}: give real numbers")
    if array.dtype == np.float16 and not name.endswith("_se"):
        raise UserError(f"{name} is float16, whose rounding no error bar holds: save it again in float32")
    for kept in range(len(shape), -1 if name.endswith("_se") else len(shape) - 1, -1):
        if array.squeeze().shape == tuple(size for size in shape[:kept] if size != 1):
            return np.broadcast_to(array.reshape(shape[:kept] + (1,) * (len(shape) - kept)), shape)
    hint = "" if "layer" in file else ", or add `layer` to say which layers it holds"
    raise UserError(f"{name} has shape {array.shape}: give {shape}, a row for each network{hint}")


def _check_values(arrays: dict[str, np.ndarray], network: Network) -> None:
    name, neurons = network.name, np.arange(network.width) < np.array(network.sizes[1:])[:, None]
    arrays["means"][~neurons] = np.nan
    present = neurons & ~np.isnan(arrays["means"]).all(axis=1, keepdims=True)
    if not present.any() or not np.isfinite(arrays["means"][present]).all():
        raise UserError(f"the means of {name} hold NaN or infinity: a layer is finite, or NaN throughout")
    if "means_se" in arrays:
        errors = arrays["means_se"]
        if not (np.isfinite(errors) & (errors >= 0))[present].all():
            raise UserError(f"means_se of {name} is negative or not finite: mend it, or leave it out")
        errors[~present] = np.nan
    if infinite := [variable for variable, values in arrays.items() if np.isinf(values).any()]:
        raise UserError(f"{infinite[0]} of {name} holds infinity: save or export it again, in float64")


def write_npz(
    chosen: Sequence[Reference], variables: Sequence[str], path: Path, store: Store, own: Iterable[Network]
) -> None:
    """In float64: a fourth cumulant soon leaves the range of float32. The networks have one shape."""
    first = chosen[0]
    file: dict[str, Any] = {
        "name": [reference.name for reference in chosen],
        "activations": [reference.attrs["activations"] for reference in chosen],
        "mlp_seed": np.array([reference.attrs.get("mlp_seed", NO_SEED) for reference in chosen], np.int64),
        "width": first.attrs["width"],
        "depth": first.attrs["depth"],
    }
    for name in ("n_samples", *KNOWN, "mlp_name"):
        if all(name in reference.attrs for reference in chosen):
            file[name] = [reference.attrs[name] for reference in chosen]
    for name in variables:
        pairs = DIMENSIONS[name] == PAIR
        for reference in chosen:
            if name not in reference.variables or (pairs and reference.pair_layers != first.pair_layers):
                raise UserError(
                    f"{reference.name} lacks {name}, or has it for other layers: "
                    "narrow the export with --only or --variables"
                )
        file[name] = np.empty((len(chosen), *first.variables[name].shape))
        for row, values in enumerate(store.each(methodcaller("read", name), chosen)):
            file[name][row] = values
        file |= {"pair_layer": first.pair_layers} if pairs else {}
    # Compressing sampled floats saves a seventh, at a hundred times the time. Absent layers are worth it.
    save = np.savez_compressed if np.isnan(file["means"][..., 0]).any() else np.savez
    for network in own:
        file |= {f"{network.name}/weights{layer}": matrix for layer, matrix in enumerate(network.weights)}
        file |= {f"{network.name}/bias{layer}": bias for layer, bias in enumerate(network.biases or ())}
    with path.open("wb") as output:
        save(output, **file)
