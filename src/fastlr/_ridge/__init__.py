"""Choosing the ridge strength by cross-validation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastlr._algebra.rows import target_turns
from fastlr._diagnosis import warn_of_rank
from fastlr._inputs import read
from fastlr._inputs.arrays import finite_floats
from fastlr._model import Fit
from fastlr._types import Floats

_LARGEST_SEARCH = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class RidgeSearch:
    """The result of `ridge_cv`, with the strengths in the order given.

    With k targets, every array but `ridges`, `errors` and `fold_weights` gains a last axis of
    length k.

    Attributes
    ----------
    ridge : float
        The strength with the least error; the first of them, if several tie.
    fit : Fit
        The fit to all rows at that strength.
    ridges : ndarray of shape (s,)
    errors : ndarray of shape (s,)
        The weighted mean square error of the held-out rows, averaged over the targets.
    target_errors : ndarray of shape (s,)
        The same for each target.
    coefs, intercepts : ndarrays of shapes (s, n) and (s,)
        Those of the fit to all rows at each strength.
    fold_errors : ndarray of shape (s, folds)
        The weighted mean square error in each fold. None after leave-one-out, as are the next two.
    fold_variances : ndarray of shape (folds,)
        The weighted variance of y about the fold's own mean, so that a fold's R² is
        ``1 - fold_errors / fold_variances``.
    fold_weights : ndarray of shape (folds,)
        The total weight of each fold; without weights, its count of rows.
    residuals : ndarray of shape (s, m) or None
        On request, y less its leave-one-out prediction: not weighted, and NaN in absent rows.

    Examples
    --------
    >>> fastlr.ridge_cv([1, 2, 3, 4], [1, 3, 2, 4], [0.1, 1, 10], cv="loo")
    RidgeSearch(ridge=0.1, error=1.35867; 3 strengths from 0.1 to 10)
    """

    __module__ = "fastlr"

    ridge: float
    fit: Fit
    ridges: Floats
    errors: Floats
    target_errors: Floats
    coefs: Floats
    intercepts: Floats
    fold_errors: Floats | None = None
    fold_variances: Floats | None = None
    fold_weights: Floats | None = None
    residuals: Floats | None = None

    def __repr__(self) -> str:
        return (
            f"RidgeSearch(ridge={self.ridge:.6g}, error={self.errors.min():.6g}; "
            f"{len(self.ridges)} strengths from {self.ridges.min():.6g} to {self.ridges.max():.6g})"
        )


def ridge_cv(
    X: Any,
    y: Any,
    ridges: Any,
    *,
    cv: Any = 5,
    keep_residuals: bool = False,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    missing: str = "raise",
    features: Any = None,
    categories: Any = None,
) -> RidgeSearch:
    """Choose the ridge strength with the least mean square error on held-out rows.

    A k-fold search reads the data once and leave-one-out twice, for any number of strengths.

    Parameters
    ----------
    X, y
        As for `fit`.
    ridges : array_like of shape (s,)
        The strengths to try. Zero is allowed.
    cv : int, "loo", array_like of shape (m,) or a column name, default 5
        A count of folds, exact leave-one-out, or the label of each row's fold. A count cuts the
        rows that are present into consecutive folds without shuffling, the longer ones first, as
        scikit-learn's ``KFold`` does. Rows of weight zero and dropped rows are not counted; pass
        labels to fix the folds whatever is absent. A label with no row present makes no fold.
    keep_residuals : bool, default False
        With ``cv="loo"``, keep each row's residual at each strength.
    weights, intercept, degree, missing, features, categories
        As for `fit`. Weights apply to the errors as well as the fits.

    Returns
    -------
    RidgeSearch

    Examples
    --------
    >>> search = fastlr.ridge_cv([1, 2, 3, 4, 5, 6], [1, 3, 2, 5, 4, 6], [0.1, 1, 10], cv=3)
    >>> search.ridge, search.errors.shape, search.coefs.shape
    (1.0, (3,), (3, 1))
    """
    from fastlr._ridge import folds, leave_one_out

    ridges = _read_ridges(ridges)
    by_row = isinstance(cv, str) and cv == "loo"
    if keep_residuals and not by_row:
        raise ValueError('keep_residuals needs cv="loo".')
    if not by_row:
        X, cv = folds.take_folds(cv, X, y, weights)
    design = read(X, y, weights, intercept, degree, missing, features, categories)
    if min(design.rows, design.terms) > _LARGEST_SEARCH:
        raise ValueError(
            f"X has {design.rows:,} rows and {design.terms:,} terms, but ridge_cv solves the "
            f"normal equation many times, and needs one of them to be at most {_LARGEST_SEARCH:,}."
        )
    if by_row:
        search = partial(leave_one_out.search, ridges=ridges, keep_residuals=keep_residuals)
    else:
        search = partial(folds.search, ridges=ridges, folds=folds.cut(design, cv))
    turns = [part for _, part in target_turns(design)]
    # The moments of several turns cannot give one fit, so they are let go at once.
    trials = [
        search(part)._replace(solve=design.fit) if len(turns) > 1 else search(part)
        for part in turns
    ]

    def joined(field: str) -> Any:
        arrays = [getattr(trial, field) for trial in trials]
        return arrays[0] if len(arrays) == 1 or arrays[0] is None else np.concatenate(arrays, -1)

    def shown(values: Floats | None, power: int) -> Any:
        if values is None:
            return None
        with np.errstate(over="ignore"):
            np.ldexp(values, power * exponents, out=values)
        return values[..., 0] if design.single_target else values

    thetas, exponents, errors = joined("thetas"), joined("exponents"), joined("errors")
    largest = exponents[errors.any(axis=0)].max(initial=exponents.min())
    ridge = float(ridges[np.ldexp(errors, 2 * (exponents - largest)).sum(axis=1).argmin()])
    solution = trials[0].solve(ridge)
    warn_of_rank(solution, design.schema, ridge)
    errors = shown(errors, 2)
    return RidgeSearch(
        ridge=ridge,
        fit=Fit(solution, design.schema, design.single_target, design.drop_missing, ridge),
        ridges=ridges,
        errors=errors if design.single_target else errors.mean(axis=1),
        target_errors=errors,
        coefs=shown(thetas[:, 1:], 0),
        intercepts=shown(thetas[:, 0], 0),
        fold_errors=shown(joined("fold_errors"), 2),
        fold_variances=shown(joined("fold_variances"), 2),
        fold_weights=trials[0].fold_weights,
        residuals=shown(joined("residuals"), 1),
    )


def _read_ridges(ridges: Any) -> Floats:
    values = np.array(finite_floats(ridges, "ridges"), ndmin=1)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"ridges must list one or more strengths, but has shape {values.shape}.")
    if values.min() < 0:
        raise ValueError(f"ridges must not be negative, but one is {values.min()}.")
    return values
