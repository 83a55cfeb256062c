"""Tables of dense, sparse and many-level columns, against NumPy on the matrix of their terms."""

from functools import cached_property

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import stdtrit

import fastlr

pytestmark = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")

ROWS, LEVELS = 900, 70  # enough levels that their codes are walked rather than packed


class Problem:
    def __init__(self, seed, intercept, degree, weighted):
        rng = np.random.default_rng(seed)
        rare = rng.normal(2, 1, ROWS) * (rng.random(ROWS) < 0.2)
        columns = {
            "dense": 5 + rng.normal(size=ROWS),
            "rare": rare,
            "single": rng.normal(size=ROWS).astype(np.float32),
            "many": rng.permutation(ROWS) % LEVELS,
            "few": rng.integers(3, size=ROWS),
        }
        self.y = 3 + rng.normal(size=(ROWS, 2)) * (1 + rng.random((ROWS, 1)))
        columns["dense"][3] = rare[500] = self.y[7, 1] = np.nan
        order = rng.permutation(list(columns)).tolist()
        self.table = pd.DataFrame(columns)[order].astype({"rare": pd.SparseDtype(float, 0.0)})
        weights = rng.choice([0, 0.3, 1, 2.5], ROWS, p=[0.02, 0.3, 0.38, 0.3])
        self.weights = weights if weighted else np.ones(ROWS)
        self.used = (self.weights > 0) & ~np.isin(np.arange(ROWS), [3, 7, 500])
        self.labels = rng.integers(200, size=ROWS)
        self.shape = {
            "intercept": intercept,
            "degree": degree,
            "missing": "drop",
            "categories": ["many", "few"],
        }
        self.options = self.shape | {"weights": weights if weighted else None}

    def run(self, function, *arguments, **options):
        return function(self.table, self.y, *arguments, **self.options, **options)

    def term(self, name):
        if "[" in name:
            column, level = name[:-1].split("[")
            return self.term(column) == int(level)
        if "*" in name:
            return np.prod([self.term(factor) for factor in name.split("*")], axis=0)
        column, _, power = name.partition("^")
        return np.array(self.table[column], float) ** int(power or 1)

    @cached_property
    def matrix(self):
        terms = [self.term(name) for name in self.run(fastlr.fit).names]
        return np.column_stack([np.ones(ROWS)] * self.shape["intercept"] + terms)

    def theta(self, rows=True, ridge=0.0):
        """Of least norm, with the intercept left out of that."""
        rows, intercept = self.used & rows, self.shape["intercept"]
        X, y, w = self.matrix[rows, intercept:], self.y[rows], self.weights[rows]
        means, y_mean = (intercept * np.average(v, 0, w) for v in (X, y))
        left, values, right = np.linalg.svd((X - means) * np.sqrt(w)[:, None], False)
        gains = values / np.where(values > 1e-11 * values[0], values**2 + ridge, np.inf)
        coef = right.T * gains @ left.T @ ((y - y_mean) * np.sqrt(w)[:, None])
        return np.r_[[y_mean - means @ coef], coef] if intercept else coef


@pytest.fixture(
    scope="module",
    params=[(0, True, 1, False), (1, True, 2, True), (2, False, 1, True), (3, False, 2, False)],
    ids=str,
)
def problem(request):
    return Problem(*request.param)


@pytest.mark.parametrize("ridge", [0, 3])
@pytest.mark.parametrize(("solver", "error"), [("normal", 1e-10), ("gd", 1e-7)])
def test_fit(problem, ridge, solver, error):
    model, theta = problem.run(fastlr.fit, ridge=ridge, solver=solver), problem.theta(ridge=ridge)
    assert_allclose(model.theta, theta, atol=error)
    used = problem.used
    fitted = problem.matrix[used] @ theta
    assert_allclose(model.predict(problem.table[used]), fitted, atol=10 * error)
    assert_allclose(model.rss, problem.weights[used] @ (problem.y[used] - fitted) ** 2, rtol=1e-9)
    assert model.n_rows == used.sum()


def test_batches(problem):
    parts = np.array_split(np.arange(ROWS), 3)
    batches = [(problem.table.iloc[p], problem.y[p], problem.weights[p]) for p in parts]
    assert_allclose(fastlr.fit_batches(batches, **problem.shape).theta, problem.theta(), atol=1e-9)


@pytest.mark.parametrize("cov", ["classic", "HC0", "HC1", "HC2", "HC3", "cluster"])
def test_covariances_and_intervals(problem, cov):
    used = problem.used
    Z, roots = problem.matrix[used], np.sqrt(problem.weights[used])
    (m, p), shares = Z.shape, np.linalg.pinv(Z * roots[:, None]).T
    residuals = roots * (problem.y[used] - Z @ problem.theta())[:, 1]
    slack = 1 - roots * (shares * Z).sum(axis=1)
    sizes = {
        "classic": np.full(m, np.sqrt(residuals @ residuals / (m - p))),
        "HC1": residuals * np.sqrt(m / (m - p)),
        "HC2": residuals / np.sqrt(slack),
        "HC3": residuals / slack,
    }
    scores = shares * sizes.get(cov, residuals)[:, None]
    if cov == "cluster":
        scores = pd.DataFrame(scores).groupby(problem.labels[used]).sum().to_numpy()
        scores = scores * np.sqrt(len(scores) / (len(scores) - 1) * (m - 1) / (m - p))
    model = problem.run(fastlr.fit, cov=cov, clusters=problem.labels if cov == "cluster" else None)
    assert_allclose(model.covariance[..., 1], scores.T @ scores, rtol=1e-6, atol=1e-10)
    low, high = model.interval(problem.table[used], kind="confidence")
    errors = (high - low)[:, 1] / 2 / stdtrit(model.summary().df, 0.975)
    assert_allclose(errors, np.linalg.norm(Z @ scores.T, axis=1), rtol=1e-6)


def test_singular_values(problem):
    used, intercept = problem.used, problem.shape["intercept"]
    X, w = problem.matrix[used, intercept:], problem.weights[used]
    found = problem.run(fastlr.fit).singular_values
    if problem.shape["degree"] > 1:
        assert found is None
    else:
        centred = (X - intercept * np.average(X, 0, w)) * np.sqrt(w)[:, None]
        assert_allclose(found, np.linalg.svd(centred, compute_uv=False), rtol=1e-9)


@pytest.mark.parametrize("ridge", [0, 2])
def test_groups_and_windows(problem, ridge):
    groups = problem.labels % 3
    fits = problem.run(fastlr.fit_groups, groups, ridge=ridge)
    assert_allclose(fits.theta, [problem.theta(groups == g, ridge) for g in range(3)], atol=1e-9)
    fits = problem.run(fastlr.fit_rolling, ROWS - 5, ridge=ridge)
    assert_allclose(fits.theta[-1], problem.theta(np.arange(ROWS) >= 5, ridge), atol=1e-8)


def test_folds(problem):
    folds, squares = problem.labels % 3, 0
    for fold in range(3):
        held = problem.used & (folds == fold)
        misses = problem.y[held] - problem.matrix[held] @ problem.theta(folds != fold, 2)
        squares += problem.weights[held] @ misses**2
    found = problem.run(fastlr.ridge_cv, [2], cv=folds).target_errors[0]
    assert_allclose(found, squares / problem.weights[problem.used].sum(), rtol=1e-9)


def test_leave_one_out(problem):
    search = problem.run(fastlr.ridge_cv, [0, 2], cv="loo", keep_residuals=True)
    for row in np.flatnonzero(problem.used)[[0, 400, -1]]:
        for ridge, residuals in zip(search.ridges, search.residuals, strict=True):
            theta = problem.theta(np.arange(ROWS) != row, ridge)
            assert_allclose(residuals[row], problem.y[row] - problem.matrix[row] @ theta, atol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("way", ["batches", "folds", "groups"])
def test_rows_that_all_have_one_of_many_levels(intercept, degree, way):
    i = np.arange(200)
    table = pd.DataFrame({"x": np.sin(i), "level": np.where(i < 100, i % LEVELS, 5)})
    y = np.sin(i) + np.sin(i * i) + table["level"].to_numpy()
    levels = {"level": list(range(LEVELS))}
    options = {"intercept": intercept, "degree": degree, "categories": levels}
    if way == "groups":
        found = fastlr.fit_groups(table, y, i // 100, ridge=1, **options).coef[1]
        terms = np.c_[np.sin(i), np.eye(LEVELS)[table["level"], intercept:], np.sin(i) ** 2]
        terms = terms[100:, : len(found)]
        expected = fastlr.fit(terms, y[100:], intercept=intercept, ridge=1).coef
    else:
        batches = [(table[:100], y[:100]), (table[100:], y[100:])]
        if way == "batches":
            found = fastlr.fit_batches(batches, ridge=1, **options).coef
        else:
            found = fastlr.ridge_cv(table, y, [1], cv=2, **options).fit.coef
        expected = fastlr.fit(table, y, ridge=1, **options).coef
    assert_allclose(found, expected, atol=1e-9)
