"""The one door for input: whatever the user holds becomes a checked `Design`."""

from __future__ import annotations

import math
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from numpy import ndarray

from fastlr._errors import NoRowsError
from fastlr._fastlr import Design
from fastlr._inputs.arrays import ABSENT as ABSENT
from fastlr._inputs.arrays import (
    finite_floats,
    is_tabular,
    read_by_position,
    read_columns,
    read_targets,
    read_weights,
    width_of,
)
from fastlr._inputs.terms import array_schema
from fastlr._types import Floats, Schema

# The square system of the normal equation takes 8 bytes a cell, and the solver holds a few.
LARGEST_SYSTEM = 30_000
_FLOAT64 = np.dtype(np.float64)


def read(
    X: Any,
    y: Any,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    missing: str = "raise",
    features: Any = None,
    categories: Any = None,
    as_given: bool = False,
) -> Design:
    """The design for a fit. The arguments are those of `fit`.

    With `as_given`, a column that y repeats stays among the features.
    For `clusters` and `groups`, call `labels.take_labels` before and `labels.encode_labels` after.
    """
    check_options(intercept, missing)
    if features is categories is None and _all_arrays(X, y, weights):
        columns = read_columns(X, "X")
        y, weights = read_targets(y), None if weights is None else read_weights(weights)
        schema = array_schema(width_of(columns), degree)
        design = Design(columns, y, weights, schema, intercept, missing == "drop")
    else:
        from fastlr._inputs.tables import read_table

        options = intercept, degree, missing == "drop", features, categories
        design = read_table(X, y, weights, *options, as_given=as_given)
    if not design.rows:
        raise NoRowsError("X has no rows.")
    return design


def read_batch(
    known: Schema | None,
    X: Any,
    y: Any,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    missing: str = "raise",
    features: Any = None,
    categories: Any = None,
) -> Design:
    """The design for one batch of a stream, with an indicator for every level of a category.

    `known` is the `design.schema` of the last batch that had a row present, or None. Columns come
    in its order, with new levels appended. `levels.unite` joins the schemas of two streams,
    `levels.settle` gives that of the fit, and `levels.positions` maps between any two of these.
    """
    if not is_tabular(X):
        return read(X, y, weights, intercept, degree, missing, features, categories)
    from fastlr._inputs.tables import read_table

    check_options(intercept, missing)
    options = intercept, degree, missing == "drop", features, categories
    return read_table(X, y, weights, *options, batch=True, known=known)


def read_like(
    schema: Schema,
    X: Any,
    y: Any = ABSENT,
    weights: Any = None,
    drop_missing: bool = False,
    intercept: bool = True,
) -> Design:
    """The design for new rows of a fitted model."""
    if schema.columns or not _all_arrays(X, y, weights):
        from fastlr._inputs.tables import read_table_like

        return read_table_like(schema, X, y, weights, drop_missing, intercept)
    y = None if y is ABSENT else read_targets(y)
    weights = None if weights is None else read_weights(weights)
    return Design(read_by_position(schema, X), y, weights, schema, intercept, drop_missing)


def _all_arrays(X: Any, y: Any, weights: Any) -> bool:
    if type(X) is ndarray and (type(y) is ndarray or y is ABSENT) and weights is None:
        return True
    return not any(isinstance(given, str) or is_tabular(given) for given in (X, y, weights))


def check_options(intercept: bool, missing: str) -> None:
    if missing != "raise" and missing != "drop":
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}.')
    if intercept is not True and intercept is not False and not isinstance(intercept, np.bool_):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")


def read_ridge(ridge: float) -> float:
    if type(ridge) is not float and not isinstance(ridge, Real):
        raise TypeError(f"ridge must be a number, not {ridge!r}.")
    if not 0 <= ridge < math.inf:
        raise ValueError(f"ridge must be finite and not negative, not {ridge}.")
    return ridge


def read_theta(theta: Any, design: Design, intercept: bool, name: str = "theta") -> Floats:
    """The shape of `Fit.theta`, transposed: contiguous, with a row per target if y is a matrix."""
    count = design.terms + intercept
    shape = (count,) if design.single_target else (count, design.model.targets)
    if type(theta) is not ndarray or theta.dtype is not _FLOAT64 or not theta.flags.carray:
        theta = finite_floats(theta, name)
    if theta.shape != shape:
        hint = " The intercept comes first." if intercept else ""
        raise ValueError(f"{name} has shape {theta.shape}, but X and y need {shape}.{hint}")
    rows: Floats = theta if design.single_target else theta.T.copy()
    return rows


def check_cells(design: Design) -> None:
    """Refuse a bad cell, but allow every row to be absent."""
    with suppress(NoRowsError):
        design.check()


def check_system(size: int, advice: str = "") -> None:
    """Refuse a normal equation of this size if it is past the limit."""
    if size > LARGEST_SYSTEM:
        raise ValueError(
            f"The normal equation would have {size:,} columns and need {8e-9 * size**2:,.1f} GB of "
            f"memory for each copy. The limit is {LARGEST_SYSTEM:,} columns.{advice}"
        )
