"""Contenders for the awkward jobs: many targets, wide or sparse ridges, tables and tiny calls."""

from functools import partial
from typing import Any

import numpy as np

import fastlr

from . import _by_hand
from ._contenders import RIDGES, Call, Contender, contender, through_origin, with_intercept
from ._problems import Problem
from ._reference import Array
from ._ridge_problems import RidgeProblem, TableProblem

CLUSTERS = 1_000


def by_hand(name: str, method: _by_hand.Method) -> Contender:
    return Contender(name, lambda p: partial(method, p.X, p.y, p.ridge), through_origin)


normal_equation = by_hand("normal equation", _by_hand.normal_equation)
dposv = by_hand("dposv", _by_hand.cholesky)


# Many targets, and ridges


@contender("fastlr", through_origin)
def fit(p: RidgeProblem) -> Call:
    return lambda: fastlr.fit(p.X, p.y, ridge=p.ridge, intercept=False).coef


@contender("fastlr", through_origin)
def solve(p: RidgeProblem) -> Call:
    return lambda: fastlr.solve(p.X, p.y, ridge=p.ridge)


@contender("fastlr", through_origin)
def solve_gram(p: Problem) -> Call:
    return lambda: fastlr.solve_gram(*fastlr.gram(p.X, p.y))


@contender("fastlr", with_intercept)
def centred_ridge(p: RidgeProblem) -> Call:
    """What `fastlr.sklearn.Ridge` runs, before it rounds the coefficients to the type of X."""
    return lambda: fastlr.fit(p.X, p.y, ridge=p.ridge).coef


@contender("scikit-learn's Ridge", with_intercept)
def scikit_learn_ridge(p: RidgeProblem) -> Call:
    from sklearn.linear_model import Ridge

    return lambda: Ridge(p.ridge).fit(p.X, p.y).coef_.T


@contender("pinv(X) @ Y", through_origin)
def pinv(p: Problem) -> Call:
    return lambda: np.linalg.pinv(p.X) @ p.y


@contender("one eigh", through_origin)
def eigh(p: RidgeProblem) -> Call:
    def solve() -> Any:
        values, vectors = np.linalg.eigh(p.X.T @ p.X)
        rotated = np.linalg.multi_dot([vectors.T, p.X.T, p.y])
        return vectors @ (rotated / (values[:, None] + p.ridge))

    return solve


@contender("fastlr", with_intercept)
def cubics(p: Problem) -> Call:
    x = p.X[:, 0].copy()
    return lambda: fastlr.fit(x, p.y, degree=3).coef


@contender("np.polyfit", with_intercept)
def polyfit(p: Problem) -> Call:
    x = p.X[:, 0].copy()
    return lambda: np.polyfit(x, p.y, 3)[-2::-1]


@contender("scikit-learn lsqr", through_origin)
def scikit_learn_lsqr(p: RidgeProblem) -> Call:
    from sklearn.linear_model import Ridge

    model = Ridge(p.ridge, fit_intercept=False, solver="lsqr", tol=1e-12)
    return lambda: model.fit(p.X, p.y).coef_


# Leave-one-out


def _judge_search(p: Problem, answer: tuple[float, Array]) -> float:
    ridge, coef = answer
    return with_intercept(RidgeProblem(p.X, p.y, ridge), coef)


@contender("fastlr", _judge_search)
def leave_one_out(p: Problem) -> Call:
    def search() -> tuple[float, Array]:
        result = fastlr.ridge_cv(p.X, p.y, RIDGES, cv="loo")
        return result.ridge, result.fit.coef

    return search


@contender("scikit-learn", _judge_search)
def scikit_learn_leave_one_out(p: Problem) -> Call:
    from sklearn.linear_model import RidgeCV

    def search() -> tuple[float, Array]:
        model = RidgeCV(RIDGES).fit(p.X, p.y)
        return model.alpha_, model.coef_

    return search


# Categories and robust errors


@contender("fastlr", with_intercept)
def table(p: TableProblem) -> Call:
    return lambda: fastlr.fit(p.table, p.y).coef


def _with_errors(cov: str, p: Problem) -> Call:
    labels = np.random.default_rng(0).integers(CLUSTERS, size=len(p.y))

    def estimate() -> Array:
        result = fastlr.fit(p.X, p.y, cov=cov, clusters=labels if cov == "cluster" else None)
        _ = result.stderr  # Computed on first use.
        return result.coef

    return estimate


hc1 = Contender("fastlr", partial(_with_errors, "HC1"), with_intercept)
clustered = Contender("fastlr", partial(_with_errors, "cluster"), with_intercept)
