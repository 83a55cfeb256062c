"""Inputs that are easy to misread give the right values, or an error that names them."""

import pickle
import tracemalloc
from datetime import timedelta

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlr
import fastlr.sklearn
from fastlr._data.arrays import is_tabular

i = np.arange(60)
a, b, w = np.sin(i), np.cos(2 * i), 1.0 + i % 3
y = 2 * a + 3 * b + 0.1 * np.sin(i * i)
FRAME = pd.DataFrame({"a": a, "b": b, "y": y})

FITS = {
    "fit": fastlr.fit,
    "descent": fastlr.gradient_descent,
    "ridge_cv": lambda X, y, **options: fastlr.ridge_cv(X, y, [0.1, 1], **options).fit,
    "groups": lambda X, y, **options: fastlr.fit_groups(X, y, i // 30, **options),
    "rolling": lambda X, y, **options: fastlr.fit_rolling(X, y, 40, **options),
    "stream": lambda X, y, weights=None, **options: (
        fastlr.Accumulator(**options).update(X, y, weights).solve()
    ),
}


@pytest.fixture(params=FITS)
def fit(request):
    return FITS[request.param]


def assert_same(model, expected):
    assert_allclose(model.coef, expected.coef, rtol=1e-6)
    assert_allclose(model.intercept, expected.intercept, rtol=1e-6)


def cycle(*values):
    return [values[row % len(values)] for row in i]


# What is a table


def labelled(values):
    return xr.DataArray(values, {"time": i**2}, ["time", "x"][: values.ndim], "v")


def test_an_xarray_is_its_values(fit):
    X = np.c_[a, b]
    assert_same(fit(labelled(X), labelled(y), weights=labelled(w)), fit(X, y, weights=w))
    assert_same(fit(labelled(a), labelled(y)), fit(a, y))
    assert_same(fit(xr.Dataset({"a": labelled(a), "y": labelled(y)}), "y"), fit(a, y))


def test_an_xarray_as_new_rows_or_labels():
    model = fastlr.fit(a, y)
    assert_array_equal(model.predict(labelled(b)), model.predict(b))
    assert model.score(labelled(a), labelled(y)) == pytest.approx(model.r2)
    assert fastlr.fit_groups(a, y, labelled(i % 2)).keys.tolist() == [0, 1]
    assert len(fastlr.fit_groups(a, y, [labelled(i % 2), labelled(i % 3)])) == 6


@pytest.mark.parametrize("kind", [pl.Series, pl.DataFrame, pa.ChunkedArray])
def test_columns_are_known_without_the_arrow_protocol(kind):
    members = (name for name in dir(kind) if not name.startswith("_"))
    assert is_tabular(type("Older", (), dict.fromkeys(members))())


def exporting(data, method):
    return type("Foreign", (), {method: lambda _, *given, **named: getattr(data, method)()})()


@pytest.mark.parametrize(
    ("column", "table", "method"),
    [
        (pa.array, pa.record_batch, "__arrow_c_array__"),
        (lambda values: pa.chunked_array([values]), pa.table, "__arrow_c_stream__"),
    ],
)
def test_objects_that_only_export_to_arrow(column, table, method):
    x, target = exporting(column(a), method), exporting(column(y), method)
    whole = exporting(table(FRAME.set_index("b")), method)
    models = fastlr.fit(x, target), fastlr.fit({"a": x}, y), fastlr.fit(whole, "y")
    for model in *models, fastlr.fit_batches(whole, "y"):
        assert_same(model, fastlr.fit(a, y))
        assert_allclose(model.predict(x), model.predict(a))
    with pytest.raises(TypeError, match="batches is a single column"):
        fastlr.fit_batches(x, "y")


# Columns that are no features


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.table, pa.record_batch, lambda f: dd.from_pandas(f, 2), pd.DataFrame],
)
def test_a_target_from_any_library_is_no_feature(fit, convert):
    table = convert(FRAME)
    assert_same(fit(table, table["y"]), fit(FRAME, "y"))


def test_a_target_without_a_name_is_no_feature(fit):
    for target in y.copy(), y.tolist(), pa.array(y):
        assert_same(fit(FRAME, target), fit(FRAME, "y"))
    assert fastlr.fit({"y": y}, y).names == ("y",)


def test_a_short_batch_may_equal_its_target_by_chance():
    rows = fastlr.Accumulator().update({"a": [0, 1], "b": [3, 5]}, [0, 1])
    assert rows.update(FRAME[["a", "b"]], y).solve().names == ("a", "b")


def test_an_index_in_arrow_is_in_no_argument(fit):
    frame = FRAME.assign(w=w, id=i % 4).set_index("id")
    X, target, weights = (pa.table(frame[names]) for names in (["a", "b"], ["y"], ["w"]))
    assert_same(fit(X, target, weights=weights), fit(np.c_[a, b], y[:, None], weights=w))
    assert fit(X, y, features=["id"]).names == ("id",)
    assert "id[3]" in fit(X, y, categories=["id"]).names
    assert fastlr.fit(np.c_[a, b], y).predict(X).shape == (60,)


@pytest.mark.parametrize("name", ["", " ", "Unnamed: 0", "Unnamed: 0.1", "column0"])
def test_row_numbers_are_left_out(fit, name):
    assert fit({name: i * 7 % 61, **FRAME}, "y").names == ("a", "b")
    assert fit({name: i, **FRAME}, "y", features=[name, "a"]).names == (name, "a")
    for values in i % 7, i + w / 7:
        assert fit({name: values, **FRAME}, "y").names == (name, "a", "b")


def test_columns_without_a_header_stay():
    assert fastlr.fit({"column0": i, "column1": y}, "column1").names == ("column0",)
    assert fastlr.fit(pl.Series(i), y).names == ("x0",)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "RidgeCV"])
def test_estimators_keep_every_column(name):
    estimator = getattr(fastlr.sklearn, name)
    frame = pd.DataFrame({"Unnamed: 0": i, "a": a, "id": i**2})
    expected = estimator().fit(frame.to_numpy(), y).coef_
    for X in frame, pa.table(frame.set_index("id")):
        assert_allclose(estimator().fit(X, y).coef_, expected)


# Levels


def test_numbers_and_text_of_one_name_are_one_level():
    numbers, text = {"k": cycle(10, 9), "y": y}, {"k": cycle("9", "A", "10"), "y": b}
    both = {name: [*numbers[name], *text[name]] for name in text}
    expected = fastlr.fit(both, "y", categories="k")
    assert expected.names == ("k[9]", "k[A]")
    first, second = (fastlr.Accumulator(categories="k").update(t, "y") for t in (numbers, text))
    resumed = pickle.loads(pickle.dumps(first)).update(text, "y")
    for rows in first.merge(second), second.merge(first), resumed:
        assert_same(rows.solve(), expected)
    assert_array_equal(expected.predict({"k": [9, 10]}), expected.predict({"k": ["9", "10"]}))
    assert fastlr.fit(text, "y", categories={"k": [9, 10, "A"]}).names == ("k[10]", "k[A]")
    with pytest.raises(ValueError, match="each level once"):
        fastlr.fit(text, "y", categories={"k": [9, "9"]})


DATES = ["2024-01-0{}", "2024-01-0{}T10:00:00Z", "2024/1/{} 10:00", "1/{}/24", "0{}.01.2024"]
DATES += ["{}-Jan-2024", "March {}, 2024", "1/{}/2024 3:05 PM", "0{}:30:00", "{} days 00:00:00"]
MISTAKES = [(cycle("2024-01-01", "2024-01-02"), "unparsed dates")]
MISTAKES += [(cycle("north", "NA"), "marker"), (pd.Categorical(cycle("EU", "N/A")), "marker")]
MISTAKES += [([f"n{row}" if row % 5 < 3 else "other" for row in i], "identifier")]


@pytest.mark.parametrize(("labels", "cause"), MISTAKES)
def test_likely_mistakes_are_refused_as_features(fit, labels, cause):
    with pytest.raises(ValueError, match=f"'g' .*{cause}"):
        fit({"g": labels, "a": a}, y)


@pytest.mark.parametrize(("labels", "cause"), MISTAKES)
def test_likely_mistakes_are_taken_as_labels(labels, cause):
    table = {"g": labels, "a": a, "y": y}
    assert np.isfinite(fastlr.fit(table, "y", categories="g").predict(table)).all()
    assert fastlr.fit(table, "y", cov="cluster", clusters="g").names == ("a",)
    assert fastlr.ridge_cv(table, "y", [1], cv="g").fit.names == ("a",)
    assert len(fastlr.fit_groups(table, "y", "g", ridge=1)) == len(set(labels))


@pytest.mark.parametrize("form", DATES)
def test_forms_of_dates(form):
    with pytest.raises(ValueError, match="unparsed dates"):
        fastlr.fit({"g": cycle(*map(form.format, (1, 2, 3)))}, y)


@pytest.mark.parametrize(
    "labels",
    [
        ("EU", "NA", "APAC"),
        ("Na", "K"),
        ("Aa", "aa"),
        ("None", "Some"),
        ("2024-01", "2024-02"),
        ("May", "June"),
    ],
)
def test_labels_that_only_resemble_mistakes(labels):
    assert fastlr.fit({"g": cycle(*labels)}, y).rank == len(labels) - 1
    rows = [{"g": [label], "y": [1.0]} for label in labels[1:] + labels]
    assert fastlr.fit_batches(rows, "y").rank == len(labels) - 1


def test_a_resumed_stream_does_not_take_old_levels_for_lone_ones():
    table = {"g": [f"n{row}" for row in i], "y": y}
    first = pickle.loads(pickle.dumps(fastlr.Accumulator().update(table, "y")))
    with pytest.raises(ValueError, match="identifier"):
        first.solve()
    assert first.update(table, "y").solve().rank == 59


# Types


def test_bins_and_periods_in_arrow_dictionaries():
    months = pd.Categorical(pd.PeriodIndex(cycle("2020-01", "2020-02"), freq="M"))
    frame = pd.DataFrame({"bin": pd.cut(i, [0, 9, 20, 60]), "p": months, "y": y})
    periods = pa.DictionaryArray.from_arrays(months.codes, pa.array(months.categories.array))
    table = pa.table(frame.drop(columns="p")).add_column(1, "p", periods)
    model, expected = (fastlr.fit(t, "y", missing="drop") for t in (table, frame))
    assert model.names == expected.names
    assert_same(model, expected)


def test_periods_before_pandas_has_registered_their_type(run_python, tmp_path):
    path = tmp_path / "periods.parquet"
    FRAME.assign(a=pd.PeriodIndex(cycle("2020", "2021"), freq="Y")).to_parquet(path)
    code = f"""
        import fastlr, pyarrow.parquet
        table = pyarrow.parquet.ParquetFile({str(path)!r}).read()
        try:
            fastlr.fit(table, "y")
        except TypeError as error:
            assert "import pandas first" in str(error)
        import pandas
        print(fastlr.fit(table, "y").names)
    """
    assert run_python(code) == "('a[2021]', 'b')"


@pytest.mark.parametrize("value", [np.datetime64(10**18, "ns"), np.timedelta64(5, "ns")])
def test_ticks_are_never_numbers(value):
    model = fastlr.fit({"a": a, "t": value + i * 10**9}, y)
    for rows in [0.5, value], [[0.5, value]], [np.ones(2), np.array([value, value])]:
        with pytest.raises(TypeError, match=type(value).__name__):
            model.predict(rows)
    with pytest.raises(TypeError, match=type(value).__name__):
        fastlr.fit([1, 2], [0.5, value])


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz", "timestamp_ns"])
@pytest.mark.parametrize("sign", ["", "-"])
def test_an_infinite_date(kind, sign):
    rows = duckdb.sql(
        f"select t::{kind} t, y from (values ('2020-01-01', 1), (null, 2), ('{sign}infinity', 3), "
        f"('2020-01-02', 4)) v(t, y)"
    )
    for table in rows, rows.pl():
        with pytest.raises(ValueError, match="infinite value in row 2, column 't'"):
            fastlr.fit(table, "y", missing="drop")
    model = fastlr.fit(rows, "y", weights=[1, 0, 0, 1], missing="drop")
    assert model.coef[0] == pytest.approx(3 / 86_400)


def test_duckdb_intervals():
    query = (
        "select if(n = 3, null, to_days((n * {})::int) + to_seconds(n)) t, n y from range(9) r(n)"
    )
    for days in 1, 100_000:
        for fit in fastlr.fit, fastlr.fit_batches:
            model = fit(duckdb.sql(query.format(days)), "y", missing="drop")
            assert (model.coef[0], model.n_dropped) == (pytest.approx(1 / (86_400 * days + 1)), 1)
    assert model.predict({"t": timedelta(days, 1)}) == pytest.approx(1)
    nanoseconds = pa.array([(0, 0, n) for n in range(5)], pa.month_day_nano_interval())
    assert fastlr.fit(nanoseconds[2:], [1, 2, 3]).theta == pytest.approx([-1, 1e9])
    assert model.predict(nanoseconds[:0]).shape == (0,)
    with pytest.raises(TypeError, match=r"Column 't' .* row 1 has months"):
        fastlr.fit(duckdb.sql("select to_months(n::int) t, n y from range(9) r(n)"), "y")


@pytest.mark.parametrize("values", [a.round(), cycle("u", "u", "v", None)])
def test_run_end_encoding(values):
    plain = pa.array(values)
    encoded = pyarrow.compute.run_end_encode(plain)
    assert_same(*(fastlr.fit(x[5:], y[5:], missing="drop") for x in (encoded, plain)))


def test_bfloat16(fit):
    x = a.astype(pytest.importorskip("ml_dtypes").bfloat16)
    for X in x, {"x": x}:
        assert_same(fit(X, y), fit(x.astype(float), y))


def test_an_array_that_numpy_cannot_take():
    class Tensor:
        def __array__(self, *given, **named):
            raise TypeError("Got unsupported ScalarType BFloat16")

    with pytest.raises(TypeError, match=r"y does not convert .* BFloat16"):
        fastlr.fit(a, Tensor())


def test_polars_names_that_look_like_patterns():
    columns = [[None, *a[1:]], cycle("u", "v", "w"), [None, *(i[1:] % 5 == 0).tolist()], i % 2, y]
    odd, plain = (
        pl.DataFrame(dict(zip(names, columns, strict=True)))
        for names in (["^x$", "^g$", "^.*$", "^k$", "*"], "xgfky")
    )
    for table in odd, odd.lazy():
        assert_same(fastlr.fit(table, "*", missing="drop"), fastlr.fit(plain, "y", missing="drop"))
    groups = fastlr.fit_groups(odd, "*", "^k$", missing="drop")
    assert_same(groups, fastlr.fit_groups(plain, "y", "k", missing="drop"))


# Sparse columns


def sparse_frame(matrix, fill=0):
    return pd.DataFrame(
        {
            f"s{n}": pd.arrays.SparseArray(column, fill_value=fill)
            for n, column in enumerate(matrix.T)
        }
    )


MATRIX = np.c_[a * (i % 3 == 0), b * (i % 4 == 0), i % 5 == 0]


@pytest.mark.parametrize("fill", [0, 1, np.nan])
def test_sparse_columns(fit, fill):
    assert_same(fit(sparse_frame(MATRIX, fill), y), fit(MATRIX, y))


def test_sparse_columns_of_several_types_and_roles():
    frame = sparse_frame(np.c_[MATRIX, y * (i > 9), i // 20]).astype({"s2": "Sparse[bool]"})
    frame["s0"] = pd.arrays.SparseArray(np.where(i == 4, np.nan, MATRIX[:, 0]), fill_value=0)
    dense = frame.sparse.to_dense()
    model = fastlr.fit(frame, frame["s3"], weights="s4", missing="drop")
    assert_same(model, fastlr.fit(dense, "s3", weights="s4", missing="drop"))
    assert_allclose(model.predict(frame), model.predict(dense))
    assert fastlr.fit(frame[["s4"]], y, categories="s4").names == ("s4[1]", "s4[2]")


def test_sparse_columns_beside_others(fit):
    frame = sparse_frame(MATRIX).assign(g=cycle("u", "v", "v"))
    frame.insert(1, "dense", np.cos(i))
    dense = frame.assign(**{f"s{n}": MATRIX[:, n] for n in range(3)})
    assert_same(fit(frame, y, weights=w), fit(dense, y, weights=w))


@pytest.mark.measures_memory
def test_sparse_columns_stay_sparse():
    matrix = sparse.random(50_000, 100, 0.001, "csc", random_state=0)
    frame, target = sparse_frame(matrix.toarray()), matrix @ np.arange(100.0)
    tracemalloc.start()
    model = fastlr.fit(frame, target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6
    assert_allclose(model.coef, np.arange(100), atol=1e-9)


def test_the_kernels_keep_row_numbers():
    rows = np.arange(50)
    frame = pd.DataFrame({"Unnamed: 0": rows, "x": np.sin(rows)})
    np.testing.assert_allclose(fastlr.solve(frame, 3 * rows + frame["x"]), [3, 1])
    assert fastlr.gram(frame).shape == (2, 2)


def test_row_numbers_that_start_again_are_refused():
    rows = np.arange(100)
    frame = pd.DataFrame({"Unnamed: 0": rows % 50, "x": np.sin(rows), "y": np.cos(rows)})
    with pytest.raises(ValueError, match=r"'Unnamed: 0'.*row numbers of several tables"):
        fastlr.fit(frame, "y")
    assert len(fastlr.fit(frame, "y", features=["Unnamed: 0", "x"]).coef) == 2


def test_dates_in_the_style_of_stata_are_refused():
    with pytest.raises(ValueError, match="unparsed dates"):
        fastlr.fit({"day": ["05JAN2020", "06feb2020"] * 5, "y": np.arange(10.0)}, "y")


def test_a_saved_stream_keeps_accepting_a_level_that_looks_like_a_marker():
    table = {"c": ["none", "some"] * 5, "y": np.arange(10.0)}
    saved = pickle.dumps(fastlr.Accumulator().update(table, "y")).replace(b"none", b"null")
    stream = pickle.loads(saved).update(table | {"c": ["null", "some"] * 5}, "y")
    assert stream.solve().n_rows == 20
