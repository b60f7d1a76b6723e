"""Reading a user's fit, with the checks that the shipped ones have no need of."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import scipy.special

from analytic.portable.engine import run
from analytic.portable.fitted import Fitted
from analytic.portable.presets import PRESETS
from analytic.weights_file import MAX_BYTES
from sampling import UserError
from sampling.portable.namespace import NumpyNamespace


def read_fit(location: str | os.PathLike[str]) -> Fitted:
    """What `mlptruth fit` wrote. `analytic.propagate` takes it as a preset."""
    path = Path(location).expanduser()
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is not a fit: give the OUT of a finished mlptruth fit")
    try:
        fitted, xp = Fitted.parse(path.read_bytes()), NumpyNamespace(np, scipy.special)
        fitted.covers([4] * 4)
        engine = fitted.apply(xp, PRESETS[fitted.preset], [4] * 4)
        if not all(
            np.isfinite(layer.post.mean).all() for layer in run(xp, [xp.array(np.eye(4))] * 3, engine)
        ):
            raise LookupError
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        cause = error if type(error) is ValueError else "it is damaged"
        raise UserError(f"cannot use {path} ({cause}): make a new one with mlptruth fit") from None
    return fitted
