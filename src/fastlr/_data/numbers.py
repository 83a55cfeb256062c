"""Whatever NumPy converts, as an array of real numbers, or an error that names the bad cell."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from fastlr._errors import bad_type, bad_value
from fastlr._fastlr import are_finite_doubles
from fastlr._types import Floats

if TYPE_CHECKING:
    from numpy.typing import NDArray

_UNREADABLE = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records"}


def as_numbers(values: Any, name: str) -> NDArray[Any]:
    """An array of any shape with a type that the core reads. Ignores a mask."""
    if values is None:
        raise bad_type(f"{name} is None, not an array of numbers.")
    try:
        array = plain_array(values)
    except ValueError as error:
        raise bad_value(f"{name} is not rectangular: {error}") from None
    except (TypeError, RuntimeError) as error:
        raise bad_type(f"{name} does not convert to a NumPy array: {error}") from None
    kind = array.dtype.kind
    if kind in "biuf":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if kind in _UNREADABLE:
        raise bad_type(f"{name} holds {_UNREADABLE[kind]} ({array.dtype}), not real numbers.")
    # NumPy turns a whole list into text if one cell is, and a row of dates into its ticks, so
    # look at the cells as they were.
    if isinstance(values, list | tuple):
        values = [list(row) if _kind_of(row) in "Mm" and np.ndim(row) else row for row in values]
    return _from_objects(np.asarray(values, dtype=object), name)


def plain_array(values: Any) -> NDArray[Any]:
    """Small floats that NumPy lacks, such as bfloat16, become float32, which holds them exactly."""
    array = np.asarray(values)
    foreign = array.dtype.isbuiltin == 2 and np.can_cast(array.dtype, np.float32)
    return array.astype(np.float32) if foreign else array


def _kind_of(value: Any) -> str:
    return getattr(getattr(value, "dtype", None), "kind", "O")


def finite_floats(values: Any, name: str) -> Floats:
    """A small input, such as theta, as contiguous float64 with no missing or infinite value."""
    if type(values) is ndarray and are_finite_doubles(values):
        return values
    array = np.require(as_numbers(values, name), np.float64, ["C", "A"])
    mask = mask_of(values)
    bad = ~np.isfinite(array) if mask is None else mask | ~np.isfinite(array)
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        kind = "an infinite" if np.isinf(array[place]) else "a missing"
        raise bad_value(f"{name} has {kind} value{_place(place)}.")
    return array


def _place(index: tuple[int, ...]) -> str:
    words = ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))
    return f" in {words}" if words else ""


def mask_of(values: Any) -> NDArray[np.bool_] | None:
    if "numpy.ma" not in sys.modules:
        return None
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        return np.array([np.ma.getmaskarray(row) for row in values])
    mask = np.ma.getmask(values) if np.ma.isMaskedArray(values) else None
    return mask if isinstance(mask, ndarray) and mask.ndim else None


def _from_objects(cells: NDArray[Any], name: str) -> Floats:
    if not cells.ndim:
        raise bad_type(f"{name} must be an array of numbers, not {type(cells.item()).__name__}.")
    numbers = np.empty(cells.shape)
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    for index, cell in np.ndenumerate(cells):
        try:
            if isinstance(cell, str | bytes) or _kind_of(cell) in "cMm":
                raise TypeError
            numbers[index] = np.nan if cell is None or cell is absent else float(cell)
        except OverflowError:
            raise bad_value(f"{name} has a value too large for float64{_place(index)}.") from None
        except (TypeError, ValueError):
            kind = "text" if isinstance(cell, str | bytes) else f"a {type(cell).__name__} value"
            raise bad_type(
                f"{name} has {kind}{_place(index)} ({cell!r:.40}), where a real number is needed."
            ) from None
    return numbers
