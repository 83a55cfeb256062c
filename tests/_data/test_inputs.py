"""Every element type and memory layout is read rightly, and left as it was."""

import array

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_accurate, exact_fit, numpy_fit, planted

import fastlr

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
DTYPES = ["bool", *INTEGERS, "f2", "f4", "f8", "longdouble", ">f8", ">i4"]


def strided(values):
    """Every other element of an array whose other elements would spoil any result."""
    filler = np.nan if values.dtype.kind == "f" else 1
    view = np.full([2 * size for size in values.shape], filler, values.dtype)
    view = view[(slice(None, None, 2),) * values.ndim]
    view[...] = values
    return view


def unaligned(values):
    view = np.ndarray(values.shape, values.dtype, bytearray(values.nbytes + 1), offset=1)
    view[...] = values
    return view


def record_field(values):
    """Strides that are no multiple of the element's size."""
    records = np.zeros(values.shape, [("tag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def read_only(values):
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


LAYOUTS = {
    "row-major": np.ascontiguousarray,
    "column-major": np.asfortranarray,
    "strided": strided,
    "rows reversed": lambda values: values[::-1].copy()[::-1],
    "columns reversed": lambda values: values[..., ::-1].copy()[..., ::-1],
    "column-major reversed": lambda values: np.flip(np.asfortranarray(np.flip(values))),
    "unaligned": unaligned,
    "record field": record_field,
    "read-only": read_only,
}


def sample(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    low, high = {"b": (0, 2), "u": (0, 10), "i": (-5, 6)}[dtype.kind]
    return rng.integers(low, high, shape).astype(dtype)


def check_all_functions(X, y):
    A, b = X.astype(float), y.astype(float)
    before = X.tobytes(), y.tobytes()
    theta = np.linspace(-1, 2, X.shape[1])
    residuals = A @ theta - b

    fit = fastlr.fit(X, y)
    assert_allclose(fit.theta, numpy_fit(A, b), rtol=0, atol=1e-10)
    assert_allclose(fit.predict(X), A @ fit.coef + fit.intercept, rtol=0, atol=1e-12)
    XtX, Xty = fastlr.gram(X, y)
    assert_allclose(np.c_[XtX, Xty], A.T @ np.c_[A, b], rtol=1e-13, atol=1e-11)
    assert_allclose(fastlr.gradient(X, y, theta), A.T @ residuals / len(A), rtol=1e-13, atol=1e-12)
    assert fastlr.cost(X, y, theta) == pytest.approx(np.mean(residuals**2) / 2, rel=1e-12)
    assert (X.tobytes(), y.tobytes()) == before


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_in_every_layout(isa, dtype):
    rng = np.random.default_rng(0)
    X, y = sample(rng, (301, 11), dtype), sample(rng, 301, dtype)
    for layout in LAYOUTS.values():
        check_all_functions(layout(X), layout(y))


@given(
    n=st.integers(1, 30),
    spare=st.integers(40, 600),
    dtypes=st.tuples(*[st.sampled_from(DTYPES)] * 2),
    layouts=st.tuples(*[st.sampled_from(list(LAYOUTS))] * 2),
)
def test_mixed_shapes_types_and_layouts(isa, threads, n, spare, dtypes, layouts):
    rng = np.random.default_rng(spare)
    X, y = sample(rng, (2 * n + spare, n), dtypes[0]), sample(rng, 2 * n + spare, dtypes[1])
    check_all_functions(LAYOUTS[layouts[0]](X), LAYOUTS[layouts[1]](y))


@pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
@pytest.mark.parametrize("cond", [1, 1e3, 1e8])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_with_weights_and_targets_at_each_precision(layout, cond):
    X, y = planted(403, 5, cond=cond, offset=10)
    arrays = X, np.c_[y, y[::-1]], np.linspace(0, 3, 403)
    views = [LAYOUTS[layout](values.copy()) for values in arrays]
    fit = fastlr.fit(views[0], views[1], weights=views[2])
    assert_accurate(fit, exact_fit(arrays[0], arrays[1], weights=arrays[2]))
    for view, values in zip(views, arrays, strict=True):
        assert_array_equal(view, values)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_over_their_whole_range(isa, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    X = rng.integers(limits.min, limits.max, (300, 3), dtype, endpoint=True)
    X[0], X[1] = limits.min, limits.max
    assert_accurate(fastlr.fit(X[:, :2], X[:, 2]), exact_fit(X[:, :2], X[:, 2]))


@pytest.mark.parametrize("m", [20, 3000])
@pytest.mark.parametrize(("dtype", "start"), [("i8", 17 * 10**17), ("i8", -(2**62)), ("u8", 2**63)])
def test_integers_beyond_float64_are_read_exactly(isa, m, dtype, start):
    steps = np.random.default_rng(0).integers(0, 10**6, (m, 2))
    table = np.c_[steps, steps @ [2, 3] + np.arange(m) % 7].astype(dtype) + np.array(start, dtype)
    X, y = table[:, :2], table[:, 2]
    assert_accurate(fastlr.fit(X, y), exact_fit(X, y))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant > 105, reason="wider than two float64 values")
@pytest.mark.parametrize("m", [20, 3000])
def test_long_double_is_read_exactly(isa, m):
    X, y = (values.astype(np.longdouble) + 1e10 for values in planted(m, 2))
    assert_accurate(fastlr.fit(X, y), exact_fit(X, y))


def test_half_precision_subnormals_and_extremes(isa):
    values = np.array([6e-8, -3e-5, 6.104e-5, -0.0, 65504, -65504], np.float16)
    Xty = fastlr.gram(np.diag(values), np.ones(6))[1]
    assert_array_equal(Xty, values.astype(float))


def test_any_nonzero_byte_of_a_boolean_is_one():
    flags = np.array([0, 1, 2, 255], np.uint8).view(bool)
    assert_array_equal(fastlr.gram(flags), [[3]])


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return np.array([1.0, 2, 3], dtype)


@pytest.mark.parametrize(
    "X",
    [
        [1, 2, 3],
        [[1], [2.0], [3]],
        (1, 2, 3),
        range(1, 4),
        array.array("f", [1, 2, 3]),
        memoryview(array.array("d", [1, 2, 3])),
        np.array([1, 2.0, 3], object),
        np.array([[1], [2], [3]]).view(np.matrix),
        np.ma.array([1, 2, 3]),
        ArrayLike(),
    ],
    ids=lambda X: type(X).__name__,
)
def test_array_likes(X):
    assert_allclose(fastlr.fit(X, [3, 5, 7]).theta, [1, 2], rtol=1e-14)


def test_a_memory_mapped_file(tmp_path):
    X, y = planted(500, 3)
    np.save(tmp_path / "X.npy", X)
    check_all_functions(np.load(tmp_path / "X.npy", mmap_mode="r"), y)


def test_overlapping_rows_that_share_memory_with_the_target():
    series = np.random.default_rng(0).standard_normal(900)
    check_all_functions(np.lib.stride_tricks.sliding_window_view(series[:-1], 9), series[9:])


def test_more_than_two_to_the_31_elements():
    m, row = 2**27 + 3, np.arange(1.0, 17.0)
    assert_array_equal(fastlr.gram(np.broadcast_to(row, (m, 16))), m * np.outer(row, row))


@pytest.mark.parametrize("transposed", [False, True])
def test_elements_more_than_two_to_the_31_apart(transposed):
    rng = np.random.default_rng(0)
    lines, length = (3, 30) if transposed else (30, 3)
    untouched = np.zeros((lines, 2**31 // (lines - 1) + 1), np.uint8)  # takes no real memory
    X = untouched[:, :length].T if transposed else untouched[:, :length]
    X[...] = rng.integers(0, 10, X.shape)
    check_all_functions(X, rng.standard_normal(30))
