"""`degree=` and `polynomial_features`."""

import math
import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_accurate, exact_fit, planted, waves

import fastlr

i, a, b, e = waves()
ill_conditioned = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")


def test_polynomial_features_by_hand():
    assert_array_equal(fastlr.polynomial_features([[2, 3]], 3), [[2, 3, 4, 6, 9, 8, 12, 18, 27]])
    assert_array_equal(fastlr.polynomial_features([2, -3], 2), [[2, 4], [-3, 9]])


@pytest.mark.parametrize(("n", "degree"), [(1, 1), (1, 9), (4, 1), (3, 4), (9, 2)])
def test_polynomial_features_are_in_scikit_learns_order(n, degree):
    preprocessing = pytest.importorskip("sklearn.preprocessing")
    X = np.asfortranarray(planted(301, n, offset=2)[0])
    expected = preprocessing.PolynomialFeatures(degree, include_bias=False).fit_transform(X)
    found = fastlr.polynomial_features(X, degree)
    assert_allclose(found, expected, rtol=1e-14)
    assert not np.shares_memory(found, X)


def test_powers_of_narrow_types_are_taken_in_float64():
    found = fastlr.polynomial_features(np.array([100], np.int8), 3)
    assert found.dtype == np.float64
    assert_array_equal(found, [[1e2, 1e4, 1e6]])


def test_terms_are_named():
    fit = fastlr.fit(*planted(50, 2), degree=3)
    squares, cubes = ("x0^2", "x0*x1", "x1^2"), ("x0^3", "x0^2*x1", "x0*x1^2", "x1^3")
    assert fit.names == ("x0", "x1", *squares, *cubes)


@ill_conditioned
@given(
    m=st.integers(40, 400),
    shape=st.sampled_from([(1, 2), (1, 3), (1, 5), (2, 2), (2, 3), (3, 2)]),
    offset=st.sampled_from([0, 1, 10]),
    dtype=st.sampled_from(["f4", "f8"]),
    intercept=st.booleans(),
    ridge=st.sampled_from([0, 0, 1e-4, 5]),
    weighted=st.booleans(),
)
def test_agrees_with_exact_powers(isa, m, shape, offset, dtype, intercept, ridge, weighted):
    n, degree = shape
    X, y = planted(m, n, offset=offset, units=1, seed=m)
    X, y = X.astype(dtype), np.sin(y)
    options = {"degree": degree, "intercept": intercept, "ridge": ridge}
    options["weights"] = np.linspace(0, 2, m) if weighted else None
    fit, exact = fastlr.fit(X, y, **options), exact_fit(X, y, at=X[:9], **options)
    assert_accurate(fit, exact)
    assert_allclose(fit.predict(X[:9]), exact.predictions, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("m", [40, 3000])
def test_degree_seven_in_calendar_years(isa, m):
    years, new = np.linspace(1990, 2025, m), np.linspace(1989, 2026, 11)
    y = np.sin(years / 5) + waves(m)[3]
    fit, exact = fastlr.fit(years, y, degree=7), exact_fit(years, y, degree=7, at=new)
    assert fit.rank == 7
    assert_accurate(fit, exact)
    assert_allclose(fit.predict(new), exact.predictions, rtol=0, atol=1e-11)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(new), fit.predict(new))
    assert fit.score(years, y) == pytest.approx(exact.r2, rel=1e-10)


@pytest.mark.parametrize("scale", [1e-70, 1e70])
def test_powers_whose_squares_leave_the_range(scale):
    x, y = scale * (a + 3), np.exp(a) + e
    assert_accurate(fastlr.fit(x, y, degree=4), exact_fit(x, y, degree=4))


def test_hundreds_of_terms(threads):
    rng = np.random.default_rng(0)
    X = rng.integers(-8, 9, (1500, 25)) / 4
    terms = fastlr.polynomial_features(X, 2)
    coef = rng.integers(-3, 4, terms.shape[1])
    fit = fastlr.fit(X, terms @ coef + 2, degree=2)
    assert_allclose(fit.theta, np.r_[2, coef], rtol=0, atol=1e-11)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("X", "degree"),
    [
        (i % 2, 3),
        (i % 3 + 5, 4),
        (np.c_[a, i % 2], 2),
        (np.c_[a + 2, 0 * a + 3], 2),
        (np.c_[a, b][:4] + 2, 3),
    ],
    ids=["two values", "three values", "a flag", "a constant", "few rows"],
)
def test_the_least_norm_is_that_of_the_reported_coefficients(X, degree, intercept):
    y = (a + i % 3 + e)[: len(X)]
    with pytest.warns(fastlr.RankWarning):
        fit = fastlr.fit(X, y, degree=degree, intercept=intercept)
    exact = exact_fit(X, y, degree=degree, intercept=intercept)
    assert fit.rank == exact.rank
    assert_accurate(fit, exact)


@pytest.mark.parametrize("ridge", [0, 0.5])
@ill_conditioned
def test_many_more_terms_than_rows(ridge):
    rng = np.random.default_rng(0)
    X, y = rng.normal(2, 1, (8, 25)), rng.standard_normal(8)
    fit = fastlr.fit(X, y, degree=2, ridge=ridge)
    exact = exact_fit(X, y, degree=2, ridge=ridge)
    assert_allclose(fit.coef, exact.coef, rtol=0, atol=1e-12)


def test_missing_values_and_several_targets():
    X, Y = np.c_[a + 5, np.cos(3 * i)], np.c_[a * b + e, a**2 - e]
    exact = exact_fit(X[1:], Y[1:], degree=2)
    X[0, 1] = np.nan
    with pytest.raises(ValueError, match=r"row 0, column 1\b"):
        fastlr.fit(X, Y, degree=2)
    fit = fastlr.fit(X, Y, degree=2, missing="drop")
    assert_accurate(fit, exact)
    assert_array_equal(np.isnan(fit.predict(X)), np.c_[i == 0, i == 0])


def test_predict_takes_raw_features_only():
    X = np.c_[a, np.cos(3 * i)]
    fit = fastlr.fit(X, a * b + e, degree=2)
    assert_allclose(fit.predict(X[7]), fit.predict(X)[7:8], rtol=1e-13)
    with pytest.raises(ValueError, match=r"\b5\b"):
        fit.predict(fastlr.polynomial_features(X, 2))


@pytest.mark.parametrize(("n", "degree"), [(50, 10), (1, 10**12), (100, 8)])
def test_an_absurd_number_of_terms_is_refused(n, degree):
    X, count = np.ones((3, n)), math.comb(n + degree, n) - 1
    for call in [
        lambda: fastlr.fit(X, [1, 2, 3], degree=degree),
        lambda: fastlr.polynomial_features(X, degree),
    ]:
        with pytest.raises(ValueError, match="degree") as caught:
            call()
        message = str(caught.value).replace(",", "")
        assert str(degree) in message
        assert str(count) in message


@pytest.mark.parametrize("degree", [2.5, "2", None])
def test_a_degree_that_is_not_an_integer(degree):
    with pytest.raises(TypeError, match="degree"):
        fastlr.fit(a, b, degree=degree)


@pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("degree", [3, 5])
@pytest.mark.parametrize("kind", ["a flag beside a price", "proportional", "proportional and far"])
def test_dependent_terms_of_very_different_sizes(kind, degree, intercept):
    rng = np.random.default_rng(0)
    price = rng.integers(*((199_900, 200_100) if "far" in kind else (10**5, 10**6)), 80)
    X = np.c_[rng.integers(2, size=80) if "flag" in kind else 2 * price, price]
    y, options = rng.standard_normal(80), {"degree": degree, "intercept": intercept}
    fit, exact = fastlr.fit(X, y, **options), exact_fit(X, y, **options)
    assert_accurate(fit, exact)
    assert_allclose(((fit.predict(X) - y) ** 2).sum(), exact.rss, rtol=1e-9)


def test_a_ridge_does_not_hide_that_uncentred_powers_were_lost():
    X = 1e4 + np.random.default_rng(0).normal(size=(60, 2))
    y, options = np.sin(X[:, 0]) + X[:, 1] - 1e4, {"degree": 5, "intercept": False, "ridge": 1e-6}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fastlr.fit(X, y, **options)
    assert caught or model.rss == pytest.approx(exact_fit(X, y, **options).rss, rel=1e-6)
