"""Read pickles of plain values and NumPy arrays, and nothing else.

No class or function that a pickle names is ever imported. NumPy's own constructors trust their
arguments (an object array can be pointed at raw memory), so each is replaced by a checked one.
"""

import math
import mmap
import pickle
import pickletools
from collections import OrderedDict
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from hypergraph_ar.errors import InputError, wrap_read_errors
from hypergraph_ar.utils.io import check_file_size

MAX_PICKLE_BYTES = 2**35


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.real = np.dtype(str(code))
        if self.real.kind not in "biufUSO":
            raise InputError(f"it contains {self.real} values. Save numbers and text only.")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.real = self.real.newbyteorder(state[1])


class _Array(np.ndarray[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        *_, shape, dtype, fortran_order, content = state
        if dtype.real.hasobject and len(content) != math.prod(shape):
            raise InputError(f"an array declares shape {shape} but contains {len(content)} values.")
        checked: Any = shape, np.dtype(dtype.real.str), fortran_order, content
        super().__setstate__(checked)


def _from_buffer(content: Any, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> Any:
    flat = np.frombuffer(content, dtype.real)
    shaped = flat.reshape(shape).transpose(axes) if axes else flat.reshape(shape, order=order)
    return shaped.view(_Array)


_NUMPY = {
    "ndarray": None,  # Only ever an argument of _reconstruct.
    "dtype": _Dtype,
    "_reconstruct": lambda *_: _Array(0),
    "_frombuffer": _from_buffer,
    "scalar": lambda dtype, content: np.frombuffer(content, dtype.real)[0].item(),
}
_PLAIN = {
    ("collections", "OrderedDict"): lambda items=(): OrderedDict(items),
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
    ("__builtin__", "bytes"): lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY:
            return _NUMPY[name]
        if (module, name) in _PLAIN:
            return _PLAIN[module, name]
        raise InputError(
            f"the pickle asks for {module}.{name}, which could run code, so it was not loaded. "
            "Save it with only lists, dicts, text, numbers and NumPy arrays."
        )


def read_pickle(path: Path) -> Any:
    """Return the value in a pickle of lists, tuples, dicts, text, numbers and NumPy arrays."""
    check_file_size(path, MAX_PICKLE_BYTES)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        return _load_checked(mapped)


def parse_pickle(content: bytes) -> Any:
    """Return the plain value in ``content``, under the same restrictions as ``read_pickle``."""
    return _load_checked(BytesIO(content))


def _load_checked(content: Any) -> Any:
    try:
        # The unpickler allocates memory for any size that is declared, so check them first.
        for opcode, slot, position in pickletools.genops(content):
            if opcode.name.endswith("PUT") and not 0 <= (slot or 0) <= (position or 0):
                raise InputError(f"it declares {slot:,} objects. Copy the file again.")
        content.seek(0)
        return _Unpickler(content, encoding="latin-1").load()
    except Exception:
        with wrap_read_errors(f"byte {content.tell():,}"):
            raise
