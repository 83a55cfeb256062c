"""Weights, ridge, several targets and missing values, alone and together."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_accurate, correct_digits, exact_fit, planted, waves

import fastlr

i, a, b, e = waves()
ill_conditioned = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
each_precision = pytest.mark.parametrize("cond", [1, 1e3, 1e8])


def test_rows_of_weight_zero_are_not_counted():
    fit = fastlr.fit(a, 2 * a + e, weights=1.0 * (i < 100))
    assert_allclose(fit.coef, [2.000165163], rtol=1e-9)
    assert (fit.n_rows, fit.n_dropped) == (100, 0)


@ill_conditioned
@each_precision
@pytest.mark.parametrize("junk", [np.nan, np.inf, 1e300])
def test_a_row_of_weight_zero_is_absent_whatever_it_holds(isa, cond, junk):
    X, y = planted(900, 3, cond=cond, offset=1e3)
    present = (np.arange(900) > 300) & (np.arange(900) % 7 > 0)
    X[~present], y[~present] = junk, junk
    assert_accurate(fastlr.fit(X, y, weights=present), exact_fit(X[present], y[present]))


def test_whole_weights_repeat_rows():
    X, y = planted(200, 3, offset=5)
    counts = np.arange(200) % 4
    fit, exact = fastlr.fit(X, y, weights=counts), exact_fit(X.repeat(counts, 0), y.repeat(counts))
    assert_accurate(fit, exact)
    assert fit.r2 == pytest.approx(exact.r2, rel=1e-10)


@pytest.mark.parametrize("scale", [1e-300, 1e-20, 1e20, 1e300])
def test_the_scale_of_the_weights_changes_rss_alone(scale):
    X, y = planted(300, 3, offset=5, units=12)
    weights = scale * np.linspace(1, 3, 300)
    assert_accurate(fastlr.fit(X, y, weights=weights), exact_fit(X, y, weights=weights))


@pytest.mark.parametrize("heavy", [slice(0, 1), slice(777, 778), slice(990, None)], ids=str)
@pytest.mark.parametrize("weight", [1e6, 1e14])
def test_a_few_rows_far_from_the_rest_carry_nearly_all_the_weight(heavy, weight):
    X, y = planted(1000, 2)
    weights = np.ones(1000)
    weights[heavy] = weight
    X[heavy] += 1e3
    assert_accurate(fastlr.fit(X, y, weights=weights), exact_fit(X, y, weights=weights))


def test_a_column_that_varies_only_in_absent_rows_is_constant():
    with pytest.warns(fastlr.RankWarning, match="x1"):
        fit = fastlr.fit(np.c_[a, np.where(i < 100, 0.1, b)], 2 * a + e, weights=i < 100)
    assert_allclose(fit.coef, [2.000165163, 0], rtol=1e-9, atol=1e-15)


def test_ridge_leaves_the_intercept_alone():
    fit = fastlr.fit(np.c_[a + 10, b], 2 * a + 3 * b + 1000 + e, ridge=1)
    assert_allclose(fit.coef, [1.980101236, 2.969514766], rtol=1e-9)


@pytest.mark.parametrize("ridge", [1e-18, 1e-12, 1e-6, 1, 1e6, 1e30])
@pytest.mark.parametrize(
    "design", [{"cond": 1}, {"cond": 1e3}, {"cond": 1e8}, {"rank": 3}], ids=str
)
def test_ridge_of_any_strength_is_accurate_and_silent(isa, design, ridge):
    X, y = planted(300, 5, offset=100, units=2, **design)
    fit, exact = fastlr.fit(X, y, ridge=ridge), exact_fit(X, y, ridge=ridge)
    assert_accurate(fit, exact)
    assert fit.rank == exact.rank


def test_cond_is_taken_before_the_ridge():
    X, y = planted(300, 4, cond=1e5)
    assert fastlr.fit(X, y, ridge=100).cond == pytest.approx(fastlr.fit(X, y).cond, rel=0.5)


@pytest.mark.parametrize("k", [1, 2, 3, 9, 30])
def test_several_targets(isa, k):
    X, _ = planted(150, 3, offset=2)
    Y = np.random.default_rng(0).standard_normal((150, k)) + X[:, :1]
    fit, exact = fastlr.fit(X, Y), exact_fit(X, Y, at=X[:5])
    assert_accurate(fit, exact)
    assert np.shape(fit.intercept) == np.shape(fit.rss) == np.shape(fit.r2) == (k,)
    assert_array_equal(fit.theta, np.vstack([fit.intercept, fit.coef]))
    assert_allclose(fit.r2, exact.r2, rtol=1e-9)
    assert_allclose(fit.predict(X[:5]), exact.predictions, rtol=0, atol=1e-11)


@ill_conditioned
@each_precision
def test_each_target_gets_the_precision_it_needs(cond):
    X, y = planted(500, 3, cond=cond, offset=10)
    Y = np.c_[1e100 * y, X @ [1, 2, 3], 1e-100 * y, 1e12 + y]
    assert_accurate(fastlr.fit(X, Y), exact_fit(X, Y))


def test_a_masked_value_is_missing():
    y = np.ma.masked_equal(np.where(i == 5, -999, 2 * a + e), -999)
    with pytest.raises(ValueError, match=r"missing.*row 5\b"):
        fastlr.fit(a, y)
    fit = fastlr.fit(a, y, missing="drop")
    assert_allclose(fit.coef, [2.000070723], rtol=1e-9)
    assert (fit.n_rows, fit.n_dropped) == (199, 1)
    assert y.data[5] == -999


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8"])
@pytest.mark.parametrize("order", "CF")
def test_masks_on_features_and_weights(dtype, order):
    X = np.ma.array((1000 * np.c_[a, b]).astype(dtype, order=order))
    weights = np.ma.array(1 + i)
    X[3, 1] = weights[0] = np.ma.masked
    with pytest.raises(ValueError, match=r"missing.*row 3, column 1\b"):
        fastlr.fit(X, a + e)
    fit = fastlr.fit(X, a + e, weights=weights, missing="drop")
    assert fit.n_dropped == 2
    assert_accurate(fit, exact_fit(X.data, a + e, weights=weights.filled(0) * (i != 3)))
    assert_array_equal(np.isnan(fit.predict(X)), i == 3)


def test_what_lies_under_a_mask_does_not_matter():
    X = np.ma.masked_invalid(np.where(i == 5, np.inf, a))
    assert_allclose(fastlr.fit(X, 2 * a + e, missing="drop").coef, [2.000070723], rtol=1e-9)


def test_dropping_still_refuses_infinity():
    X = np.c_[a, b]
    X[2, 0], X[5, 1] = np.nan, np.inf
    with pytest.raises(ValueError, match=r"infinit.*row 5, column 1\b"):
        fastlr.fit(X, e, missing="drop")


def test_dropping_every_row_is_an_error():
    with pytest.raises(ValueError, match="row"):
        fastlr.fit([1, np.nan], [np.nan, 2], missing="drop")


def test_a_fit_that_drops_rows_predicts_nan_for_them():
    X = np.c_[a, b]
    fit = fastlr.fit(X, a + e, missing="drop")
    X[[0, 77], [1, 0]] = np.nan
    assert_allclose(fit.predict(X), X @ fit.coef + fit.intercept, atol=1e-14, equal_nan=True)


def test_dropped_rows_are_counted_once_across_threads(threads):
    X, y = planted(60_000, 2, offset=1e4)
    X[:20_000:2], X[::5, 1], y[::3] = np.nan, np.nan, np.nan
    whole = ~np.isnan(X.sum(axis=1) + y)
    fit = fastlr.fit(X, y, missing="drop")
    assert (fit.n_rows, fit.n_dropped) == (whole.sum(), (~whole).sum())
    assert_accurate(fit, exact_fit(X[whole], y[whole]))


def test_weights_and_dropped_rows_with_many_columns():
    rng = np.random.default_rng(0)
    X, coef = rng.integers(-99, 100, (900, 330)) / 64, rng.integers(-9, 10, 330)
    y = X @ coef + 3
    X[np.arange(0, 900, 9), rng.integers(0, 330, 100)] = np.nan
    fit = fastlr.fit(X, y, weights=rng.uniform(1, 2, 900), missing="drop")
    assert fit.n_dropped == 100
    assert_allclose(fit.theta, np.r_[3, coef], rtol=0, atol=1e-11)


@ill_conditioned
@given(
    m=st.integers(30, 700),
    n=st.integers(2, 7),
    log_cond=st.floats(0, 6),
    dependent=st.booleans(),
    intercept=st.booleans(),
    ridge=st.sampled_from([0, 1e-8, 3]),
    weight_range=st.sampled_from([0, 1, 3]),
    k=st.integers(1, 3),
    holes=st.integers(0, 8),
)
def test_any_combination(isa, m, n, log_cond, dependent, intercept, ridge, weight_range, k, holes):
    rng = np.random.default_rng(m)
    X, y = planted(m, n, cond=10**log_cond, offset=20, units=2, seed=m)
    X = np.c_[X, -2 * X[:, 0]] if dependent else X
    Y = y[:, None] + rng.standard_normal((m, k)) * np.arange(k)
    table = np.c_[10 ** rng.uniform(-weight_range, weight_range, m), Y, X]
    table[rng.integers(m, size=holes), rng.integers(table.shape[1], size=holes)] = np.nan
    whole = table[~np.isnan(table).any(axis=1)]

    def solve(function, rows, **extra):
        options = {"weights": rows[:, 0], "intercept": intercept, "ridge": ridge}
        return function(rows[:, k + 1 :], rows[:, 1 : k + 1], **options, **extra)

    fit = solve(fastlr.fit, table, missing="drop")
    assert_accurate(fit, solve(exact_fit, whole))
    assert (fit.rank, fit.n_rows, fit.n_dropped) == (n, len(whole), m - len(whole))


def test_california_housing(reference_data):
    path = reference_data / "real" / "california_housing.csv"
    table = np.genfromtxt(path, delimiter=",", skip_header=1, usecols=range(9))
    X, y = table[:, :8], table[:, 8]
    with pytest.raises(ValueError, match=r"row 290, column 4\b.*\b207\b"):
        fastlr.fit(X, y)
    whole = ~np.isnan(X[:, 4])
    coef = fastlr.fit(X, y, missing="drop").coef
    assert correct_digits(coef, exact_fit(X[whole], y[whole])) >= 12


def test_the_weight_of_a_dropped_row_plays_no_part():
    _, a, b, e = waves(40)
    X, y, weights = np.c_[a, b], a + 2 * b + e, np.full(40, 1e-200)
    X[20, 0], weights[20] = np.nan, 1e200
    model = fastlr.fit(X, y, weights=weights, missing="drop")
    assert_accurate(model, exact_fit(X, y, weights=np.where(weights > 1, 0, weights)))
