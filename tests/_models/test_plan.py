"""Whichever route the plan takes, the fit and its statistics are the same."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_accurate, exact_fit, planted
from scipy import sparse

import fastlr

pytestmark = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")


@pytest.mark.parametrize("targets", [1, 40])
@pytest.mark.parametrize("offset", [3, 30, 1e4, 1.7e9])
def test_wide_sparse_rows_with_a_full_column_at_an_offset(offset, targets):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((8, 300)) * (rng.random((8, 300)) < 0.03)
    X[:, 0] = offset + rng.standard_normal(8)
    Y = rng.standard_normal((8, targets))
    fit = fastlr.fit(sparse.csr_array(X), Y)
    assert_accurate(fit, exact_fit(X, Y))
    assert_allclose(fit.predict(X), Y, rtol=0, atol=1e-11)


def sparse_block(rng, rows, columns, density):
    return sparse.csr_array(rng.random((rows, columns)) * (rng.random((rows, columns)) < density))


DESIGNS = {
    "tall": lambda rng: [sparse_block(rng, 1500, 1200, 0.004)],
    "ones": lambda rng: [np.ones((1500, 1)), sparse_block(rng, 1500, 1200, 0.004)],
    "indicators": lambda rng: [
        np.eye(3)[np.arange(1500) % 3],
        sparse_block(rng, 1500, 1200, 0.004),
    ],
    "wide": lambda rng: [sparse_block(rng, 1300, 3000, 0.005)],
    "wide with empty rows": lambda rng: [sparse_block(rng, 1300, 3000, 0.001)],
}


@pytest.mark.parametrize("name", DESIGNS)
def test_a_sparse_ridge_without_an_intercept_has_one_r2(name):
    rng = np.random.default_rng(0)
    X = sparse.hstack(DESIGNS[name](rng), format="csr")
    y = 100 + rng.standard_normal(X.shape[0])
    iterated, direct = (
        fastlr.fit(X, y, ridge=3.0, intercept=False, solver=solver) for solver in ("auto", "normal")
    )
    assert iterated.method == "gd"
    assert_allclose(iterated.r2, direct.r2, rtol=1e-8)


@pytest.mark.parametrize("cv", ["loo", 5])
def test_the_fit_of_a_search_has_the_rss_of_a_plain_one(cv):
    X, _ = planted(60, 8, cond=1e7)
    weakest = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, -1]
    y = weakest + 1e-9 * np.sin(np.arange(60.0) ** 2)
    assert_accurate(fastlr.ridge_cv(X, y, [0.0], cv=cv).fit, exact_fit(X, y))


def test_leave_one_out_of_a_light_row_among_few():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6, 6)) * np.geomspace(1, 1e-5, 6) @ rng.standard_normal((6, 20))
    y, weights = X @ rng.standard_normal(20), np.r_[1e-7, np.ones(5)]
    search = fastlr.ridge_cv(X, y, [0.0], cv="loo", weights=weights, keep_residuals=True)
    expected = y[0] - exact_fit(X[1:], y[1:], at=X[:1]).predictions[0]
    assert_allclose(search.residuals[0, 0], expected, rtol=1e-6)


def test_descent_finds_the_constant_of_indicators_beside_an_offset():
    rng = np.random.default_rng(0)
    X = np.c_[1e4 + rng.standard_normal(600), np.eye(200)[np.arange(600) % 200]]
    y = X[:, 0] + rng.standard_normal(600)
    iterated, direct = (fastlr.fit(X, y, intercept=False, solver=s) for s in ("gd", "normal"))
    assert_allclose(iterated.r2, direct.r2, rtol=1e-8)


def test_leave_one_out_with_columns_at_both_ends_of_float64():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 3))
    y = X @ [1, 2, 3] + rng.standard_normal(40)
    errors = [
        fastlr.ridge_cv(X * [u, 1, 1 / u], y, [u], cv="loo", weights=np.full(40, 1 / u)).errors
        for u in (1e100, 1e300)
    ]
    assert_allclose(*errors, rtol=1e-9)


@pytest.mark.parametrize("size", [3000, 31_000])
def test_descent_gives_each_target_its_own_ridge(size):
    rng = np.random.default_rng(0)
    places = rng.integers(size, size=(2, 5 * size))
    X = sparse.csr_array((rng.standard_normal(5 * size), tuple(places)), shape=(size, size))
    Y, ridges = rng.standard_normal((size, 3)), [3.0, 40.0, 3.0]
    fit = fastlr.fit(X, Y, ridge=ridges)
    assert fit.method == "gd"
    for t, ridge in enumerate(ridges):
        alone = fastlr.fit(X, Y[:, t], ridge=ridge)
        assert_allclose(fit.theta[:, t], alone.theta, rtol=0, atol=1e-12)
        assert_allclose(fit.rss[t], alone.rss, rtol=1e-10)
