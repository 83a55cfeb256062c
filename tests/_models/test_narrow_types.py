"""float16 and float32 data fits as the same values do in float64, and `rss` tells the truth."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import correct_digits, exact_fit, waves

import fastlr
import fastlr.dask
from fastlr.sklearn import LinearRegression, Ridge, RidgeCV

pytestmark = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")

i, a, b, e = waves()
TYPES = [np.float16, np.float32]


def in_batches(X, y, **options):
    parts = np.array_split(np.arange(len(y)), 3)
    return fastlr.fit_batches([(X[rows], y[rows]) for rows in parts], **options)


def on_dask(X, y, **options):
    with dask.config.set(scheduler="synchronous"):
        chunks = (len(y) // 2 + 1, -1)
        return fastlr.dask.fit(da.from_array(X, chunks), da.from_array(y), **options)


def searched(cv):
    return lambda X, y, ridge, **options: fastlr.ridge_cv(X, y, [ridge], cv=cv, **options).fit


DIRECT = {"fit": fastlr.fit, "stream": in_batches, "folds": searched(2), "loo": searched("loo")}
ITERATIVE = {
    "gd": lambda X, y, **options: fastlr.fit(X, y, solver="gd", **options),
    "descent": fastlr.gradient_descent,
}
MANY = {
    "group": lambda X, y, **options: fastlr.fit_groups(X, y, np.zeros(len(y)), **options),
    "window": lambda X, y, **options: fastlr.fit_rolling(X, y, None, min_rows=len(y), **options),
}
WAYS = DIRECT | ITERATIVE | MANY


@st.composite
def problems(draw, coarse=False):
    """X of a narrow type, y and options. Only if `coarse` may rounding swallow a direction."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype, n = draw(st.sampled_from(TYPES)), draw(st.sampled_from([1, 2, 5, 20, 60]))
    m = draw(st.sampled_from([n // 2 + 3] * coarse + [4 * n + 20, 10 * n + 100]))
    # The offset is given as the spacing of the type there, in standard deviations.
    spacing = draw(st.sampled_from([0, 0.001, 0.02, 0.1] + [0.5, 2] * coarse))
    offset = spacing / float(np.finfo(dtype).eps)
    shared = draw(st.sampled_from([0, 0.9] + [0.9999] * coarse))
    X = np.sqrt(1 - shared) * rng.normal(size=(m, n)) + np.sqrt(shared) * rng.normal(size=(m, 1))
    if coarse and draw(st.booleans()):
        X = np.c_[X, X.mean(axis=1)]
    X = (X + offset).astype(dtype)
    y = (X.astype(float) - offset) @ rng.normal(size=X.shape[1])
    y += draw(st.sampled_from([0, 0.1, 1])) * rng.normal(size=m)
    return X, y, {"ridge": draw(st.sampled_from([0, 1e-3, 1, 100]))}


def last_theta(model):
    return model.theta[-1] if isinstance(model, fastlr.Fits) else model.theta


def sum_of_squares(X, y, theta):
    """About the means, where nothing cancels, plus what the intercept misses them by."""
    X = X.astype(float)
    centred = y - y.mean() - (X - X.mean(axis=0)) @ theta[1:]
    return centred @ centred + len(y) * (y.mean() - X.mean(axis=0) @ theta[1:] - theta[0]) ** 2


@pytest.mark.parametrize("way", WAYS)
@given(problem=problems(coarse=True))
def test_rss_and_r2_are_those_of_the_coefficients(way, problem):
    X, y, options = problem
    try:
        model = WAYS[way](X, y, **options)
    except fastlr.ConvergenceError:
        return
    rss, total = sum_of_squares(X, y, last_theta(model)), len(y) * y.var()
    if total:
        assert_allclose(np.ravel(model.r2)[-1], 1 - rss / total, atol=1e-8)
    if way not in MANY:
        assert_allclose(model.rss, rss, rtol=1e-7, atol=1e-12 * total)


@pytest.mark.parametrize("way", WAYS)
@given(problem=problems())
def test_the_type_costs_no_more_than_a_column_of_noise_explains(way, problem):
    X, y, options = problem
    theta, best = last_theta(WAYS[way](X, y, **options)), fastlr.fit(X.astype(float), y, **options)
    penalty = options["ridge"] * (theta[1:] @ theta[1:] - best.coef @ best.coef)
    loss = sum_of_squares(X, y, theta) - best.rss + penalty
    variance = best.rss / (len(y) - X.shape[1] - 1)
    assert loss <= 10.83 * variance + 1e-9 * len(y) * y.var()  # chi-square's 99.9% point


@pytest.fixture(scope="module")
def embeddings():
    X = np.float16(200 + np.sin(np.outer(np.arange(1, 2001), np.arange(1, 301)) ** 2.0))
    return X, (np.float64(X) - 200) @ np.cos(np.arange(300))


@pytest.mark.parametrize("way", [*DIRECT, *ITERATIVE, "dask"])
def test_three_hundred_float16_columns_far_from_zero(embeddings, way):
    model = (WAYS | {"dask": on_dask})[way](*embeddings, ridge=1e-3)
    assert model.rank == (None if way in ITERATIVE else 300)
    assert_allclose([model.r2, model.score(*embeddings)], 1, atol=1e-9)


@pytest.mark.parametrize("estimator", [LinearRegression(), Ridge(1e-3), RidgeCV([1e-3])], ids=str)
def test_estimators_keep_float16_columns(embeddings, estimator):
    X, y = embeddings
    assert estimator.fit(X, y).score(X.astype(float), y) > 1 - 1e-6


@pytest.mark.parametrize("way", [*WAYS, "dask"])
def test_a_date_that_float32_holds_to_two_days(way):
    X = np.float32(20240101 + i % 7)[:, None]
    model = (WAYS | {"dask": on_dask})[way](X, i % 7, ridge=0)
    assert_allclose(last_theta(model)[1], 0.79996842, rtol=1e-8)


@pytest.mark.parametrize("solve", [fastlr.solve, lambda X, y: fastlr.lstsq(X, y)[0]])
def test_such_a_date_beside_the_users_own_ones(solve):
    X = np.float32(np.c_[np.ones(200), 20240101 + i % 7])
    assert_allclose(solve(X, i % 7)[1], 0.79996842, rtol=1e-8)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("way", ["fit", "stream"])
def test_celsius_beside_fahrenheit_is_one_column(dtype, way):
    celsius = 15 + 10 * a
    X = np.c_[celsius, 1.8 * celsius + 32].astype(dtype)
    assert WAYS[way](X, celsius + 100 * e).rank == 1


@pytest.mark.parametrize("way", ["fit", "stream"])
def test_a_running_total_beside_its_parts_adds_no_rank(way):
    rng = np.random.default_rng(0)
    parts = rng.uniform(0, 1, (2000, 50)).astype(np.float32)
    X = np.c_[parts, parts.cumsum(axis=1)[:, -1]]
    assert WAYS[way](X, parts @ rng.normal(size=50) + rng.normal(size=2000)).rank == 50


@pytest.mark.parametrize(("dtype", "offset"), [(np.float16, 100), (np.float32, 8e5)])
@pytest.mark.parametrize("way", ["fit", "stream"])
def test_fewer_rows_than_columns(dtype, offset, way):
    rng = np.random.default_rng(0)
    X = (offset + rng.normal(size=(125, 250))).astype(dtype)
    y = (X.astype(float) - offset) @ rng.normal(size=250)
    expected = fastlr.fit(X.astype(float), y, ridge=1, intercept=False).r2
    assert_allclose(WAYS[way](X, y, ridge=1, intercept=False).r2, expected, atol=1e-3)


@pytest.mark.parametrize("way", ITERATIVE)
def test_descent_with_a_ridge_on_fewer_rows_than_columns(way):
    rng = np.random.default_rng(0)
    X = np.float16(100 + rng.normal(size=(12, 24)))
    y = (X.astype(float) - 100) @ rng.normal(size=24)
    assert correct_digits(WAYS[way](X, y, ridge=1e-3).coef, exact_fit(X, y, ridge=1e-3)) >= 7


@pytest.mark.parametrize(("dtype", "large"), [(np.float16, 6e4), (np.float32, 1e9)])
def test_the_rounding_of_one_large_row_hides_no_column(dtype, large):
    X = np.c_[a, b].astype(dtype)
    X[0] = large, large / 2
    assert_allclose(fastlr.fit(X, X.astype(float) @ [1, -2], ridge=1e-6).coef, [1, -2], rtol=1e-6)


def celsius_and_fahrenheit(seed, rows, targets):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, 4))
    X[:, 3] = 1.8 * X[:, 0] + 32
    X = X.astype(np.float32)
    return X, X @ rng.standard_normal((4, targets)) + rng.standard_normal((rows, targets))


@pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
@pytest.mark.parametrize("shape", [(12, 65), (20, 300)])
def test_many_noisy_targets_find_no_use_for_rounding(shape):
    for seed in range(40):
        X, Y = celsius_and_fahrenheit(seed, *shape)
        assert fastlr.fit(X, Y).rank == fastlr.fit_batches([(X, Y)]).rank == 3


@pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
@pytest.mark.parametrize("rows", [12, 3000])
def test_a_column_that_one_target_needs_stays_for_all(rows):
    X, Y = celsius_and_fahrenheit(0, rows, 65)
    Y[:, 0] = 1e6 * (X[:, 3] - 1.8 * X[:, 0].astype(float) - 32)
    Y[:, 5:40] *= 1e100
    expected = fastlr.fit(X.astype(float), Y)
    for fit in fastlr.fit(X, Y), fastlr.fit_batches([(X, Y)]):
        assert fit.rank == 4
        assert np.all(abs(fit.coef - expected.coef) <= 1e-9 * abs(expected.coef).max(axis=0))
