"""Twelve correct digits against exact arithmetic, whichever precision the solver picks."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import (
    assert_accurate,
    condition_number,
    correct_digits,
    exact_fit,
    planted,
    solved,
    waves,
)

import fastlr

pytestmark = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")

i, a, b, e = waves()
years = 1990 + i / 6
CASES = {
    "timestamp": (1.7e9 + i, 0.5 * i + e, [0.5000039475]),
    "units far apart": (np.c_[1e8 * a, 1e-8 * b], 2 * a + 3 * b + e, [2.000079935e-8, 299921918.5]),
    "float32 with an offset": (
        np.float32(np.c_[2000 + a, b]),
        np.float32(2 * a + 3 * b + e),
        [2.000079427, 2.999224553],
    ),
    "nearly collinear": (np.c_[a, a + 1e-7 * b], 2 * a + 3 * b + e, [-29992189.85, 29992191.85]),
    "cubic in years": (
        np.c_[years, years**2, years**3],
        ((years - 2005) / 10) ** 3 + e,
        [12068.80951, -6.019348842, 0.001000721743],
    ),
    "squares out of range": (
        1e-170 * np.c_[a, b],
        2 * a + 3 * b + e,
        [2.000079935e170, 2.999219185e170],
    ),
}

# Steps of a third where the solver changes method, so that each threshold is met from both sides.
LADDER = [*np.geomspace(1, 1e5, 41), *np.geomspace(2e5, 1e9, 9)]
TARGETS = {
    "noisy": {"noise": 0.1},
    "large residual": {"noise": 0, "residual": 100},
    "perfect": {"noise": 0},
}


@cache
def problem(m, n, **options):
    X, y = planted(m, n, **options)
    return X, y, exact_fit(X, y)


@pytest.mark.parametrize("case", CASES)
def test_known_hard_cases(isa, case):
    X, y, coef = CASES[case]
    fit = fastlr.fit(X, y)
    assert_allclose(fit.coef, coef, rtol=1e-9)
    assert_accurate(fit, exact_fit(X, y))
    assert fit.rank == len(coef)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("m", "n"), [(8, 3), (200, 2), (120, 10), (2000, 4)])
def test_a_ladder_of_condition_numbers(isa, m, n, target):
    for seed, cond in enumerate(LADDER):
        X, y, exact = problem(m, n, cond=cond, offset=30, units=3, seed=seed, **TARGETS[target])
        fit = fastlr.fit(X, y)
        assert fit.rank == n, f"κ = {cond:.3g}"
        assert_accurate(fit, exact)


@pytest.mark.parametrize(("m", "n"), [(100_000, 4), (600, 50)])
def test_a_ladder_of_condition_numbers_on_larger_problems(m, n):
    for seed, cond in enumerate(LADDER):
        X, y, exact = solved(m, n, cond=cond, residual=10, seed=seed)
        assert_accurate(fastlr.fit(X, y), exact)


@pytest.mark.parametrize("cond", [15, 3e3, 1e9])
def test_many_rows_with_offsets_and_units(isa, cond):
    X, y, exact = problem(100_000, 3, cond=cond, offset=1e3, units=5, residual=1)
    assert_accurate(fastlr.fit(X, y), exact)


@pytest.mark.parametrize("cond", [15, 1e3, 1e5, 1e9])
def test_many_columns(isa, cond):
    X, y, exact = solved(700, 321, cond=cond)
    assert_accurate(fastlr.fit(X, y), exact)


@pytest.mark.parametrize("cond", [1e3, 1e8])
def test_every_small_size_in_extended_precision(isa, cond):
    shapes = [*((2 * n + 40, n) for n in range(2, 52)), *((m, 5) for m in range(14, 280, 2))]
    for m, n in shapes:
        X, y, exact = solved(m, n, cond=cond)
        assert_accurate(fastlr.fit(X, y), exact)


@pytest.mark.parametrize("cond", [3, 1e3])
def test_either_side_of_the_size_that_counts_as_small(cond):
    for m in range(25, 130, 3):
        X, y, exact = problem(m, 4, cond=cond, offset=1e4)
        assert_accurate(fastlr.fit(X, y), exact)


@given(
    m=st.integers(12, 800),
    n=st.integers(1, 9),
    log_cond=st.floats(0, 9),
    log_offset=st.floats(-2, 12),
    units=st.floats(0, 12),
    noise=st.sampled_from([0, 1e-12, 1e-6, 0.1, 1e3]),
    residual=st.sampled_from([0, 1, 1e6]),
    seed=st.integers(0, 2**32 - 1),
)
def test_planted_problems(isa, m, n, log_cond, log_offset, units, noise, residual, seed):
    # Larger offsets would round away what tells the columns apart.
    offset = 10 ** min(log_offset, 12 - log_cond)
    options = {"offset": offset, "units": units, "noise": noise, "residual": residual}
    X, y = planted(m, n, cond=10**log_cond, seed=seed, **options)
    fit = fastlr.fit(X, y)
    assert fit.rank == n
    assert_accurate(fit, exact_fit(X, y))


@pytest.mark.parametrize("offset", 10.0 ** np.arange(9))
def test_offsets_without_an_intercept(isa, offset):
    X, y = planted(500, 3, offset=offset, units=4)
    assert_accurate(fastlr.fit(X, y, intercept=False), exact_fit(X, y, intercept=False))


@pytest.mark.parametrize("cond", [1, 10, 1e3])
@pytest.mark.parametrize("y_offset", [0, 1e9])
def test_rss_as_the_fit_becomes_perfect(isa, cond, y_offset):
    for noise in 10.0 ** -np.arange(17):
        X, y = planted(400, 3, cond=cond, offset=100, noise=noise)
        assert_accurate(fastlr.fit(X, y + y_offset), exact_fit(X, y + y_offset))


@pytest.mark.parametrize("cond", [1, 1e3, 1e8])
@pytest.mark.parametrize("m", [10, 400])
@pytest.mark.parametrize(
    "scales", [1e200, 1e-200, 1e-160, 1e153, (1e200, 1, 1e-200), (1e300, 1e-290, 1)], ids=str
)
def test_columns_whose_squares_leave_the_range(isa, scales, m, cond):
    X, y, _ = problem(m, 3, cond=cond, offset=5)
    fit = fastlr.fit(X * scales, y)
    assert fit.rank == 3
    assert_accurate(fit, exact_fit(X * scales, y))


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e200, 3e307])
def test_a_target_whose_squares_leave_the_range(scale):
    X, y = scale * np.c_[a, b], scale * (2 * a + 3 * b + e)
    fit, exact = fastlr.fit(X, y), exact_fit(X, y)
    assert_allclose(fit.coef, exact.coef, rtol=1e-12)
    assert fit.r2 == pytest.approx(exact.r2, rel=1e-9)


@pytest.mark.parametrize("row", [0, 1500, 2999])
@pytest.mark.parametrize("outlier", [1e5, 1e12, 1e200])
def test_one_outlier_in_a_column(row, outlier):
    X, y = planted(3000, 3, offset=10)
    X[row, 1] = outlier
    assert_accurate(fastlr.fit(X, y), exact_fit(X, y))


@pytest.mark.parametrize("pattern", ["trend", "step", "spike", "period"])
def test_rows_whose_start_is_not_typical(pattern):
    t, u, v, noise = waves(20_000)
    level = {"trend": t, "step": t > 300, "spike": t < 8, "period": t % 64 == 0}[pattern]
    X, y = np.c_[1e6 * level + u, v], 3 * level + 2 * u + v + noise
    assert_accurate(fastlr.fit(X, y), exact_fit(X, y))


def test_rounding_does_not_pile_up_over_repeated_rows():
    X, y, exact = problem(7, 2, cond=12, offset=3)
    fit = fastlr.fit(np.tile(X, (300_000, 1)), np.tile(y, 300_000))
    assert correct_digits(fit.coef, exact) >= 12
    assert fit.rss == pytest.approx(300_000 * exact.rss, rel=1e-9)


@pytest.mark.parametrize("n", [12, 20, 26])
def test_ill_conditioning_that_no_pivot_reveals(n):
    triangle = np.eye(n) - np.triu(np.ones((n, n)), 1)
    X, y = planted(100, n)
    X = X @ triangle
    assert_accurate(fastlr.fit(X, y), exact_fit(X, y))


@pytest.mark.parametrize("cond", [1e10, 1e11, 1e12, 1e13, 1e14])
@pytest.mark.parametrize("m", [20, 1000])
def test_no_worse_than_pivoted_qr_beyond_the_promise(m, cond):
    linalg = pytest.importorskip("scipy.linalg")
    X, y, exact = problem(m, 4, cond=cond)
    by_qr = linalg.lstsq(np.c_[np.ones(m), X], y, cond=0, lapack_driver="gelsy")[0][1:]
    assert correct_digits(fastlr.fit(X, y).coef, exact) >= correct_digits(by_qr, exact)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n", [1, 2, 6, 40])
def test_the_condition_estimate(n, intercept):
    for cond in 10.0 ** np.arange(10):
        X, y = planted(300, n, cond=cond, offset=3, units=6)
        ratio = fastlr.fit(X, y, intercept=intercept).cond / condition_number(
            X, intercept=intercept
        )
        assert 1 / 3 < ratio < 3, f"κ = {cond:.3g}"


@pytest.mark.parametrize(("m", "cond"), [(30, 1), (30, 1e5), (300, 1e4)])
@pytest.mark.parametrize("noise", [1e-13, 1e-14])
def test_rss_keeps_its_digits_when_residuals_are_close_to_the_rounding_of_y(m, cond, noise):
    X, y = planted(m, 3, cond=cond, noise=noise)
    assert abs(fastlr.fit(X, y).rss / exact_fit(X, y).rss - 1) < 1e-7


def test_sorted_replicates_keep_twelve_digits():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((7, 5)) + 10 ** rng.uniform(0.3, 1) * rng.standard_normal((7, 1))
        y = X @ rng.standard_normal(5) + rng.standard_normal(7)
        fit = fastlr.fit(X.repeat(150, 0), y.repeat(150), intercept=False)
        assert correct_digits(fit.coef, exact_fit(X, y, intercept=False)) >= 12


@pytest.mark.parametrize("targets", [1, 4, 120])
@pytest.mark.parametrize("cond", [60, 150, 400, 1000])
def test_a_few_repeated_rows_carry_the_weakest_direction(isa, targets, cond):
    """Rounding errors then average out over neither the rows nor the many other columns."""
    rng = np.random.default_rng(targets)
    rows, counts = np.zeros((65, 64)), np.r_[[256] * 3, [1] * 62]
    rows[3:, 2:] = 11 * np.eye(62)
    for order in "CFCF":
        strong, weak, rest = np.linalg.qr(rng.standard_normal((3, 3)))[0].T
        rows[:3, :2] = np.c_[strong + weak / cond, strong - weak / cond]
        Y = np.zeros((65, targets))
        Y[:3] = strong[:, None] + np.outer(rest, rng.uniform(0.8, 1, targets)) * 1.2e4 / cond**2
        coef = fastlr.solve(np.array(rows.repeat(counts, 0), order=order), Y.repeat(counts, 0))
        for t in range(min(targets, 3)):
            exact = exact_fit(rows[:3, :2], Y[:3, t], intercept=False)
            assert correct_digits(coef[:2, t], exact) >= 12
