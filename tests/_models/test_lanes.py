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
