"""Many regressions in one call: groups, stacks and rolling windows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlr._data.reading import check_system, read
from fastlr._data.rows import check_cells
from fastlr._data.spec import Spec, labelled, read_spec
from fastlr._data.stacks import is_stack, stack_pieces
from fastlr._errors import RankWarning, listing, warn
from fastlr._fastlr import SWAMPED_RANK, Design, fit_many
from fastlr._inference.diagnosis import NEARLY_DEPENDENT
from fastlr._options import read_count
from fastlr._results.fits import Fits, Grouping
from fastlr._types import Floats, ManyFits

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastlr._data.labels import Labels


class _Window(NamedTuple):
    """`flr_window`"""

    length: int
    least_span: int
    least_rows: int


def fit_groups(
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    weights: Any = None,
    intercept: bool = True,
    ridge: float = 0.0,
    degree: int = 1,
    missing: str = "raise",
    features: Any = None,
    categories: Any = None,
) -> Fits:
    """Fit one model per group. Each group gets what `fit` would give on its rows.

    Parameters
    ----------
    X : array_like, sparse array or table of shape (m, n); or a stack of shape (g, m, n)
    y : as for `fit`; or, with a stack, of shape (g, m) or (g, m, k)
    groups : array_like of shape (m,), or one or more column names
        A label per row, in any order. Left out for a stack.
    weights, intercept, ridge, degree, missing, features, categories
        As for `fit`. With a stack, `weights` has shape (g, m).

    Returns
    -------
    Fits
        One row per group, sorted by label. A group with no rows left is NaN.

    Warns
    -----
    RankWarning
        Once, without a ridge, if any group does not determine its coefficients.

    Examples
    --------
    >>> fits = fastlr.fit_groups([1, 2, 1, 2], [1, 2, 5, 3], groups=["b", "b", "a", "a"])
    >>> fits.keys.tolist(), fits.coef.tolist()
    (['a', 'b'], [[-2.0], [1.0]])
    """
    spec = read_spec(
        y,
        weights,
        intercept=intercept,
        ridge=ridge,
        degree=degree,
        missing=missing,
        features=features,
        categories=categories,
        labels=labelled(groups=groups),
    )
    if is_stack(X):
        if groups is not None:
            raise ValueError("X is a stack with a group on each first index, so leave groups out.")
        design, arrays, swamping = _fit_stack(X, spec)
        grouping = Grouping(np.arange(len(arrays.rank)))
    elif groups is None:
        raise ValueError("Pass groups, a label for each row, or X as a stack of shape (g, m, n).")
    else:
        design = read(X, spec)
        labels = _groups_of(design)
        in_table = bool(labels.table.reserved)
        grouping = Grouping(labels.keys, labels.codes, labels.names, labels.series(), in_table)
        # A row without a label is absent, so any group may have it.
        arrays, swamping = _fit_series(design, labels.codes.clip(0), spec.ridge)
    fits = Fits(arrays, design, grouping, X)
    _warn_once(fits, arrays, spec.ridge, "groups", swamping, np.count_nonzero(arrays.rows == 0))
    return fits


def fit_rolling(
    X: Any,
    y: Any,
    window: int | None,
    *,
    min_rows: int | None = None,
    groups: Any = None,
    weights: Any = None,
    intercept: bool = True,
    ridge: float = 0.0,
    degree: int = 1,
    missing: str = "raise",
    features: Any = None,
    categories: Any = None,
) -> Fits:
    """Fit one model per row, on the window of rows that ends there.

    A window's result depends on the rows inside it alone, and its cost not on its length.

    Parameters
    ----------
    X, y
        As for `fit`, with the rows in time order.
    window : int or None
        The positions in a window, absent rows included. None for an expanding window.
    min_rows : int, optional
        The rows that a window must use to have a result. By default it must span all its
        positions, and use as many rows as there are unpenalised parameters, at least one.
    groups : array_like of shape (m,), or one or more column names, optional
        Windows then run over the rows of one group, which need not be adjacent.
    weights, intercept, ridge, degree, missing, features, categories
        As for `fit`.

    Returns
    -------
    Fits
        One row per row of X, and NaN where the window has too few rows.

    Warns
    -----
    RankWarning
        Once, without a ridge, if any window does not determine its coefficients.

    Examples
    --------
    >>> fastlr.fit_rolling([0, 1, 2, 3], [0, 1, 4, 9], window=2).coef.ravel()
    array([nan,  1.,  3.,  5.])
    """
    spec = read_spec(
        y,
        weights,
        intercept=intercept,
        ridge=ridge,
        degree=degree,
        missing=missing,
        features=features,
        categories=categories,
        labels=labelled(groups=groups),
    )
    window = None if window is None else read_count("window", window, 1)
    min_rows = None if min_rows is None else read_count("min_rows", min_rows, 1)
    if window and min_rows and min_rows > window:
        raise ValueError(f"min_rows is {min_rows}, which a window of {window} never reaches.")
    design = read(X, spec)
    # Rows without a label are absent, and make a series of their own.
    codes = None if groups is None else _groups_of(design).codes + 1
    longest = 2 * design.rows  # any window longer than the data is an expanding one
    least_rows = min_rows or max(1, spec.intercept + (0 if spec.ridge else design.terms))
    least_span = min_rows or window or least_rows
    rule = _Window(*(min(count, longest) for count in (window or longest, least_span, least_rows)))
    arrays, swamping = _fit_series(design, codes, spec.ridge, rule)
    fits = Fits(arrays, design, None, X)
    sizes = np.array([0, design.rows]) if codes is None else np.bincount(codes)
    excused = sizes[0] + np.minimum(sizes[1:], rule.least_span - 1).sum()
    empty = 0 if min_rows else np.count_nonzero(arrays.rows == 0) - excused
    _warn_once(fits, arrays, spec.ridge, "windows", swamping, empty)
    return fits


def _groups_of(design: Design) -> Labels:
    labels: Labels = design.labels["groups"]
    if not len(labels.keys):
        design.check()  # which says why no row is left
    return labels


def solve_stack(X: Any, spec: Spec) -> Floats:
    """`solve` has no warnings, so a slice that it would refuse on its own is refused here."""
    if spec.ridges is not None:
        raise ValueError("A stack takes one ridge for all its targets.")
    design, arrays, swamping = _fit_stack(X, spec)
    if not arrays.rows.all():
        refused = arrays.rank.argmin() if swamping else arrays.rows.argmin()
        raise ValueError(f"In group {refused}: {swamping or 'Every row has weight zero.'}")
    coef = arrays.theta[:, :, 1:]
    return np.array(coef[:, 0] if design.single_target else coef.swapaxes(1, 2), order="C")


def _fit_stack(X: Any, spec: Spec) -> tuple[Design, ManyFits, str]:
    """The design of the last piece, then as `_fit_ranges`."""
    parts, swamping = [], ""
    for groups, rows, (flat, y, weights) in stack_pieces(X, y=spec.y, weights=spec.weights):
        design = read(flat, spec._replace(y=y, weights=weights))
        design.stack = groups.start, rows
        check_system(min(design.terms, rows))
        check_cells(design)
        arrays, cause = _fit_ranges(design, np.arange(len(groups) + 1) * rows, spec.ridge)
        parts.append(arrays)
        swamping = swamping or cause
    if len(parts) > 1:
        *pieces, counts = zip(*parts, strict=True)
        arrays = ManyFits._make([*map(np.concatenate, pieces), sum(counts)])
    return design, arrays, swamping


def _fit_series(
    design: Design, codes: NDArray[np.int64] | None, ridge: float, window: _Window | None = None
) -> tuple[ManyFits, str]:
    """`_fit_ranges` on the rows of each code."""
    sizes = np.array([design.rows]) if codes is None else np.bincount(codes)
    check_system(min(design.terms, sizes.max(), window.length if window else design.rows))
    check_cells(design)
    order = None
    if codes is not None and (codes[1:] < codes[:-1]).any():
        # NumPy sorts narrow integers by radix.
        order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
    return _fit_ranges(design, np.append(0, np.cumsum(sizes)), ridge, window, order)


def _fit_ranges(
    design: Design,
    starts: NDArray[np.int64],
    ridge: float,
    window: _Window | None = None,
    order: NDArray[np.int64] | None = None,
) -> tuple[ManyFits, str]:
    """The fits, and what `fit` would say of the first that it refuses as swamped, if any."""
    design = design if order is None else design.take(order)
    arrays = fit_many(design, starts, ridge, NEARLY_DEPENDENT, window)
    if arrays.rank[index := arrays.rank.argmin()] != SWAMPED_RANK:
        return arrays, ""
    if window:
        end = 1 + (index if order is None else np.argmax(order == index))
        first = max(end - window.length, starts[starts < end].max())
    else:
        first, end = starts[index : index + 2]
    return arrays, design.select(int(first), int(end - first)).describe_swamping()


def _warn_once(
    fits: Fits, arrays: ManyFits, ridge: float, kind: str, swamping: str, empty: Any
) -> None:
    def some(chosen: NDArray[np.bool_]) -> str:
        which = "ending in rows " * (kind == "windows") + listing(fits.keys[chosen].tolist(), 3)
        return f"{chosen.sum():,} of {len(fits):,} {kind} ({which})"

    if swamping:
        swamped = arrays.rank == SWAMPED_RANK
        arrays.rank[swamped], empty = 0, empty - swamped.sum()
        warn(f"{some(swamped)} get NaN. In the first: {swamping}", RankWarning)
    if ridge:
        return
    causes, short = [], (arrays.rank < arrays.theta.shape[2] - 1) & (arrays.rows > 0)
    if short.any():
        causes.append(
            f"{some(short)} have dependent columns or too few rows, and get the fit of least norm"
        )
    if empty > 0:
        left = "no rows left" if kind == "groups" else "too few rows (see min_rows)"
        causes.append(f"{empty:,} of {len(fits):,} {kind} have {left}, and get NaN")
    if arrays.ill_conditioned:
        causes.append(f"{arrays.ill_conditioned:,} {kind} have nearly dependent columns")
    if causes:
        warn(f"{'; '.join(causes)}. See Fits.rank and Fits.n_rows, or set ridge.", RankWarning)
