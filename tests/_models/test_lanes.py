"""Groups and windows that share the lanes of a vector keep the promises of a single fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import correct_digits, exact_fit, planted

import fastlr

pytestmark = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")


def draw(rng, rows, columns):
    """A problem on either side of what float64 sums can solve."""
    X, y = planted(
        rows,
        columns,
        cond=10 ** rng.uniform(0, 3) if columns > 1 else 1,
        offset=rng.choice([0, 0, 2, 1e6]),
        units=rng.choice([0, 4]),
        noise=10 ** rng.uniform(-4, 1),
        seed=int(rng.integers(2**32)),
    )
    return X, np.c_[y, rng.standard_normal(rows) * 1e9]


def assert_like_a_single_fit(fits, index, X, Y, digits, **options):
    exact, single = exact_fit(X, Y, **options), fastlr.fit(X, Y, **options)
    assert (fits.rank[index], fits.n_rows[index]) == (single.rank, single.n_rows)
    assert correct_digits(fits.coef[index], exact) >= digits
    assert_allclose(fits.intercept[index], single.intercept, rtol=1e-6)
    assert_allclose(fits.stderr[index], single.stderr, rtol=1e-6)
    assert_allclose(fits.r2[index], single.r2, rtol=1e-8, atol=1e-9)


def options_of(rng):
    return {"intercept": bool(rng.random() < 0.7), "ridge": rng.choice([0, 0, 0.01, 30])}


@pytest.mark.parametrize("seed", range(12))
def test_groups(isa, seed):
    rng = np.random.default_rng(seed)
    columns, options = int(rng.integers(1, 7)), options_of(rng)
    parts = [draw(rng, rng.integers(columns + 3, 60), columns) for _ in range(19)]
    X, Y = map(np.concatenate, zip(*parts, strict=True))
    groups = np.repeat(np.arange(19), [len(x) for x, _ in parts])
    weights = rng.uniform(0.1, 9, len(X)) if seed % 2 else np.ones(len(X))
    fits = fastlr.fit_groups(X, Y, groups, weights=weights if seed % 2 else None, **options)
    for group, (x, y) in enumerate(parts):
        assert_like_a_single_fit(fits, group, x, y, 12, weights=weights[groups == group], **options)


@pytest.mark.parametrize("seed", range(12))
def test_windows(isa, seed):
    rng = np.random.default_rng(seed)
    (X, Y), options = draw(rng, 90, int(rng.integers(1, 7))), options_of(rng)
    fits = fastlr.fit_rolling(X, Y, 30, **options)
    for end in range(29, 90, 5):
        rows = slice(end - 29, end + 1)
        assert_like_a_single_fit(fits, end, X[rows], Y[rows], 9, **options)


def test_a_group_gets_the_same_bits_whatever_its_neighbours(isa):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((16, 30, 3)), rng.standard_normal((16, 30))
    before = fastlr.fit_groups(X, y).theta
    X[1, :, 2], X[4], y[7] = X[1, :, 0], 0, 1e300
    others = np.setdiff1d(np.arange(16), [1, 4, 7])
    assert_array_equal(fastlr.fit_groups(X, y).theta[others], before[others])


def test_an_offset_excuses_no_error_in_a_window():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 1)) + 1e8
    y = 2 * X[:, 0] + 1e-5 * rng.standard_normal(200)
    expected = [fastlr.fit(X[end - 24 : end], y[end - 24 : end]).stderr for end in range(24, 201)]
    assert_allclose(fastlr.fit_rolling(X, y, 24).stderr[23:], expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_stacks_by_solve(isa, seed):
    rng = np.random.default_rng(seed)
    m, n, ridge = int(rng.choice([3, 5, 30])), int(rng.integers(2, 6)), rng.choice([0, 0.01])
    X = rng.standard_normal((21, m, n)) @ (1 + 10.0 ** rng.uniform(-4, 1, (21, 1, 1)) * np.eye(n))
    X, Y = X.astype(rng.choice(["f8", "i8"]) if seed > 7 else "f8"), rng.standard_normal((21, m, 2))
    for x, y, coef in zip(X, Y, fastlr.solve(X, Y, ridge=ridge), strict=True):
        assert correct_digits(coef, exact_fit(x, y, ridge=ridge, intercept=False)) >= 12


def test_missing_rows_own_ones_and_nanoseconds(isa):
    rng = np.random.default_rng(0)
    stamps = 1_700_000_000_000_000_000 + rng.integers(1000, size=(11, 20, 1))
    y = (stamps[..., 0] - stamps.min()) * 0.5 + 1e-6 * rng.standard_normal((11, 20))
    y[rng.random(y.shape) < 0.2] = np.nan
    ones = np.dstack([np.ones((11, 20)), rng.standard_normal((11, 20))])
    for X, intercept in (stamps, True), (ones, False):
        fits = fastlr.fit_groups(X, y, missing="drop", intercept=intercept)
        for group, kept in enumerate(~np.isnan(y)):
            assert_like_a_single_fit(
                fits, group, X[group, kept], y[group, kept], 12, intercept=intercept
            )


@pytest.mark.parametrize("window", [100, 900])
@pytest.mark.parametrize("noise", [1e-3, 1e-5, 1e-8])
def test_close_fits_of_prices(isa, window, noise):
    rng = np.random.default_rng(0)
    X = 100 + np.cumsum(rng.standard_normal((2000, 3)), axis=0)
    Y = 5 + X @ rng.standard_normal((3, 2)) + noise * rng.standard_normal((2000, 2))
    fits = fastlr.fit_rolling(X, Y, window)
    for end in range(window, 2000, 271):
        assert_like_a_single_fit(fits, end - 1, X[end - window : end], Y[end - window : end], 9)


@pytest.mark.parametrize("bad", [np.inf, -np.inf])
def test_infinity_is_refused_even_beside_a_missing_value(isa, bad):
    X, y = np.random.default_rng(0).standard_normal((9, 20, 2)), np.ones((9, 20)).cumsum(axis=1)
    X[6, 3] = np.nan, bad
    with pytest.raises(ValueError, match="infinite value in group 6, row 3, column 1"):
        fastlr.fit_groups(X, y, missing="drop")
    weights = np.ones((9, 20))
    weights[6, 3] = 0
    assert fastlr.fit_groups(X, y, weights=weights).n_rows[6] == 19


def test_one_design_for_many_series(monkeypatch):
    monkeypatch.setattr("fastlr._data.stacks._PIECE_BYTES", 5000)
    rng = np.random.default_rng(0)
    X, y, weights = (
        rng.standard_normal((1, 30, 3)),
        rng.standard_normal((50, 30)),
        rng.random((50, 30)),
    )
    repeated = X.repeat(50, axis=0)
    assert_array_equal(
        fastlr.solve(X, y, weights=weights), fastlr.solve(repeated, y, weights=weights)
    )
    y[rng.random(y.shape) < 0.2] = np.nan
    fits, expected = (
        fastlr.fit_groups(x, y, weights=weights, missing="drop") for x in (X, repeated)
    )
    assert_array_equal(fits.stderr, expected.stderr)
    assert_array_equal(fits.fitted(X), expected.fitted(repeated))
    y[:] = 1
    y[41, 7] = np.nan
    with pytest.raises(ValueError, match="y has a missing value in group 41, row 7"):
        fastlr.fit_groups(X, y)


@pytest.mark.parametrize("intercept", [False, True])
def test_a_ridge_on_fewer_rows_than_columns(isa, intercept):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(16), np.arange(16) % 8 + 2)
    X, y = np.float32(rng.standard_normal((len(groups), 6))), rng.standard_normal(len(groups))
    X[6] = X[5]
    fits = fastlr.fit_groups(X, y, groups, ridge=0.1, intercept=intercept)
    for group in range(16):
        rows = groups == group
        assert_like_a_single_fit(fits, group, X[rows], y[rows], 12, ridge=0.1, intercept=intercept)


def test_the_offset_of_a_target_costs_no_digits_without_an_intercept():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((9, 60, 3))
    X[..., 0] = 1.7e9 + 60 * np.arange(60)
    y = X.sum(axis=2) + 1e-4 * rng.standard_normal((9, 60))
    exact = [exact_fit(*pair, intercept=False).coef for pair in zip(X, y, strict=True)]
    assert_allclose(fastlr.solve(X, y), exact, rtol=1e-9)
    assert_allclose(fastlr.solve(X[0], y[0]), exact[0], rtol=1e-9)


def test_series_that_share_their_design_and_weights():
    rng = np.random.default_rng(0)
    X, Y, weights = rng.standard_normal((1, 30, 3)), rng.standard_normal((9, 30, 2)), rng.random(30)
    expected = fastlr.solve(X.repeat(9, 0), Y, weights=np.tile(weights, (9, 1)))
    assert_allclose(fastlr.solve(X, Y, weights=weights), expected, rtol=1e-10)
    assert_allclose(fastlr.solve(X.repeat(9, 0), Y, weights=weights[None]), expected, rtol=1e-10)
    assert_allclose(fastlr.solve(X, Y[..., 0], weights=weights), expected[..., 0], rtol=1e-10)
    Y[4, 7, 1] = np.nan
    with pytest.raises(ValueError, match="y has a missing value in group 4, row 7, column 1"):
        fastlr.solve(X, Y)
    with pytest.raises((TypeError, ValueError), match="y"):
        fastlr.solve(X, None)
