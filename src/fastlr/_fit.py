"""Least squares in one call."""

from __future__ import annotations

from typing import Any

from fastlr._descent import descend
from fastlr._diagnosis import warn_of_rank
from fastlr._inputs import check_system, read, read_ridge
from fastlr._model import Fit
from fastlr._statistics.robust import estimate, take_clusters

# Past this many rows and columns, a few dozen reads of X beat multiplying it by itself.
LARGEST_AUTOMATIC_SYSTEM = 10_000


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    intercept: bool = True,
    ridge: float = 0.0,
    degree: int = 1,
    missing: str = "raise",
    features: Any = None,
    categories: Any = None,
    solver: str = "auto",
    cov: str = "classic",
    clusters: Any = None,
) -> Fit:
    """Fit a linear model by least squares, in as much precision as the data needs.

    Parameters
    ----------
    X : array_like, sparse array or table of shape (m, n) or (m,)
        Real, integer or boolean, in any memory layout. It is neither copied nor changed.
    y : array_like of shape (m,) or (m, k), or column names
    weights : array_like of shape (m,) or a column name, optional
        Precision weights. A row of weight zero is absent, whatever it holds.
    intercept : bool, default True
    ridge : float, default 0.0
        Adds ``ridge * sum(coef**2)`` to the sum of squares. The intercept is not penalised.
    degree : int, default 1
        Fit all powers and interactions of the features up to this degree.
    missing : {"raise", "drop"}, default "raise"
        What to do with a row that has a NaN, a null or a masked value. Infinity is always refused.
    features : list of column names, optional
        The columns of a table to use. By default, all that no other argument names, and
        that y does not repeat in name and values, as ``table["price"]`` would.
    categories : list of column names or dict, optional
        Columns to read as categories, whatever they hold. A dict lists their levels, base first.
    solver : {"auto", "normal", "gd"}, default "auto"
        The normal equation, or `gradient_descent` with its defaults, which gives a `Descent`.
        "auto" takes descent when both the rows and the terms number more than 10,000.
    cov : {"classic", "HC0", "HC1", "HC2", "HC3", "cluster"}, default "classic"
        The covariance behind `Fit.stderr`, `Fit.summary` and `Fit.interval`. The HC kinds allow
        the noise to differ in size between rows, and "cluster" also allows it to be correlated
        within a cluster. They take one more read of the data, and need the normal equation with
        no ridge.
    clusters : array_like of shape (m,) or a column name, optional
        The label of each row's cluster, for ``cov="cluster"``.

    Returns
    -------
    Fit

    Raises
    ------
    ConvergenceError
        If descent does not reach the minimum.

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
    if solver not in ("auto", "normal", "gd"):
        raise ValueError(f'solver must be "auto", "normal" or "gd", not {solver!r}.')
    ridge = read_ridge(ridge)
    robust = cov != "classic" or clusters is not None
    if robust:
        X, clusters = take_clusters(cov, clusters, ridge, X, y, weights)
    design = read(X, y, weights, intercept, degree, missing, features, categories)
    size = min(design.rows, design.terms)
    if solver == "gd" or (size > LARGEST_AUTOMATIC_SYSTEM and solver == "auto"):
        if robust:
            raise ValueError(f'cov={cov!r} needs solver="normal", but this fit would use descent.')
        return descend(design, ridge)
    check_system(size, ' solver="gd" has no such limit.')
    solution = design.fit(ridge)
    warn_of_rank(solution, design.schema, ridge)
    covariance = estimate(design, solution, cov, clusters) if robust else None
    return Fit(
        solution, design.schema, design.single_target, design.drop_missing, ridge, covariance
    )
