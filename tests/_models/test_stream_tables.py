"""Streams of tables: sources, names, and levels that arrive late."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet
import pytest
from reference import assert_accurate, exact_fit, waves

import fastlr
from fastlr import Accumulator, RankWarning

i, a, _, e = waves(1200)
rng = np.random.default_rng(0)
# The base level of `town` comes last, and one level is in a single row.
town = np.where(i == 700, "rare", np.where(i < 900, rng.choice(["m", "z", "k"], 1200), "a"))
FRAME = pd.DataFrame(
    {
        "time": 1.7e9 + i,
        "town": town,
        "a": a,
        "size": rng.choice(["S", "L"], 1200),
        "w": 1.5 + np.cos(0.7 * i),
    }
).assign(y=0.01 * i + a + (town == "m") + e)


def pieces(size, frame=FRAME):
    return [frame.iloc[start : start + size] for start in range(0, len(frame), size)]


def assert_same(model, whole):
    assert (model.names, model.rank) == (whole.names, whole.rank)
    assert (model.n_rows, model.n_dropped) == (whole.n_rows, whole.n_dropped)
    np.testing.assert_allclose(model.coef, whole.coef, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(model.rss, whole.rss, rtol=1e-9)


@pytest.mark.parametrize("size", [5, 300, 1200])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weights", [None, "w"])
def test_late_levels_against_exact_arithmetic(size, intercept, weights):
    frame = FRAME.assign(time=i)
    model = fastlr.fit_batches(pieces(size, frame), "y", weights=weights, intercept=intercept)
    matrix = pd.get_dummies(frame).rename(columns=lambda name: name.replace("_", "["))
    X = matrix[[name.rstrip("]") for name in model.names]].to_numpy(float)
    assert ("town[a]" in model.names) == (not intercept)
    exact = exact_fit(X, frame.y, weights=weights and frame.w, intercept=intercept)
    assert_accurate(model, exact, digits=10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"degree": 2, "weights": "w"},
        {"degree": 2, "intercept": False, "features": ["size", "a", "town", "w"]},
        {"ridge": 3.0, "features": ["town", "a"]},
        {"categories": {"town": ["z", "m", "k", "a", "rare"]}},
    ],
    ids=str,
)
def test_terms_are_those_of_fit_in_any_order_of_batches(options):
    whole = fastlr.fit(FRAME, "y", **options)
    for batches in pieces(200), pieces(37)[::-1]:
        model = fastlr.fit_batches(batches, "y", **options)
        assert_same(model, whole)
        np.testing.assert_allclose(model.predict(FRAME), whole.predict(FRAME), atol=1e-10)
        if "ridge" not in options:
            np.testing.assert_allclose(model.stderr, whole.stderr, rtol=1e-8)


def test_batches_with_categories_are_summed_in_float64():
    rows = fastlr.Accumulator().update(FRAME[["town", "size", "a", "w", "y"]], "y")
    a_and_w = rows.__getstate__()["moments"]["gram"][:, -4:-2, -4:-2]
    assert a_and_w[0].all()
    assert not a_and_w[1].any()


def test_dependent_categories_are_found():
    frame = FRAME.assign(north=FRAME.town.isin(["m", "k"]))
    with pytest.warns(RankWarning) as expected:
        whole = fastlr.fit(frame, "y", weights="w")
    with pytest.warns(RankWarning) as found:
        assert_same(fastlr.fit_batches(pieces(300, frame), "y", weights="w"), whole)
    assert str(found[0].message) == str(expected[0].message)


def test_declared_order_holds():
    frame = FRAME.astype({"town": pd.CategoricalDtype(["z", "unused", "a", "rare", "m", "k"])})
    assert_same(fastlr.fit_batches(pieces(100, frame), "y"), fastlr.fit(frame, "y"))


def test_levels_of_absent_rows_make_no_terms():
    frame = FRAME.assign(a=np.where(i < 900, a, np.nan), w=1.0 * (i != 700))
    frame.loc[:99, "town"] = None
    options = {"missing": "drop", "weights": "w"}
    model = fastlr.fit_batches(pieces(100, frame), "y", **options)
    assert_same(model, fastlr.fit(frame, "y", **options))
    assert (model.names[1:3], model.n_dropped) == (("town[m]", "town[z]"), 400)


@pytest.mark.parametrize("degree", [1, 2])
def test_columns_are_matched_by_name(degree):
    first, second = pieces(600)
    second = second[second.columns[::-1]]
    whole = fastlr.fit(FRAME, ["y", "w"], degree=degree)
    ours, theirs = (Accumulator(degree=degree).update(part, ["y", "w"]) for part in (first, second))
    assert_same(ours.merge(theirs).solve(), whole)
    assert_same(ours.update(second, ["w", "y"]).solve(), whole)


def test_products_without_an_intercept_do_not_merge_in_another_order():
    ours, theirs = (
        Accumulator(degree=2, intercept=False).update(FRAME[[*names, "y"]], "y")
        for names in ("aw", "wa")
    )
    with pytest.raises(ValueError, match="order of the columns"):
        ours.merge(theirs)


@pytest.mark.parametrize(
    ("batch", "y", "message"),
    [
        (FRAME.drop(columns="a"), "y", "no column 'a'"),
        (FRAME.assign(extra=1), "y", "'extra'"),
        (FRAME.assign(a="text"), "y", "'a'"),
        (FRAME.rename(columns={"y": "z"}), "z", "y is 'z' in this batch, but 'y'"),
        (FRAME.assign(town="new", a=np.inf), "y", "infinite value in row 0, column 'a'"),
    ],
)
def test_bad_table_leaves_no_trace(batch, y, message):
    rows = Accumulator().update(FRAME, "y")
    with pytest.raises((ValueError, TypeError), match=f"In batch 1: .*{message}"):
        rows.update(batch, y)
    assert_same(rows.solve(), fastlr.fit(FRAME, "y"))


def test_identifier_is_refused_though_each_batch_is_short():
    frame = FRAME[:60].assign(town=[f"id-{row}" for row in range(60)])
    with pytest.raises(ValueError, match="identifier"):
        fastlr.fit_batches(pieces(3, frame), "y")


def test_identifier_is_refused_before_it_fills_the_memory(monkeypatch):
    monkeypatch.setattr("fastlr._data.mistakes.FEWEST_IDENTIFIERS_IN_STREAM", 50)
    frame = FRAME.assign(town=[f"id-{row}" for row in range(1200)])
    with pytest.raises(ValueError, match=r"In batch 2: .*60 levels in 60 rows"):
        fastlr.fit_batches(pieces(20, frame), "y")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    FRAME.to_parquet(folder / "rows.parquet", row_group_size=250)
    FRAME.to_csv(folder / "rows.csv", index=False)
    return folder


class OnlyAStream:
    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table(FRAME).to_reader(100).__arrow_c_stream__(requested_schema)


SOURCES = {
    "dataset": lambda folder: pyarrow.dataset.dataset(folder / "rows.parquet"),
    "scanner": lambda folder: pyarrow.dataset.dataset(folder / "rows.parquet").scanner(),
    "parquet file": lambda folder: pyarrow.parquet.ParquetFile(folder / "rows.parquet"),
    "csv reader": lambda folder: pyarrow.csv.open_csv(folder / "rows.csv"),
    "duckdb": lambda folder: duckdb.read_parquet(str(folder / "rows.parquet")),
    "lazy polars": lambda folder: pl.scan_csv(folder / "rows.csv"),
    "polars slices": lambda folder: pl.from_pandas(FRAME).iter_slices(500),
    "pandas chunks": lambda folder: pd.read_csv(folder / "rows.csv", chunksize=500),
    "arrow stream": lambda folder: OnlyAStream(),
    "one arrow table": lambda folder: pa.table(FRAME),
    "one arrow batch": lambda folder: pa.record_batch(FRAME),
    "one pandas frame": lambda folder: FRAME,
    "one polars frame": lambda folder: pl.from_pandas(FRAME),
}


@pytest.mark.parametrize("source", SOURCES)
def test_sources(source, folder):
    model = fastlr.fit_batches(SOURCES[source](folder), "y", weights="w")
    assert_same(model, fastlr.fit(FRAME, "y", weights="w"))


def test_pairs_of_tables_and_series():
    pairs = [(part.drop(columns="y"), part.y) for part in pieces(500)]
    assert_same(fastlr.fit_batches(pairs, weights="w"), fastlr.fit(FRAME, "y", weights="w"))


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, dict])
def test_later_batches_of_numbers_may_differ_from_the_first(hold):
    columns = {"a": a, "b": i % 7, "y": a + e}
    first, second, third = ({n: c[part::3].copy() for n, c in columns.items()} for part in range(3))
    second = {"y": second["y"], "b": second["b"].astype(np.int8), "a": second["a"]}
    rows = Accumulator().update(hold(first), "y").update(hold(second), "y")
    with pytest.raises(ValueError, match="'c', which earlier batches lack"):
        rows.update(hold(third | {"c": third["a"] ** 2}), "y")
    with pytest.raises(TypeError, match="'b' of X holds dates"):
        rows.update(hold(third | {"b": third["b"].astype("M8[ms]")}), "y")
    assert_same(rows.update(hold(third), "y").solve(), fastlr.fit(columns, "y"))
