"""The one door for input: whatever the user holds becomes a checked `Design`."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from fastlr._fastlr import Design
from fastlr._inputs.arrays import read_columns, width_of
from fastlr._inputs.terms import array_schema
from fastlr._types import Schema

# The square system of the normal equation takes 8 bytes a cell, and the solver holds a few.
LARGEST_SYSTEM = 30_000

# For a design without targets. None is a user's mistake, and is refused.
ABSENT: Any = object()


def read(
    X: Any,
    y: Any,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    missing: str = "raise",
) -> Design:
    """The design for a fit."""
    if missing != "raise" and missing != "drop":
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}.')
    if intercept is not True and intercept is not False and not isinstance(intercept, np.bool_):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")
    features = read_columns(X, "X")
    y = None if y is ABSENT else read_columns(y, "y")
    if y is not None and not width_of(y):
        raise ValueError("y has no columns.")
    if weights is not None:
        weights = read_columns(weights, "weights")
        if width_of(weights) != 1:
            raise ValueError(f"weights needs one value a row, not {width_of(weights)}.")
    schema = array_schema(width_of(features), degree)
    design = Design(features, y, weights, schema, intercept, missing == "drop")
    if not design.rows:
        raise ValueError("X has no rows.")
    return design


def read_like(
    schema: Schema,
    X: Any,
    y: Any = ABSENT,
    weights: Any = None,
    drop_missing: bool = False,
    intercept: bool = True,
) -> Design:
    """The design for new rows of a fitted model."""
    features = read_columns(X, "X", one_row_of=schema.width)
    if width_of(features) != schema.width:
        raise ValueError(f"X has {width_of(features)} columns, but the fit has {schema.width}.")
    y = None if y is ABSENT else read_columns(y, "y")
    if weights is not None:
        weights = read_columns(weights, "weights")
    return Design(features, y, weights, schema, intercept, drop_missing)


def read_ridge(ridge: float) -> float:
    if type(ridge) is not float and not isinstance(ridge, Real):
        raise TypeError(f"ridge must be a number, not {ridge!r}.")
    if not 0 <= ridge < math.inf:
        raise ValueError(f"ridge must be finite and not negative, not {ridge}.")
    return ridge


def check_system(size: int, advice: str = "") -> None:
    """Refuse a normal equation of this size if it is past the limit."""
    if size > LARGEST_SYSTEM:
        raise ValueError(
            f"The normal equation would have {size:,} columns and need {8e-9 * size**2:,.1f} GB of "
            f"memory for each copy. The limit is {LARGEST_SYSTEM:,} columns.{advice}"
        )
