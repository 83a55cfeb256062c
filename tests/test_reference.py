"""The references are checked too, against NumPy and by hand."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_accurate, condition_number, correct_digits, exact_fit, planted, solved


@pytest.mark.parametrize("shape", [(30, 4), (5, 9)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0.0, 0.3])
def test_exact_fit_agrees_with_numpy(shape, intercept, ridge):
    rng = np.random.default_rng(0)
    m, n = shape
    X, Y, w = rng.normal(1, 2, shape), rng.normal(3, 1, (m, 2)), rng.uniform(0.5, 2, m)
    X[:, -1], X[-1] = 2 * X[:, 0], np.r_[X[0, :-1], 2 * X[0, 0]]
    x_mean, y_mean = intercept * w @ X / w.sum(), intercept * w @ Y / w.sum()
    A, B = np.sqrt(w)[:, None] * (X - x_mean), np.sqrt(w)[:, None] * (Y - y_mean)
    stacked = np.r_[A, np.sqrt(ridge) * np.eye(n)], np.r_[B, np.zeros((n, 2))]
    coef = np.linalg.lstsq(*stacked, rcond=1e-10)[0]

    exact = exact_fit(X, Y, weights=w, intercept=intercept, ridge=ridge, at=X[:2])

    assert_allclose(exact.coef, coef, atol=1e-13)
    assert_allclose(exact.intercept, y_mean - x_mean @ coef, atol=1e-13)
    assert_allclose(exact.predictions, (X[:2] - x_mean) @ coef + y_mean)
    assert_allclose(exact.rss, ((A @ coef - B) ** 2).sum(axis=0))
    assert_allclose(exact.r2, 1 - exact.rss / (B**2).sum(axis=0))
    assert_allclose(exact.scales, np.sqrt((A**2).sum(axis=0) / w.sum()))
    assert_allclose(exact.y_scale, np.sqrt((B**2).sum(axis=0) / w.sum()))
    assert_allclose(exact.y_squares, w @ Y**2)
    assert exact.rank == np.linalg.matrix_rank(A, 1e-10)


def test_exact_fit_recovers_a_polynomial_in_fractions():
    x = np.array([Fraction(i, 3) for i in range(6)])
    exact = exact_fit(x, 7 - 2 * x + x**3 / 4, degree=3)
    assert_array_equal(exact.coef, [-2, 0, 0.25])
    assert (exact.intercept, exact.rss) == (7, 0)


def test_correct_digits_weighs_errors_by_the_scale_of_their_column():
    X = np.array([[1.0, 1e6], [1, -1e6], [-1, 1e6], [-1, -1e6]])
    exact = exact_fit(X, X[:, 0])
    assert correct_digits(np.array([1, 1e-11]), exact) == pytest.approx(5)
    assert correct_digits(np.array([1 + 1e-7, 0]), exact) == pytest.approx(7)


@pytest.mark.parametrize("field", ["coef", "intercept", "rss"])
@pytest.mark.parametrize("factor", [1 + 1e-8, np.nan])
def test_assert_accurate_notices_an_error(field, factor):
    exact = exact_fit(*planted(20, 3))
    wrong = SimpleNamespace(**vars(exact) | {field: getattr(exact, field) * factor})
    with pytest.raises(AssertionError):
        assert_accurate(wrong, exact)


@pytest.mark.parametrize("n", [2, 3, 10])
@pytest.mark.parametrize("cond", [1, 1e3, 1e9])
def test_planted_condition_number(n, cond):
    X, _ = planted(50, n, cond=cond, offset=100, units=6)
    assert cond / 3 < condition_number(X) < cond * 3


@pytest.mark.parametrize("rank", [1, 3, 6])
def test_planted_rank_is_exact(rank):
    assert exact_fit(*planted(30, 7, rank=rank, cond=1e3, offset=1e4, units=5)).rank == rank


def test_solved_problems_have_the_stated_solution():
    X, y, stated = solved(60, 8, cond=1e9)
    exact = exact_fit(X, y)
    assert_array_equal(stated.coef, exact.coef)
    assert_accurate(stated, exact, digits=16)
