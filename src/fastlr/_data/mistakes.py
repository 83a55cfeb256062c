"""Refusals of categories that are more likely a misread column. They apply to features in a fit."""

from __future__ import annotations

import re
from collections import Counter
from itertools import filterfalse, islice
from typing import Any
from unicodedata import normalize

from fastlr._errors import bad_value, listing
from fastlr._types import Column, Level

# A number as a spreadsheet may write it: 1,234.5 or 1 234,5 or $12 or (12) or 12% or 1e-3.
_NUMBER = re.compile(r"[-+−(\s$€£¥']*[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?[-)%\s$€£¥]*")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_PART = rf"(?:(?:0?[1-9]|[12]\d|3[01])(?:st|nd|rd|th)?|{_MONTH})"
_DAY = rf"(?:[a-z]+, )?(?:\d{{4}}(?:[-/. ]{_PART}){{2}}|(?:{_PART}[-/., ] ?){{2}}(?:\d\d){{1,2}})"
_DAY = rf"(?:{_DAY}|\d\d{_MONTH}\d{{4}})"  # Stata and SAS write 05jan2020
_CLOCK = r"\d\d?:[0-5]\d(?::[\d.,]+)? ?(?:[ap]m|z|utc|gmt|[-+][\d:]+)?"
# Such as 2020-01-31, 1/31/20 or 31 Jan 2020, with or without a time; or a time or a duration.
_DATE = re.compile(rf"{_DAY}(?:(?:T|,? ){_CLOCK})?|(?:-?\d+ days?,? \+?)?{_CLOCK}", re.IGNORECASE)
_MARKERS = {"NA", "N/A", "#NA", "#N/A", "n/a", "<NA>", "NULL", "null", "NaT", "\\N"}
_MARKERS |= {"NaN", "nan", "-NaN", "-nan"}
_CODE = re.compile(r"[A-Z][A-Z\d_&-]*")
_INVISIBLE = re.compile("[\0\xad\u200b\u200e\u200f\u2060\ufeff]")
# Fewer levels than these say too little about what a column is.
_FEWEST_NUMBERS, _FEWEST_IDENTIFIERS, _FEWEST_NAMES = 10, 5, 20
# With fewer levels, a stream may just be too short so far to repeat them.
FEWEST_IDENTIFIERS_IN_STREAM = 2_000
_MOST_EXAMINED = 10_000


def is_number(value: Any) -> bool:
    """Whether it is a number, or text that spells one."""
    return _NUMBER.fullmatch(str(value)[:100]) is not None


def check_whole(column: Column, rows: int, counts: Counter[str] | None) -> None:
    """All the checks. `counts` has the rows of each level by its name, but not in a saved stream.

    Such a stream can no longer be given other options, so it is refused only for what is plain.
    """
    if column.origin == "option":
        return
    _check_parsed(column, counts)
    count = len(column.levels)
    if count >= _FEWEST_IDENTIFIERS and count > 0.8 * rows:
        raise _identifier(column, rows)
    _check_padding(column, loosely=counts is not None)
    if counts is not None:
        _check_markers(column)
        if count >= _FEWEST_NAMES and 2 * list(counts.values()).count(1) > rows:
            raise _identifier(column, rows)


def check_batch(column: Column, counts: Counter[str], known: Column | None) -> None:
    """The checks that need not wait for the end of a stream. The levels of `known` have passed."""
    if len(counts) >= _FEWEST_NUMBERS:
        _check_parsed(column, counts)
    _check_markers(column, known.levels if known else ())
    check_growth(column, counts.total())


def check_growth(column: Column, rows: int) -> None:
    """Waiting for the last batch, an identifier would fill the memory first."""
    count = len(column.levels)
    if column.origin != "option" and count >= FEWEST_IDENTIFIERS_IN_STREAM and count > 0.8 * rows:
        raise _identifier(column, rows)


def _identifier(column: Column, rows: int) -> ValueError:
    return bad_value(
        f"Column {column.name!r} has {len(column.levels):,} levels in {rows:,} rows, so it looks "
        f"like an identifier. Leave it out with features=, convert it if it holds dates or "
        f"numbers, or pass categories=[{column.name!r}] to fit a term for each level."
    )


def _check_parsed(column: Column, counts: Counter[str] | None) -> None:
    """Refuse text that is mostly dates or numbers."""
    if column.origin != "text":
        return
    sample = list(map(str, column.levels[:: 1 + len(column.levels) // _MOST_EXAMINED]))

    def prevail(some: list[str]) -> bool:
        most = 2 * len(some) > len(sample)
        if counts is None:
            return most
        by_rows = 2 * sum(map(counts.__getitem__, some)) > sum(map(counts.__getitem__, sample))
        return by_rows or (most and len(some) >= _FEWEST_NUMBERS)

    labels = f"If these are labels, pass categories=[{column.name!r}]."
    if counts and prevail(
        dates := [text for text in sample if _DATE.fullmatch(text[:100].strip())]
    ):
        raise bad_value(
            f"Column {column.name!r} is text, but holds unparsed dates or times, such as "
            f"{dates[0]!r}. Parse them when you read the file, to fit a slope. {labels}"
        )
    if prevail(numbers := list(filter(is_number, sample))):
        others = list(islice(filterfalse(is_number, column.levels), 3))
        raise bad_value(
            f"Column {column.name!r} is text, but its values are mostly numbers, such as "
            f"{numbers[0]!r}{f', apart from {listing(others)}' if others else ''}. The file may "
            f"have been misread: check its decimal mark, its thousands separator and how it marks "
            f"missing values. {labels}"
        )


def _check_markers(column: Column, accepted: tuple[Level, ...] = ()) -> None:
    names = list(map(str.strip, map(str, column.levels)))
    markers = [name for name in filter(_MARKERS.__contains__, names) if name not in accepted]
    if markers == ["NA"] and all(map(_CODE.fullmatch, names)):  # North America, or Namibia
        return
    if markers:
        raise bad_value(
            f"Column {column.name!r} has the level {markers[0]!r}, which is likely a marker for "
            f"missing values. Have the reader take it as null (in pyarrow.csv, with "
            f"strings_can_be_null=True), or pass categories=[{column.name!r}] to keep it."
        )


def _check_padding(column: Column, loosely: bool) -> None:
    # Most levels are plain words, which can differ only in case or in their spaces.
    names = list(map(str, column.levels))
    if (whole := "".join(names)).isascii() and whole.isprintable():
        bare = "\n".join(names).replace(" ", "").lower().split("\n")
        if len(set(bare)) == len(names):
            return
    stripped: dict[str, Level] = {}
    for level in column.levels:
        appearance = " ".join(
            normalize("NFKC" if loosely else "NFC", _INVISIBLE.sub("", str(level))).split()
        )
        if loosely and len(appearance) > 3:  # in shorter codes, case often has a meaning
            appearance = appearance.casefold()
        if (twin := stripped.setdefault(appearance, level)) != level:
            raise bad_value(
                f"Column {column.name!r} has the levels {twin!r} and {level!r}, which differ only "
                f"in how they are written. Make them the same, or pass "
                f"categories=[{column.name!r}] to keep them apart."
            )
