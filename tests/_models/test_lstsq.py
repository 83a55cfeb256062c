"""`lstsq` keeps NumPy's contract, and is right where NumPy is not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal
from reference import correct_digits, exact_fit, planted, solved, waves

import fastlr

mpmath = pytest.importorskip("mpmath")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def assert_as_numpy(a, b, rcond=None, tolerance=1e-10):
    found, expected = fastlr.lstsq(a, b, rcond), np.linalg.lstsq(a, b, rcond)
    assert type(found) is tuple
    for ours, theirs in zip(found, expected, strict=True):
        assert (type(ours), ours.shape, ours.dtype) == (type(theirs), theirs.shape, theirs.dtype)
        size = abs(np.asarray(theirs)).max(initial=0)
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * size)
    assert found[0].flags.writeable


def exact_singular_values(a):
    sizes = np.log10(abs(a).max(axis=0))
    with mpmath.workdps(50 + int(np.ptp(sizes))):
        return np.array(mpmath.svd_r(mpmath.matrix(a.tolist()), compute_uv=False), float).ravel()


SHAPES = [(1, 1), (5, 1), (1, 5), (4, 4), (3, 7), (100, 5), (90, 22), (90, 23), (20, 150)]
SHAPES += [(3000, 40), (30, 400), (0, 3), (3, 0), (0, 0)]


@pytest.mark.parametrize("sides", [(), (0,), (1,), (3,), (70,)], ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_results_are_numpys(shape, sides):
    assert_as_numpy(normal(*shape), normal(shape[0], *sides, seed=1))


@pytest.mark.parametrize("b_type", "fdiFD?")
@pytest.mark.parametrize("a_type", ["f", "d", "i", "F", "D", "?", ">f4", ">f8"])
@pytest.mark.parametrize("shape", [(30, 4), (5, 20)], ids=str)
def test_types_are_numpys(shape, a_type, b_type):
    def cast(values, dtype):
        if dtype in "FD":
            return (values + 1j * values[::-1] ** 2).astype(dtype)
        return values > 0 if dtype == "?" else values.astype(dtype)

    a, b = cast(9 * normal(*shape), a_type), cast(9 * normal(shape[0], 2), b_type)
    single = a.real.itemsize == b.real.itemsize == 4 and "i" not in (a_type, b_type)
    assert_as_numpy(a, b, tolerance=2e-7 if single else 1e-10)


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble])
def test_types_that_numpy_refuses(dtype):
    with pytest.raises(TypeError, match="unsupported in linalg"):
        fastlr.lstsq(np.eye(2, dtype=dtype), [1, 2])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_subclasses_and_lists():
    a, b = normal(9, 3), normal(9, 2)
    assert_as_numpy(np.matrix(a), np.matrix(b))
    assert_as_numpy(np.matrix(a), b[:, 0])
    assert_as_numpy(np.ma.array(a, mask=False), np.ma.array(b, mask=False))
    assert_as_numpy(a.tolist(), b.tolist())
    assert_as_numpy(np.asfortranarray(a)[::-1], b[:, 1])


@pytest.mark.parametrize(
    ("a", "b"), [((3, 2), (4,)), ((3,), (3,)), ((2, 2, 2), (2,)), ((2, 2), (2, 2, 2)), ((1, 1), ())]
)
def test_bad_shapes_get_numpys_error(a, b):
    with pytest.raises(LinAlgError) as expected:
        np.linalg.lstsq(np.ones(a), np.ones(b), None)
    with pytest.raises(LinAlgError, match=str(expected.value)):
        fastlr.lstsq(np.ones(a), np.ones(b))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(50, 4), (4, 50), (4, 500)], ids=str)
@pytest.mark.parametrize(("value", "kind"), [(np.nan, "a missing"), (-np.inf, "an infinite")])
def test_bad_cells_are_named(shape, dtype, value, kind):
    a, b = normal(*shape).astype(dtype), normal(shape[0])
    b[3] = value
    with pytest.raises(LinAlgError, match=f"b has {kind} value in row 3"):
        fastlr.lstsq(a, b)
    a[2, 1] = value
    with pytest.raises(ValueError, match=f"a has {kind} value in row 2, column 1"):
        fastlr.lstsq(a, np.ones(len(a)))


def test_masked_cells_and_a_bad_rcond_are_refused():
    with pytest.raises(ValueError, match="b has a missing value in row 1"):
        fastlr.lstsq(np.eye(3), np.ma.array([1, 2, 3], mask=[0, 1, 0]))
    with pytest.raises(ValueError, match="a has a missing value in row 0, column 0"):
        fastlr.lstsq(np.ma.masked_equal(np.eye(3), 1), np.ones(3))
    with pytest.raises(ValueError, match="rcond"):
        fastlr.lstsq(np.eye(3), np.ones(3), np.nan)


@pytest.mark.parametrize(("m", "n", "rank"), [(60, 8, 5), (8, 60, 5), (12, 300, 7), (300, 40, 1)])
def test_short_rank_is_silent(m, n, rank):
    a = normal(m, rank) @ normal(rank, n)
    assert_as_numpy(a, normal(m, 2))
    assert_as_numpy(a, normal(m), 1e-10)
    assert_as_numpy(0 * a, normal(m))
    assert_as_numpy(0 * a, normal(m), 0.1)


@pytest.mark.parametrize("rcond", [-1, 0, 1e-12, 3e-7, 3e-4, 0.03, 0.3, 1, 5])
@pytest.mark.parametrize("shape", [(200, 6), (6, 9), (6, 300)], ids=str)
@pytest.mark.parametrize("unit", [1, 1e-170, 1e140])
def test_rcond_cuts_as_in_numpy(shape, rcond, unit):
    left, right = (np.linalg.qr(normal(size, 6))[0] for size in shape)
    s = np.array([1, 0.5, 0.1, 1e-2, 1e-5, 1e-7])
    kept = s[s > (rcond if 0 < rcond < 1 else 0)]
    tolerance = 1e-11 + 1e-14 / kept[-1]  # NumPy's own error
    assert_as_numpy(left * s @ right.T * unit, normal(shape[0], 2) * unit, rcond, tolerance)


def test_only_an_explicit_rcond_drops_a_small_column():
    _, a, b, e = waves()
    X, y = np.c_[1e9 * a, 1e-9 * b], 2 * a + 3 * b + e
    assert fastlr.lstsq(X, y)[2] == 2
    assert_as_numpy(X, y, -1)


def test_more_unknowns_than_rows():
    a = [[1, 2104, 5, 1, 45], [1, 1416, 3, 2, 40], [1, 1534, 3, 2, 30], [1, 852, 2, 1, 36]]
    x, residuals, rank, _ = fastlr.lstsq(a, [460, 232, 315, 178])
    assert_allclose(x, [188.4003194, 0.3866254960, -56.13824955, -92.96725360, -3.737819147], 1e-9)
    assert (residuals.size, rank) == (0, 4)


def test_a_timestamp_beside_ones():
    i, _, _, e = waves()
    a = np.c_[np.ones(200), 1.7e9 + i]
    x, _, rank, s = fastlr.lstsq(a, 0.5 * i + e)
    assert (x[1], rank) == (pytest.approx(0.5000039475, rel=1e-9), 2)
    assert_allclose(s, exact_singular_values(a), rtol=1e-9)


def test_single_precision_input_keeps_its_rank():
    years = 1990 + np.arange(200) / 6
    a, b = np.float32(np.vander(years, 5)), np.float32(np.sin(years))
    x, _, rank, s = fastlr.lstsq(a, b)
    assert rank == 5
    assert_allclose(x, exact_fit(a, b, intercept=False).coef, rtol=1e-6)
    assert_allclose(s, exact_singular_values(a), rtol=1e-6)


def test_complex_columns_keep_their_units():
    a, x, units = normal(20, 2) + 1j * normal(20, 2, seed=1), np.array([1j, 2]), [1e10, 1e-10]
    assert_allclose(fastlr.lstsq(a * units, a @ x)[0] * units, x, rtol=1e-12)


@given(
    n=st.integers(2, 9),
    cond=st.sampled_from([1, 1e2, 1e4, 1e6, 1e9]),
    units=st.sampled_from([0, 3, 10, 150]),
    seed=st.integers(0, 1000),
)
def test_every_result_against_exact_arithmetic(n, cond, units, seed):
    a, b = planted(25, n, cond=cond, units=units, seed=seed)
    x, residuals, rank, s = fastlr.lstsq(a, b)
    exact = exact_fit(a, b, intercept=False)
    assert rank == n
    assert correct_digits(x, exact) >= 12
    assert_allclose(residuals, [exact.rss], rtol=1e-9)
    assert_allclose(s, exact_singular_values(a), rtol=1e-6)


@given(n=st.integers(4, 9), units=st.sampled_from([0, 5, 12, 60]), seed=st.integers(0, 1000))
def test_singular_values_beside_dependent_columns(n, units, seed):
    a, b = planted(16, n, rank=n - 2, cond=100, units=units, seed=seed)
    _, _, rank, s = fastlr.lstsq(a, b)
    assert rank == n - 2
    assert_allclose(s[:rank], exact_singular_values(a)[:rank], rtol=1e-6)
    assert_array_equal(s[rank:], [0, 0])


@pytest.mark.parametrize("n", [7, 30, 210])
@pytest.mark.parametrize("large", [1e2, 1e7, 1e14])
def test_few_rows_and_columns_far_apart(n, large):
    a, b = normal(5, n), normal(5)
    a[:, [3, 5]] *= large
    x, _, rank, s = fastlr.lstsq(a, b)
    assert rank == 5
    assert correct_digits(x, exact_fit(a, b, intercept=False)) >= 12
    assert_allclose(s, exact_singular_values(a), rtol=1e-6)


@pytest.mark.parametrize("cond", [300, 990, 1100, 1e6])
@pytest.mark.parametrize(("m", "n", "k"), [(6, 9, 1), (12, 40, 1), (12, 12, 10)])
def test_either_side_of_the_hand_over_to_lapack(cond, m, n, k):
    left, right = np.linalg.qr(normal(m, m))[0], np.linalg.qr(normal(n, m, seed=1))[0]
    a = left * np.geomspace(1, 1 / cond, m) @ right.T
    for b in normal(m, k), a @ normal(n, k):
        assert correct_digits(fastlr.lstsq(a, b)[0], exact_fit(a, b, intercept=False)) >= 12


def test_a_column_that_drowns_out_the_rest_needs_an_rcond():
    a = normal(5, 3000)
    a[:, 7] *= 1e20
    with pytest.raises(ValueError, match=r"'x7'.*Rescale"):
        fastlr.lstsq(a, np.ones(5))
    assert_as_numpy(a, np.ones(5), 1e-10)


@pytest.mark.parametrize("cond", [1e2, 2e4, 1e8])
def test_many_rows_and_columns(cond):
    """The determinant tests the small singular values: scaling the columns scales it alike."""
    X, y, exact = solved(4000, 60, cond=cond)
    units = 2.0 ** np.random.default_rng(0).integers(-60, 60, 61)
    a = np.c_[X, np.ones(len(X))]
    x, _, _, s = fastlr.lstsq(a * units, y)
    assert correct_digits((x * units)[:-1], exact) >= 12
    plain = np.linalg.svd(a, compute_uv=False)
    assert np.log(s).sum() == pytest.approx(np.log(plain * units).sum(), rel=0, abs=1e-6)


@pytest.mark.parametrize("n", [4, 20])
@pytest.mark.parametrize("duplicate", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_a_fit_has_the_root_and_singular_values_of_its_data(n, duplicate, intercept):
    X, weights = (normal(50, n) + 3) * np.arange(1, n + 1), 1e6 * abs(normal(50))
    if duplicate:
        X[:, 1] = 3 * X[:, 0]
    fit = fastlr.fit(X, normal(50), weights=weights, intercept=intercept, ridge=1.0)
    centred = (X - intercept * np.average(X, 0, weights)) * np.sqrt(weights)[:, None]
    assert fit.gram_root.shape == (n - duplicate, n)
    assert_allclose(fit.gram_root.T @ fit.gram_root, centred.T @ centred, rtol=1e-9)
    expected = np.linalg.svd(centred, compute_uv=False)[: n - duplicate]
    assert_allclose(fit.singular_values, expected, rtol=1e-11)


def test_fits_without_a_root():
    wide = fastlr.fit(normal(5, 300), normal(5), ridge=1.0)
    for fit in wide, fastlr.fit(normal(9), normal(9), degree=2):
        assert fit.gram_root is None
        assert fit.singular_values is None
