"""Loads pickles of plain containers and NumPy values, and runs nothing that they name.

NumPy's own reconstructors are not called either, since they trust the memory layout that a
pickle declares. The stand-ins here give Python numbers for scalars and lists for arrays.
"""

import collections
import pickle
import re
from typing import IO, Any, Literal

import numpy as np

from chd_jax.errors import InputError


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufUO]\d+", code):
            raise InputError(f"The pickle holds NumPy's type {code!r}, not numbers or text.")
        self.code = code
        self.byte_order: Any = "="

    def __setstate__(self, state: tuple) -> None:
        self.byte_order = state[1]

    def decode(self, data: bytes | str) -> np.ndarray:
        # Python 2 wrote bytes as strings. `frombuffer` refuses to make objects.
        data = data.encode("latin1") if isinstance(data, str) else data
        return np.frombuffer(data, np.dtype(self.code).newbyteorder(self.byte_order))


class _Array(list):
    def __init__(self, *_: object) -> None:
        super().__init__()

    def __setstate__(self, state: tuple) -> None:
        shape, dtype, fortran, data = state[-4:]
        values = np.fromiter(data, object) if isinstance(data, list) else dtype.decode(data)
        # Objects are listed in C order whatever the layout.
        order: Literal["C", "F"] = "F" if fortran and values.dtype != object else "C"
        self.extend(np.atleast_1d(values.reshape(shape, order=order)).tolist())


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple, order: Any) -> list:
    return dtype.decode(data).reshape(shape, order=order).tolist()


_STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: dtype.decode(data).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "collections.OrderedDict": collections.OrderedDict,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    # Before protocol 3, these two spell bytes.
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: text.encode("latin1"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("._core.", ".core.").replace("__builtin__", "builtins")
        if key not in _STAND_INS:
            raise InputError(
                f"The pickle asks for {module}.{name}, and was not run. Only plain containers "
                "and NumPy values are read: save the data as those, or as CSV."
            )
        return _STAND_INS[key]


def load_plain(file: IO[bytes]) -> Any:
    """The pickled value, with lists for arrays."""
    try:
        return _Unpickler(file, encoding="latin1").load()
    except InputError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(f"The pickle is damaged ({error}). Download or save it again.") from None
