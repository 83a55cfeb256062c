"""Dependent columns: the rank, the solution of least norm, and the diagnosis."""

import pickle
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import assert_accurate, correct_digits, exact_fit, planted, solved, waves

import fastlr

fractions = np.frompyfunc(Fraction, 1, 1)

i, a, b, e = waves()
CASES = {
    "full one-hot set": (
        np.c_[np.eye(5)[np.arange(200) % 5], a],
        i % 5 + 2 * a + e,
        [-2.001783969, -0.9985424068, -0.0004431315593, 1.001040804, 1.999728703, 2.000074955],
        5,
    ),
    "Celsius and Kelvin": (np.c_[a, a + 273.15], 2 * a + e, [1.000041654] * 2, 1),
    "Kelvin first, beside a tiny column": (
        np.c_[a + 273.15, a, 1e-8 * b],
        2 * a + 3 * b + e,
        [1.000039968, 1.000039968, 299921918.5],
        2,
    ),
    "constant column": (np.c_[a, 0 * a + 0.1], 2 * a + 5 + e, [2.000083308, 0], 1),
}


def fit_with_warning(X, y, **options):
    """Return the fit and the text of its only warning, which must point at the caller."""
    with pytest.warns(fastlr.RankWarning) as caught:
        fit = fastlr.fit(X, y, **options)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    return fit, str(caught[0].message)


def dependent_sets(fit):
    return sorted(sorted([name, *others]) for name, others in fit.dependencies.items())


def named(message):
    return set(re.findall(r"\bx\d+\b", message))


@pytest.mark.parametrize("case", CASES)
def test_known_cases_in_any_row_order_and_layout(isa, case):
    X, y, coef, rank = CASES[case]
    for rows in [np.arange(200), np.random.default_rng(0).permutation(200), np.arange(5000) % 200]:
        for order in "CF":
            fit, _ = fit_with_warning(X[rows].copy(order), y[rows])
            assert_allclose(fit.coef, coef, rtol=1e-9, atol=1e-12)
            assert (fit.rank, fit.method) == (rank, "pinv")


@given(
    m=st.integers(12, 600),
    rank=st.integers(1, 6),
    extra=st.integers(1, 4),
    cond=st.sampled_from([1, 100, 1e5]),
    offset=st.sampled_from([0, 10, 1e5]),
    units=st.sampled_from([0, 2, 6]),
    seed=st.integers(0, 2**32 - 1),
)
def test_planted_ranks(isa, m, rank, extra, cond, offset, units, seed):
    X, y = planted(m, rank + extra, rank=rank, cond=cond, offset=offset, units=units, seed=seed)
    fit, _ = fit_with_warning(X, y)
    assert (fit.rank, len(fit.dependencies)) == (rank, extra)
    assert_accurate(fit, exact_fit(X, y))
    for name, others in fit.dependencies.items():
        columns = [fit.names.index(other) for other in (name, *others)]
        assert exact_fit(X[:, columns], y).rank == len(others)


@pytest.mark.parametrize("m", [30, 400])
def test_rounded_combinations_are_never_taken_for_independent(m):
    for seed in range(25):
        X, y = planted(m, 3, offset=5, seed=seed)
        mix = np.random.default_rng(seed).uniform(0.5, 2, 3)
        exactly = np.c_[fractions(X), fractions(X) @ fractions(mix)]
        fit, _ = fit_with_warning(exactly.astype(float), y)
        assert fit.rank == 3
        assert_accurate(fit, exact_fit(exactly, y))


@pytest.mark.parametrize(("m", "n"), [(100_000, 4), (400, 40), (700, 321)])
@pytest.mark.parametrize("cond", [2, 1e3])
def test_duplicates_share_their_coefficient_and_the_later_is_dependent(m, n, cond):
    X, y, exact = solved(m, n, cond=cond)
    fit, message = fit_with_warning(np.c_[X, X[:, 1]], y)
    assert fit.coef[n] == pytest.approx(fit.coef[1], abs=1e-12)
    assert correct_digits(fit.coef[:n] + fit.coef[n] * np.eye(n)[1], exact) >= 12
    assert dict(fit.dependencies) == {f"x{n}": ("x1",)}
    assert named(message) == {"x1", f"x{n}"}


@pytest.mark.parametrize("factor", [-1, 0.09290304, 3e-7, 1e12])
def test_the_norm_is_least_in_the_users_units(factor):
    fit, _ = fit_with_warning(np.c_[a, factor * a], 2 * a + e)
    assert_accurate(fit, exact_fit(np.c_[a, Fraction(factor) * fractions(a)], 2 * a + e))


def test_separate_dependencies_are_told_apart():
    c, d = np.sin(3 * i), np.cos(5 * i)
    fit, message = fit_with_warning(np.c_[a, b, c, a + b, d, 3 * c, np.full(200, 7.0)], a + e)
    assert fit.rank == 4
    assert dependent_sets(fit) == [["x0", "x1", "x3"], ["x2", "x5"], ["x6"]]
    assert "x4" not in named(message)
    assert dict(pickle.loads(pickle.dumps(fit)).dependencies) == dict(fit.dependencies)


def test_the_warning_gives_the_columns_the_rank_and_a_remedy():
    _, message = fit_with_warning(np.c_[a, b, 0.3 * a], a + e)
    assert named(message) == {"x0", "x2"}
    assert re.search(r"\b2 of 3\b", message)
    assert "ridge" in message


def test_a_column_of_ones_gets_advice_that_works():
    X, y = np.c_[np.ones(200), a], 2 * a + 5 + e
    fit, message = fit_with_warning(X, y)
    assert dict(fit.dependencies) == {"x0": ()}
    assert "intercept=False" in message
    assert_allclose(fastlr.fit(X, y, intercept=False).coef, fit.theta[[0, 2]], rtol=1e-12)


def test_the_warning_stays_short_with_a_thousand_dependent_columns():
    X, y = planted(1100, 2)
    fit, message = fit_with_warning(np.tile(X, 501), y)
    assert (fit.rank, len(fit.dependencies)) == (2, 1000)
    assert_allclose(fit.coef * 501, np.tile(exact_fit(X, y).coef, 501), rtol=1e-11)
    assert len(message) < 1000


@pytest.mark.parametrize("value", [0.0, 0.1, 1e300])
@pytest.mark.parametrize("m", [1, 3, 2000])
def test_nothing_but_a_constant(value, m):
    y = np.arange(m) + 2.0
    fit, _ = fit_with_warning(np.full(m, value), y)
    assert (fit.rank, fit.coef[0]) == (0, 0)
    assert fit.intercept == pytest.approx(y.mean(), rel=1e-14)


def test_without_an_intercept_a_shifted_copy_is_a_new_column():
    assert fastlr.fit(np.c_[a, a + 273.15], 2 * a + e, intercept=False).rank == 2
    X = np.c_[a, np.zeros(200), 2 * a, np.ones(200)]
    fit, _ = fit_with_warning(X, a + 1 + e, intercept=False)
    assert dependent_sets(fit) == [["x0", "x2"], ["x1"]]
    assert_accurate(fit, exact_fit(X, a + 1 + e, intercept=False))


def test_the_tolerance_follows_the_element_type():
    X = np.float32(np.c_[a, a + 273.15])
    assert fit_with_warning(X, 2 * a + e)[0].rank == 1
    assert fastlr.fit(X.astype(float), 2 * a + e).rank == 2


def test_a_float32_date_is_not_a_constant():
    dates = np.float32(20240101 + 2 * (np.arange(50_000) % 15))
    y = 0.5 * (dates - dates[0]) + np.sin(np.arange(50_000))
    fit = fastlr.fit(dates, y)
    assert fit.rank == 1
    assert_accurate(fit, exact_fit(dates, y))


@pytest.mark.parametrize("copies", [1, 1000])
def test_the_tolerance_does_not_grow_with_the_rows(copies):
    X, y = np.tile(np.c_[a, a + 1e-13 * b], (copies, 1)), np.tile(a + b, copies)
    assert fit_with_warning(X, y)[0].rank == 2


def test_a_difference_in_a_single_row_keeps_columns_apart():
    X, y = planted(20_000, 2)
    X = np.c_[X, X[:, 0]]
    X[12_345, 2] += 1e-5
    fit, _ = fit_with_warning(X, y)
    assert fit.rank == 3
    assert_accurate(fit, exact_fit(X, y))


def test_nearly_dependent_columns_are_named_above_a_condition_of_a_million():
    c = np.sin(3 * i)
    fit, message = fit_with_warning(np.c_[a, c, a + 1e-7 * b], a + e)
    assert (fit.rank, len(fit.dependencies)) == (3, 0)
    assert named(message) == {"x0", "x2"}
    assert fastlr.fit(np.c_[a, c, a + 1e-5 * b], a + e).cond < 1e6


def test_a_column_whose_spread_is_lost_in_its_offset_is_told_apart_from_a_constant():
    steps = np.arange(30)
    with pytest.warns(fastlr.RankWarning, match="constant to within its rounding"):
        fastlr.fit(17e17 + 10 * steps, steps)


@pytest.mark.parametrize(("unit", "ridge"), [(1, 1e300), (1e-150, 1), (1e-300, 1e-300)])
def test_an_overwhelming_ridge_shares_a_coefficient_among_multiples(unit, ridge):
    _, a, b, e = waves(40)
    X, y = np.c_[a, b, 4 * a] * unit, a + 2 * b + e
    exact = exact_fit(X, y, ridge=ridge)
    np.testing.assert_allclose(fastlr.fit(X, y, ridge=ridge).coef, exact.coef, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
def test_many_dependencies_with_many_faint_members():
    rng = np.random.default_rng(0)
    base = rng.standard_normal((500, 150))
    mixes = rng.standard_normal((150, 150)) * 10 ** rng.uniform(-9, 0, (150, 150))
    X, y = np.c_[base, base @ mixes], rng.standard_normal(500)
    model = fastlr.fit(X.astype(np.float32), y, intercept=False)
    assert model.rank == 150
    np.testing.assert_allclose(model.coef, np.linalg.lstsq(X, y, rcond=1e-10)[0], atol=1e-6)
