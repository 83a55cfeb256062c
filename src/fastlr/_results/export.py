"""Results as data frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from fastlr._options import read_choice

FRAME_MAKERS = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}


class KeyColumn(NamedTuple):
    """A column that says whose fit each row is."""

    name: str
    values: Any
    series: Any = None
    """The same as the user held it, which joins back onto their table."""
    codes: Any = None
    """If set, each row's place in `values`, or -1 for none."""
    zoned: bool = False

    def take(self, rows: Any) -> Any:
        if self.codes is None:
            return _as_column(self.values[rows])
        places = self.codes[rows]
        if not (places < 0).any():
            return _as_column(self.values[places])
        if self.values.dtype.kind in "Mm":
            return _as_column(np.append(self.values, self.values.dtype.type("NaT"))[places])
        return np.append(self.values.astype(object), np.array([None]))[places].tolist()


def key_columns(keys: Any, names: Sequence[str], series: Sequence[Any]) -> list[KeyColumn]:
    """Keys that are tuples give a column for each part."""
    several = isinstance(keys[0], tuple)
    parts = [np.array(part) for part in zip(*keys, strict=True)] if several else [keys]
    names = names or ([f"key{i}" for i in range(len(parts))] if several else ["key"])
    return list(map(KeyColumn, names, parts, series or [None] * len(parts)))


def row_columns(labels: Mapping[str, Any]) -> tuple[KeyColumn, ...]:
    """The groups and the time of each row, safe from later changes to the user's data."""
    columns = []
    if groups := labels.get("groups"):
        keys = key_columns(groups.keys, groups.names, _own_series(groups.table))
        columns += [column._replace(codes=groups.codes) for column in keys]
    if times := labels.get("time"):
        name = next(iter(times.table.getters)) if times.table.named else "time"
        codes = (
            np.where(times.missing, -1, np.arange(len(times.values)))
            if times.missing.any()
            else None
        )
        series = next(iter(_own_series(times.table)), None)
        columns.append(KeyColumn(name, times.values.copy(), series, codes, times.zoned))
    return tuple(columns)


def _own_series(table: Any) -> list[Any]:
    return [_take(column, np.arange(table.rows)) for column in table.series()]


def _take(series: Any, rows: Any) -> Any:
    import narwhals.stable.v2 as nw

    return nw.maybe_reset_index(nw.from_native(series, series_only=True)[rows]).to_native()


def _convert(series: Any, library: str) -> Any:
    """In its own type, or None. Libraries pass their types to each other through Arrow."""
    import narwhals.stable.v2 as nw

    own = nw.from_native(series, series_only=True)
    if own.implementation.name.lower() == library:
        return series
    if not find_spec("pyarrow") or own.dtype in (nw.Object, nw.Unknown):
        return None
    return {"pandas": own.to_pandas, "polars": own.to_polars, "pyarrow": own.to_arrow}[library]()


def make_frame(
    columns: Sequence[tuple[str, Any]],
    library: str,
    keys: Sequence[KeyColumn] = (),
    rows: Any = None,
    absent: Any = None,
) -> Any:
    """A table of the library that the user names, and so has.

    Those `rows` of the keys come first. But for pandas, floats are null where `absent`.
    """
    import narwhals.stable.v2 as nw

    read_choice("library", library, list(FRAME_MAKERS))
    module = import_module(library)
    table: dict[str, Any] = {}

    def add(name: str, values: Any) -> str:
        while name in table:  # another column of that name came first
            name += "_"
        table[name] = values
        return name

    zoned = []
    for key in keys:
        series = None if key.series is None else _convert(_take(key.series, rows), library)
        if series is not None:
            add(key.name, series)
        elif (name := add(key.name, key.take(rows))) and key.zoned:
            zoned.append(name)
    for name, values in columns:
        if library == "pandas" or values.dtype.kind != "f" or not np.any(absent):
            add(name, _as_column(values))
        elif library == "polars":
            add(name, module.Series(values).set(module.Series(absent), None))
        else:
            add(name, module.array(values, mask=absent))
    frame = nw.from_native(getattr(module, FRAME_MAKERS[library])(table))
    return frame.with_columns(
        *(frame[name].dt.replace_time_zone("UTC") for name in zoned)
    ).to_native()


def _as_column(values: np.ndarray) -> Any:
    """In a type that every library takes. Polars has no months or seconds, for one."""
    if values.dtype.kind in "OU":
        return values.tolist()
    if values.dtype.kind not in "Mm" or values.dtype == "M8[D]":
        return values
    unit = np.datetime_data(values.dtype)[0]
    unit = unit if unit in ("us", "ns") else "ns" if unit in ("ps", "fs", "as") else "ms"
    return values.astype(f"{values.dtype.kind}8[{unit}]", copy=False)
