"""Choosing the ridge strength by cross-validation."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from fastlr._data.arrays import is_tabular
from fastlr._data.reading import read
from fastlr._data.spec import read_ridges, read_spec
from fastlr._fastlr import fit_design, leave_one_out
from fastlr._inference.diagnosis import warn_of_rank
from fastlr._models import folds
from fastlr._options import read_count, read_flag
from fastlr._results.fit import Fit
from fastlr._results.search import RidgeSearch
from fastlr._types import Floats

_LARGEST_SEARCH = 10_000
# The moments alone give too few digits of the residual of a closer fit.
_TOO_CLOSE = 1 - 1e-6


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
    ridges = read_ridges(ridges, "ridges")
    by_row = isinstance(cv, str) and cv == "loo"
    if read_flag("keep_residuals", keep_residuals) and not by_row:
        raise ValueError('keep_residuals needs cv="loo".')
    count = None if by_row else _read_fold_count(cv, X)
    spec = read_spec(
        y,
        weights,
        intercept=intercept,
        degree=degree,
        missing=missing,
        features=features,
        categories=categories,
        labels=None if by_row or count else {"cv": cv},
    )
    design = read(X, spec)
    if min(design.rows, design.terms) > _LARGEST_SEARCH:
        raise ValueError(
            f"X has {design.rows:,} rows and {design.terms:,} terms, but ridge_cv solves the "
            f"normal equation many times, and needs one of them to be at most {_LARGEST_SEARCH:,}."
        )
    scores = residuals = None
    if by_row:
        path, errors, residuals = leave_one_out(design, ridges, keep_residuals)
        if path[0].rows < 2:
            raise ValueError("Leave-one-out needs at least 2 rows, but there is 1.")
    else:
        path, scores = folds.search(design, ridges, count)
        errors = scores.pooled()
    # The errors are root mean squares so far, because their squares may leave float64.
    best = int(np.square(errors / (errors.max() or 1)).sum(axis=1).argmin())
    ridge, thetas = float(ridges[best]), np.array([solution.theta.T for solution in path])
    chosen = fit_design(design, ridge) if (path[best].r2 > _TOO_CLOSE).any() else path[best]
    warn_of_rank(chosen, ridge)

    def shown(values: Floats, power: int = 1) -> Floats:
        with np.errstate(over="ignore"):
            values = values if power == 1 else values**power
        return values[..., 0] if design.single_target else values

    errors = shown(errors, 2)
    return RidgeSearch(
        ridge=ridge,
        fit=Fit(chosen, design.single_target, design.drop_missing, ridge),
        ridges=ridges,
        errors=errors if design.single_target else errors.mean(axis=1),
        target_errors=errors,
        coefs=shown(thetas[:, 1:]),
        intercepts=shown(thetas[:, 0]),
        fold_errors=shown(scores.errors, 2) if scores else None,
        fold_variances=shown(scores.deviations, 2) if scores else None,
        fold_weights=scores.root_weights**2 if scores else None,
        residuals=None if residuals is None else shown(residuals),
    )


def _read_fold_count(cv: Any, X: Any) -> int | None:
    """None if `cv` labels the rows."""
    if isinstance(cv, Integral) and not isinstance(cv, bool):
        return read_count("cv", cv, 2)
    if not hasattr(cv, "__len__") or (isinstance(cv, str) and not is_tabular(X)):
        error = ValueError if isinstance(cv, str) else TypeError
        raise error(f'cv must be a count of folds, "loo" or a label for each row, not {cv!r}.')
    return None
