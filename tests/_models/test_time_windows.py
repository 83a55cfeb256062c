"""Windows that are spans of time, and results that join back onto their table."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import correct_digits, exact_fit

import fastlr

pytestmark = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")


def counts(time, window, **options):
    """The rows in each window."""
    y = np.arange(len(time), dtype=float)
    return fastlr.fit_rolling(y, y, window, time=time, ridge=1.0, **options).n_rows.tolist()


@pytest.mark.parametrize("seed", range(30))
def test_each_window_is_the_fit_of_its_rows(isa, seed):
    rng = np.random.default_rng(seed)
    m, n = int(rng.choice([60, 2500])), int(rng.choice([1, 3, 9]))
    X = rng.standard_normal((m, n)) + rng.choice([0, 1e5])
    y = X.sum(axis=1) + rng.choice([1, 1e-4]) * rng.standard_normal(m)
    time = np.cumsum(rng.choice([0, 1, 3, 400], m, p=rng.dirichlet([2, 4, 4, 0.1])))
    time = rng.permutation(time) if seed % 2 else time
    time = time / 7 if seed % 3 == 0 else time
    groups = rng.integers(rng.choice([1, 3]), size=m)
    weights = rng.uniform(0.5, 2, m) if seed % 4 == 0 else np.ones(m)
    y[rng.random(m) < rng.choice([0, 0.2])] = np.nan
    span, ridge = rng.choice([5, 40, 300, 3000]), rng.choice([0, 0, 0.5])
    fits = fastlr.fit_rolling(
        X,
        y,
        span,
        time=time,
        groups=groups,
        missing="drop",
        ridge=ridge,
        weights=weights if seed % 4 == 0 else None,
    )
    for row in rng.integers(m, size=6):
        inside = (time[row] - time < span) & (time <= time[row]) & (groups == groups[row])
        inside &= ~np.isnan(y)
        if inside.sum() < (1 if ridge else n + 1):
            assert fits.n_rows[row] == 0
            assert np.isnan(fits.theta[row]).all()
            continue
        given, options = (X[inside], y[inside]), {"weights": weights[inside], "ridge": ridge}
        single = fastlr.fit(*given, **options)
        assert fits.n_rows[row] == inside.sum()
        assert correct_digits(fits.coef[row], exact_fit(*given, **options)) >= 9
        assert_allclose(fits.stderr[row], single.stderr, rtol=1e-6)
        assert_allclose(fits.r2[row], single.r2, rtol=1e-8, atol=1e-9)


def test_a_window_is_open_at_its_start_and_ties_share_one():
    assert counts([0, 2, 2, 3, 4, 9], 2) == [1, 2, 2, 3, 2, 1]
    assert counts([9, 2, 4, 0, 3, 2], 2.5) == [1, 3, 4, 1, 3, 3]
    assert counts([3, 1, 1, 2], None) == [4, 2, 2, 3]
    assert counts([0, 1, 2, 3], 9, min_rows=3) == [0, 0, 3, 4]


def test_times_are_compared_exactly():
    top = np.iinfo(np.int64).max
    assert counts(np.array([-top, 0, top - 1, top]), 2) == [1, 1, 1, 2]
    assert counts(np.array([1, 2**63, 2**63 + 1], np.uint64), 2) == [1, 1, 2]
    assert counts(2.0**53 + 2 * np.arange(3), 2.5) == [1, 2, 2]
    assert counts(np.arange(3).astype("M8[10ms]"), timedelta.max) == [1, 2, 3]
    assert counts([1e17, 1e17, 2e17], 1) == [2, 2, 1]
    stamps = np.datetime64("2024-01-01", "ns") + np.array([0, 1, 2])
    assert counts(stamps, pd.Timedelta(2, "ns")) == [1, 2, 2]
    assert counts(np.array(["2024-01", "2024-02", "2024-03"], "M8[M]"), timedelta(30)) == [1, 1, 2]
    assert counts(np.arange(3).astype("M8[D]"), np.timedelta64(25, "h")) == [1, 2, 2]
    assert counts(np.arange(3).astype("m8[h]"), timedelta(minutes=61)) == [1, 2, 2]


@pytest.mark.parametrize("convert", [lambda s: s, pl.from_pandas, pa.array, pd.DatetimeIndex, list])
def test_daylight_saving_does_not_change_a_span(convert):
    hours = pd.Series(pd.date_range("2024-03-09", periods=80, freq="h", tz="America/New_York"))
    assert counts(convert(hours), timedelta(days=1))[23:] == [24] * 57


def test_a_missing_time_is_refused_or_dropped():
    time = np.array(["2024-01-01", "NaT", "2024-01-02"], "M8[D]")
    with pytest.raises(ValueError, match=r"time has a missing value in row 1.*drop"):
        counts(time, timedelta(5))
    assert counts(time, timedelta(5), missing="drop") == [1, 0, 2]
    assert counts([0, np.nan, 1], 5, weights=[1, 0, 1]) == [1, 0, 2]


@pytest.mark.parametrize(
    ("time", "window", "error", "message"),
    [
        (None, timedelta(3), TypeError, "span of time, so pass each row's time"),
        (None, np.timedelta64(3, "D"), TypeError, "span of time"),
        ([1, 2], timedelta(3), TypeError, "time holds numbers"),
        ([1, 2], np.timedelta64(3, "D"), TypeError, "time holds numbers"),
        (np.arange(2).astype("M8[D]"), 3, TypeError, "must be a timedelta"),
        (np.arange(2).astype("M8[D]"), "3d", TypeError, "must be a timedelta"),
        (np.arange(2).astype("M8[D]"), np.timedelta64(1, "M"), ValueError, "fixed length"),
        (np.arange(2).astype("M8[D]"), np.timedelta64("NaT", "s"), ValueError, "above zero"),
        ([1, 2], 0, ValueError, "above zero"),
        ([1, 2], np.nan, ValueError, "above zero"),
        ([1, np.inf], 1, ValueError, "infinite value in row 1"),
        ([1, 2, 3], 1, ValueError, "X has 2 rows but time has 3"),
        (["2024-01-01", "2024-01-02"], timedelta(1), TypeError, "Parse text as dates"),
        (np.ones((2, 2)), 1, ValueError, "one column"),
    ],
)
def test_bad_spans_and_times(time, window, error, message):
    with pytest.raises(error, match=message):
        fastlr.fit_rolling([1, 2], [1, 2], window, time=time)


@pytest.fixture
def panel():
    days = pd.to_datetime(["2024-01-03", "2024-01-01", "2024-01-02"] * 2).tz_localize("Asia/Tokyo")
    columns = {"x": [3.0, 1, 2] * 2, "y": [6.0, 2, 4, 9, 3, 6]}
    return pd.DataFrame({"ticker": pd.Categorical([*"aaabbb"]), "day": days, **columns})


def roll(table):
    return fastlr.fit_rolling(table, "y", timedelta(2), time="day", groups="ticker")


def test_a_pandas_result_has_the_columns_as_they_were(panel):
    fits, keys = roll(panel), panel[["ticker", "day"]].copy()
    panel.loc[0, "ticker"] = "b"
    for frame in fits.to_frame(), pickle.loads(pickle.dumps(fits)).to_frame():
        pd.testing.assert_frame_equal(frame[["ticker", "day"]], keys)
        assert_allclose(frame["x"], [2, np.nan, 2, 3, np.nan, 3])


def test_polars_and_arrow_results_join_back_and_have_nulls(panel):
    table = pl.from_pandas(panel)
    joined = table.join(roll(table).to_frame(), on=["ticker", "day"], suffix="_beta")
    assert joined.sort("row")["x_beta"].round(9).to_list() == [2, None, 2, 3, None, 3]
    for frame in roll(pa.table(panel)).to_frame(), roll(panel).to_frame("pyarrow"):
        assert frame["day"].to_pylist() == panel["day"].tolist()
        assert frame["ticker"].to_pylist() == [*"aaabbb"]
        assert (frame["r2"].null_count, frame["n_rows"].null_count) == (2, 0)


def test_labels_from_arrays_are_carried_too():
    x = [1.0, 2, 3]
    fits = fastlr.fit_rolling(x, x, 9, time=[1, np.nan, 3], groups=["a", "a", None], missing="drop")
    frame = fits.to_frame("polars")
    assert frame.select("row", "key", "time").rows() == [(0, "a", 1), (1, "a", None), (2, None, 3)]


def test_the_time_is_a_feature_only_if_named(panel):
    assert roll(panel).names == ("x",)
    fits = fastlr.fit_rolling(panel, "y", timedelta(9), time="day", features=["day"])
    assert_array_equal(fits.n_rows, [6, 2, 4] * 2)
    assert_allclose(fits.coef[0, 0], 2.5 / 86_400)


def test_times_keep_their_zone_and_unit_in_another_library(panel):
    frame = roll(panel).to_frame("polars")
    assert len(pl.from_pandas(panel).join(frame, on=["ticker", "day"])) == 6
    indexed = panel.set_index("day").drop(columns="ticker")
    fits = fastlr.fit_rolling(indexed, "y", timedelta(2), time=indexed.index)
    assert fits.to_frame()["day"].dtype == panel["day"].dtype
    with pytest.raises(ValueError, match="name of its index"):
        fastlr.fit_rolling(indexed, "y", timedelta(2), time="day")
    fits = fastlr.fit_rolling([1, 2], [1, 2], timedelta(1), time=np.array([0, 1], "m8[10ms]"))
    assert fits.to_frame("polars")["time"][1] == timedelta(milliseconds=10)
