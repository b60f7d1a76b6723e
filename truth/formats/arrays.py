"""Reading NumPy's files without ever unpickling."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from sampling.errors import UserError

LONGEST_EMPTY_AXIS = 2**20
DAMAGE = (ValueError, TypeError, ArithmeticError, EOFError, RuntimeError, SyntaxError, TokenError)


def load_numpy(path: Path) -> dict[str, np.ndarray] | np.ndarray:
    """An ``.npz`` as a dictionary, or an ``.npy`` as its array."""
    rest, pickled = b"", False
    try:
        with path.open("rb") as file, np.errstate(all="raise"):  # a header's shape can overflow
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                loaded, rest = _sane(loaded), file.read(1)
            else:
                pickled = any(name.endswith("/data.pkl") for name in loaded)
                loaded = {name: _sane(it) for name in loaded if isinstance(it := loaded[name], np.ndarray)}
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    except MemoryError as error:
        raise UserError(f"cannot read {path} ({error}): copy it again, or use a larger machine") from None
    except (*DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        if "Object arrays" in str(error):
            raise UserError(
                f"{path} holds Python objects, which are never unpickled: "
                "save plain arrays, as in numpy.savez(path, *arrays)"
            ) from None
        raise UserError(f"{path} is cut short or is not a NumPy file: save or copy it again") from None
    if rest:  # as numpy.save leaves, when it is called again on one open file
        raise UserError(f"{path} holds more than one array: save them with numpy.savez(path, *arrays)")
    if pickled:
        raise UserError(f"{path} is a pickle from torch.save, and is never loaded: use numpy.savez")
    if any(it.dtype == "V2" for it in (loaded.values() if isinstance(loaded, dict) else [loaded])):
        raise UserError(f"{path} seems to hold bfloat16, which NumPy saves without its type: save float32")
    return loaded


def _sane(array: np.ndarray) -> np.ndarray:
    """An array without bytes can claim any length, and walking it would never end."""
    if not array.nbytes and max(array.shape, default=0) > LONGEST_EMPTY_AXIS:
        raise ValueError(array.shape)
    return array


def load_safetensors(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays; and the tied names that ``save_model`` dropped, each with the one that it kept."""
    import ml_dtypes  # teaches NumPy bfloat16
    from safetensors import SafetensorError, safe_open
    from safetensors.numpy import load_file

    try:
        arrays = load_file(path)
        with safe_open(path, "numpy") as file:
            notes = file.metadata() or {}
    except SafetensorError as error:
        raise UserError(
            f"{path} is cut short or is not a safetensors file ({error}): copy it again, "
            "or save it with save_file and not torch.save"
        ) from None
    except (*DAMAGE, OSError, AttributeError) as error:
        raise UserError(
            f"cannot read {path} ({error}): check the path, or save it again in float32"
        ) from None
    widened = {
        name: array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array
        for name, array in arrays.items()
    }
    return widened, {name: kept for name, kept in notes.items() if kept in arrays and name not in arrays}
