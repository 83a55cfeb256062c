"""`gram`, `solve_gram`, `cost` and `gradient` against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted

import fastlr

EDGE_SHAPES = [
    *((m, n) for m in (1, 9, 70) for n in range(1, 75)),
    *((m, n) for m in [*range(1, 270), 511, 512, 513] for n in (3, 25)),
    *((37, n) for n in [95, 96, 97, 127, 128, 129, *range(250, 400, 7), 769]),
]
LARGE_SHAPES = [(100_003, 1), (100_003, 5), (10_001, 50), (1_001, 401)]


def draw(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.random(shape) * 4 - 1 for shape in shapes]


def assert_product(found, left, right):
    """Allow rounding in proportion to the terms summed, however much they cancel."""
    expected = left @ right
    assert found.shape == expected.shape
    assert found.dtype == np.float64
    assert np.all(np.abs(found - expected) <= 1e-13 * (np.abs(left) @ np.abs(right))), left.shape


def check_gram(X, y, weights=None):
    XtX, Xty = fastlr.gram(X, y, weights=weights)
    left = X.T if weights is None else X.T * weights
    assert_product(XtX, left, X)
    assert_product(Xty, left, y)
    assert_array_equal(XtX, XtX.T)


def check_cost_and_gradient(X, y, theta, intercept):
    design = np.c_[np.ones(len(X)), X] if intercept else X
    residuals, sizes = design @ theta - y, np.abs(design) @ np.abs(theta) + np.abs(y)
    cost = fastlr.cost(X, y, theta, intercept=intercept)
    gradient = fastlr.gradient(X, y, theta, intercept=intercept)
    assert isinstance(cost, float)
    assert abs(cost - np.mean(residuals**2) / 2) <= 1e-13 * np.mean(sizes**2), X.shape
    assert gradient.shape == theta.shape
    error = np.abs(gradient - design.T @ residuals / len(X))
    assert np.all(error <= 1e-13 * np.abs(design.T) @ sizes / len(X)), X.shape


def test_gram_neither_centres_nor_adds_a_column():
    assert_array_equal(fastlr.gram([[1, 2], [3, 4]]), [[10, 14], [14, 20]])
    assert_array_equal(fastlr.gram([1, 2, 3]), [[14]])


def test_gram_at_every_size_around_the_edges(isa):
    for m, n in EDGE_SHAPES:
        X, y = draw((m, n), m)
        check_gram(X, y)
        assert_product(fastlr.gram(X), X.T, X)


@given(m=st.integers(1, 600), n=st.integers(1, 60), k=st.integers(1, 30), weighted=st.booleans())
def test_gram_with_weights_and_several_targets(isa, m, n, k, weighted):
    X, Y, weights = draw((m, n), (m, k), m)
    check_gram(X, Y, np.abs(weights) if weighted else None)


@pytest.mark.parametrize(("m", "n"), LARGE_SHAPES)
def test_kernels_on_work_that_is_split_between_threads(isa, threads, m, n):
    X, y, theta = draw((m, n), m, n + 1)
    check_gram(X, y)
    check_cost_and_gradient(X, y, theta, intercept=True)


def test_gram_sums_narrow_types_in_float64(isa):
    assert_array_equal(fastlr.gram(np.full((70_000, 1), 255, np.uint8)), [[70_000 * 255**2]])
    assert_array_equal(fastlr.gram(np.full((999, 1), 4097, np.float32)), [[999 * 4097**2]])


def test_gram_skips_rows_of_weight_zero():
    X, y = draw((40, 3), 40)
    weights = np.r_[0, 0, np.ones(38)]
    X[0, 1], y[1] = np.nan, np.inf
    XtX, Xty = fastlr.gram(X, y, weights=weights)
    assert_product(XtX, X[2:].T, X[2:])
    assert_product(Xty, X[2:].T, y[2:])


@pytest.mark.parametrize("intercept", [True, False])
def test_cost_and_gradient_at_every_size_around_the_edges(isa, intercept):
    for m, n in EDGE_SHAPES:
        check_cost_and_gradient(*draw((m, n), m, n + intercept), intercept)


def test_cost_and_gradient_by_hand():
    X, y = [[1, 1], [1, 2], [1, 3]], [1, 2, 3]
    assert fastlr.cost(X, y, [0, 0]) == pytest.approx(14 / 6)
    assert_allclose(fastlr.gradient(X, y, [0, 0]), [-2, -14 / 3])
    assert fastlr.cost([1, 2, 3], y, [0, 1], intercept=True) == 0


def test_the_gradient_vanishes_at_the_fit():
    X, y = planted(500, 6, cond=5, offset=1)
    fit = fastlr.fit(X, y)
    assert_allclose(fastlr.gradient(X, y, fit.theta, intercept=True), 0, atol=1e-11)
    assert fastlr.cost(X, y, fit.theta, intercept=True) == pytest.approx(fit.rss / 1000)


def test_cost_on_the_course_data(reference_data):
    x, y = np.loadtxt(reference_data / "course" / "ex1data1.txt", delimiter=",").T
    assert fastlr.cost(x, y, [0, 0], intercept=True) == pytest.approx(32.0727338775, rel=1e-11)
    assert fastlr.cost(x, y, [-1, 2], intercept=True) == pytest.approx(54.2424550820, rel=1e-11)


def test_solve_gram_at_every_size_around_the_block_edges(isa):
    rng = np.random.default_rng(0)
    X, theta = rng.integers(-9, 10, (900, 400)).astype(float), rng.integers(-9, 10, 400)
    XtX = X.T @ X
    for n in [*range(1, 100), 127, 128, 129, 191, 192, 193, 255, 256, 257, 400]:
        found = fastlr.solve_gram(XtX[:n, :n], XtX[:n, :n] @ theta[:n])
        assert_allclose(found, theta[:n], rtol=0, atol=1e-11, err_msg=f"{n} columns")


def test_solve_gram_with_several_targets_and_units_far_apart():
    X, Y = draw((80, 3), (80, 2))
    units = np.array([1e-40, 1, 1e40])
    theta = fastlr.solve_gram(*fastlr.gram(X * units, Y))
    assert_allclose(theta * units[:, None], np.linalg.lstsq(X, Y, rcond=None)[0], atol=1e-13)


@pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
@pytest.mark.parametrize("seed", range(20))
def test_solve_gram_gives_the_least_norm_although_cholesky_may_succeed(seed):
    X, y = planted(60, 6, rank=4, seed=seed)
    theta = fastlr.solve_gram(X.T @ X, X.T @ y)
    assert_allclose(theta, np.linalg.lstsq(X, y, rcond=1e-10)[0], rtol=0, atol=1e-10)


@pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
def test_solve_gram_of_zeros():
    assert_array_equal(fastlr.solve_gram(np.zeros((3, 3)), np.zeros(3)), np.zeros(3))


def test_solve_gram_leaves_its_arguments_alone():
    XtX, Xty = np.array([[4.0, 1], [1, 3]]), np.array([6.0, 7])
    assert_allclose(fastlr.solve_gram(XtX, Xty), [1, 2])
    assert_array_equal(XtX, [[4, 1], [1, 3]])
    assert_array_equal(Xty, [6, 7])


@pytest.mark.parametrize(("dtype", "faint"), [(np.float32, 1e-3), (np.float64, 1e-8)])
def test_solve_gram_keeps_the_faint_members_of_a_dependency(dtype, faint):
    base = np.random.default_rng(0).standard_normal((200, 2))
    X, y = np.c_[base, base @ [1, faint]], base @ [1, 2]
    theta = fastlr.solve_gram((X.T @ X).astype(dtype), (X.T @ y).astype(dtype))
    exact = np.linalg.lstsq(X, y, rcond=1e-12)[0]
    np.testing.assert_allclose(theta, exact, rtol=0, atol=100 * np.finfo(dtype).eps)


def test_many_targets_take_turns():
    rng = np.random.default_rng(0)
    X, Y, theta = (rng.standard_normal(shape) for shape in [(20, 2), (20, 40_001), (2, 40_001)])
    assert_allclose(fastlr.gram(X, Y)[1], X.T @ Y, atol=1e-13)
    assert_allclose(fastlr.gradient(X, Y, theta), X.T @ (X @ theta - Y) / 20, atol=1e-13)
    assert_allclose(fastlr.cost(X, Y, theta), ((X @ theta - Y) ** 2).mean(axis=0) / 2, rtol=1e-13)


def test_a_cost_that_overflows_is_infinite():
    assert fastlr.cost(np.arange(1000.0), np.ones(1000), [1e200]) == np.inf


@pytest.mark.parametrize(("dtype", "offset"), [(float, 1e8), (float, 1.7e9), (np.float32, 1e6)])
def test_solve_gram_warns_when_the_gram_has_lost_the_solution(dtype, offset):
    i = np.arange(200.0)
    X, y = np.c_[np.ones(200), offset + i], 0.5 * i
    with pytest.warns(fastlr.RankWarning, match=r"fastlr\.solve"):
        fastlr.solve_gram(*(part.astype(dtype) for part in fastlr.gram(X, y)))
    assert_allclose(fastlr.solve(X, y), [-offset / 2, 0.5], rtol=1e-12)


def test_a_sound_gram_of_float16_gives_no_warning():
    assert fastlr.solve_gram(np.eye(3, dtype=np.float16), np.ones(3)).tolist() == [1, 1, 1]
