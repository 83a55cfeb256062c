"""Least squares in one call."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from fastlr._data.penalty import penalty_in_force
from fastlr._data.reading import check_system, read
from fastlr._data.spec import Spec, labelled, read_spec
from fastlr._data.stacks import is_stack, read_stacks
from fastlr._errors import ConvergenceError
from fastlr._fastlr import (
    CHEAP_ITERATION,
    LARGEST_SYSTEM,
    Design,
    fit_design,
    fit_lasso,
    plan,
    solve_design,
    step_budget,
    view_small_problem,
)
from fastlr._inference.diagnosis import warn_of_rank
from fastlr._inference.robust import estimate_robust
from fastlr._models.descent import descend
from fastlr._models.many import solve_stack
from fastlr._options import read_choice
from fastlr._results.fit import Fit
from fastlr._types import Floats, Route, Rules

_DEFAULTS = int, float, 1, "raise", "auto", "classic"
_LEAST_NORM = Rules(least_norm=True)


def fit(
    X: Any,
    y: Any = None,
    *,
    formula: str | None = None,
    weights: Any = None,
    intercept: bool = True,
    ridge: Any = 0.0,
    lasso: float = 0.0,
    penalty_scale: Any = None,
    bounds: Any = None,
    degree: int = 1,
    missing: str = "raise",
    features: Any = None,
    categories: Any = None,
    absorb: Any = None,
    solver: str = "auto",
    cov: str = "classic",
    clusters: Any = None,
    lags: int | None = None,
    time: Any = None,
) -> Fit:
    """Fit a linear model by least squares, in as much precision as the data needs.

    Parameters
    ----------
    X : array_like, sparse array or table of shape (m, n) or (m,)
        Real, integer or boolean, in any memory layout. It is neither copied nor changed.
    y : array_like of shape (m,) or (m, k), or column names
    formula : str, optional
        In place of `y` and `features`, such as ``"log(wage) ~ female*educ + C(job) | firm"``.
        It can reach only the columns of X and a fixed set of functions. After ``|`` comes `absorb`.
    weights : array_like of shape (m,) or a column name, optional
        Precision weights. A row of weight zero is absent, whatever it holds.
    intercept : bool, default True
    ridge : float, array_like of shape (k,) or dict, default 0.0
        Adds ``ridge * sum(coef**2)`` to the sum of squares. The intercept is not penalised. An
        array gives each target its own, as does a dict or a series by the targets' names.
    lasso : float, default 0.0
        Adds ``2 * lasso * sum(abs(coef))``, which sets some coefficients to exactly zero. With
        `ridge` too, this is the elastic net. scikit-learn's ``alpha`` is ``lasso / sum(weights)``.
    penalty_scale : array_like of shape (n,) or dict, optional
        Multiplies each term's lasso and ridge, and zero leaves it unpenalised. A dict gives it by
        the name of a term or a category, with 1 for the rest.
    bounds : pair (low, high), optional
        Limits on the coefficients, each a number, an array or a dict by name. ``(0, np.inf)``
        allows no negative one.
    degree : int, default 1
        Fit all powers and interactions of the features up to this degree.
    missing : {"raise", "drop"}, default "raise"
        What to do with a row that has a NaN, a null or a masked value. Infinity is always refused.
    features : list of column names, optional
        The columns of a table to use. By default, all that no other argument names, and
        that y does not repeat in name and values, as ``table["price"]`` would.
    categories : list of column names or dict, optional
        Columns to read as categories, whatever they hold. A dict lists their levels, base first.
    absorb : column name, array_like of shape (m,), or a list of those, optional
        Labels whose effects are removed, as if each level had an indicator. A tuple of names in
        the list is their combination. The effects take the place of the intercept.
    solver : {"auto", "normal", "gd"}, default "auto"
        The normal equation, or descent, which gives a `Descent` with the same coefficients.
        "auto" takes the cheapest route that loses no standard errors, and descent also when both
        the rows and the terms number more than 10,000. It falls back on the normal equation if
        descent cannot vouch for its result.
    cov : {"classic", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}, default "classic"
        The covariance behind `Fit.stderr`, `Fit.summary`, `Fit.test` and `Fit.interval`. The HC
        kinds allow the noise to differ in size between rows. "cluster" also allows it to be
        correlated within a cluster, and "HAC" over nearby periods. They read the data again, and
        need the normal equation with no penalty.
    clusters : column name, array_like of shape (m,), or a list of those, optional
        The label of each row's cluster, for ``cov="cluster"``. A list clusters in several ways.
        A tuple, a table or a matrix is one way, with a cluster for each combination.
    lags : int, optional
        For ``cov="HAC"``, the most periods over which noise is correlated, with Bartlett's weights.
    time : array_like of shape (m,) or a column name, optional
        Each row's period, in any order; by default each row is one. Integers count their gaps, and
        dates their distinct values. Rows that share a time are summed first.

    Returns
    -------
    Fit

    Raises
    ------
    ConvergenceError
        If descent, a lasso, bounds or absorbed effects cannot be shown to reach the minimum.

    Warns
    -----
    RankWarning
        Without a ridge, if columns are dependent or nearly so. Where they are dependent, `coef`
        is the solution of least norm.

    Examples
    --------
    >>> fastlr.fit([[0, 0], [1, 0], [0, 1], [1, 1]], [1, 3, 4, 6]).theta
    array([1., 2., 3.])
    """
    if (  # Reading a Spec would take a small fit as long as its arithmetic.
        weights is features is categories is clusters is penalty_scale is bounds is None
        and formula is absorb is lags is time is None
        and (type(degree), type(lasso), degree, missing, solver, cov) == _DEFAULTS
        and not lasso
        and (design := view_small_problem(X, y, intercept, ridge))
    ):
        solution = fit_design(design, ridge, True)
        warn_of_rank(solution, ridge)
        return Fit(solution, y.ndim == 1, False, ridge)
    spec = read_spec(
        y,
        weights,
        intercept=intercept,
        ridge=ridge,
        lasso=lasso,
        penalty_scale=penalty_scale,
        bounds=bounds,
        degree=degree,
        missing=missing,
        features=features,
        categories=categories,
        formula=formula,
        cov=cov,
        lags=lags,
        by_target=True,
        absorbs=True,
        labels=labelled(absorb=absorb, clusters=clusters, time=time),
    )
    if solver != "auto":
        read_choice("solver", solver, ("auto", "normal", "gd"))
    classic = spec.cov == "classic"
    if solver == "gd":
        _check_descent(spec)
    design, lean = read(X, spec), classic and solver == "auto"
    ridge = spec.ridge_for(design)
    if spec.labels and "absorb" in spec.labels:
        from fastlr._models.absorb import fit_absorbed

        return fit_absorbed(design, spec, ridge)
    if spec.penalty and (penalty := penalty_in_force(spec.penalty, design.schema, spec.ridge)):
        solution = fit_lasso(design, penalty, ridge)
        return Fit(
            solution, design.single_target, design.drop_missing, spec.ridge, lasso=penalty.lasso
        )
    if solver == "gd":
        descent: Fit | None = descend(design, ridge, _LEAST_NORM)
    else:
        descent = _try_descent(design, ridge) if lean and _iterates(design, spec) else None
    if descent:
        warn_of_rank(descent._solution, spec.least_ridge, iterated=True)
        return descent
    _check_size(design)
    solution = fit_design(design, ridge, lean)
    warn_of_rank(solution, spec.least_ridge)
    robust = None if classic else estimate_robust(design, solution, spec)
    return Fit(solution, design.single_target, design.drop_missing, spec.ridge, robust)


def solve(X: Any, y: Any, *, weights: Any = None, ridge: Any = 0.0) -> Floats:
    """The coefficients alone, for X exactly as given, with the accuracy and least norm of `fit`.

    It adds no intercept and gives no `RankWarning`.

    Parameters
    ----------
    X : array_like or sparse array of shape (m, n); or a stack of shape (g, m, n)
        A stack of shape (1, m, n) is one design for all the series of y.
    y : array_like of shape (m,) or (m, k); or, with a stack, (g, m) or (g, m, k)
    weights : array_like of shape (m,), or with a stack (g, m), optional
    ridge : float or, but for a stack, array_like of shape (k,), default 0.0

    Returns
    -------
    ndarray of shape (n,) or (n, k); for a stack, (g, n) or (g, n, k)

    Examples
    --------
    >>> fastlr.solve([[1, 0], [1, 1], [1, 2]], [1, 3, 5])
    array([1., 2.])
    """
    if weights is None and (design := view_small_problem(X, y, False, ridge)):
        return solve_design(design, ridge)
    spec = read_spec(y, weights, intercept=False, ridge=ridge, by_target=True)
    if is_stack(X):
        shared = _solve_shared(X, spec)
        return solve_stack(X, spec) if shared is None else shared
    design = read(X, spec, as_given=True)
    ridge = spec.ridge_for(design)
    if _iterates(design, spec) and (descent := _try_descent(design, ridge)):
        return descent.coef.copy()
    _check_size(design)
    return solve_design(design, ridge)


def _solve_shared(X: Any, spec: Spec) -> Floats | None:
    """Series that share a design and weights are its targets. The stack explains mistakes."""
    if len(X) > 1 or spec.ridges is not None:
        return None
    X, y, weights = read_stacks(X, y=spec.y, weights=spec.weights)
    if y is None or (weights is not None and weights.shape != X.shape[:2]):
        return None
    targets = y.swapaxes(0, 1).reshape(X.shape[1], -1)
    with suppress(ValueError):
        coef = solve(
            X[0], targets, weights=weights if weights is None else weights[0], ridge=spec.ridge
        )
        return np.array(coef.reshape(len(coef), len(y), *y.shape[2:]).swapaxes(0, 1), order="C")
    return None


def _iterates(design: Design, spec: Spec) -> bool:
    return design.size > CHEAP_ITERATION and plan(design, spec.least_ridge, True) is Route.ITERATION


def _try_descent(design: Design, ridge: float | Floats) -> Fit | None:
    """None if it cannot vouch for a result in about the time that the normal equation takes."""
    if design.size > LARGEST_SYSTEM:
        return descend(design, ridge, _LEAST_NORM)
    try:
        return descend(design, ridge, _LEAST_NORM._replace(budget=step_budget(design)))
    except ConvergenceError:
        return None


def _check_descent(spec: Spec) -> None:
    for option, given in (
        (f"cov={spec.cov!r}", spec.cov != "classic"),
        ("A ridge for each target", spec.ridges is not None),
        ("A fit with lasso, penalty_scale or bounds", spec.penalty),
        ("absorb", "absorb" in (spec.labels or ())),
    ):
        if given:
            raise ValueError(f'{option} needs solver="normal" or "auto", not descent.')


def _check_size(design: Design) -> None:
    if design.size > LARGEST_SYSTEM:
        check_system(design.size, ' solver="gd" has no such limit.')
