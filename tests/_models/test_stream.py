"""Accumulator and fit_batches on arrays."""

import gc
import threading
import tracemalloc
import warnings
import weakref
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import c_, where
from reference import assert_accurate, exact_fit, planted, solved, waves
from scipy import sparse

import fastlr
from fastlr import Accumulator, RankWarning

i, a, b, e = waves(300)
SIZES = [1, 7, 100, 300]  # the larger ones are summed in float64 where that is good enough

quiet = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")


def batches(size, *arrays):
    arrays = [array for array in arrays if array is not None]
    starts = range(0, arrays[0].shape[0], size)
    return [tuple(array[start : start + size] for array in arrays) for start in starts]


def weighted(weights):
    return c_[1.7e9 + i, a], i + a + e, {"weights": weights}


HARD = {
    "timestamps": (1.7e9 + i, 0.5 * i + e, {}),
    "integer nanoseconds": (1_700_000_000 * 10**9 + 1001 * np.arange(300), 0.5 * i + e, {}),
    "units far apart": (c_[1e170 * a, 1e-170 * b], 2 * a + 3 * b + e, {}),
    "the ends of the range": (c_[1e308 * a, 1e-310 * b], 1e-5 * (a + b + e), {}),
    "units that drift": (c_[a * 10 ** (i / 2), b * 10 ** (-i / 2)], a + b, {}),
    "zero in some batches": (c_[1e-200 * a * (i > 200), 1e200 * b * (i < 100)], a + b + e, {}),
    "constant in each batch": (c_[0.1 + i // 100, 1e-200 * (i >= 200), a], i // 100 + a + e, {}),
    "constant throughout": (c_[a, 0 * a + 0.1, 0 * a], 2 * a + 5 + e, {}),
    "constant target": (c_[a, b], 0 * a + 0.1, {}),
    "perfect fit": (c_[a, b], 2 * a + 3 * b, {}),
    "nearly collinear": (c_[a, a + 1e-7 * b], 2 * a + 3 * b + e, {}),
    "collinear between batches": (c_[a, b] + 1e7 * (i // 100)[:, None], a + 2 * b + e, {}),
    "sorted one-hot set": (c_[np.eye(3)[np.arange(300) // 100], a], i // 100 + a + e, {}),
    "float32": (np.float32(c_[2000 + a, b]), np.float32(a + b + e), {}),
    "first row an outlier": (c_[where(i == 0, 1e12, a), b], a + b + e, {}),
    "weights that drift": weighted(10 ** (i / 2 - 75)),
    "subnormal weights": weighted(1e-320 * (1 + i)),
    "weights that jump": weighted(where(i < 150, 1e-250, 1e250)),
    "batches of weight zero": weighted(1.0 * (i % 200 >= 100)),
    "light outlier": (
        c_[where(i == 0, 1e30, a), b],
        a + e,
        {"weights": where(i == 0, 1e-70, 1)},
    ),
    "two targets": (c_[1e6 + a, b], c_[1e-100 * (a + e), 1e100 * (b + e + 1e6)], {}),
    "ridge": (c_[a + 10, b, b], 2 * a + 3 * b + 1000 + e, {"ridge": 1.0}),
    "degree 8 in years": (1990 + i / 8, np.sin(i / 80) + e, {"degree": 8}),
    "cubic in timestamps": (1.7e9 + i, np.sin(i / 80) + e, {"degree": 3}),
    "interactions": (c_[100 + a, i // 60], a * b + e, {"degree": 3, "ridge": 0.1}),
    "powers of an indicator": (c_[a, i > 200], a * b + e, {"degree": 2, "weights": 1 + i}),
    "fewer rows than columns": (np.sin(np.outer(i[1:9], i[1:21] ** 2)) * i[1:21], a[:8], {}),
}


@quiet
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("case", HARD)
def test_hard_data_in_batches_of_any_size(case, intercept):
    X, y, options = HARD[case]
    exact = exact_fit(X, y, intercept=intercept, **options)
    options = dict(options)
    weights = options.pop("weights", None)
    for size in SIZES:
        model = fastlr.fit_batches(batches(size, X, y, weights), intercept=intercept, **options)
        assert_accurate(model, exact, digits=10)
        assert model.rank == exact.rank


@quiet
@given(
    cond=st.sampled_from([1, 10, 1e2, 1e4, 1e7, 1e9]),
    offset=st.sampled_from([0, 1e3]),
    rank=st.sampled_from([None, 3]),
    residual=st.sampled_from([0, 1]),
    cuts=st.lists(st.integers(0, 400), max_size=12),
    seed=st.integers(0, 10**6),
)
def test_any_batches_merge_in_any_tree(cond, offset, rank, residual, cuts, seed):
    rng = np.random.default_rng(seed)
    X, y = planted(
        400, 5, cond=cond, offset=offset, rank=rank, units=4, residual=residual, seed=seed
    )
    order = np.argsort(X[:, 0]) if seed % 2 else np.arange(400)
    weights = None if seed % 3 else rng.uniform(0, 3, 400) ** 4
    parts = [
        Accumulator().update(X[rows], y[rows], None if weights is None else weights[rows])
        for rows in np.split(order, sorted(cuts))
    ]
    while len(parts) > 1:
        first, second = (parts.pop(rng.integers(len(parts))) for _ in range(2))
        parts.append(first.merge(second))
    model, exact = parts[0].solve(), exact_fit(X, y, weights=weights)
    assert_accurate(model, exact, digits=10)
    assert (model.rank, model.n_rows) == (exact.rank, 400)


@quiet
@pytest.mark.parametrize("cond", [3, 30, 1e3, 1e8])
@pytest.mark.parametrize(("m", "n", "size"), [(200_000, 6, 30_000), (2000, 40, 500)])
def test_large_batches(m, n, size, cond):
    X, y, exact = solved(m, n, cond=cond)
    assert_accurate(fastlr.fit_batches(batches(size, X, y)), exact, digits=10)


def test_ten_thousand_merges_keep_the_rank_and_the_digits():
    X, y, exact = solved(10_000, 3, cond=1e9)
    with pytest.warns(RankWarning, match="nearly dependent"):
        assert_accurate(fastlr.fit_batches(batches(1, X, y)), exact, digits=10)
    with pytest.warns(RankWarning, match="rank is 2 of 3"):
        fastlr.fit_batches(batches(1, c_[X[:, 0], X[:, 0] + 273.15, y], X[:, 1]))


@pytest.mark.parametrize(
    "X", [c_[a, a + 273.15, b], c_[a, a + 1e-8 * b], c_[a, 0 * a + 1], c_[a, b, a - b][:2]]
)
def test_warning_is_that_of_fit(X):
    y = (a + e)[: len(X)]
    with pytest.warns(RankWarning) as expected:
        whole = fastlr.fit(X, y)
    with pytest.warns(RankWarning) as found:
        model = fastlr.fit_batches(batches(64, X, y))
    assert [str(w.message) for w in found] == [str(expected[0].message)]
    assert found[0].filename == __file__
    assert (model.dependencies, model.method) == (whole.dependencies, whole.method)
    with warnings.catch_warnings(action="error"):
        fastlr.fit_batches(batches(64, X, y), ridge=1)


def test_fit_predicts_as_one_made_in_memory():
    X, y = c_[1990 + i / 6, a], c_[b + e, a * i + e]
    model, whole = fastlr.fit_batches(batches(32, X, y), degree=2), fastlr.fit(X, y, degree=2)
    assert model.names == whole.names
    np.testing.assert_allclose(model.predict(X), whole.predict(X), rtol=0, atol=1e-11)
    np.testing.assert_allclose(model.r2, whole.r2, rtol=1e-10)
    np.testing.assert_allclose(model.stderr, whole.stderr, rtol=1e-8)
    assert model.cond == pytest.approx(whole.cond, rel=0.2)


def test_batches_may_differ_in_type_and_layout():
    X = np.round(8 * c_[a, b, a * b])
    forms = [np.ndarray.tolist, np.asfortranarray, np.int8, sparse.csr_array, sparse.csc_array]
    pairs = [(form(x), y) for form, (x, y) in zip(forms, batches(60, X, e), strict=True)]
    assert_accurate(fastlr.fit_batches(pairs), exact_fit(X, e), digits=10)


def test_absent_batches_are_no_error_and_their_dropped_rows_count():
    X, y = c_[a, where((i < 100) | (i == 150), np.nan, b)], np.ma.array(a + e, mask=i == 160)
    weights = 1.0 * ((i >= 10) & (i < 250))
    rows = Accumulator(missing="drop").update(X[:0], y[:0])
    for batch in batches(50, X, y, weights):
        rows.update(*batch)
    model, whole = rows.solve(), fastlr.fit(X, y, weights=weights, missing="drop")
    assert (rows.n_rows, rows.n_dropped, rows.n_batches) == (148, 92, 7)
    assert (model.n_rows, model.n_dropped) == (whole.n_rows, whole.n_dropped) == (148, 92)
    np.testing.assert_allclose(model.theta, whole.theta, atol=1e-13)
    assert np.isnan(model.predict([np.nan, 1])).all()


def test_nothing_to_solve():
    with pytest.raises(ValueError, match="no rows to fit: none was given"):
        fastlr.fit_batches([])
    with pytest.raises(ValueError, match="no rows to fit: 2 had a missing value"):
        Accumulator(missing="drop").update([np.nan, np.nan], [1, 2]).solve()


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        (([[1, 2], [3, np.nan]], [1, 2]), ValueError, "missing value in row 1, column 1"),
        (([[1, 2]], [np.inf]), ValueError, "y has an infinite value"),
        (([[1, 2]], [1], [-1]), ValueError, "weights has a negative"),
        (([[1, 2]], [1, 2]), ValueError, "X has 1 rows but y has 2"),
        (([[1, 2, 3]], [1]), ValueError, "X has 3 columns in this batch, but 2 columns in earlier"),
        (([[1, 2]], [[1, 2]]), ValueError, r"y has shape \(m, 2\) in this batch, but shape \(m,\)"),
        (({"p": [1], "q": [2]}, [1]), ValueError, "X is a table in this batch, but an array"),
        (([[1, "x"]], [1]), TypeError, "X has text"),
    ],
)
def test_bad_batch_is_named_and_changes_nothing(batch, error, message):
    rows = Accumulator().update(c_[a, b], e).update(c_[b, a], e)
    before = rows.solve().theta
    with pytest.raises(error, match=f"In batch 2: .*{message}"):
        rows.update(*batch)
    assert (rows.n_rows, rows.n_batches) == (600, 2)
    assert rows.solve().theta.tobytes() == before.tobytes()


def test_merge_changes_neither_side():
    first, second = Accumulator().update(a[:100], e[:100]), Accumulator().update(a[100:], e[100:])
    merged = first.merge(Accumulator()).merge(second)
    Accumulator().merge(first).update(a, b)
    assert (first.n_rows, second.n_rows, merged.n_rows) == (100, 200, 300)
    assert_accurate(merged.solve(), exact_fit(a, e), digits=10)
    assert_accurate(merged.merge(merged).solve(2.0), exact_fit(a, e, weights=0 * a + 2, ridge=2))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Accumulator(intercept=False), "intercept=True with one that has intercept=False"),
        (Accumulator(degree=2), "degree=1 with one that has degree=2"),
        (Accumulator(missing="drop"), "missing='raise' with one that has missing='drop'"),
        (Accumulator().update(a, e), "X has 1 columns in the other, but 2 columns in this"),
        (Accumulator().update(c_[a, b], c_[e]), r"y has shape \(m, 1\) in the other"),
    ],
)
def test_mismatched_merge_says_the_difference(other, message):
    with pytest.raises(ValueError, match=message):
        Accumulator().update(c_[a, b], e).merge(other)


def test_merge_takes_only_accumulators():
    with pytest.raises(TypeError, match="not a Fit"):
        Accumulator().merge(fastlr.fit(a, e))


@pytest.mark.parametrize(
    "options",
    [{"degree": 0}, {"degree": 1.5}, {"missing": "skip"}, {"intercept": 1}, {"ridge": -1}],
    ids=str,
)
def test_bad_options_are_refused_before_any_batch_is_read(options):
    stream = iter([(a, e)])
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        fastlr.fit_batches(stream, **options)
    assert len(list(stream)) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("data.parquet", "y"), "To read files"),
        (((c_[a, b], e),), "In batch 0: A batch is .* not a ndarray"),
        (([(a, e), (a,)],), "In batch 1: .* not a tuple of length 1"),
        (([(a, e)], "y"), "has its own y"),
        (([a], e), "y can only name columns"),
        (([{"a": a, "y": e}],), "y must name its target"),
    ],
)
def test_what_is_not_a_stream_of_batches(arguments, message):
    with pytest.raises(TypeError, match=message):
        fastlr.fit_batches(*arguments)


def test_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="The limit is 30,000 columns"):
        Accumulator().update(np.ones((1, 40_000)), [1])


def test_no_batch_is_kept_and_memory_does_not_grow():
    held = []

    def stream():
        for number in range(300):
            X = c_[a, b]
            batch = weakref.ref(X)
            yield X, e
            del X
            assert batch() is None
            if number in (100, 299):
                gc.collect()  # which empties Python's lists of free tuples
            held.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        fastlr.fit_batches(stream())
    finally:
        tracemalloc.stop()
    assert held[-1] - held[100] < 200 * 100  # the list itself takes 40 bytes a batch


def test_threads_may_share_an_accumulator():
    X, y, exact = solved(8000, 20)
    rows = Accumulator()

    def feed(first, end):
        for batch in batches(20, X[first:end], y[first:end]):
            rows.update(*batch)

    threads = [threading.Thread(target=feed, args=ends) for ends in pairwise(range(0, 8001, 2000))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_accurate(rows.solve(), exact, digits=10)


def test_progress_counts_rows(capsys):
    fastlr.fit_batches(batches(100, a, e))
    assert capsys.readouterr().err == ""
    fastlr.fit_batches(batches(100, a, e), progress=True)
    assert "300 rows" in capsys.readouterr().err


def test_repr():
    assert repr(Accumulator(degree=2).update(a, e)) == "Accumulator(degree=2, n_rows=300)"
