"""The seed that WhestBench gives an estimator, under each of its seed protocols."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sampling.errors import UserError
from sampling.network import Network

SALT_VARIABLE = "WHEST_SEED_SALT"


def stand_in_seed(weights_sha256: str) -> int:
    """The `mlp_seed` of weights that no seed gives, which then seeds only the estimator."""
    return int(weights_sha256[:15], 16)


def estimator_seeds(network: Network, repeats: int, first: int | None = None) -> list[int]:
    """The first is protocol 3.0's, unless a data set gave another. No reference draws from any of them."""
    seeds = _spawned(stand_in_seed(network.sha256) if network.seed is None else network.seed, repeats)
    return seeds if first is None else [first, *seeds[1:]]


def _spawned(mlp_seed: int, count: int) -> list[int]:
    return np.random.SeedSequence(mlp_seed).spawn(3)[2].generate_state(count).tolist()


def seed_rule(protocol: Mapping[str, Any]) -> Callable[[int], int]:
    """From a row's `mlp_seed` to the estimator's, under a data set's `seed_protocol`."""
    if protocol.get("version") == "2.0":
        return int
    if protocol.get("version") == "4.0" and (salt := _salt(protocol)):
        keyed: Any = {"digest_size": 8, "key": salt, "person": b"whest-4.0-est"}
        return lambda seed: int.from_bytes(hashlib.blake2b(seed.to_bytes(8), **keyed).digest()) % 2**32
    return lambda seed: _spawned(seed, 1)[0]


def _salt(protocol: Mapping[str, Any]) -> bytes | None:
    """A secret: no store and no message may hold it."""
    withheld = protocol.get("salt_source") == "env"
    place = SALT_VARIABLE if withheld else "the salt in metadata.json"
    if not (text := os.environ.get(SALT_VARIABLE) if withheld else protocol.get("salt")):
        warnings.warn(
            f"{place} is not set, so estimators will get other seeds than whest run gives them on this "
            "data set: set it, and import again",
            stacklevel=2,
        )
        return None
    try:
        salt = bytes.fromhex(str(text))
    except ValueError:
        salt = b""
    digest = hashlib.sha256(salt).hexdigest()
    if not 0 < len(salt) <= hashlib.blake2b.MAX_KEY_SIZE or protocol.get("salt_digest", digest) != digest:
        raise UserError(f"{place} is not the salt that this data set was baked with: give that, in hex")
    return salt
