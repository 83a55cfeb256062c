"""One column of pandas, Polars, Arrow or NumPy, as NumPy arrays that view it where possible."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from importlib.util import find_spec
from itertools import accumulate, chain
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlr._algebra.rows import spans
from fastlr._types import Layout, Source

if TYPE_CHECKING:
    from numpy.typing import NDArray

_TICKS_PER_SECOND = {unit: 1000**i for i, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs"])}


class Piece(NamedTuple):
    """Consecutive numbers, dates or durations. NaN, NaT and a set mask all mean "missing"."""

    values: NDArray[Any]
    mask: NDArray[np.bool_] | None = None
    valid: NDArray[np.uint8] | None = None
    first_bit: int = 0
    """Arrow's bitmap, and where in it the piece starts. A clear bit is missing too."""

    def missing(self) -> NDArray[np.bool_]:
        missing: NDArray[np.bool_] = self.values != self.values
        if self.valid is not None:
            bits = np.unpackbits(self.valid, count=self.first_bit + len(missing), bitorder="little")
            missing |= bits[self.first_bit :] == 0
        return missing if self.mask is None else missing | self.mask

    def source(self, first_row: int) -> Source:
        """Dates are read as seconds since 1970 began, and durations as seconds."""
        values, layout, rate = self.values, Layout.DENSE, 0
        if values.dtype.kind in "Mm":
            unit = np.datetime_data(values.dtype)[0]
            unit = unit if unit in _TICKS_PER_SECOND else "s"
            values = values.astype(f"{values.dtype.kind}8[{unit}]", copy=False).view(np.int64)
            layout, rate = Layout.TICKS, _TICKS_PER_SECOND[unit]
        return Source(
            values,
            (len(values), 1),
            layout,
            first_row,
            self.mask,
            valid=self.valid,
            first_bit=self.first_bit,
            ticks_per_second=rate,
        )


class Measured(NamedTuple):
    """A column of quantities: at least one piece, all of one type."""

    pieces: list[Piece]
    zoned: bool = False
    """Whether the dates had a time zone. They are in UTC now."""

    @property
    def rows(self) -> int:
        return sum(len(piece.values) for piece in self.pieces)

    @property
    def kind(self) -> str:
        kinds = {"M": "dates with a time zone" if self.zoned else "dates", "m": "durations"}
        return kinds.get(self.pieces[0].values.dtype.kind, "numbers")

    @property
    def blank(self) -> bool:
        """Whether every value is missing. The first one usually settles that."""
        heads = (
            Piece(p.values[:1], p.mask if p.mask is None else p.mask[:1], p.valid, p.first_bit)
            for p in self.pieces
        )
        return all(piece.missing().all() for piece in chain(heads, self.pieces))

    def sources(self) -> list[Source]:
        pieces = [piece for piece in self.pieces if len(piece.values)] or self.pieces[:1]
        first_rows = accumulate((len(piece.values) for piece in pieces), initial=0)
        return list(map(Piece.source, pieces, first_rows))


class Coded(NamedTuple):
    """A column of labels. Row i holds `values[codes[i]]`, or nothing if its code is -1."""

    codes: NDArray[np.signedinteger[Any]]
    values: Any
    categorical: bool = False
    """Whether its type says that it is a category."""
    declared: bool = False
    """Whether the user chose the order of the values."""

    @property
    def rows(self) -> int:
        return len(self.codes)

    @property
    def blank(self) -> bool:
        return bool(self.codes.max(initial=-1) < 0)


Cells = Measured | Coded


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
        else:
            cells = _from_numpy(column)
        # Python objects say what they are only one by one.
        if isinstance(cells, Coded) and not cells.categorical:
            return as_measured(cells) or cells
        return cells
    except (TypeError, OverflowError) as error:
        raise TypeError(f"{place} is not a column of numbers, dates or labels: {error}.") from None


def read_labels(column: Any, place: str) -> Cells:
    """As `read_cells`, but decimals and huge integers stay distinct where float64 would round."""
    cells = read_cells(column, place)
    own_type = str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
    if isinstance(cells, Coded) or "float" in own_type or "double" in own_type:
        return cells
    rounded = [piece.values for piece in cells.pieces if piece.values.dtype.kind == "f"]
    if not any((abs(values) >= 2**53).any() for values in rounded):
        return cells
    return _from_objects(column.to_pylist() if hasattr(column, "to_pylist") else list(column))


def as_measured(cells: Cells) -> Measured | None:
    """None unless the values are all numbers, all dates or all durations."""
    if isinstance(cells, Measured):
        return cells
    values, zoned = as_quantities(cells.values)
    if values is None:
        return None
    mask = cells.codes < 0
    spread = np.append(values, np.zeros(1, values.dtype))[cells.codes]
    return Measured([Piece(spread, mask if mask.any() else None)], zoned)


def as_coded(cells: Cells) -> Coded:
    """Quantities come out sorted, and each is in use."""
    if isinstance(cells, Coded):
        return cells
    values, missing = _whole(cells)
    if not missing.any():
        return _factorize(values)
    held, codes = _factorize(values[~missing]), np.full(len(values), -1)
    codes[~missing] = held.codes
    return held._replace(codes=codes)


def are_equal(first: Cells, second: Cells) -> bool:
    """Whether two columns of one length hold the same quantities, and miss the same ones."""
    if not isinstance(first, Measured) or not isinstance(second, Measured):
        return False
    if first.kind != second.kind:
        return False
    (ours, missing), (theirs, also_missing) = _whole(first), _whole(second)
    return np.array_equal(missing, also_missing) and bool((missing | (ours == theirs)).all())


def _whole(cells: Measured) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The values in one array, and which of them are missing."""
    values = [piece.values for piece in cells.pieces]
    missing = np.concatenate([piece.missing() for piece in cells.pieces])
    return values[0] if len(values) == 1 else np.concatenate(values), missing


def _factorize(values: NDArray[Any]) -> Coded:
    """As np.unique, but close integers are counted, and a run of equal values is sorted once."""
    if not len(values):
        return Coded(np.empty(0, np.int64), values)
    if values.dtype.kind == "i" and int(values.max()) - int(low := values.min()) < len(values):
        offsets = np.subtract(values, low, dtype=np.int64)
        used = np.bincount(offsets) > 0
        distinct = (np.flatnonzero(used) + low).astype(values.dtype)
        return Coded(offsets if used.all() else (np.cumsum(used) - 1)[offsets], distinct)
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    distinct, codes = np.unique(values[starts], return_inverse=True)
    return Coded(np.repeat(codes, np.diff(starts, append=len(values))), distinct)


def as_quantities(values: Any) -> tuple[NDArray[Any] | None, bool]:
    """Python objects as one array if they are of one kind, and whether they had a time zone."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufMm":
        return values, False
    types = set(map(type, values))
    if types and all(issubclass(kind, timedelta | time | np.timedelta64) for kind in types):
        return np.array([_with_ticks(value, np.timedelta64) for value in values]), False
    if all(issubclass(kind, Real | Decimal | np.bool_) for kind in types):
        numbers = np.array(values)
        return (numbers.astype(float) if numbers.dtype == object else numbers), False
    if all(issubclass(kind, date | np.datetime64) for kind in types):
        zoned = {getattr(value, "tzinfo", None) is not None for value in values}
        if len(zoned) > 1:
            raise TypeError("only some of the dates have a time zone")
        return np.array([_with_ticks(value, np.datetime64) for value in values]), zoned.pop()
    if any(issubclass(kind, complex | np.complexfloating) for kind in types):
        raise TypeError("it holds complex numbers")
    return None, False


def _with_ticks(value: Any, numpy_type: Any) -> Any:
    if hasattr(value, "to_numpy"):  # pandas' own scalars have nanoseconds
        return value.to_numpy()
    if isinstance(value, time):
        value = datetime.combine(date.min, value, None) - datetime.min
    elif isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return numpy_type(value)


def recode(codes: NDArray[Any], new_codes: Any) -> NDArray[np.signedinteger[Any]]:
    """`new_codes[codes]` in the smallest type, with -1 kept."""
    table = np.append(np.asarray(new_codes, np.int64), -1)
    table = table.astype(np.min_scalar_type(-1 - table.max(initial=0)))
    recoded = np.empty(len(codes), table.dtype)
    for span in spans(len(codes)):
        recoded[span] = table.take(codes[span])
    return recoded


def _blocks(*chunks: Any) -> Iterator[Any]:
    return (chunk[span] for chunk in chunks for span in spans(len(chunk)))


def _joined(parts: Any, **flags: bool) -> Coded:
    """One coding from (codes, values) pairs for consecutive rows."""
    seen: dict[Any, int] = {}
    pieces = [
        recode(codes, [-1 if is_null(v) else seen.setdefault(v, len(seen)) for v in values])
        for codes, values in parts
    ]
    return Coded(np.concatenate(pieces or [np.empty(0, np.int8)]), list(seen), **flags)


def is_null(value: Any) -> bool:
    if type(value) is str:
        return False
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    return value is None or value is absent or value is np.ma.masked or bool(value != value)


def _from_numpy(column: Any) -> Cells:
    array = np.asarray(column)
    if array.ndim != 1:
        raise TypeError(f"it has shape {array.shape}")
    mask = np.ma.getmaskarray(column) if np.ma.isMaskedArray(column) else None
    if array.dtype.kind in "biufMm":
        return Measured([Piece(array.astype(array.dtype.newbyteorder("="), copy=False), mask)])
    if array.dtype.kind in "cV":
        raise TypeError(f"its type is {array.dtype}")
    # NumPy turns a whole list into text if one cell is, so take the cells as they were.
    return _from_objects(
        column if isinstance(column, list | tuple) else np.asanyarray(column).tolist()
    )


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
    if dtype.kind in "biufcMm":
        return _from_numpy(np.asarray(array))
    inexact = "floating", "mixed-integer-float", "decimal"
    if dtype.name == "object" and pandas.api.types.infer_dtype(np.asarray(array)) in inexact:
        return Measured([Piece(array.to_numpy(na_value=np.nan).astype(float))])
    blocks = (block.factorize() for block in _blocks(array))
    parts = ((codes, values.tolist()) for codes, values in blocks)
    return _joined(parts, categorical=isinstance(dtype, pandas.PeriodDtype))


def _from_polars(series: Any, polars: Any) -> Cells:
    dtype = series.dtype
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
    if types.is_nested(kind) or types.is_interval(kind):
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


def _dictionary(chunk: Any) -> tuple[NDArray[Any], list[Any]]:
    codes = chunk.indices.cast("int64").fill_null(-1) if chunk.null_count else chunk.indices
    return codes.to_numpy(), chunk.dictionary.to_pylist()


def _arrow_piece(chunk: Any) -> Piece:
    if not chunk.null_count:
        return Piece(chunk.to_numpy(zero_copy_only=False))
    valid, data = chunk.buffers()
    unmasked = type(chunk).from_buffers(chunk.type, len(chunk), [None, data], offset=chunk.offset)
    bitmap = np.frombuffer(valid, np.uint8)[chunk.offset // 8 :]
    return Piece(unmasked.to_numpy(zero_copy_only=False), None, bitmap, chunk.offset % 8)
