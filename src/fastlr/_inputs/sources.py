"""The columns of a table as sources for the core, and the levels of the rows that are present."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastlr._algebra.rows import present_rows, spans
from fastlr._errors import listing
from fastlr._fastlr import Design
from fastlr._inputs.cells import Cells, Coded, Measured, recode
from fastlr._types import Column, Columns, Layout, Schema, Source

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Sides(NamedTuple):
    """All of a design but its features."""

    y: Columns | None
    weights: Columns | None
    drop_missing: bool
    target_names: tuple[str, ...]
    weight_name: str | None

    def design(self, features: Columns, schema: Schema, intercept: bool) -> Design:
        schema = schema._replace(targets=self.target_names, weights=self.weight_name)
        return Design(features, self.y, self.weights, schema, intercept, self.drop_missing)


class LevelCounts(NamedTuple):
    """Per value of a category, among the rows that are present."""

    counts: NDArray[np.int64]
    by_name: Counter[str]
    """The counts that are not zero."""
    rows: Design | None
    """A design that knows which rows are present, unless all are."""


def count_levels(cells: Mapping[str, Cells], sides: Sides) -> dict[str, LevelCounts]:
    coded = {name: column for name, column in cells.items() if isinstance(column, Coded)}
    if not coded:
        return {}
    probe = None
    if sides.drop_missing or sides.weights is not None:
        parts = [
            Source(column.codes, (column.rows, 1), Layout.LEVELS)
            if isinstance(column, Coded)
            else column
            for column in cells.values()
        ]
        probe = sides.design(_joined(parts), Schema(len(cells)), True)
    counts = {name: np.zeros(len(column.values) + 1, np.int64) for name, column in coded.items()}
    for block, present in _blocks(probe, next(iter(coded.values())).rows):
        for name, column in coded.items():
            codes = column.codes[block][present].astype(np.intp) + 1
            counts[name] += np.bincount(codes, minlength=len(counts[name]))
    found = {}
    for name, count in counts.items():
        pairs = zip(coded[name].values, count[1:].tolist(), strict=True)
        found[name] = LevelCounts(count[1:], Counter({str(v): n for v, n in pairs if n}), probe)
    return found


def _blocks(probe: Design | None, rows: int) -> Iterator[tuple[slice, Any]]:
    if probe is not None:
        return present_rows(probe)
    return ((span, slice(None)) for span in spans(rows))


def feature_sources(
    columns: Sequence[Column],
    cells: Mapping[str, Cells],
    tallies: Mapping[str, LevelCounts],
    unseen: str,
) -> list[Source]:
    parts: list[Measured | Source] = []
    for column in columns:
        held = cells[column.name]
        if isinstance(held, Measured):
            parts.append(held)
            continue
        places = {level: place for place, level in enumerate(column.levels)}
        new_codes = np.array([places.get(value, -1) for value in held.values], np.int64)
        tally = tallies[column.name]
        if (strangers := np.flatnonzero((new_codes < 0) & (tally.counts > 0))).size:
            raise _unknown_level(column, held, strangers, tally, unseen)
        # What remains unknown is in absent rows. As missing, it would count as dropped.
        codes = recode(held.codes, new_codes.clip(0))
        shape = (held.rows, len(column.levels) - column.base)
        parts.append(Source(codes, shape, Layout.LEVELS, first_level=int(column.base)))
    return _joined(parts)


def _joined(parts: Sequence[Measured | Source]) -> list[Source]:
    """The sources of these columns, with one for each run of sparse ones."""
    sources = []
    for sparse, run in groupby(parts, _stays_sparse):
        if sparse:
            sources.append(_csc([p.pieces[0].values for p in run if isinstance(p, Measured)]))
            continue
        for part in run:
            sources += part.sources() if isinstance(part, Measured) else [part]
    return _side_by_side(sources)


def _stays_sparse(part: Measured | Source) -> bool:
    """Not with integers that the common type of a run might round."""
    stored = (
        getattr(part.pieces[0].values, "sp_values", None) if isinstance(part, Measured) else None
    )
    return stored is not None and (stored.dtype.kind == "f" or not (abs(stored) >= 2**53).any())


def _csc(arrays: list[Any]) -> Source:
    values = np.concatenate([array.sp_values for array in arrays])
    rows = [array.sp_index.to_int_index().indices for array in arrays]
    dtype = np.int32 if len(values) < 2**31 else np.int64
    starts = np.cumsum([0, *map(len, rows)], dtype=dtype)
    shape = len(arrays[0]), len(arrays)
    return Source(
        values, shape, Layout.CSC, starts=starts, indices=np.concatenate(rows, dtype=dtype)
    )


def _side_by_side(sources: list[Source]) -> list[Source]:
    """Join columns that are neighbours in a row-major matrix, which the core reads by rows."""
    joined = sources[:1]
    for source in sources[1:]:
        left, right, (rows, width) = joined[-1].values, source.values, joined[-1].shape
        if (
            not right.flags.c_contiguous
            and all(s.layout == Layout.DENSE and s.mask is None for s in (joined[-1], source))
            and (left.dtype, left.strides[0], rows) == (right.dtype, *right.strides, len(right))
            and right.ctypes.data == left.ctypes.data + width * left.itemsize
        ):
            shape = rows, width + 1
            joined[-1] = Source(as_strided(left, shape, (*right.strides, right.itemsize)), shape)
        else:
            joined.append(source)
    return joined


def _unknown_level(
    column: Column, cells: Coded, strangers: NDArray[np.intp], tally: LevelCounts, unseen: str
) -> ValueError:
    found = np.isin(cells.codes, strangers)
    for block, present in present_rows(tally.rows) if tally.rows else ():
        found[block] &= present
    row = int(np.argmax(found))
    others = f" (and {len(strangers) - 1:,} more)" if len(strangers) > 1 else ""
    return ValueError(
        f"Column {column.name!r} has the level {cells.values[cells.codes[row]]!r} in row {row}"
        f"{others}, which {unseen}. Its levels are {listing(column.levels)}."
    )
