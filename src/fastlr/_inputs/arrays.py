"""Array-likes as columns that the core can read where they lie."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from fastlr._types import Columns, Floats, Schema, Source

if TYPE_CHECKING:
    from numpy.typing import NDArray

_READABLE = frozenset(map(np.dtype, "?bhilqBHILQefdg"))
_UNREADABLE = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records"}

# What the tables and columns of pandas, Arrow, Polars, narwhals and Dask have, or `frames.Table`.
_TABLE_MARKS = "iloc", "factorize", "null_count", "collect_schema", "map_partitions", "getters"

# For a design without targets. None is a user's mistake, and is refused.
ABSENT: Any = object()


def is_tabular(data: Any) -> bool:
    """Whether it is a table, a series or a dict of columns. Imports nothing."""
    return _is_tabular_type(data.__class__)


@lru_cache(maxsize=256)
def _is_tabular_type(kind: type) -> bool:
    if kind.__module__.startswith("scipy.sparse"):  # DOK is a dict
        return False
    if issubclass(kind, Mapping) or any(hasattr(kind, mark) for mark in _TABLE_MARKS):
        return True
    # An array that can also export a table, as xarray's does with its coordinates, is an array.
    return speaks_arrow(kind) and not (hasattr(kind, "__array__") and hasattr(kind, "ndim"))


def speaks_arrow(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")


def read_columns(values: Any, name: str, one_row_of: int = 1) -> Columns:
    """One or two dimensions of real numbers. A vector of length `one_row_of` is a row."""
    mask = None
    if type(values) is not ndarray or values.dtype not in _READABLE:
        if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(values):
            from fastlr._inputs.sparse import read_sparse

            if name == "X":
                return read_sparse(values, one_row_of)
            values = values.toarray()
        mask = mask_of(values)
        values = as_numbers(values, name)
    array: NDArray[Any] = values
    if array.ndim == 1:
        if len(array) == one_row_of != 1:
            array = array[None]
    elif array.ndim != 2:
        raise ValueError(
            f"{name} needs one or two dimensions, but has {array.ndim} (shape {array.shape})."
        )
    if mask is None:
        return array
    return [Source(array, (len(array), width_of(array)), mask=mask.reshape(array.shape))]


def read_targets(y: Any, read: Callable[[Any, str], Columns] = read_columns) -> Columns | None:
    if y is ABSENT:
        return None
    targets = read(y, "y")
    if not width_of(targets):
        raise ValueError("y has no columns.")
    return targets


def read_weights(weights: Any, read: Callable[[Any, str], Columns] = read_columns) -> Columns:
    if isinstance(weights, int | float):
        raise ValueError(f"weights needs one value a row, not the single number {weights}.")
    column = read(weights, "weights")
    if width_of(column) != 1:
        raise ValueError(f"weights needs one value a row, not {width_of(column)}.")
    return column


def read_by_position(schema: Schema, X: Any) -> Columns:
    """New rows for a fitted model."""
    features = read_columns(X, "X", one_row_of=schema.width)
    if width_of(features) != schema.width:
        raise ValueError(f"X has {width_of(features)} columns, but the fit has {schema.width}.")
    return features


def width_of(columns: Columns) -> int:
    if type(columns) is ndarray:
        return columns.shape[1] if columns.ndim == 2 else 1
    return sum(source.shape[1] for source in columns if not source.first_row)


def as_numbers(values: Any, name: str) -> NDArray[Any]:
    """An array of any shape with a type that the core reads. Ignores a mask."""
    if values is None:
        raise TypeError(f"{name} is None, not an array of numbers.")
    try:
        array = plain_array(values)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: {error}") from None
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"{name} does not convert to a NumPy array: {error}") from None
    kind = array.dtype.kind
    if kind in "biuf":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if kind in _UNREADABLE:
        raise TypeError(f"{name} holds {_UNREADABLE[kind]} ({array.dtype}), not real numbers.")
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
    array = np.require(as_numbers(values, name), np.float64, ["C", "A"])
    mask = mask_of(values)
    bad = ~np.isfinite(array) if mask is None else mask | ~np.isfinite(array)
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        kind = "an infinite" if np.isinf(array[place]) else "a missing"
        raise ValueError(f"{name} has {kind} value{_place(place)}.")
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
        raise TypeError(f"{name} must be an array of numbers, not {type(cells.item()).__name__}.")
    numbers = np.empty(cells.shape)
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    for index, cell in np.ndenumerate(cells):
        try:
            if isinstance(cell, str | bytes) or _kind_of(cell) in "cMm":
                raise TypeError
            numbers[index] = np.nan if cell is None or cell is absent else float(cell)
        except OverflowError:
            raise ValueError(f"{name} has a value too large for float64{_place(index)}.") from None
        except (TypeError, ValueError):
            kind = "text" if isinstance(cell, str | bytes) else f"a {type(cell).__name__} value"
            raise TypeError(
                f"{name} has {kind}{_place(index)} ({cell!r:.40}), where a real number is needed."
            ) from None
    return numbers
