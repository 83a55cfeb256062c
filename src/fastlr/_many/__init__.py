"""Many regressions in one call: groups, stacks and rolling windows."""

from __future__ import annotations

import re
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlr import _fastlr
from fastlr._diagnosis import NEARLY_DEPENDENT
from fastlr._errors import RankWarning, listing, warn
from fastlr._fastlr import Design
from fastlr._inputs import check_cells, check_system, read, read_ridge
from fastlr._inputs.stacks import is_stack, stack_pieces
from fastlr._many.result import Fits, Grouping
from fastlr._types import ManyFits

if TYPE_CHECKING:
    from numpy.typing import NDArray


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
    ridge = read_ridge(ridge)
    options = intercept, degree, missing, features, categories
    if is_stack(X):
        if groups is not None:
            raise ValueError("X is a stack with a group on each first index, so leave groups out.")
        design, arrays = _fit_stack(X, y, weights, ridge, options)
        grouping = Grouping(np.arange(len(arrays.rank)))
    elif groups is None:
        raise ValueError("Pass groups, a label for each row, or X as a stack of shape (g, m, n).")
    else:
        design, grouping = _read_grouped(X, y, weights, groups, options)
        arrays = _fit_many(design, grouping.codes, ridge)
    fits = Fits(arrays, design, grouping, X)
    if not ridge:
        _warn_once(fits, arrays, "groups", np.count_nonzero(arrays.rows == 0))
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
        The positions needed for a result. By default the window, or the number of parameters if
        the window is expanding.
    groups : array_like of shape (m,), or one or more column names, optional
        Windows then run over the rows of one group, which need not be adjacent.
    weights, intercept, ridge, degree, missing, features, categories
        As for `fit`.

    Returns
    -------
    Fits
        One row per row of X, and NaN before `min_rows`.

    Warns
    -----
    RankWarning
        Once, without a ridge, if any window does not determine its coefficients.

    Examples
    --------
    >>> fastlr.fit_rolling([0, 1, 2, 3], [0, 1, 4, 9], window=2).coef.ravel()
    array([nan,  1.,  3.,  5.])
    """
    ridge = read_ridge(ridge)
    _check_count("window", window)
    _check_count("min_rows", min_rows)
    if window and min_rows and min_rows > window:
        raise ValueError(f"min_rows is {min_rows}, which a window of {window} never reaches.")
    options = intercept, degree, missing, features, categories
    if groups is None:
        design, codes = read(X, y, weights, *options), None
    else:
        design, grouping = _read_grouped(X, y, weights, groups, options)
        codes = grouping.codes
    # Any window longer than the data is an expanding one.
    longest = 2 * design.rows
    min_rows = min(min_rows or window or max(1, design.terms + intercept), longest)
    arrays = _fit_many(design, codes, ridge, min(window or longest, longest), min_rows)
    fits = Fits(arrays, design, None, X)
    if not ridge:
        sizes = [design.rows] if codes is None else np.bincount(codes)
        too_early = np.minimum(sizes, min_rows - 1).sum()
        _warn_once(fits, arrays, "windows", np.count_nonzero(arrays.rows == 0) - too_early)
    return fits


def _check_count(name: str, count: int | None) -> None:
    if count is not None and (not isinstance(count, Integral) or isinstance(count, bool)):
        raise TypeError(f"{name} must be a number of rows or None, not {count!r}.")
    if count is not None and count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}.")


def _read_grouped(
    X: Any, y: Any, weights: Any, groups: Any, options: tuple[Any, ...]
) -> tuple[Design, Grouping]:
    from fastlr._inputs.labels import encode_labels, label_series, take_labels

    X, labels = take_labels(X, groups, "groups", y, weights)
    design = read(X, y, weights, *options)
    keys, codes = encode_labels(labels, design, spare_absent=False)
    names = tuple(labels.getters)
    if not labels.named or (len(names) > 1 and names == tuple(map(str, range(len(names))))):
        names = ()
    return design, Grouping(keys, codes, names, label_series(labels, codes), bool(labels.reserved))


def _fit_many(
    design: Design, codes: NDArray[np.int64] | None, ridge: float, *window: int
) -> ManyFits:
    sizes = np.array([design.rows]) if codes is None else np.bincount(codes)
    check_system(min(design.terms, sizes.max(), *window[:1]))
    check_cells(design)
    if codes is not None and (codes[1:] < codes[:-1]).any():
        # NumPy sorts narrow integers by radix.
        order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
        design = design.select(0, design.rows, order)
    starts = np.append(0, np.cumsum(sizes, dtype=np.int64))
    return _fastlr.fit_many(design, starts, ridge, NEARLY_DEPENDENT, *window)


def _fit_stack(
    X: Any, y: Any, weights: Any, ridge: float, options: tuple[Any, ...]
) -> tuple[Design, ManyFits]:
    parts = []
    for groups, rows, flat in stack_pieces(X, y=y, weights=weights):
        design = read(*flat, *options)
        check_system(min(design.terms, rows))
        try:
            check_cells(design)
        except ValueError as error:
            raise ValueError(_place_in_stack(str(error), groups.start, rows)) from None
        starts = np.arange(len(groups) + 1, dtype=np.int64) * rows
        parts.append(_fastlr.fit_many(design, starts, ridge, NEARLY_DEPENDENT))
    if len(parts) == 1:
        return design, parts[0]
    *arrays, counts = zip(*parts, strict=True)
    return design, ManyFits._make([*map(np.concatenate, arrays), sum(counts)])


def _place_in_stack(message: str, first_group: int, rows: int) -> str:
    def place(match: re.Match[str]) -> str:
        group, row = divmod(int(match[1]), rows)
        return f"in group {first_group + group}, row {row}"

    return re.sub(r"in row (\d+)", place, message, count=1)


def _warn_once(fits: Fits, arrays: ManyFits, kind: str, empty: Any) -> None:
    terms, total = len(fits.names), len(arrays.rank)
    short = np.flatnonzero((arrays.rank < terms) & (arrays.rows > 0))
    causes = []
    if len(short):
        which = listing(fits.keys[short].tolist(), 3)
        causes.append(
            f"{len(short):,} of {total:,} {kind} ({'ending in rows ' * (kind == 'windows')}{which})"
            f" have dependent columns or too few rows, and get the fit of least norm"
        )
    if empty:
        causes.append(f"{empty:,} of {total:,} {kind} have no rows left, and get NaN")
    if arrays.ill_conditioned:
        causes.append(f"{arrays.ill_conditioned:,} {kind} have nearly dependent columns")
    if causes:
        warn(f"{'; '.join(causes)}. See Fits.rank and Fits.n_rows, or set ridge.", RankWarning)
