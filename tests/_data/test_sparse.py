"""SciPy sparse input, against exact arithmetic on the same values made dense."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_accurate, exact_fit
from scipy import io, sparse

import fastlr

NATIVE = ["csr", "csc"]
SOLVERS = ["normal", "gd"]
FEW, MANY = (100, 20, 0.02), (40, 10, 0.6)  # grams from the entries, and from packed blocks


def sample(m, n, density, seed=0):
    """Small integers, so that every type holds them, in columns that are independent if m > n."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 100, (m, n)) * (rng.random((m, n)) < density)
    X[np.arange(min(m, n)), np.arange(min(m, n))] = 120
    return X.astype(float), X @ rng.normal(size=n) + 30 * rng.normal(size=m) + 5


def compressed(X, layout, index=np.int32):
    matrix = sparse.coo_array(X).asformat(layout)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    return matrix


def check_everything(matrix, X, y):
    exact, theta = exact_fit(X, y), np.linspace(-1, 1, X.shape[1] + 1)
    for solver in SOLVERS:
        fit = fastlr.fit(matrix, y, solver=solver)
        assert_accurate(fit, exact)
    assert_allclose(fit.predict(matrix), X @ exact.coef + exact.intercept, atol=1e-10)
    assert fit.score(matrix, y) == pytest.approx(1 - exact.rss / (len(y) * y.var()), rel=1e-12)
    XtX, Xty = fastlr.gram(matrix, y)
    assert_array_equal(XtX, X.T @ X)
    assert_allclose(Xty, X.T @ y, rtol=1e-12)
    r = X @ theta[1:] + theta[0] - y
    assert fastlr.cost(matrix, y, theta, intercept=True) == pytest.approx(np.mean(r**2) / 2, 1e-13)
    gradient = fastlr.gradient(matrix, y, theta, intercept=True)
    assert_allclose(gradient, np.r_[r.sum(), r @ X] / len(y), rtol=1e-11)


@pytest.mark.parametrize("shape", [FEW, MANY])
@pytest.mark.parametrize("layout", NATIVE)
@pytest.mark.parametrize("index", [np.int32, np.int64, np.uint16])
def test_index_widths(shape, layout, index, isa):
    X, y = sample(*shape)
    check_everything(compressed(X, layout, index), X, y)


@pytest.mark.parametrize("shape", [FEW, MANY])
@pytest.mark.parametrize("layout", NATIVE)
@pytest.mark.parametrize("dtype", ["f4", "g", "?", "i1", "u2", "i4", "i8", "u8"])
def test_value_types(shape, layout, dtype):
    X, y = sample(*shape)
    check_everything(compressed(X.astype(dtype), layout), X.astype(dtype).astype(float), y)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", [*NATIVE, "coo", "bsr", "dia", "dok", "lil"])
def test_formats(layout, kind):
    X, y = sample(*MANY)
    check_everything(getattr(sparse, f"{layout}_{kind}")(X), X, y)


@pytest.mark.parametrize("layout", NATIVE)
@pytest.mark.parametrize("disorder", ["unsorted", "duplicates", "slack", "strided"])
def test_untidy_storage_is_read_and_left_as_it_was(layout, disorder):
    X, y = sample(*MANY)
    matrix = compressed(X, layout)
    assert matrix.has_canonical_format  # SciPy remembers this through the edits below.
    data, indices, starts = matrix.data, matrix.indices, matrix.indptr
    if disorder == "unsorted":
        order = np.lexsort([-indices, np.repeat(np.arange(len(starts) - 1), np.diff(starts))])
        data, indices = data[order], indices[order]
    elif disorder == "duplicates":
        data, indices, starts = np.c_[data + 1, 0 * data - 1].ravel(), indices.repeat(2), 2 * starts
    elif disorder == "slack":
        data, indices = np.r_[data, np.nan], np.r_[indices, np.int32(-7)]
    else:
        data, indices, starts = (part.repeat(2)[::2] for part in (data, indices, starts))
    for part in (data, indices, starts):
        part.flags.writeable = False
    matrix.data, matrix.indices, matrix.indptr = data, indices, starts
    check_everything(matrix, X, y)
    assert matrix.indices is indices


@pytest.mark.parametrize("layout", NATIVE)
@pytest.mark.parametrize(
    ("part", "edit", "message"),
    [
        ("indices", lambda a: np.r_[a[:-1], 3], r"indices\[2\] is 3, outside 0 to 2"),
        ("indices", lambda a: np.r_[-1, a[1:]], r"indices\[0\] is -1"),
        ("indices", lambda a: a.astype(np.int64) + 2**32, "outside 0 to 2"),
        ("indices", lambda a: a[:-1], "past the end"),
        ("indices", lambda a: a.astype(float), "vectors of integers"),
        ("data", lambda a: a[:-1], "past the end"),
        ("indptr", lambda a: a[:-1], "3 entries where 4 are needed"),
        ("indptr", lambda a: a[[0, 2, 1, 3]], "never fall"),
        ("indptr", lambda a: a - 1, "start at 0"),
        ("indptr", lambda a: a * 2, "past the end"),
    ],
)
def test_malformed_arrays_are_refused(layout, part, edit, message):
    matrix, fit = compressed(np.eye(3), layout), fastlr.fit(np.eye(3), [1, 2, 3], ridge=1)
    setattr(matrix, part, edit(getattr(matrix, part)))
    for call in (fit.predict, fastlr.gram, lambda X: fastlr.gradient_descent(X, [1, 2, 3])):
        with pytest.raises(ValueError, match=f"X is a malformed sparse array: .*{message}"):
            call(matrix)


def test_malformed_arrays_of_other_formats_are_refused():
    coo, bsr, lil, uneven = (sparse.eye_array(3, format=f) for f in ("coo", "bsr", "lil", "lil"))
    coo.col[1] = bsr.indices[1] = lil.rows[1][0] = 10**6
    uneven.data[1] += [1.0] * 1000
    dia = sparse.eye_array(3, format="dia")
    dia.offsets = np.arange(1000, dtype=np.int32)
    for matrix in (coo, bsr, lil, uneven, dia):
        with pytest.raises(ValueError, match="X is a malformed sparse array"):
            fastlr.gram(matrix)


@pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
@given(
    shape=st.sampled_from([FEW, MANY, (9, 14, 0.3), (12, 230, 0.01), (12, 230, 0.5)]),
    layout=st.sampled_from(NATIVE),
    intercept=st.booleans(),
    ridge=st.sampled_from([0, 40.0]),
    weighted=st.booleans(),
    holes=st.booleans(),
    targets=st.integers(1, 2),
    seed=st.integers(0, 1000),
)
def test_options_together(shape, layout, weighted, holes, targets, seed, **options):
    X, y = sample(*shape, seed)
    Y = np.c_[y, 1e6 - y[::-1]][:, :targets]
    w = np.random.default_rng(seed).integers(1, 9, len(y)) / 3 if weighted else np.ones(len(y))
    kept = np.ones(len(y), bool)
    if holes:
        X[-1, 2] = Y[-2, -1] = np.nan
        kept[-2:] = False
    if weighted:
        X[-3, 1], Y[-3], w[-3], kept[-3] = np.inf, np.nan, 0, False
    exact = exact_fit(X[kept], Y[kept], weights=w[kept], **options)
    options |= {"weights": w if weighted else None, "missing": "drop" if holes else "raise"}
    matrix = compressed(X, layout)
    normal, descent = (fastlr.fit(matrix, Y, solver=solver, **options) for solver in SOLVERS)
    assert_accurate(normal, exact)
    for fit in (normal, descent):
        assert (fit.n_rows, fit.n_dropped) == (kept.sum(), 2 * holes)
        expected = X[kept] @ exact.coef + exact.intercept
        assert_allclose(fit.predict(compressed(X[kept], layout)), expected, rtol=1e-10, atol=1e-7)


@pytest.mark.parametrize("shape", [FEW, MANY])
@pytest.mark.parametrize("layout", NATIVE)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("offset", [1e3, 1e15])
@pytest.mark.parametrize("gap", [False, True], ids=["full", "but for an absent row"])
def test_offsets_and_units(shape, layout, solver, offset, gap):
    X, y = sample(*shape)
    X[:, 0] = offset + np.arange(len(y)) ** 2 % 17
    X[:, 1:3] *= [2.0**-60, 2.0**50]
    w = np.ones(len(y))
    X[-1, 0], w[-1] = (0, 0) if gap else (offset, 1)
    fit = fastlr.fit(compressed(X, layout), y + offset, weights=w if gap else None, solver=solver)
    exact = exact_fit(X, y + offset, weights=w, at=X[:9])
    assert_accurate(fit, exact)
    assert_allclose(fit.predict(compressed(X[:9], layout)), exact.predictions, rtol=1e-12)


@pytest.mark.parametrize("shape", [FEW, MANY])
@pytest.mark.parametrize("layout", NATIVE)
def test_integers_beyond_float64_are_exact(shape, layout):
    X, y = sample(*shape)
    X = X.astype(np.int64)
    X[:, 0] = 17 * 10**17 + np.arange(len(y)) ** 2 * 1001
    y = y.astype(np.int64) + 2**55
    for solver in SOLVERS:
        assert_accurate(fastlr.fit(compressed(X, layout), y, solver=solver), exact_fit(X, y))


@pytest.mark.parametrize("shape", [FEW, MANY])
@pytest.mark.parametrize("layout", NATIVE)
def test_dependent_and_empty_columns(shape, layout):
    X, y = sample(*shape)
    X = np.c_[X, np.eye(3)[np.arange(len(y)) % 3], 0 * y, X[:, 1], 0 * y + 0.1]
    with pytest.warns(fastlr.RankWarning):
        fit = fastlr.fit(compressed(X, layout), y)
    assert_accurate(fit, exact_fit(X, y))
    assert fit.rank == X.shape[1] - 4
    descent = fastlr.gradient_descent(compressed(X, layout), y)
    assert_allclose(descent.predict(X), fit.predict(X), atol=1e-10)


@pytest.mark.parametrize("layout", NATIVE)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.filterwarnings("ignore::fastlr.RankWarning")
def test_no_entries_at_all(layout, solver):
    fit = fastlr.fit(sparse.csr_array((3, 2)).asformat(layout), [1, 2, 6], solver=solver)
    assert_allclose(fit.theta, [3, 0, 0])


@pytest.mark.parametrize("layout", NATIVE)
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_degree(layout, solver):
    X, y = sample(60, 3, 0.5)
    fit = fastlr.fit(compressed(X, layout), y, degree=2, solver=solver)
    assert_accurate(fit, exact_fit(X, y, degree=2))
    assert_array_equal(fit.predict(compressed(X, layout)), fit.predict(X))


@pytest.mark.parametrize("layout", NATIVE)
@pytest.mark.parametrize("scale", ["std", "range", None])
@pytest.mark.parametrize("steps", [2, 300])
def test_fixed_steps_match_those_on_dense_data(layout, scale, steps):
    X, y = sample(*MANY)
    options = {"learning_rate": 0.2 if scale else 1e-5, "scale": scale, "max_iter": steps, "tol": 0}
    run, dense = (fastlr.gradient_descent(A, y, **options) for A in (compressed(X, layout), X))
    for name in ("theta", "costs", "means", "scales"):
        assert_allclose(getattr(run, name), getattr(dense, name), rtol=1e-11)


@pytest.mark.parametrize("shape", [FEW, MANY])
@pytest.mark.parametrize("layout", NATIVE)
@pytest.mark.parametrize(("value", "kind"), [(np.nan, "a missing"), (np.inf, "an infinite")])
def test_bad_values_are_located(shape, layout, value, kind):
    X, y = sample(*shape)
    fit = fastlr.fit(X, y)
    X[31, 3] = X[35, 0] = value
    calls = [
        fit.predict,
        fastlr.gram,
        lambda X: fit.score(X, y),
        lambda X: fastlr.fit(X, y),
        lambda X: fastlr.gradient_descent(X, y),
        lambda X: fastlr.cost(X, y, 0 * fit.coef),
        lambda X: fastlr.gradient(X, y, 0 * fit.coef),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=rf"{kind} value in row 31, column 3 \(2 rows"):
            call(compressed(X, layout))


def test_vectors_and_complex_values():
    x = sparse.coo_array(np.array([0.0, 1, 0, 2]))
    assert_allclose(fastlr.fit(x, [1, 3, 1, 5]).theta, [1, 2])
    assert_allclose(fastlr.fit(np.eye(4), [1, 2, 3, 4], intercept=False).predict(x), [10])
    with pytest.raises(TypeError, match="complex"):
        fastlr.gram(sparse.csr_array(1j * np.eye(2)))


def scattered(m, n, per_row):
    rng = np.random.default_rng(0)
    entries = rng.normal(1, 1, m * per_row), rng.integers(n, size=m * per_row, dtype=np.int32)
    X = sparse.csr_array((*entries, np.arange(m + 1, dtype=np.int32) * per_row), shape=(m, n))
    X.sum_duplicates()
    return X, X @ rng.normal(size=n) + rng.normal(size=m)


@pytest.mark.parametrize("layout", NATIVE)
def test_many_blocks_give_the_same_bits_on_any_threads(layout, set_threads):
    X, y = scattered(140_000, 120, 3)
    w = np.arange(len(y)) % 3
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        fits = [fastlr.fit(X.asformat(layout), y, weights=w, solver=each) for each in SOLVERS]
        results.append(np.r_[fits[0].theta, fits[1].theta, fits[0].predict(X.asformat(layout))])
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])
    A = sparse.hstack([np.ones((len(y), 1)), X]).tocsr()
    theta = np.linalg.solve((A.T @ (A * w[:, None])).toarray(), A.T @ (w * y))
    assert_allclose(results[0], np.r_[theta, theta, A @ theta], atol=1e-10)


def test_a_large_system_goes_to_descent_and_is_never_dense():
    X, y = scattered(60_000, 12_000, 8)
    tracemalloc.start()
    fit = fastlr.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.data.nbytes * 2
    assert fit.method == "gd"
    r = X @ fit.coef + fit.intercept - y
    assert abs(np.r_[r.sum() / 1000, r @ X]).max() < 1e-10


@pytest.mark.filterwarnings(r"ignore:\s*The default value for `spmatrix`:DeprecationWarning")
@pytest.mark.parametrize("layout", [*NATIVE, "coo"])
def test_illc1033(layout, reference_data):
    X = io.mmread(reference_data / "real/illc1033.mtx").asformat(layout)
    y = io.mmread(reference_data / "real/illc1033_rhs1.mtx").ravel()
    normal, descent = (fastlr.fit(X, y, intercept=False, solver=solver) for solver in SOLVERS)
    assert normal.rank == 320
    assert_allclose(np.sqrt([normal.rss, descent.rss]), 0.7521578687, atol=5e-11)
    assert_allclose(descent.coef, normal.coef, atol=1e-7 * abs(normal.coef).max())
