"""Wide, tall data is first summed in float32. No promise may show it, however unkind the data."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_accurate, correct_digits, solved

import fastlr
from fastlr import RankWarning

M, N = 6000, 330  # About the least that takes this way.


def changed(X, where, values):
    X[where] = values
    return X


def standardized(X):
    return (X - X.mean(0)) / X.std(0)


UNKIND = {
    "normal": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "column-major": np.asfortranarray,
    "flags": lambda X: X > 0.5,
    "two values": lambda X: 0.37 + 0.1 * (X > 0.3),
    "standardized flags": lambda X: standardized(np.greater(X, X[0].clip(-1, 1))),
    "runs of a row": lambda X: X[: M // 4].repeat(4, axis=0),
    "a cycle of rows": lambda X: np.tile(X[: M // 8], (8, 1)),
    "sorted": lambda X: X[X[:, 0].argsort()],
    "wide ranges": lambda X: np.exp(3 * X),
    "units": lambda X: X * np.logspace(-100, 100, N),
    "offsets": lambda X: X + 1e6,
    "a close pair": lambda X: changed(X, np.s_[:, -1], X[:, 0] + 0.05 * X[:, -1]),
    "hard last rows": lambda X: changed(X, np.s_[-50:], X[-50:] + 1e3 * X[-50:, :1]),
    "a late outlier": lambda X: changed(X, (-3, 5), 1e25),
    "tiny but for one row": lambda X: changed(X, np.s_[1:, 7], 1e-25 * X[1:, 7]),
}


@cache
def normal():
    rng = np.random.default_rng(0)
    return rng.standard_normal((M, N)), rng.standard_normal(N), rng.standard_normal(M)


def problem(change=lambda X: X, noise=1.0):
    X, coef, errors = normal()
    X = change(X.copy())
    return X, standardized(X.astype(float)) @ coef + noise * errors


def assert_keeps_promises(X, y, **options):
    """Against `solver="normal"`, which starts from float64 and is tested on exact arithmetic."""
    model = fastlr.fit(X, y, **options)
    plain = fastlr.fit(X, y, solver="normal", **options)
    spreads = np.nanstd(X, axis=0, dtype=float)
    size = max(np.abs(plain.coef.T * spreads).max(), np.nanstd(y))
    assert np.abs((model.coef - plain.coef).T * spreads).max() <= 1e-12 * size
    assert (model.rank, model.n_rows, model.n_dropped) == (
        plain.rank,
        plain.n_rows,
        plain.n_dropped,
    )
    assert_allclose(model.rss, plain.rss, rtol=1e-9, atol=1e-28 * np.nansum(y * y))
    assert_allclose(model.r2, plain.r2, rtol=1e-11)
    return model, plain


@pytest.mark.parametrize("kind", UNKIND)
def test_unkind_data(kind):
    X, y = problem(UNKIND[kind])
    model, plain = assert_keeps_promises(X, y)
    assert_allclose(model.stderr, plain.stderr, rtol=1e-6)
    if kind != "units":
        assert_allclose(model.singular_values, plain.singular_values, rtol=1e-6)
    assert_keeps_promises(X, y, ridge=0.01)


@pytest.mark.parametrize("cond", [1, 5, 100, 3000])
@pytest.mark.parametrize("residual", [0, 1e-7, 1e-3, 1])
def test_against_the_planted_solution(cond, residual):
    X, y, exact = solved(9000, 520, cond=cond, residual=residual)
    assert_accurate(fastlr.fit(X, y), exact)
    assert correct_digits(fastlr.solve(np.c_[X, np.ones(len(X))], y)[:-1], exact) >= 12


def test_weights_missing_rows_and_several_targets(isa):
    X, y = problem()
    X = np.c_[X, np.roll(X, 1, axis=0)[:, :200]]
    X[::97, 3] = np.nan
    Y = np.c_[y, 1e9 + np.cos(y), 1e-9 * y * y]
    model, plain = assert_keeps_promises(X, Y, weights=np.arange(M) % 5 / 3, missing="drop")
    assert_allclose(model.stderr, plain.stderr, rtol=1e-6)


def test_the_same_bits_on_any_number_of_threads(isa, set_threads):
    X, y = problem()
    found = []
    for count in 1, 2, 7:
        set_threads(count)
        model = fastlr.fit(X, y)
        found.append(np.r_[model.theta, model.stderr, model.rss])
    assert_array_equal(found[1:], [found[0]] * 2)


def test_float32_sums_serve_where_they_can_and_never_reach_a_gram_or_a_stream():
    X, y = problem()
    model, plain = assert_keeps_promises(X, y)
    assert np.abs(model.stderr / plain.stderr - 1).max() > 1e-11
    assert_allclose(fastlr.fit_batches([(X, y)]).stderr, plain.stderr, rtol=1e-11)
    assert_allclose(fastlr.gram(X, y)[0], X.T @ X, atol=1e-13 * M)


def test_a_dependency_is_found_as_before():
    X, y = problem(lambda X: changed(X, np.s_[:, -1], X[:, 0] - X[:, 1]))
    with pytest.warns(RankWarning, match=f"rank is {N - 1} of {N}"):
        assert_keeps_promises(X, y)


@pytest.mark.parametrize("first", [0, M - 2])
def test_bad_cells_are_placed_and_counted_over_all_the_rows(first):
    X, y = problem()
    X[[first, -1], 9] = np.nan
    with pytest.raises(ValueError, match=rf"row {first}\b.*\b2 rows"):
        fastlr.fit(X, y)
