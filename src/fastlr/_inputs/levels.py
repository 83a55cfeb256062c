"""The levels of categories, and the schema that a table's columns make."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import filterfalse, islice
from numbers import Real
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

import numpy as np

from fastlr._errors import listing
from fastlr._inputs.cells import as_quantities, is_null
from fastlr._inputs.frames import as_names
from fastlr._inputs.terms import MOST_TERMS, polynomial_factors
from fastlr._types import Column, Level, Schema

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A number as a spreadsheet may write it: 1,234.5 or 1 234,5 or $12 or (12) or 12% or 1e-3.
_NUMBER = re.compile(
    r"[-+−(\s$€£¥']*[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?[-)%\s$€£¥]*",
)
_INVISIBLE = re.compile("[\0\xad\u200b\u200e\u200f\u2060\ufeff]")
# Fewer levels than these say too little about what a column is.
FEWEST_NUMBERS = 10
_FEWEST_IDENTIFIERS = 5
# With fewer levels, a stream may just be too short so far to repeat them.
FEWEST_IDENTIFIERS_IN_STREAM = 2_000
_MOST_EXAMINED = 10_000


def as_levels(values: Any) -> list[Level]:
    """Plain values that are the same however a column is stored: 2.0 is 2, and a date is text."""
    quantities = as_quantities(values)[0]
    if quantities is not None and quantities.dtype.kind == "M":
        return list(map(str, np.datetime_as_string(quantities, "auto")))
    if quantities is not None and quantities.dtype.kind == "m":
        values = quantities / np.timedelta64(1, "s")
    return list(map(_as_level, values))


def _as_level(value: Any) -> Level:
    if type(value) is str:
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real | Decimal) and abs(float(value)) < np.inf:
        exact: Any = value
        if int(exact) == exact:
            return int(exact)
        # By its shortest digits, so that a float32 0.1 is 0.1.
        return float(str(value) if isinstance(value, np.floating) else value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def is_number(value: Any) -> bool:
    """Whether it is a number, or text that spells one."""
    return _NUMBER.fullmatch(str(value)[:100]) is not None


def is_blank(level: Level) -> bool:
    return isinstance(level, str) and not level.strip()


def in_order(levels: Iterable[Level], declared: Sequence[Level] = ()) -> tuple[Level, ...]:
    """Those in `declared` first, then numbers, then text."""
    places = {level: place for place, level in enumerate(declared)}
    return tuple(sorted(levels, key=lambda v: (places.get(v, len(places)), type(v) is str, v)))


def read_categories(categories: Any) -> dict[str, tuple[Level, ...] | None]:
    """The option as a dict from each name to its levels, or to None if the data gives them."""
    if not isinstance(categories, Mapping):
        return dict.fromkeys(() if categories is None else as_names(categories))
    chosen: dict[str, tuple[Level, ...] | None] = dict.fromkeys(map(str, categories))
    for name, given in categories.items():
        if given is None:
            continue
        if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
            raise TypeError(
                f"categories[{name!r}] must list the levels in order, base first, not {given!r}."
            )
        values = given.to_pylist() if hasattr(given, "to_pylist") else list(given)
        levels = tuple(as_levels(values))
        if not levels or any(map(is_null, values)) or len(set(levels)) < len(levels):
            raise ValueError(
                f"categories[{name!r}] must list each level once, and no missing value, "
                f"but is {values!r:.200}."
            )
        chosen[str(name)] = levels
    return chosen


def check_not_numbers(column: Column, counts: Mapping[Level, int] | None = None) -> None:
    """Refuse text that is mostly numbers: by rows if `counts` has them, and else by levels."""
    if column.origin != "text":
        return
    sample = column.levels[:: 1 + len(column.levels) // _MOST_EXAMINED]
    numbers = dict.fromkeys(filter(is_number, sample))
    mostly = 2 * len(numbers) > len(sample)
    if counts is not None:
        mostly &= len(numbers) >= FEWEST_NUMBERS
        mostly |= 2 * sum(map(counts.__getitem__, numbers)) > sum(map(counts.__getitem__, sample))
    if mostly:
        example = next(iter(numbers))
        others = list(islice(filterfalse(is_number, column.levels), 3))
        raise ValueError(
            f"Column {column.name!r} is text, but its values are mostly numbers, such as "
            f"{example!r}{f', apart from {listing(others)}' if others else ''}. The file may "
            f"have been misread: check its decimal mark, its thousands separator and how it marks "
            f"missing values. If these are labels, pass categories=[{column.name!r}]."
        )


def check_not_identifier(column: Column, rows: int) -> None:
    count = len(column.levels)
    if column.origin in ("text", "type") and count >= _FEWEST_IDENTIFIERS and count > 0.8 * rows:
        raise ValueError(
            f"Column {column.name!r} has {count:,} levels in {rows:,} rows, so it looks like an "
            f"identifier. Leave it out with features=, convert it if it holds dates or numbers, "
            f"or pass categories=[{column.name!r}] to fit a term for each level."
        )


def check_padding(column: Column) -> None:
    stripped: dict[str, Level] = {}
    for level in column.levels if column.origin in ("text", "type") else ():
        twin = stripped.setdefault(_appearance(level), level)
        if twin != level:
            raise ValueError(
                f"Column {column.name!r} has the levels {twin!r} and {level!r}, which differ only "
                f"in how they are written. Make them the same, or pass "
                f"categories=[{column.name!r}] to keep them apart."
            )


def _appearance(level: Level) -> str:
    return " ".join(normalize("NFC", _INVISIBLE.sub("", str(level))).split())


def table_schema(columns: Sequence[Column], degree: int) -> Schema:
    labels: list[str] = []
    powered = []
    for column in columns:
        if column.kind != "labels":
            powered.append(len(labels))
        labels += column.labels
        if len(labels) > MOST_TERMS:
            raise ValueError(
                f"Column {column.name!r} takes the terms past the limit of {MOST_TERMS:,}."
            )
    factors = polynomial_factors(len(labels), powered, degree)
    return Schema(len(labels), factors, tuple(labels), tuple(columns))


def settle(schema: Schema, intercept: bool, rows: int | None = None) -> Schema:
    """The schema of a fit, from one that has an indicator for every level.

    Levels are put in order, and the first becomes the base. Without an intercept, the first
    category has no base, as in R. Nor has one with a single level, which is a constant column.
    With `rows`, the count of all rows of a stream, the checks that batches put off are made.
    """
    if not any(column.kind == "labels" for column in schema.columns):
        return schema
    columns, spanned = [], intercept
    for column in schema.columns:
        if column.kind == "labels":
            if rows is not None:
                check_not_numbers(column)
                check_not_identifier(column, rows)
            check_padding(column)
            levels = in_order(column.levels, column.declared)
            column = column._replace(levels=levels, declared=(), base=spanned and len(levels) > 1)
            spanned = True
        columns.append(column)
    return _with_columns(schema, columns)


def unite(first: Schema, second: Schema) -> Schema:
    """The schema for the batches of both: `first`, with the new levels of `second` appended.

    Columns are matched by name. Those that differ are a ValueError that says how.
    """
    others = {column.name: column for column in second.columns}
    differing = sorted({column.name for column in first.columns} ^ set(others))
    if differing:
        raise ValueError(f"The columns differ: only one side has {listing(differing)}.")
    columns = [unite_column(column, others[column.name]) for column in first.columns]
    return first if tuple(columns) == first.columns else _with_columns(first, columns)


def unite_column(first: Column, second: Column) -> Column:
    if first == second:
        return first
    if first.kind != second.kind:
        raise ValueError(
            f"Column {first.name!r} holds {first.kind} on one side and {second.kind} on the other."
        )
    shorter, longer = sorted((first.declared, second.declared), key=len)
    among = set(shorter)
    if tuple(level for level in longer if level in among) != shorter:
        raise ValueError(
            f"Column {first.name!r} declares its levels as {listing(first.declared)}, and also as "
            f"{listing(second.declared)}. Give their order in categories."
        )
    levels = tuple(dict.fromkeys(first.levels + second.levels))
    return first._replace(levels=levels, declared=longer)


def positions(part: Schema, whole: Schema) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each feature of `part` is among those of `whole`, and likewise each term.

    With `whole` from `unite`, this says where to put a side's moments; with `part` from `settle`,
    which of them to keep.
    """
    features = np.arange(part.width)
    if part.columns:
        places = {key: place for place, key in enumerate(_feature_keys(whole))}
        features = np.array([places[key] for key in _feature_keys(part)], np.intp)
    if part.factors is None or whole.factors is None:
        return features, features
    terms = {row.tobytes(): term for term, row in enumerate(np.sort(whole.factors))}
    factors = np.sort(np.append(features, -1).astype(np.int32)[part.factors])
    return features, np.array([terms[row.tobytes()] for row in factors], np.intp)


def _feature_keys(schema: Schema) -> list[tuple[str, Level | None]]:
    return [
        (column.name, level)
        for column in schema.columns
        for level in column.levels[column.base :] or (None,)
    ]


def _with_columns(schema: Schema, columns: Sequence[Column]) -> Schema:
    changed = table_schema(columns, schema.degree)
    return changed._replace(targets=schema.targets, weights=schema.weights)
