"""One column of pandas, Polars, Arrow or NumPy, as NumPy arrays that view it where possible."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlr._data.cells import (
    Cells,
    Coded,
    Measured,
    Piece,
    as_coded,
    as_measured,
    is_null,
    recode,
)
from fastlr._data.numbers import plain_array
from fastlr._data.rows import spans
from fastlr._errors import bad_type
from fastlr._fastlr import code_keys

if TYPE_CHECKING:
    from numpy.typing import NDArray

PANDAS_TYPES = "pandas.period", "pandas.interval"


class Stored(NamedTuple):
    """A column of one of `PANDAS_TYPES`, as Arrow or Polars stores it."""

    storage: Any
    type_name: str
    options: str | bytes


def read_cells(column: Any, place: str) -> Cells:
    """`place` is how a message refers to the column."""
    pandas, polars, arrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    try:
        if pandas and isinstance(column, pandas.Series | pandas.Index):
            cells = _from_pandas(column.array, pandas)
        elif pandas and isinstance(column, pandas.api.extensions.ExtensionArray):
            cells = _from_pandas(column, pandas)
        elif polars and isinstance(column, polars.Series):
            cells = _from_polars(column, polars)
        elif arrow and isinstance(column, arrow.Array | arrow.ChunkedArray):
            cells = _from_arrow(column, arrow)
        elif isinstance(column, Stored):
            cells = _from_stored(column)
        else:
            cells = _from_numpy(column)
        # Python objects say what they are only one by one.
        if isinstance(cells, Coded) and not cells.categorical:
            return as_measured(cells) or cells
        return cells
    except (TypeError, OverflowError, NotImplementedError) as error:
        raise bad_type(f"{place} is not a column of numbers, dates or labels: {error}.") from None


def view_numbers(column: Any) -> NDArray[Any] | None:
    """The column as it lies, if it is one piece of plain numbers. Any other needs `read_cells`."""
    pandas, polars, arrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if arrow and isinstance(column, arrow.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)
    if arrow and isinstance(column, arrow.FloatingPointArray | arrow.IntegerArray):
        column = None if column.null_count else column.to_numpy()
    elif pandas and isinstance(column, pandas.Series) and isinstance(column.dtype, np.dtype):
        column = column.to_numpy()
    elif polars and isinstance(column, polars.Series) and column.dtype.is_float():
        column = None if column.has_nulls() or column.n_chunks() > 1 else column.to_numpy()
    plain = type(column) is np.ndarray and column.ndim == 1 and column.dtype.isnative
    return column if plain and column.dtype.kind in "biuf" else None


def read_labels(column: Any, place: str) -> Cells:
    """As `read_cells`, but decimals and huge integers stay distinct where float64 would round."""
    cells = read_cells(column, place)
    if isinstance(cells, Coded):
        return cells
    rounded = [piece.values for piece in cells.pieces if piece.values.dtype.kind == "f"]
    if not rounded:
        return cells
    own_type = str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
    exact = "float" in own_type or "double" in own_type
    if exact or not any((abs(values) >= 2**53).any() for values in rounded):
        return cells
    return _from_objects(_as_list(column))


def _blocks(*chunks: Any) -> Iterator[Any]:
    return (chunk[span] for chunk in chunks for span in spans(len(chunk)))


def _joined(parts: Any, **flags: Any) -> Coded:
    """One coding from (codes, values) pairs for consecutive rows."""
    seen: dict[Any, int] = {}
    pieces = [
        recode(
            codes,
            [
                seen.setdefault(v, len(seen)) if type(v) is str or not is_null(v) else -1
                for v in values
            ],
        )
        for codes, values in parts
    ]
    return Coded(np.concatenate(pieces or [np.empty(0, np.int8)]), list(seen), **flags)


def _from_numpy(column: Any) -> Cells:
    array = plain_array(column)
    if array.ndim != 1:
        raise TypeError(f"it has shape {array.shape}")
    mask = np.ma.getmaskarray(column) if np.ma.isMaskedArray(column) else None
    if array.dtype.kind in "biufMm":
        return Measured([Piece(array.astype(array.dtype.newbyteorder("="), copy=False), mask)])
    if array.dtype.kind in "cV":
        raise TypeError(f"its type is {array.dtype}")
    if isinstance(column, np.ndarray) and array.dtype.kind in "SU" and mask is None:
        return _joined(map(_distinct_text, _blocks(array)))
    # NumPy turns a whole list into text if one cell is, so take the cells as they were.
    return _from_objects(
        column if isinstance(column, list | tuple) else np.asanyarray(column).tolist()
    )


def _distinct_text(block: NDArray[Any]) -> tuple[NDArray[np.int64], list[Any]]:
    codes, firsts = code_keys(block)
    return codes, block[firsts].tolist()


def _from_objects(cells: Any) -> Coded:
    seen: dict[Any, int] = {}
    codes = np.fromiter((seen.setdefault(cell, len(seen)) for cell in cells), np.intp, len(cells))
    return _joined([(codes, seen)])


def _from_pandas(array: Any, pandas: Any) -> Cells:
    dtype = array.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return Coded(array.codes, array.categories.tolist(), categorical=True, declared=True)
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return _from_arrow(array.__arrow_array__(), sys.modules["pyarrow"])
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return Measured([Piece(np.asarray(array.tz_convert(None)))], zoned=True)
    nullable = pandas.arrays.IntegerArray, pandas.arrays.FloatingArray, pandas.arrays.BooleanArray
    if isinstance(array, nullable):
        # No public method views these two.
        return Measured([Piece(array._data, array._mask if array._mask.any() else None)])
    if isinstance(dtype, pandas.SparseDtype) and dtype.kind in "biuf" and dtype.fill_value in {0}:
        return Measured([Piece(array)])
    if dtype.kind in "biufcMmV":
        return _from_numpy(np.asarray(array))
    inexact = "floating", "mixed-integer-float", "decimal"
    if dtype.name == "object" and pandas.api.types.infer_dtype(np.asarray(array)) in inexact:
        return Measured([Piece(array.to_numpy(na_value=np.nan).astype(float))])
    blocks = (block.factorize() for block in _blocks(array))
    parts = ((codes, values.tolist()) for codes, values in blocks)
    return _joined(parts, categorical=isinstance(dtype, pandas.PeriodDtype | pandas.IntervalDtype))


def _from_stored(column: Stored) -> Coded:
    """The labels that pandas gives."""
    if not (pandas := sys.modules.get("pandas")):
        raise TypeError(f"its type is {column.type_name}, so import pandas first")
    options = json.loads(column.options)
    if column.type_name == "pandas.period":
        codes, ordinals, *_ = as_coded(read_cells(column.storage, column.type_name))
        values = [pandas.Period(ordinal=int(n), freq=options["freq"]) for n in ordinals]
    else:
        pairs = [ends and tuple(ends.values()) for ends in _as_list(column.storage)]
        codes, distinct, *_ = _from_objects(pairs)
        values = [pandas.Interval(*ends, options["closed"]) for ends in distinct]
    return Coded(codes, values, categorical=True)


def _as_list(column: Any) -> Any:
    return column.to_pylist() if hasattr(column, "to_pylist") else list(column)


def _from_polars(series: Any, polars: Any) -> Cells:
    series, dtype = series.alias(""), series.dtype  # Polars takes a name like ^x$ for a pattern
    if hasattr(dtype, "ext_name") and dtype.ext_name() in PANDAS_TYPES:
        return _from_stored(Stored(series.ext.storage(), dtype.ext_name(), dtype.ext_metadata()))
    if dtype.is_nested():
        raise TypeError(f"its type is {dtype}")
    if dtype in (polars.String, polars.Categorical, polars.Enum):
        parts = (_enumerated(block, polars) for block in _blocks(series))
        return _joined(parts, categorical=dtype != polars.String, declared=dtype == polars.Enum)
    if dtype.is_decimal() or str(dtype).endswith("Int128"):
        series = series.cast(polars.Float64)
    elif dtype == polars.Time:
        series = series.cast(polars.Int64).cast(polars.Duration("ns"))
    elif not (dtype.is_numeric() or dtype.is_temporal() or dtype == polars.Boolean):
        return _from_numpy(series.to_list())
    if series.has_nulls() and find_spec("pyarrow"):
        import pyarrow  # Polars shows the memory under its nulls to Arrow alone.

        chunks = [chunk.to_arrow() for chunk in series.get_chunks()]
        return _from_arrow(pyarrow.chunked_array(chunks), pyarrow)
    pieces = [
        Piece(chunk.to_numpy(), None)
        if dtype.is_temporal() or not chunk.has_nulls()
        else Piece(chunk.fill_null(strategy="zero").to_numpy(), chunk.is_null().to_numpy())
        for chunk in series.get_chunks() or [series]
    ]
    return Measured(pieces, getattr(dtype, "time_zone", None) is not None)


def _enumerated(series: Any, polars: Any) -> tuple[NDArray[Any], list[Any]]:
    if series.dtype != polars.Enum:
        series = series.cast(polars.String)
        series = series.cast(polars.Enum(series.unique().drop_nulls()))
    codes = series.to_physical().cast(polars.Int32).fill_null(-1)
    return codes.to_numpy(), series.dtype.categories.to_list()


def _from_arrow(column: Any, arrow: Any) -> Cells:
    kind, types = column.type, arrow.types
    chunks = getattr(column, "chunks", [column]) or [arrow.nulls(0, kind)]
    if types.is_floating(kind) or types.is_integer(kind):
        return Measured(list(map(_arrow_piece, chunks)))
    if types.is_dictionary(kind):
        # The order of an unordered dictionary is an accident of the rows.
        parts = map(_dictionary, _blocks(*chunks))
        return _joined(parts, categorical=True, declared=kind.ordered)
    if types.is_run_end_encoded(kind):
        import pyarrow.compute

        return _from_arrow(pyarrow.compute.run_end_decode(column), arrow)
    if types.is_interval(kind):
        return _from_intervals(arrow.concat_arrays(chunks))
    if getattr(kind, "extension_name", None) in PANDAS_TYPES:
        storage = arrow.chunked_array([chunk.storage for chunk in chunks])
        return _from_stored(Stored(storage, kind.extension_name, kind.__arrow_ext_serialize__()))
    if types.is_nested(kind):
        raise TypeError(f"its type is {kind}")
    if types.is_decimal(kind):
        # Arrow's direct cast is not correctly rounded.
        chunks = [chunk.cast("string").cast("float64") for chunk in chunks]
    elif types.is_time(kind):
        chunks = [chunk.cast("time64[ns]").view("duration[ns]") for chunk in chunks]
    elif isinstance(kind, arrow.BaseExtensionType):
        return _from_numpy(column.to_pylist())
    elif types.is_null(kind) or not types.is_primitive(kind):
        return _joined(_dictionary(block.dictionary_encode()) for block in _blocks(*chunks))
    return Measured(list(map(_arrow_piece, chunks)), getattr(kind, "tz", None) is not None)


def _from_intervals(array: Any) -> Measured:
    """Arrow's months, days and nanoseconds, which is how DuckDB gives a duration."""
    fields = np.frombuffer(array.buffers()[1], "i4,i4,m8[ns]", len(array), 16 * array.offset)
    missing = array.is_null().to_numpy(zero_copy_only=False)
    if (months := (fields["f0"] != 0) & ~missing).any():
        raise TypeError(f"row {months.argmax()} has months, which have no fixed length")
    coarse = fields["f2"].astype("m8[us]")  # which reaches past 292 years
    rest = coarse if ((coarse == fields["f2"]) | missing).all() else fields["f2"]
    return Measured([Piece(np.where(missing, 0, fields["f1"]).astype("m8[D]") + rest, missing)])


def _dictionary(chunk: Any) -> tuple[NDArray[Any], list[Any]]:
    codes = chunk.indices.cast("int64").fill_null(-1) if chunk.null_count else chunk.indices
    if getattr(chunk.type.value_type, "extension_name", None) in PANDAS_TYPES:
        places, values, *_ = as_coded(read_cells(chunk.dictionary, "its dictionary"))
        return recode(codes.to_numpy(), places), values
    return codes.to_numpy(), chunk.dictionary.to_pylist()


def _arrow_piece(chunk: Any) -> Piece:
    if not chunk.null_count:
        return Piece(chunk.to_numpy(zero_copy_only=False))
    valid, data = chunk.buffers()
    unmasked = type(chunk).from_buffers(chunk.type, len(chunk), [None, data], offset=chunk.offset)
    bitmap = np.frombuffer(valid, np.uint8)[chunk.offset // 8 :]
    return Piece(unmasked.to_numpy(zero_copy_only=False), None, bitmap, chunk.offset % 8)
