"""More features than rows."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import assert_accurate, correct_digits, exact_fit, planted

import fastlr

pytestmark = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")

# The solver changes from the n×n system to the m×m one between these.
WIDTHS = [30, 450]


def draw(m, n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((m, n)), rng.standard_normal(m)


def test_four_houses_with_five_unknowns():
    X = [[2104, 5, 1, 45], [1416, 3, 2, 40], [1534, 3, 2, 30], [852, 2, 1, 36]]
    with pytest.warns(fastlr.RankWarning, match="rows"):
        fit = fastlr.fit(X, [460, 232, 315, 178])
    theta = [225.4816274, 0.2124258031, 22.72775806, -65.36240894, -5.793375523]
    assert_allclose(fit.theta, theta, rtol=1e-9)
    assert fit.rank == 3


@pytest.mark.parametrize("n", WIDTHS)
@pytest.mark.parametrize("intercept", [True, False])
def test_the_fit_interpolates_and_one_warning_blames_the_rows(n, intercept):
    X, y = draw(9, n)
    with pytest.warns(fastlr.RankWarning, match="rows") as caught:
        fit = fastlr.fit(X, y, intercept=intercept)
    assert len(caught) == 1
    assert (fit.rank, fit.method, fit.n_rows) == (9 - intercept, "pinv", 9)
    assert not fit.dependencies
    assert_allclose(fit.predict(X), y, rtol=0, atol=1e-12)


def test_widths_either_side_of_the_change_of_system():
    for n in [5, 6, 7, *range(120, 300, 17)]:
        X, y = draw(6, n)
        assert_accurate(fastlr.fit(X + 100, y), exact_fit(X + 100, y))


@given(
    m=st.integers(2, 10),
    n=st.integers(11, 60) | st.integers(250, 400),
    offset=st.sampled_from([0, 1e6]),
    units=st.sampled_from([0, 3]),
    intercept=st.booleans(),
    ridge=st.sampled_from([0, 1e-6, 2.5]),
    weighted=st.booleans(),
    targets=st.sampled_from([(), (2,)]),
)
def test_options_in_any_combination(isa, m, n, offset, units, intercept, ridge, weighted, targets):
    rng = np.random.default_rng(m * n)
    X = (rng.standard_normal((m, n)) + offset) * 10 ** rng.uniform(-units, units, n)
    y = rng.standard_normal((m, *targets))
    options = {"intercept": intercept, "ridge": ridge}
    options["weights"] = rng.uniform(0.1, 10, m) if weighted else None
    fit, exact = fastlr.fit(X, y, **options), exact_fit(X, y, **options)
    assert correct_digits(fit.coef, exact) >= 12
    assert fit.rank == exact.rank


@pytest.mark.parametrize("n", WIDTHS)
@pytest.mark.parametrize("cond", [10, 100, 1e3, 1e5, 1e7, 1e9])
def test_nearly_dependent_rows(n, cond):
    X, y = planted(n, 7, cond=cond)[0].T, np.arange(7.0)
    exact = exact_fit(X, y, intercept=False)
    assert correct_digits(fastlr.fit(X, y, intercept=False).coef, exact) >= 12


@pytest.mark.parametrize("n", WIDTHS)
def test_repeated_rows_that_disagree(n):
    X, y = draw(8, n)
    X[5], X[7] = X[0], X[0]
    weights = np.arange(1.0, 9)
    fit = fastlr.fit(X, y, weights=weights)
    assert fit.rank == 5
    assert_accurate(fit, exact_fit(X, y, weights=weights))


@pytest.mark.parametrize("n", WIDTHS)
def test_absent_and_dropped_rows(n):
    X, y = draw(10, n)
    weights = np.r_[0, np.arange(1.0, 10)]
    X[0, 3], X[1, -1], y[2] = np.inf, np.nan, np.nan
    fit = fastlr.fit(X, y, weights=weights, missing="drop", ridge=0.5)
    assert (fit.n_rows, fit.n_dropped) == (7, 2)
    assert_accurate(fit, exact_fit(X[3:], y[3:], weights=weights[3:], ridge=0.5))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n", WIDTHS)
def test_ridge_gives_no_warning(n):
    X, y = draw(8, n)
    assert_accurate(fastlr.fit(X, y, ridge=3), exact_fit(X, y, ridge=3))


@pytest.mark.parametrize("n", WIDTHS)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_squares_that_leave_the_range(n, scale):
    X, y = draw(6, n)
    assert correct_digits(fastlr.fit(X * scale, y).coef, exact_fit(X * scale, y)) >= 12


@pytest.mark.parametrize("n", WIDTHS)
@pytest.mark.parametrize("factor", [1e3, 1e6, 1e9, 1e11, 1e13, 1e16, 1e30])
def test_a_column_that_dwarfs_the_rest_is_solved_or_named(n, factor):
    X, y = draw(8, n)
    X[:, 17] *= factor
    try:
        outcome = fastlr.fit(X, y)
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert n > 200
        assert factor > 1e12
        assert re.search(r"\bx?17\b", outcome)
    else:
        assert outcome.rank == 7
        assert correct_digits(outcome.coef, exact_fit(X, y)) >= 12


@pytest.mark.parametrize("order", "CF")
def test_every_row_count_around_the_tile_edges(isa, order):
    X, y = draw(52, 403)
    X = X.astype(np.float32, order=order)
    for m in range(1, 53):
        expected = np.linalg.lstsq(X[:m].astype(float), y[:m], rcond=None)[0]
        assert_allclose(fastlr.fit(X[:m], y[:m], intercept=False).coef, expected, atol=1e-13)


def test_a_hundred_thousand_features():
    rng = np.random.default_rng(0)
    X, y = rng.integers(-9, 10, (200, 100_000), np.int8), rng.standard_normal(200)
    fit = fastlr.fit(X, y)
    assert fit.rank == 199
    assert_allclose(fit.predict(X), y, rtol=0, atol=1e-11)
    # The least norm is one and the same combination of the centred rows in every column.
    sample = X[:, ::100] - X[:, ::100].mean(axis=0)
    combination = np.linalg.lstsq(sample.T, fit.coef[::100], rcond=1e-10)[0]
    assert_allclose(combination @ sample, fit.coef[::100], rtol=0, atol=1e-16)


@pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 10), ("f4", 2000), ("f8", 1e12)])
@pytest.mark.parametrize("ridge", [0.0, 1.0])
@pytest.mark.parametrize("copies", [1, 8])
def test_coarse_columns_keep_every_member_of_an_exact_dependency(dtype, offset, ridge, copies):
    rng = np.random.default_rng(0)
    X = np.tile(rng.standard_normal((20, 60)) + offset, (copies, 1)).astype(dtype)
    y = rng.standard_normal(len(X))
    assert_accurate(fastlr.fit(X, y, ridge=ridge), exact_fit(X, y, ridge=ridge))
