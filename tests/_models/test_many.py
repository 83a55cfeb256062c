"""Groups, stacks and windows, each against `fit` on the same rows."""

import pickle
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import correct_digits, exact_fit, planted

import fastlr

i = np.arange(200.0)
a, b, e = np.sin(i), np.cos(2 * i), 0.01 * np.sin(i * i)
quiet = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")


def assert_is_fit(fits, at, X, y, rows, digits, weights=None, **options):
    """Fit number `at` is what `fit` gives on `rows`."""
    X, y, weights = X[rows], y[rows], None if weights is None else weights[rows]
    present = ~np.isnan(np.c_[X, y]).any(axis=1) & (True if weights is None else weights > 0)
    assert fits.n_rows[at] == present.sum()
    if not present.any():
        assert np.isnan(fits.theta[at]).all()
        assert fits.rank[at] == 0
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastlr.RankWarning)
        one = fastlr.fit(X, y, weights=weights, **options)
    assert fits.rank[at] == one.rank
    terms = fastlr.polynomial_features(X[present], options.get("degree", 1))
    sizes = terms.std(axis=0) if options.get("intercept", True) else abs(terms).max(axis=0)
    size = max((abs(one.coef.T) * sizes).max(), np.ptp(y[present]), 1e-3 * abs(y[present]).max())
    assert (abs(fits.coef[at] - one.coef).T * sizes).max() <= 10.0**-digits * size
    assert_allclose(fits.r2[at], one.r2, atol=1e-8)
    if not options.get("ridge"):
        assert_allclose(
            fits.stderr[at], one.stderr, rtol=1e-6, atol=1e-13 * size / sizes.clip(1e-300).min()
        )


@st.composite
def problems(draw, most_rows):
    """Data with outliers, gaps, flat and collinear stretches, and options to match."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    m, n = draw(st.integers(1, most_rows)), draw(st.integers(1, 5))
    X = rng.standard_normal((m, n)) * 10.0 ** rng.integers(-6, 7, n)
    X += draw(st.sampled_from([0, 1e3])) * X.std(axis=0)
    y = rng.standard_normal((m, *draw(st.sampled_from([(), (2,)]))))
    stretch = slice(*sorted(rng.integers(m + 1, size=2)))
    options = {"intercept": draw(st.booleans()), "ridge": draw(st.sampled_from([0.0, 0.0, 0.5]))}
    match draw(
        st.sampled_from(["plain", "outlier", "flat", "collinear", "gap", "weights", "square"])
    ):
        case "outlier":
            X[rng.integers(m), 0] *= 1e9
        case "flat":
            X[stretch, 0] = rng.choice([0, 0.1])
        case "collinear":
            X[stretch, 0] = 2 * X[stretch, -1]
        case "gap":
            X[stretch, 0] = np.nan
            options["missing"] = "drop"
        case "weights":
            options["weights"] = rng.choice([0, 0.1, 1, 30], m)
        case "square":
            X, options["degree"] = X[:, :2], 2
    return X, y, options, rng


@quiet
@given(problems(150), st.integers(1, 12))
def test_each_group_is_a_fit_on_its_rows(problem, count):
    X, y, options, rng = problem
    labels = rng.geometric(1 / count, len(X))
    fits = fastlr.fit_groups(X, y, labels, **options)
    assert_array_equal(fits.keys, np.unique(labels))
    for at, key in enumerate(fits.keys):
        assert_is_fit(fits, at, X, y, labels == key, 12, **options)


@quiet
@given(problems(70), st.none() | st.integers(1, 40), st.integers(1, 5), st.booleans())
def test_each_window_is_a_fit_on_its_rows(problem, window, min_rows, grouped):
    X, y, options, rng = problem
    labels = rng.integers(1 + 2 * grouped, size=len(X))
    min_rows = min(min_rows, window or min_rows)
    groups = labels if grouped else None
    fits = fastlr.fit_rolling(X, y, window, min_rows=min_rows, groups=groups, **options)
    for end in range(len(X)):
        rows = np.flatnonzero(labels[: end + 1] == labels[end])[-(window or len(X)) :]
        used = np.isfinite(X[rows]).all(axis=1) & (options.get("weights", 1 + labels)[rows] > 0)
        assert_is_fit(fits, end, X, y, rows if used.sum() >= min_rows else rows[:0], 9, **options)


@quiet
@pytest.mark.parametrize("window", [300, 700, 2500, None])
@pytest.mark.parametrize("cond", [1, 1e3, 1e9])
def test_long_windows(window, cond, isa):
    X, y = planted(4000, 3, cond=cond, offset=100)
    X[1000:1900:1, 1], X[2222, 0] = np.nan, 1e12
    fits = fastlr.fit_rolling(X, y, window, min_rows=5, missing="drop")
    for end in [*range(4, 4000, 97), 1899, 1900, 2222, 3999]:
        rows = slice(max(0, end + 1 - (window or 4000)), end + 1)
        enough = np.isfinite(X[rows, 1]).sum() >= 5
        assert_is_fit(fits, end, X, y, rows if enough else slice(0), 9, missing="drop")


def test_an_outlier_that_left_the_window():
    fits = fastlr.fit_rolling(np.where(i == 30, 1e9, a), 2 * a + e, 20)
    assert fits.coef[99, 0] == pytest.approx(2.000672957, abs=1e-9)


@quiet
@pytest.mark.parametrize("window", [20, 600])
@pytest.mark.parametrize("bad", [1e300, np.nan, 0.0])
def test_rows_outside_a_window_change_no_bit_of_it(window, bad):
    X, y = planted(2000, 3)
    spoilt = X.copy()
    spoilt[700:730] = bad
    clean, other = (fastlr.fit_rolling(Z, y, window, missing="drop") for Z in (X, spoilt))
    outside = np.r_[:700, 729 + window : 2000]
    assert_array_equal(clean.theta[outside], other.theta[outside])


def test_a_window_over_timestamps():
    t, y = 1.7e9 + i, 0.5 * i + e
    fits = fastlr.fit_rolling(t, y, 20)
    assert fits.coef[199, 0] == pytest.approx(0.4998233440, abs=1e-10)
    assert fits.fitted(t)[199] == pytest.approx(
        fastlr.fit(i[180:], y[180:]).predict([199])[0], 1e-13
    )


def test_one_flat_group():
    with pytest.warns(fastlr.RankWarning, match=r"1 of 2 groups \(1.0\)") as caught:
        fits = fastlr.fit_groups(np.where(i < 100, a, 0), 2 * a + e, i // 100)
    assert len(caught) == 1
    assert_allclose(fits.coef.ravel(), [2.000165163, 0], atol=1e-9)
    assert_array_equal(fits.rank, [1, 0])


def test_an_emptied_group_is_nan_and_warned_of():
    with pytest.warns(fastlr.RankWarning, match="1 of 2 groups have no rows"):
        fits = fastlr.fit_groups(a, 2 * a + e, i // 100, weights=i < 100)
    assert_array_equal(np.isnan(fits.intercept), [False, True])
    assert fits.stderr[0, 1] == pytest.approx(0.001001924839, rel=1e-9)


def test_groups_of_very_uneven_sizes_on_any_thread_count(set_threads):
    X, y = planted(400_000, 8)
    labels = np.r_[np.zeros(390_000), 1 + np.arange(10_000) // 20]
    results = []
    for count in (1, 3):
        set_threads(count)
        results.append(
            (fastlr.fit_groups(X, y, labels), fastlr.fit_rolling(X[:9000], y[:9000], 99))
        )
    for one, other in zip(*results, strict=True):
        assert_array_equal(one.theta, other.theta)
    assert_is_fit(results[0][0], 0, X, y, labels == 0, 12)
    assert_is_fit(results[0][0], 500, X, y, labels == 500, 12)


@quiet
def test_hard_groups_against_exact_arithmetic():
    problems = [planted(60, 4, cond=10.0**power, offset=1e3, seed=power) for power in range(10)]
    fits = fastlr.fit_groups(*map(np.stack, zip(*problems, strict=True)))
    for coef, problem in zip(fits.coef, problems, strict=True):
        assert correct_digits(coef, exact_fit(*problem)) >= 12


@pytest.mark.parametrize("arrange", [np.copy, np.asfortranarray, np.ma.array, np.ndarray.tolist])
def test_a_stack(arrange, monkeypatch):
    monkeypatch.setattr("fastlr._data.stacks._PIECE_BYTES", 1000)
    X, y = planted(120, 3)
    stack, weights = arrange(X.reshape(10, 12, 3)), 1 + i[:120] % 3
    fits = fastlr.fit_groups(stack, y.reshape(10, 12), weights=weights.reshape(10, 12))
    flat = fastlr.fit_groups(X, y, np.arange(120) // 12, weights=weights)
    assert_allclose(fits.theta, flat.theta, rtol=1e-12)
    assert_allclose(fits.fitted(stack), flat.fitted(X).reshape(10, 12), rtol=1e-12)


def test_sparse_features():
    X = scipy.sparse.random_array((300, 4), density=0.6, random_state=0, format="csc")
    y, labels = np.sin(np.arange(300)), np.arange(300) % 3
    for call in (lambda X: fastlr.fit_groups(X, y, labels), lambda X: fastlr.fit_rolling(X, y, 50)):
        assert_allclose(call(X).theta, call(X.toarray()).theta, atol=1e-11)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables(make):
    columns = {"shop": ["b", "a"] * 100, "year": i // 100, "rank": a, "y": 2 * a + e + i % 2}
    table = make(columns)
    fits = pickle.loads(pickle.dumps(fastlr.fit_groups(table, "y", ["shop", "year"])))
    assert fits.keys.tolist() == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]
    assert_allclose(fits.intercept, [1, 1, 0, 0], atol=0.01)
    assert_array_equal(fits.predict(table), fits.fitted(table))
    assert_allclose(fits.predict(table), columns["y"], atol=0.02)
    frame = fits.to_frame()
    assert type(frame) is type(table)
    assert list(np.asarray(frame["shop"])) == ["a", "a", "b", "b"]
    assert_array_equal(frame["rank"], fits.coef[:, 0])
    assert_array_equal(frame["rank_"], fits.rank)


def test_windows_keep_a_pandas_index_and_name_their_targets():
    table = pd.DataFrame({"a": a, "u": a + e, "v": e - a}, pd.date_range("2020", periods=200))
    fits = fastlr.fit_rolling(table, ["u", "v"], 30)
    frame = fits.to_frame()
    assert frame.index.equals(table.index.repeat(2))
    assert_array_equal(frame[frame.target == "v"]["a"], fits.coef[:, 0, 1])


@quiet
@pytest.mark.parametrize("intercept", [True, False])
def test_predictions_are_those_of_each_fit(intercept):
    X, options = np.c_[2000 + i / 6, b], {"degree": 4, "intercept": intercept}
    fits = fastlr.fit_groups(X, a, i % 2, **options)
    expected = fastlr.fit(X[1::2], a[1::2], **options).predict(X)
    assert_allclose(fits.predict(X, np.ones(200, int)), expected, atol=1e-10)


def test_a_forecast_one_step_ahead():
    fits = fastlr.fit_rolling(a, 2 * a + e, 20)
    ahead = fits.predict(a[1:], groups=fits.keys[:-1])
    assert ahead[50] == pytest.approx(fastlr.fit(a[31:51], (2 * a + e)[31:51]).predict(a[51:52])[0])


def test_defaults_of_min_rows():
    X = np.c_[a, b]
    assert np.isnan(fastlr.fit_rolling(X, e, 10**30).coef).all()
    assert_array_equal(fastlr.fit_rolling(X, e, None).n_rows[:5], [0, 0, 3, 4, 5])
    assert_array_equal(fastlr.fit_rolling(X, e, 4).n_rows[:6], [0, 0, 0, 4, 4, 4])


def test_results_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        fastlr.fit_rolling(a, e, 5).coef[0] = 0


STACK = np.ones((4, 5, 2))
SPOILT = np.where(np.arange(40).reshape(STACK.shape) == 27, np.inf, STACK)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: fastlr.fit_rolling(a, e, 0), ValueError, "window must be at least 1, not 0"),
        (lambda: fastlr.fit_rolling(a, e, 2.5), TypeError, "window"),
        (lambda: fastlr.fit_rolling(a, e, 5, min_rows=6), ValueError, "min_rows is 6"),
        (lambda: fastlr.fit_rolling(np.where(i == 7, np.nan, a), e, 5), ValueError, "row 7"),
        (lambda: fastlr.fit_groups(a, e), ValueError, "Pass groups"),
        (lambda: fastlr.fit_groups(a, e, i[1:]), ValueError, "200 rows but groups has 199"),
        (
            lambda: fastlr.fit_groups(a, e, np.where(i == 9, np.nan, 1)),
            ValueError,
            "label in row 9",
        ),
        (lambda: fastlr.fit_groups(a, e, i % 2, weights=i - 1), ValueError, "negative.*row 0"),
        (lambda: fastlr.fit_groups(STACK, np.ones((5, 4))), ValueError, r"y has shape \(5, 4\)"),
        (lambda: fastlr.fit_groups(SPOILT, STACK), ValueError, "group 2, row 3, column 1"),
        (lambda: fastlr.fit_groups(a, e, i % 2).predict([1], [5]), ValueError, "the group 5"),
        (lambda: fastlr.fit_groups(a, e, i % 2).fitted(a[1:]), ValueError, "199 rows"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


HUGE = [10**17 + k % 4 for k in range(200)]


@pytest.mark.parametrize(
    "labels",
    [
        list(map(Decimal, HUGE)),
        [2**63 + k % 4 if k % 4 else 5 for k in range(200)],
        [10**20 + k for k in HUGE],
        pd.Series(map(Decimal, HUGE)),
        pl.Series(HUGE, dtype=pl.Int128),
        pa.array(HUGE).cast(pa.decimal128(38)),
    ],
)
def test_labels_that_float64_would_merge_stay_apart(labels):
    fits = fastlr.fit_groups(a, e, labels)
    assert_array_equal(fits.n_rows, [50] * 4)
    assert_array_equal(fits.predict(a, labels), fits.fitted(a))
    assert len(fastlr.fit({"g": labels, "a": a}, e, categories=["g"]).names) == 4


def test_fitted_values_of_a_reordered_table():
    table = pd.DataFrame({"a": a, "y": e, "g": i % 3})
    shuffled = table.sort_values("a")
    fits = fastlr.fit_groups(table, "y", "g")
    assert_array_equal(fits.fitted(shuffled), fits.fitted(table)[shuffled.index])
    assert_array_equal(fits.predict(table.iloc[4]), fits.fitted(table)[4:5])
    with pytest.raises(ValueError, match="different pandas indexes"):
        fastlr.fit_rolling(table[["a"]], e, 20).fitted(shuffled)


def test_the_frame_joins_back_on_its_keys():
    days = pd.to_datetime(i % 3, unit="D").tz_localize("Europe/Oslo")
    table = pd.DataFrame({"a": a, "y": e, "day": days})
    assert len(table.merge(fastlr.fit_groups(table, "y", "day").to_frame(), on="day")) == 200
    table = pl.DataFrame({"a": a, "y": e, "g": pl.Series(["v", "u"] * 100, dtype=pl.Categorical)})
    assert len(table.join(fastlr.fit_groups(table, "y", "g").to_frame(), on="g")) == 200


@pytest.mark.parametrize("options", [{}, {"degree": 2}, {"degree": 2, "intercept": False}])
def test_windows_take_many_targets_in_turns(options):
    rng = np.random.default_rng(0)
    X, Y = np.c_[a + 50, np.cos(3.3 * i)][:60], rng.standard_normal((60, 3000))
    Y[:, 40] = 3 * X[:, 1] + 1e-9 * e[:60]  # its turn is solved another way, in another basis
    Y[45, 70] = np.nan
    fits = fastlr.fit_rolling(X, Y, window=20, missing="drop", **options)
    fitted = fits.fitted(X)
    for end in (19, 37, 59):
        rows = slice(end - 19, end + 1)
        model = fastlr.fit(X[rows], Y[rows], missing="drop", **options)
        assert fits.n_rows[end] == model.n_rows
        assert_allclose(fits.theta[end], model.theta, rtol=1e-7, atol=1e-7)
        assert_allclose(fits.stderr[end], model.stderr, rtol=1e-6)
        assert_allclose(fitted[end], model.predict(X[end : end + 1])[0], atol=1e-9)


@quiet
def test_windows_shorter_than_their_terms_build_no_gram_of_the_terms():
    X = np.random.default_rng(0).standard_normal((8, 20_000))
    fits = fastlr.fit_rolling(X, a[:8], window=5, min_rows=5)
    assert_allclose(fits.theta[7], fastlr.fit(X[3:], a[3:8]).theta, rtol=1e-9)


@pytest.mark.parametrize("holder", ["masked", "arrow", "nullable", "level"])
def test_a_dropped_row_has_no_fitted_value(holder):
    hole = i == 7
    X = {
        "masked": np.ma.array(a, mask=hole),
        "arrow": pa.table({"a": pa.array(a, mask=hole)}),
        "nullable": pd.DataFrame({"a": pd.arrays.IntegerArray(np.arange(200), hole)}),
        "level": {"a": a, "kind": np.where(hole, None, np.where(i % 3, "u", "v"))},
    }[holder]
    fits = fastlr.fit_groups(X, b, i % 2, missing="drop")
    assert_array_equal(np.isnan(fits.fitted(X)), hole)
    assert_array_equal(np.isnan(fits.predict(X, groups=1 - i % 2)), hole)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("unit", ["M8[M]", "M8[D]", "M8[h]", "M8[s]", "M8[ns]", "m8[D]", "m8[s]"])
def test_times_as_keys_of_a_frame(unit, library):
    fits = fastlr.fit_groups(a, b, (np.arange(200) % 3).astype(unit))
    assert_array_equal(fits.to_frame(library)["key"].to_numpy(), np.arange(3).astype(unit))


@pytest.mark.parametrize("hold", [pd.Index, pd.array])
def test_windows_over_pandas_objects_without_an_index(hold):
    assert_array_equal(fastlr.fit_rolling(hold(a), b, 9).coef, fastlr.fit_rolling(a, b, 9).coef)


NANOSECONDS = 1_700_000_000_000_000_000 + 7 * np.arange(200)


def test_fitted_values_keep_every_bit_of_large_integers():
    t = NANOSECONDS
    assert_allclose(fastlr.fit_groups(t, i, 0 * i).fitted(t), i, atol=1e-9)
    assert_allclose(fastlr.fit_rolling(t, i, 195).fitted(t)[194:], i[194:], atol=1e-9)


@quiet
def test_a_short_window_of_large_integers_is_not_a_constant():
    t = NANOSECONDS
    assert_allclose(fastlr.fit_rolling(t, i, 20).fitted(t)[19:], i[19:], atol=1e-9)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        ([np.nan, np.nan, np.nan, 1, 9], {"missing": "drop"}),
        ([1, 1, 1, 1, 9], {"weights": [0, 0, 0, 1, 1]}),
    ],
)
def test_min_rows_counts_the_rows_used(y, options):
    x = [1, 2, 3, 4, 5]
    assert np.isnan(fastlr.fit_rolling(x, y, 5, min_rows=3, **options).coef).all()
    assert_allclose(fastlr.fit_rolling(x, y, 5, min_rows=2, **options).coef[-1], 8)
    assert_allclose(fastlr.fit_rolling(x, y, 5, **options).coef[-1], 8)


def test_a_window_needs_a_row_for_each_unpenalised_parameter():
    x, y = [1, 2, 3, 4, 5], [np.nan] * 4 + [9]
    with pytest.warns(fastlr.RankWarning, match="1 of 5 windows have too few rows"):
        assert np.isnan(fastlr.fit_rolling(x, y, 5, missing="drop").theta).all()
    assert_allclose(fastlr.fit_rolling(x, y, 5, missing="drop", ridge=1).theta[-1], [9, 0])


def test_a_window_in_which_the_target_is_constant_has_no_r2():
    r2 = fastlr.fit_rolling(a, np.where(i < 100, b, 0.1), 30).r2
    assert_array_equal(np.isnan(r2), (i < 29) | (i >= 129))


@pytest.mark.parametrize("ridge", [0, 1])
def test_a_swamped_group_or_window_gets_the_cause_that_fit_names(ridge):
    X, y = np.random.default_rng(0).normal(size=(10, 2600)), e[:10]
    X[:, 3] *= 1e20
    with pytest.warns(fastlr.RankWarning, match=r"1 of 1 groups.*'x3'.*would drown out"):
        assert np.isnan(fastlr.fit_groups(X, y, np.zeros(10), ridge=ridge).coef).all()
    with pytest.warns(fastlr.RankWarning, match=r"1 of 10 windows.*'x3'.*would drown out"):
        assert np.isnan(fastlr.fit_rolling(X, y, 10, min_rows=10, ridge=ridge).coef).all()
