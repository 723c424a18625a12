"""Reads a pickle of NumPy arrays and plain containers, and runs none of the code that it names.

NumPy's own constructors trust their arguments, and a damaged file can crash them. So each name that NumPy 1
or 2 writes is answered by a stand-in, which builds the array from checked parts.
"""

import pickle
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np

from cail_jax.demos.reading import Budget, Damaged
from cail_jax.errors import UserError, one_line


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufOSU][0-9]{1,4}", code):
            raise UserError(f"it holds an array of type {code!r}; store plain arrays of numbers")
        self.value = np.dtype(object if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.value = self.value.newbyteorder(state[1])


class _Array:
    """Stands in for an array. `value` is the array, or a list for an array of objects."""

    def __init__(self, *_: Any) -> None:
        self.value: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        is_list = dtype.value.hasobject and len(shape) == 1
        self.value = data if is_list else _from_buffer(data, dtype, shape, "F" if is_fortran else "C").value


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> _Array:
    array, flat = _Array(), np.frombuffer(data, dtype.value)
    array.value = flat.reshape(shape).transpose(axes) if axes else flat.reshape(shape, order=order)
    return array


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.value).item()


_STAND_INS = {
    "numpy.ndarray": None,
    "numpy.dtype": _Dtype,
    **{
        f"numpy.{core}.{name}": stand_in
        for core in ("core", "_core")
        for name, stand_in in [
            ("multiarray._reconstruct", _Array),
            ("multiarray.scalar", _scalar),
            ("numeric._frombuffer", _from_buffer),
        ]
    },
    # How protocols 0 to 2 spell bytes.
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "__builtin__.bytes": lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (full_name := f"{module}.{name}") not in _STAND_INS:
            raise UserError(
                f"it names {full_name!r}, which was not run: a pickle may hold only NumPy arrays and plain "
                "containers. If you trust the file, load it yourself and store its contents as arrays"
            )
        return _STAND_INS[full_name]


def unpickle(path: Path) -> Any:
    """Returns a pickle's contents, with stand-ins for arrays that `as_items` and `as_array` unwrap."""
    with path.open("rb") as file:
        # The unpickler allocates whatever a length or a memo index says, so they are checked first.
        for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
            if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > count + 1:
                raise Damaged(f"memo index {argument} is out of range")
        file.seek(0)
        unpickler = _Unpickler(file)
        try:
            return unpickler.load()
        except UserError:
            raise
        except Exception as error:  # The file chooses each call here, and its arguments.
            raise Damaged(one_line(error)) from None


def as_items(key: str, value: Any) -> Any:
    """Returns an unpickled value as a list, a tuple or an array with an axis. `key` names it in errors."""
    value = value.value if isinstance(value, _Array) else value
    if not (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)):
        raise UserError(f"{key!r} must be an array or a list, not {type(value).__name__}; store it as one")
    return value


def as_array(key: str, value: Any, budget: Budget) -> np.ndarray:
    """Returns an unpickled array, or a list of rows, as one array, and charges its size to `budget`."""
    value = as_items(key, value)
    if isinstance(value, np.ndarray):
        budget.spend(value.nbytes)
        return value
    rows = [_row(key, row.value if isinstance(row, _Array) else row, budget) for row in value]
    if len({row.shape for row in rows}) > 1:
        raise UserError(f"the rows of {key!r} differ in shape; store them alike")
    return np.array(rows)


def _row(key: str, row: Any, budget: Budget) -> np.ndarray:
    numbers = row if isinstance(row, list | tuple) else [row]
    if not isinstance(row, np.ndarray) and not all(isinstance(number, int | float) for number in numbers):
        raise UserError(f"{key!r} holds something other than numbers; store it as an array")
    array = np.asarray(row)
    budget.spend(array.nbytes)
    return array
