"""`fit`, `solve` and descent give one answer by any route, or an error."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import correct_digits, exact_fit, planted, waves
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsqr

import fastlr
from fastlr import ConvergenceError, RankWarning
from fastlr.sklearn import LinearRegression

i, a, b, e = waves()
quiet = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
DESCENTS = {
    "gd": lambda X, y, **options: fastlr.fit(X, y, solver="gd", **options),
    "descent": fastlr.gradient_descent,
}


@st.composite
def problems(draw):
    """Tall or wide, of full rank or not, at any offset and in any units."""
    n = draw(st.sampled_from([2, 4, 9]))
    X, y = planted(
        40,
        n,
        cond=draw(st.sampled_from([1, 30, 1e3])),
        rank=draw(st.none() | st.integers(1, n - 1)),
        offset=draw(st.sampled_from([0, 10])),
        units=draw(st.sampled_from([0, 1, 4])),
        seed=draw(st.integers(0, 2**32)),
    )
    m = draw(st.sampled_from([40, 40, n // 2 + 1]))
    weights = draw(st.sampled_from([None, 1 + np.arange(m) % 3 / 2]))
    return X[:m], y[:m], {"weights": weights, "ridge": draw(st.sampled_from([0, 0, 1e-3, 1]))}


@given(problem=problems(), hold=st.sampled_from([np.asarray, sparse.csr_array, sparse.csc_array]))
def test_solve_has_twelve_digits_of_the_least_norm_and_no_warning(problem, hold):
    X, y, options = problem
    exact = exact_fit(X, y, intercept=False, **options)
    assert correct_digits(fastlr.solve(hold(X), y, **options), exact) >= 12


@pytest.mark.parametrize("targets", [(), (2,)])
def test_solve_takes_a_stack(targets):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4, 7, 3)), rng.normal(size=(4, 7, *targets))
    X[1, :, 2], weights = X[1, :, 0], rng.uniform(1, 2, (4, 7))
    found = fastlr.solve(X, y, weights=weights)
    assert found.shape == (4, 3, *targets)
    for g in range(4):
        exact = exact_fit(X[g], y[g], weights=weights[g], intercept=False)
        assert correct_digits(found[g], exact) >= 12


@pytest.mark.parametrize("stacked", [False, True])
def test_solve_names_a_column_that_swamps_the_rest(stacked):
    X = np.random.default_rng(0).normal(size=(10, 2600))
    X[:, 3] *= 1e20
    with pytest.raises(ValueError, match=r"'x3'.*would drown out"):
        fastlr.solve(*((X[None], e[None, :10]) if stacked else (X, e[:10])))


@quiet
@given(problem=problems(), intercept=st.booleans(), as_sparse=st.booleans())
def test_iteration_has_seven_digits_of_the_least_norm(problem, intercept, as_sparse):
    X, y, options = problem
    options["intercept"] = intercept
    with suppress(ConvergenceError):
        model = fastlr.fit(sparse.csr_array(X) if as_sparse else X, y, solver="gd", **options)
        assert correct_digits(model.coef, exact_fit(X, y, **options)) >= 7


def test_iteration_warns_of_dependent_columns_and_has_no_factor():
    with pytest.warns(RankWarning, match="least norm"):
        model = fastlr.fit(np.c_[a, 2 * a], 5 * a, solver="gd")
    assert_allclose(model.coef, [1, 2], rtol=1e-9)
    assert model.rank is model.cond is model.gram_root is model.singular_values is None


@quiet
@pytest.mark.parametrize("way", DESCENTS)
@pytest.mark.parametrize("gap", [1e-6, 1e-8, 1e-12, 1e-14])
@pytest.mark.parametrize("noisy", [False, True])
def test_nearly_equal_columns_are_right_or_refused(way, gap, noisy):
    X = np.c_[a, a + gap * b]
    y = a + e if noisy else X @ [1, 3]
    with suppress(ConvergenceError):
        assert correct_digits(DESCENTS[way](X, y).coef, exact_fit(X, y)) >= 7


@pytest.mark.parametrize("way", DESCENTS)
@pytest.mark.parametrize("degree", [3, 5, 7, 9])
def test_a_ridge_on_powers_of_calendar_years_is_right_or_refused(way, degree):
    year = np.arange(1990.0, 2025)
    y, options = np.sin(year / 5), {"degree": degree, "ridge": 1}
    with suppress(ConvergenceError):
        model = DESCENTS[way](year, y, **options)
        assert correct_digits(model.coef, exact_fit(year, y, **options)) >= 7


def test_auto_falls_back_on_the_normal_equation(monkeypatch):
    monkeypatch.setattr("fastlr._models.least_squares._iterates", lambda design, spec: True)
    year = np.arange(1990.0, 2025)
    y, options = np.sin(year / 5), {"degree": 9, "ridge": 1}
    assert correct_digits(fastlr.fit(year, y, **options).coef, exact_fit(year, y, **options)) >= 7


def test_word_counts_past_the_size_of_the_normal_equation():
    rng, m, n = np.random.default_rng(0), 10_001, 40_000
    chances = 1 / np.arange(1, n + 1)
    words = rng.choice(n, 20 * m, p=chances / chances.sum())
    X = sparse.csr_array((np.ones(20 * m), (np.arange(20 * m) // 20, words)), shape=(m, n))
    y, means = X @ rng.normal(size=n), X.mean(axis=0)
    centred = LinearOperator(
        X.shape, lambda v: X @ v - means @ v, lambda u: X.T @ u - means * u.sum()
    )
    least = lsqr(centred, y - y.mean(), atol=1e-14, btol=1e-14, iter_lim=20_000)[0]
    with pytest.warns(RankWarning, match="least norm"):
        assert_allclose(fastlr.fit(X, y).coef, least, atol=1e-7)
    assert_allclose(LinearRegression().fit(X, y).coef_, least, atol=1e-7)


def test_a_feature_that_is_constant_within_each_of_many_levels():
    rng, levels = np.random.default_rng(0), 10_500
    codes, feature = np.arange(3 * levels) % levels, rng.normal(size=levels)
    y = rng.normal(size=levels)[codes] + rng.normal(size=len(codes))
    indicators = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    with pytest.warns(RankWarning, match="least norm"):
        model = fastlr.fit(sparse.hstack([indicators, feature[codes, None]], format="csr"), y)
    centred, means = feature - feature.mean(), np.bincount(codes, y) / 3
    assert_allclose(model.coef[-1], centred @ means / (1 + centred @ centred), rtol=1e-7)


@quiet
def test_nearly_equal_columns_among_very_many(monkeypatch):
    # A route that cannot be checked against the normal equation, at a size where that is quick.
    monkeypatch.setattr("fastlr._models.least_squares._iterates", lambda design, spec: True)
    rng, m, n = np.random.default_rng(0), 3000, 1001
    cells = np.arange(4 * m) // 4, rng.permutation(4 * m) % n
    first, gap = rng.normal(size=(2, m))
    blocks = sparse.csr_array((rng.normal(size=4 * m), cells)), np.c_[first, first + 1e-8 * gap]
    X = sparse.hstack(blocks, format="csr")
    with suppress(ConvergenceError):
        assert_allclose(fastlr.fit(X, X @ np.r_[np.ones(n), 1, 3]).coef[-2:], [1, 3], rtol=1e-6)
