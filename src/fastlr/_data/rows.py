"""Which rows of a design are present, a bounded number of them at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from fastlr._errors import NoRowsError
from fastlr._fastlr import Design

_ROWS = 1 << 18  # a value for each stays in the cache


def spans(count: int) -> Iterator[slice]:
    """Consecutive short ranges, which cover `count`."""
    return (slice(first, min(first + _ROWS, count)) for first in range(0, count, _ROWS))


def present_rows(design: Design) -> Iterator[tuple[slice, np.ndarray]]:
    """Range by range, whether each row is neither dropped nor of weight zero."""
    for span in spans(design.rows):
        yield span, design.select(span.start, span.stop - span.start).root_weights() != 0


def count_dropped(design: Design) -> int:
    """The rows that are left out for a missing value."""
    parts = (design.select(span.start, span.stop - span.start) for span in spans(design.rows))
    return sum(part.count_dropped() for part in parts) if design.drop_missing else 0


def check_cells(design: Design) -> None:
    """Refuse a bad cell, but allow every row to be absent."""
    with suppress(NoRowsError):
        design.check()
