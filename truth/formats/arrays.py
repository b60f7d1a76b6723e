"""Reading NumPy's files without ever unpickling."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from sampling.errors import UserError


def load_numpy(path: Path) -> dict[str, np.ndarray] | np.ndarray:
    """An ``.npz`` as a dictionary, or an ``.npy`` as its array."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if not isinstance(loaded, np.ndarray):
                return {name: array for name in loaded if isinstance(array := loaded[name], np.ndarray)}
            rest = file.read(1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    except MemoryError as error:
        raise UserError(f"cannot read {path} ({error}): copy it again, or use a larger machine") from None
    except (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if "Object arrays" in str(error):
            raise UserError(
                f"{path} holds Python objects, which are never unpickled: "
                "save plain arrays, as in numpy.savez(path, *arrays)"
            ) from None
        raise UserError(f"{path} is cut short or is not a NumPy file: save or copy it again") from None
    if rest:  # as numpy.save leaves, when it is called again on one open file
        raise UserError(f"{path} holds more than one array: save them with numpy.savez(path, *arrays)")
    return loaded


def load_safetensors(path: Path) -> dict[str, np.ndarray]:
    import ml_dtypes  # teaches NumPy bfloat16
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        arrays = load_file(path)
    except (OSError, SafetensorError, TypeError, AttributeError) as error:
        raise UserError(
            f"cannot read {path} ({error}): check the path, or save it again in float32"
        ) from None
    return {
        name: array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array
        for name, array in arrays.items()
    }
