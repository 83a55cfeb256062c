"""Tables of pandas, Polars and Arrow give the fit of the matrix that they stand for."""

import pickle
import tracemalloc
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

import duckdb
import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import fastlr
from fastlr._data import levels
from fastlr._data.reading import read, read_batch
from fastlr._data.spec import read_spec

i = np.arange(200)
a, b, e = np.sin(i), np.cos(2 * i), 0.01 * np.sin(i * i)
g = np.array(["mid", "low", "top"])[i % 3]
y = 2 * a + 3 * b + (g == "mid") + 5 * (g == "top") + e
INDICATORS = np.c_[g == "mid", g == "top"]


def plain(columns):
    """Lists, in which None is the missing value of every library."""
    return {name: np.asarray(cells, object).tolist() for name, cells in columns.items()}


def arrow_chunks(columns):
    """Each column is cut at other rows, and no chunk starts at a whole byte."""
    whole = pa.table(columns)
    cuts = [(0, 0, 3 + n, 77 - n, len(whole) + 77) for n in range(whole.num_columns)]
    chunked = [
        pa.chunked_array([column.chunk(0)[cut[k] : cut[k + 1]] for k in range(4)])
        for column, cut in zip(whole.columns, cuts, strict=True)
    ]
    return pa.table(chunked, names=whole.column_names)


LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas-nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas-object": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas-arrow": lambda columns: arrow_chunks(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars-chunks": lambda columns: pl.from_arrow(arrow_chunks(columns), rechunk=False),
    "polars-lazy": pl.LazyFrame,
    "arrow": arrow_chunks,
    "arrow-batch": pa.record_batch,
    "dict": dict,
}


@pytest.fixture(params=LIBRARIES)
def table(request):
    return lambda **columns: LIBRARIES[request.param](plain(columns))


@pytest.fixture
def frame():
    return pd.DataFrame({"a": a, "g": g, "b": b, "y": y})


def holed(cells, *rows, value=None):
    cells = np.array(cells, object)
    cells[list(rows)] = value
    return cells


def assert_fits(model, matrix, target, **options):
    assert_allclose(model.theta, fastlr.fit(matrix, target, **options).theta, rtol=1e-11)


# Fitting


def test_a_table_is_its_matrix(table):
    data = table(a=a, g=g, y=y, count=i % 7, flag=i % 2 == 0)
    model = fastlr.fit(data, "y")
    matrix = np.c_[np.ones(200), a, INDICATORS, i % 7, i % 2 == 0]
    expected = np.linalg.lstsq(matrix, y, rcond=None)[0]
    assert model.names == ("a", "g[mid]", "g[top]", "count", "flag")
    assert_allclose(model.theta, expected, rtol=1e-10)
    assert_allclose(model.predict(data), matrix @ expected, rtol=1e-10)
    assert model.score(data, "y") == pytest.approx(model.r2, rel=1e-12)


def test_names_choose_targets_weights_and_features(table):
    weights = 1 + i % 4
    data = table(y=y, w=weights, a=a, z=e, b=b)
    model = fastlr.fit(data, ["z", "y"], weights="w")
    assert model.names == ("a", "b")
    assert_fits(model, np.c_[a, b], np.c_[e, y], weights=weights)
    assert_fits(fastlr.fit(data, "y", features=["b", "w"]), np.c_[b, weights], y)
    assert fastlr.fit(data, ["y"], features="a").coef.shape == (1, 1)
    assert_allclose(model.score(data, ["y", "z"], weights="w"), model.r2)


def test_a_target_taken_from_the_table_is_no_feature(table):
    data, target = table(a=a, y=holed(y, 5), b=b), table(y=holed(y, 5))
    model = fastlr.fit(data, target, missing="drop")
    assert model.names == ("a", "b")
    assert_array_equal(model.theta[:, 0], fastlr.fit(data, "y", missing="drop").theta)


def test_a_column_that_only_shares_the_name_of_the_target_stays(frame):
    assert "y" not in fastlr.fit(frame, frame["y"]).names
    assert "y" in fastlr.fit(frame, frame["y"].shift(-1), missing="drop").names
    assert fastlr.fit(frame, frame["y"], features=["y"]).names == ("y",)
    halves = [(part, part["y"]) for part in (frame[:90], frame[90:])]
    assert fastlr.fit_batches(halves).names == fastlr.fit(frame, "y").names


def test_kernels_keep_a_column_that_the_target_repeats(frame):
    X, theta = frame[["a", "y"]], [0, 1]
    assert fastlr.gram(X, X["y"])[0].shape == (2, 2)
    assert fastlr.cost(X, X["y"], theta) == 0
    assert_array_equal(fastlr.gradient(X, X["y"], theta), [0, 0])


def test_a_stream_refuses_features_without_an_order():
    with pytest.raises(TypeError, match="in order"):
        fastlr.Accumulator(features={"a", "b"})


def test_indicators_are_not_raised_to_a_power(table):
    b = np.cos(3 * i)
    model = fastlr.fit(table(a=a, g=g, b=b, y=y), "y", degree=2)
    matrix = np.c_[a, INDICATORS, b, a * a, a * b, b * b]
    assert model.names == ("a", "g[mid]", "g[top]", "b", "a^2", "a*b", "b^2")
    assert_allclose(model.theta, fastlr.fit(matrix, y).theta, rtol=1e-9)
    assert_allclose(fastlr.polynomial_features(table(a=a, g=g, b=b), 2), matrix)


def test_kernels(frame):
    matrix, theta = np.c_[a, INDICATORS, b], np.arange(5.0)
    for kernel in (fastlr.cost, fastlr.gradient):
        expected = kernel(matrix, y, theta, intercept=True)
        assert_allclose(kernel(frame, "y", theta, intercept=True), expected)
    XtX, Xty = fastlr.gram(frame, "y")
    assert_allclose(fastlr.solve_gram(XtX, Xty), fastlr.fit(frame, "y", intercept=False).coef)


@pytest.mark.parametrize(
    "series", [pd.Series, pd.Index, pd.array, pl.Series, pa.array, lambda v: pa.chunked_array([v])]
)
def test_series(series):
    model = fastlr.fit(series(a), series(y), weights=series(i + 1))
    assert model.names == ("x0",)
    assert_fits(model, a, y, weights=i + 1)
    assert_array_equal(model.predict(series(b)), model.predict(b))
    by_level = fastlr.fit(series(g.tolist()), y)
    assert by_level.names == ("x0[mid]", "x0[top]")
    for new in (series(["top"]), ["top"]):
        assert_allclose(by_level.predict(new), [y[g == "top"].mean()])


@pytest.mark.parametrize("features", [range(19), [0, 1, 3, 4, 5], [5, 4, 3], [18, 0]])
def test_a_frame_that_views_a_row_major_matrix(features):
    matrix = np.random.default_rng(0).normal(size=(200, 19))
    model = fastlr.fit(pd.DataFrame(matrix, copy=False), y, features=features)
    assert_fits(model, matrix[:, features], y)


def test_other_holders(frame):
    class Subclass(pd.DataFrame):
        pass

    arrow = pa.table(frame)
    holders = [duckdb.from_arrow(arrow), arrow.to_reader(50), narwhals.from_native(frame)]
    for data in [*holders, Subclass(frame), pa.table(frame.sample(frac=1, random_state=0))]:
        assert_fits(fastlr.fit(data, "y"), np.c_[a, INDICATORS, b], y)


def test_names_that_are_not_text():
    numbered = pd.DataFrame(np.c_[y, a, b])
    model = fastlr.fit(numbered, 0, features=[2, 1])
    assert model.names == ("2", "1")
    assert_fits(model, np.c_[b, a], y)
    assert_array_equal(model.predict(numbered), model.predict(np.c_[b, a]))
    assert fastlr.fit(numbered, numbered.columns[:2]).coef.shape == (1, 2)
    numbered.columns = pd.MultiIndex.from_tuples([("out", "y"), ("in", "a"), ("in", "b")])
    assert_fits(fastlr.fit(numbered, ("out", "y")), np.c_[a, b], y)


def test_inputs_are_not_changed(frame):
    frame["a"] = pd.Series(holed(a, 9), dtype=object)
    frame["g"] = pd.Categorical(holed(g, 4), ["top", "none", "mid", "low"])
    before = frame.copy(deep=True)
    fastlr.fit(frame, "y", missing="drop").predict(frame)
    pd.testing.assert_frame_equal(frame, before)
    assert frame["a"][9] is None


def test_arrays_load_no_table_library(run_python):
    code = """
        import sys, fastlr
        fastlr.fit([1, 2, 4], [1, 2, 3], weights=[1, 1, 2]).predict([3])
        print([name for name in ("narwhals", "fastlr._data.tables") if name in sys.modules])
    """
    assert run_python(code) == "[]"


def test_polars_without_arrow(run_python):
    code = """
        import sys
        sys.modules["pyarrow"] = None
        import datetime, fastlr, polars
        days = [datetime.date(2020, 1, day) for day in (1, 2, 4, 8, 9, 20, 21)]
        data = polars.DataFrame({
            "n": [None, 2**60 + 2**20, 2**60, 2**60 + 2**22, 2**60, 2**60 + 2**21, 2**60],
            "flag": [True, None, False, True, True, False, False],
            "day": days[:2] + [None] + days[3:],
            "y": [0, 0, 0, 1, 5, 2, 3],
        })
        model = fastlr.fit(data, "y", missing="drop")
        print(model.n_dropped, model.predict(data).round(6).tolist())
    """
    assert run_python(code) == "3 [nan, nan, nan, 1.0, 5.0, 2.0, 3.0]"


# Types


def test_decimals(table):
    cents = i * i % 997
    prices = holed([Decimal(int(cent)) / 100 for cent in cents], 3)
    model = fastlr.fit(table(price=prices, y=y), "y", missing="drop")
    assert_fits(model, np.delete(cents / 100, 3), np.delete(y, 3))


@pytest.mark.parametrize(
    "make",
    [lambda v: pd.array(v, "Int64"), lambda v: pd.Series(v, dtype=object), pl.Series, pa.array],
)
def test_large_integers_with_nulls_are_exact(make):
    counts = make(holed(2**60 + 4097 * i * i, 5).tolist())
    model = fastlr.fit(counts, 3 * i * i, missing="drop")
    assert model.coef[0] == pytest.approx(3 / 4097, rel=1e-13)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_dates_and_durations_are_seconds(convert, unit):
    seconds, spans = 1_700_000_000 + i, i * i % 50
    data = pd.DataFrame({"at": seconds.astype("M8[s]"), "for": spans.astype("m8[s]"), "y": i + e})
    data = data.astype({"at": f"M8[{unit}]", "for": f"m8[{unit}]"})
    data.loc[7, "at"] = data.loc[9, "for"] = pd.NaT
    kept = ~np.isin(i, [7, 9])
    model = fastlr.fit(convert(data), "y", missing="drop")
    assert_fits(model, np.c_[seconds, spans][kept], (i + e)[kept])
    assert_array_equal(np.isnan(model.predict(convert(data))), ~kept)


def test_nanoseconds_are_not_rounded(isa):
    ticks = 1_700_000_000_123_456_789 + 1_000_003 * i * i
    model = fastlr.fit(pd.Series(ticks.astype("M8[ns]")), i * i)
    assert model.coef[0] == pytest.approx(float(Fraction(10**9, 1_000_003)), rel=1e-13)


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        (lambda n: date(1970, 1, 1) + timedelta(n), 86_400),
        (lambda n: datetime(1970, 1, 1) + timedelta(minutes=n), 60),
        (lambda n: datetime(1970, 1, 1, tzinfo=UTC) + timedelta(minutes=n), 60),
        (lambda n: timedelta(milliseconds=n), 0.001),
        (lambda n: time(n // 60, n % 60), 60),
    ],
)
def test_python_dates_and_times(table, cell, seconds):
    cells = holed([cell(n) for n in range(200)], 11)
    model = fastlr.fit(table(t=cells, y=y), "y", missing="drop")
    assert_fits(model, np.delete(i, 11) * seconds, np.delete(y, 11))


def test_time_zones_name_instants():
    moments = pd.date_range("2024-03-30", periods=200, freq="h", tz="Europe/Berlin")
    model = fastlr.fit(moments, i / 2)
    assert model.coef[0] == pytest.approx(0.5 / 3600, rel=1e-13)
    assert_allclose(model.predict(moments.tz_convert("Asia/Tokyo")), i / 2, atol=1e-9)
    with pytest.raises(TypeError, match="holds dates, but it held dates with a time zone"):
        model.predict(moments.tz_localize(None))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([[1], [2], [3]]),
        pd.Series([1j, 2, 3]),
        pd.Series([1j, 2, 3], dtype=object),
        pd.Series([datetime(2020, 1, 1), datetime(2020, 1, 2, tzinfo=UTC), None], dtype=object),
        pl.Series([[1], [2], [3]]),
        pa.array([{"k": 1}] * 3),
    ],
)
def test_a_column_of_another_type_is_named_unless_unused(column):
    data = {"odd": column, "a": [1, 2, 4], "y": [1, 2, 3]}
    with pytest.raises(TypeError, match="Column 'odd' of X is not a column of numbers"):
        fastlr.fit(data, "y")
    assert fastlr.fit(data, "y", features=["a"]).n_rows == 3


# Missing values


def test_nulls_of_every_type(table):
    columns = {"a": a, "g": g, "n": i % 7, "flag": i % 2 == 0, "y": y, "w": 1 + i % 3}
    rows = dict(zip(columns, [0, 2, 76, 77, 150, 199], strict=True))
    data = table(**{name: holed(cells, rows[name]) for name, cells in columns.items()})
    model = fastlr.fit(data, "y", weights="w", missing="drop")
    kept = ~np.isin(i, list(rows.values()))
    matrix = np.c_[a, INDICATORS, i % 7, i % 2 == 0]
    assert (model.n_rows, model.n_dropped) == (194, 6)
    assert_fits(model, matrix[kept], y[kept], weights=columns["w"][kept])
    assert np.flatnonzero(np.isnan(model.predict(data))).tolist() == [0, 2, 76, 77]


@pytest.mark.parametrize(
    ("name", "argument"), [("g", "X"), ("b", "X"), ("z", "y"), ("w", "weights")]
)
def test_a_missing_value_is_named_by_its_column(table, name, argument):
    columns = {"a": a, "g": g, "b": b, "y": y, "z": e, "w": i + 1}
    columns[name] = holed(columns[name], 90)
    with pytest.raises(ValueError, match=f"{argument} has a missing .* row 90, column '{name}'"):
        fastlr.fit(table(**columns), ["y", "z"], weights="w", degree=2)


def test_blank_text_is_missing(table):
    data = table(g=holed(holed(g, 3, value=""), 8, value=" "), y=y)
    assert fastlr.fit(data, "y", missing="drop").n_dropped == 2
    listed = fastlr.fit(data, "y", categories={"g": ["low", "mid", "top", "", " "]})
    assert listed.n_rows == 200


def test_a_column_without_values(table):
    with pytest.raises(ValueError, match="row 0, column 'g'"):
        fastlr.fit(table(a=a, g=[None] * 200, y=y), "y")
    with pytest.raises(ValueError, match="X has no values in 'g'"):
        fastlr.fit(table(a=a, g=[None] * 200, y=y), "y", missing="drop")
    days = [date(2020, 1, 1) + timedelta(n) for n in range(200)]
    model = fastlr.fit(table(t=days, g=g, y=y), "y", missing="drop")
    assert np.isnan(model.predict(table(t=[None], g=[None]))).all()


# Levels


def test_the_base_is_listed_else_declared_else_sorted(frame):
    order = ["top", "unused", "low", "mid"]
    declared = frame.assign(g=pd.Categorical(g, order, ordered=True))
    enum = pl.from_pandas(frame).cast({"g": pl.Enum(order)})
    for data in (declared, frame.assign(g=pd.Categorical(g, order)), pa.table(declared), enum):
        assert fastlr.fit(data, "y").names[1:3] == ("g[low]", "g[mid]")
        listed = fastlr.fit(data, "y", categories={"g": ["mid", "top", "low"]})
        assert_fits(listed, np.c_[a, g == "top", g == "low", b], y)
    encoded = pa.table({"g": pa.array(g).dictionary_encode(), "y": y})
    for data in (encoded, pl.DataFrame({"g": g, "y": y}).cast({"g": pl.Categorical})):
        assert fastlr.fit(data, "y").names == ("g[mid]", "g[top]")


def test_chunks_with_their_own_dictionaries():
    chunks = [pa.array(part).dictionary_encode() for part in np.split(g, [1, 50])]
    assert_fits(fastlr.fit(pa.chunked_array(chunks), y), INDICATORS, y)


def test_numbers_as_levels_sort_by_value_whatever_their_type(table):
    sizes = np.array([10, 9, 100])[i % 3]
    model = fastlr.fit(table(size=sizes, y=y), "y", categories=["size"])
    assert model.names == ("size[10]", "size[100]")
    assert_allclose(model.predict(table(size=[100.0, 9.0])), [y[2::3].mean(), y[1::3].mean()])


def test_intervals_periods_and_dates_as_levels():
    days = (i % 2).astype("M8[D]")
    data = pd.DataFrame({"bin": pd.cut(i, [-1, 9, 99, 199]), "day": days, "y": y})
    data["year"] = pd.PeriodIndex((2020 + i // 3 % 2).astype(str), freq="Y")
    model = fastlr.fit(data, "y", categories="day")
    assert model.names == ("bin[(9, 99]]", "bin[(99, 199]]", "day[1970-01-02]", "year[2021]")
    assert_array_equal(model.predict(data.astype({"day": "M8[ns]"})), model.predict(data))


@pytest.mark.parametrize("series", [pd.Series, pl.Series, pa.array])
def test_a_level_that_first_appears_far_down(series):
    counts = [300_000, 10, 5]
    labels = series(np.repeat(["c", "a", "b"], counts).tolist())
    assert_allclose(fastlr.fit(labels, np.repeat([7.0, 1, 3], counts)).theta, [1, 2, 6])


def test_many_levels():
    codes = np.arange(3000) % 300
    names = pl.Series([f"k{code:03}" for code in codes])
    assert_allclose(fastlr.fit(names, codes).coef, np.arange(1, 300), rtol=1e-11)


@pytest.mark.parametrize("level", ["aaa", "zzz"])
def test_a_level_of_absent_rows_alone_is_absent(table, level):
    labels, kept = holed(g, 5, value=level), i != 5
    weighted = fastlr.fit(table(g=labels, y=y), "y", weights=1.0 * kept, missing="drop")
    dropped = fastlr.fit(table(g=labels, y=holed(y, 5)), "y", missing="drop")
    listed = fastlr.fit(table(g=labels), y, weights=kept, categories={"g": ["low", "mid", "top"]})
    assert (weighted.n_dropped, dropped.n_dropped) == (0, 1)
    for model in (weighted, dropped, listed):
        assert_fits(model, INDICATORS[kept], y[kept])
    assert weighted.score(table(g=labels), y, weights=kept) == pytest.approx(weighted.r2)


def test_a_listed_level_without_rows_keeps_its_term(frame):
    with pytest.warns(fastlr.RankWarning, match=r"'g\[new\]' is constant"):
        model = fastlr.fit(frame, "y", categories={"g": ["low", "mid", "top", "new"]})
    assert model.coef[3] == 0


def test_a_single_level_is_a_constant_column():
    with pytest.warns(fastlr.RankWarning, match=r"'g\[only\]' is constant"):
        model = fastlr.fit({"a": a, "g": holed(["only"] * 200, 0)}, y, missing="drop")
    assert_allclose(model.theta, [*fastlr.fit(a[1:], y[1:]).theta, 0], rtol=1e-12)


def test_without_an_intercept_the_first_category_has_no_base(frame):
    frame["h"] = np.where(i % 2, "odd", "even")
    model = fastlr.fit(frame, "y", intercept=False)
    assert model.names == ("a", "g[low]", "g[mid]", "g[top]", "b", "h[odd]")
    assert_allclose(model.predict(frame), fastlr.fit(frame, "y").predict(frame), rtol=1e-10)


# Predicting


def test_predict_matches_by_name(table, frame):
    model = fastlr.fit(frame, "y")
    expected = model.predict(frame)
    assert_allclose(model.predict(table(note=i.astype(str), b=b, g=g, a=a)), expected)
    assert_allclose(model.predict(table(b=b[2:3], g=g[2:3], a=a[2:3])), expected[2:3])
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(table(b=b, g=g, a=a)), expected)


def test_predict_for_one_row_or_none(frame):
    model = fastlr.fit(frame, "y")
    for row in (frame.iloc[4], frame.iloc[4][::-1], frame.iloc[4].to_dict()):
        assert_allclose(model.predict(row), model.predict(frame)[4:5])
    for data in (frame, pl.from_pandas(frame), pa.table(frame)):
        assert model.predict(data[:0]).shape == (0,)
    with pytest.raises(ValueError, match="no column 'b'"):
        fastlr.fit(frame[["a", "b"]], y).predict(pd.Series({"a": 1.0, "c": 2.0}))


def test_arrays_and_tables_meet_by_position(frame):
    matrix = np.c_[a, b]
    from_array, from_table = fastlr.fit(matrix, y), fastlr.fit(frame[["a", "b"]], y)
    assert_allclose(from_table.predict(matrix), from_array.predict(frame[["a", "b"]]))
    assert_allclose(from_array.predict(frame[["a", "b"]].iloc[3]), from_array.predict(matrix[3]))
    assert from_array.score(frame[["a", "y", "b"]], "y") == pytest.approx(from_array.r2)
    with pytest.raises(ValueError, match="X has 4 columns, but the fit has 2"):
        from_array.predict(frame)
    with pytest.raises(TypeError, match="category 'g', so X must be a table"):
        fastlr.fit(frame, "y").predict(np.c_[a, INDICATORS, b])


def test_predict_refuses_what_it_cannot_match(table, frame):
    model = fastlr.fit(frame, "y")
    with pytest.raises(ValueError, match="no column 'b', which the fit needs"):
        model.predict(table(a=a, g=g))
    with pytest.raises(ValueError, match="'g' has the level 'top ' in row 17, which the fit has"):
        model.predict(table(a=a, b=b, g=holed(g, 17, value="top ")))
    with pytest.raises(TypeError, match=r"Column 'a' of X has '\?' in row 2, where numbers"):
        model.predict(table(a=["1", "2", "?"], b=b[:3], g=g[:3]))


# Mistakes


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        ("yy", {}, ValueError, "no column 'yy', which y names. Did you mean 'y'"),
        (["y", "q"], {}, ValueError, "no column 'q', which y names"),
        ("g", {}, TypeError, "Column 'g' of y has 'mid' in row 0"),
        (["a", "g", "b", "y"], {}, TypeError, "Column 'g' of y"),
        (y[1:], {}, ValueError, "X has 200 rows but y has 199"),
        ("y", {"weights": "a"}, ValueError, "negative value in row 4, column 'a'"),
        ("y", {"weights": ["a", "b"]}, ValueError, "one value a row"),
        ("y", {"features": ["a", "q"]}, ValueError, "no column 'q', which features names"),
        ("y", {"features": ["a", "a"]}, ValueError, "names 'a' twice"),
        ("y", {"features": ["a", "y"]}, ValueError, "'y' is named both"),
        ("y", {"features": []}, ValueError, "features is empty"),
        ("y", {"features": {"a", "b"}}, TypeError, "in order"),
        ("y", {"categories": ["q"]}, ValueError, "no column 'q', which categories names"),
        ("y", {"categories": {"g": "low"}}, TypeError, "base first"),
        ("y", {"categories": {"g": ["low", "low"]}}, ValueError, "each level once"),
        ("y", {"categories": {"g": ["low", pd.NA]}}, ValueError, "no missing value"),
        ("y", {"categories": {"g": ["low", "mid"]}}, ValueError, "'top' in row 2, which categ"),
        ("y", {"weights": 0 * a}, ValueError, "No rows are left"),
    ],
)
def test_bad_arguments(frame, target, options, error, message):
    with pytest.raises(error, match=message):
        fastlr.fit(frame, target, **options)


def test_names_need_a_table():
    with pytest.raises(TypeError, match="y='y' names a column, but X is not a table"):
        fastlr.fit(a, "y")
    with pytest.raises(TypeError, match="features names columns, but X is not a table"):
        fastlr.fit(a, y, features=["x0"])


def test_empty_and_ragged_tables(frame):
    with pytest.raises(ValueError, match="X has no rows"):
        fastlr.fit(frame[:0], "y")
    with pytest.raises(ValueError, match="X has no columns besides 'y'"):
        fastlr.fit(frame[["y"]], "y")
    with pytest.raises(ValueError, match="Column 'b' of X has 199 rows, not 200"):
        fastlr.fit({"a": a, "b": b[1:]}, y)


def test_a_misread_header_gets_a_hint():
    with pytest.raises(ValueError, match="wrong separator"):
        fastlr.fit({"size;price": ["1;2"]}, "price")
    with pytest.raises(ValueError, match="Did you mean ' PRICE'"):
        fastlr.fit({"SIZE": a, " PRICE": y}, "price")


def test_duplicate_names():
    tables = [pd.DataFrame(np.c_[a, b], columns=names) for names in (["1", "1"], [1, "1"])]
    for data in [*tables, pa.table([a, b], names=["1", "1"])]:
        with pytest.raises(ValueError, match="duplicate column names: '1'"):
            fastlr.fit(data, y)


@pytest.mark.parametrize("form", ["{}", "{},5", "1,{:03}.50", "${}", "{} %", " -{}e3", "({})"])
def test_text_that_is_mostly_numbers(form):
    data = pd.DataFrame({"size": holed([form.format(n % 4) for n in i], 6, value="?"), "y": y})
    with pytest.raises(ValueError, match=r"'size' is text, but .* numbers.* apart from '\?'"):
        fastlr.fit(data, "y")
    assert len(fastlr.fit(data, "y", categories=["size"]).names) == 4


def test_a_few_numbers_among_labels_are_labels():
    assert fastlr.fit({"g": holed(g, 0, 1, value="1")}, y).names[0] == "g[low]"


def test_an_identifier(table):
    with pytest.raises(ValueError, match="'id' has 190 levels in 200 rows"):
        fastlr.fit(table(id=[f"u{n % 190}" for n in i], a=a), y)
    assert fastlr.fit(table(pair=[f"u{n // 2}" for n in i], a=a), y).rank == 100


@pytest.mark.parametrize(
    "twins",
    [
        ("Oslo", "OSLO"),
        ("a", "\uff41"),
        ("low", "low "),
        ("a b", "a\xa0b"),
        ("a", "a\u200b"),
        ("caf\u00e9", "cafe\u0301"),
    ],
)
def test_levels_that_look_the_same(twins):
    data = {"g": np.array(twins)[i % 2]}
    with pytest.raises(ValueError, match="differ only in how they are written"):
        fastlr.fit(data, y)
    assert fastlr.fit(data, y, categories="g").rank == 1


def test_pandas_rows_are_never_paired_by_position(frame):
    X, target = frame[["a", "b"]], frame["y"]
    swapped = target.iloc[np.r_[:150, 151, 150, 152:200]]
    model = fastlr.fit(X, target)
    calls = [
        lambda: fastlr.fit(X, swapped),
        lambda: fastlr.fit(X["a"], swapped.to_frame()),
        lambda: fastlr.fit(frame, "y", weights=swapped.abs()),
        lambda: fastlr.fit(a, target, weights=swapped.abs()),
        lambda: fastlr.fit({"a": X["a"], "y": swapped}, "y"),
        lambda: model.score(X, swapped),
        lambda: fastlr.fit_groups(X, y, swapped),
        lambda: fastlr.fit_groups(a, target, swapped),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"different pandas indexes \(row 150 is 15[01]"):
            call()
    assert_fits(fastlr.fit(X.loc[swapped.index], swapped), np.c_[a, b], y)


# Labels for groups and clusters


def labelled(X, labels, **options):
    design = read(X, read_spec(y, labels={"groups": labels}, **options))
    return design, *design.labels["groups"][1:]


@pytest.mark.parametrize(
    "labels",
    [
        g,
        g.tolist(),
        i % 5 * 3 - 9,
        (i - 100).astype("i1"),
        i % 7 * 10**15,
        a.round(1),
        i % 2 == 0,
        (i % 3).astype("M8[D]"),
    ],
)
def test_labels_become_sorted_keys_and_codes(labels):
    _, keys, codes = labelled(a, labels)
    assert_array_equal(keys, np.unique(labels))
    assert_array_equal(keys[codes], labels)
    assert codes.dtype == np.int64


def test_named_labels_are_not_features(table):
    design, keys, codes = labelled(table(g=g, a=a, n=i % 2), ["n", "g"])
    assert design.schema.labels == ("a",)
    assert keys.tolist() == [(n, level) for n in (0, 1) for level in ("low", "mid", "top")]
    assert keys[codes].tolist() == list(zip(i % 2, g, strict=True))
    assert_array_equal(labelled(a, [i % 2, pd.Series(g)])[2], codes)


def test_labels_that_spell_column_names_are_labels():
    assert labelled({"low": a, "mid": b, "top": e}, g.tolist())[0].terms == 3


def test_a_missing_label_is_refused_unless_its_row_is_absent(table):
    data = table(a=a, g=holed(g, 12))
    with pytest.raises(ValueError, match="Column 'g' of groups has a missing label in row 12"):
        labelled(data, "g")
    assert labelled(data, "g", weights=i != 12)[1].tolist() == ["low", "mid", "top"]


# Batches


@pytest.mark.parametrize("intercept", [True, False])
def test_batches_settle_on_the_schema_of_the_whole(frame, intercept):
    frame["h"] = pd.Categorical(np.where(i < 150, "x", "z"), ["z", "y", "x"])
    options = {"intercept": intercept, "degree": 2}
    known = None
    for first, last in [(0, 1), (1, 2), (2, 100), (100, 200)]:
        batch = frame[first:last].iloc[:, :: -1 if first else 1]
        known = read_batch(batch, read_spec("y", **options), known).schema
    whole = read(frame, read_spec("y", **options))
    final = levels.settle(known, intercept, 200)
    assert final._replace(factors=None) == whole.schema._replace(factors=None)
    terms = levels.positions(final, known)[1]
    assert_array_equal(
        read_batch(frame, read_spec("y", **options), known).expand()[:, terms], whole.expand()
    )


def test_streams_with_other_levels_and_orders_unite(frame):
    first = read_batch(frame[g == "top"], read_spec("y", degree=2)).schema
    second = read_batch(frame[g != "top"].iloc[:, ::-1], read_spec("y", degree=2))
    both = levels.unite(first, second.schema)
    assert both.labels == ("a", "g[top]", "g[mid]", "g[low]", "b")
    matrix = read_batch(frame[g != "top"], read_spec("y", degree=2), both).expand()
    assert_array_equal(matrix[:, levels.positions(second.schema, both)[1]], second.expand())


def test_batches_that_disagree(frame):
    known = read_batch(
        frame.assign(g=pd.Categorical(g, ["top", "mid", "low"])), read_spec("y")
    ).schema
    batches = {
        "no column 'a', which earlier batches have": frame.drop(columns="a"),
        "column 'c', which earlier batches lack": frame.assign(c=a),
        "declares its levels as": frame.assign(g=pd.Categorical(g, ["mid", "top", "low"])),
    }
    for message, batch in batches.items():
        with pytest.raises(ValueError, match=message):
            read_batch(batch, read_spec("y"), known)


# Memory


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_numbers_nulls_and_timestamps_are_not_copied(convert):
    rows = np.arange(400_000)
    data = pd.DataFrame({"n": pd.array(rows % 97), "t": (rows**2).astype("M8[ms]"), "y": rows / 3})
    data.loc[5, "n"] = None
    data = convert(data)
    fastlr.fit(data[:50], "y", missing="drop")
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    design = read(data, read_spec("y", missing="drop"))
    peak = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before
    tracemalloc.stop()
    assert peak < len(rows) / 4
    assert design.count_dropped() == 1


# Real data


@pytest.mark.parametrize(
    ("name", "target"), [("california_housing", "median_house_value"), ("diamonds", "price")]
)
def test_against_statsmodels(reference_data, name, target):
    path = reference_data / "real" / f"{name}.csv"
    data = pd.read_csv(path)
    peer = smf.ols(f"{target} ~ {' + '.join(data.columns.drop(target))}", data).fit()
    expected = peer.params.rename(lambda term: term.replace("[T.", "["))
    predicted = peer.fittedvalues.reindex(data.index)
    for table in (data, pl.read_csv(path), pyarrow.csv.read_csv(path)):
        model = fastlr.fit(table, target, missing="drop")
        assert sorted(model.names) == sorted(expected.index[1:])
        assert_allclose(model.theta, expected[["Intercept", *model.names]], rtol=1e-8)
        assert (model.n_rows, model.r2) == (peer.nobs, pytest.approx(peer.rsquared, rel=1e-10))
        assert_allclose(model.predict(table), predicted, rtol=1e-8, atol=1e-4)
