"""One file gives one model, whichever library read it, or else a message that names the cause."""

from io import StringIO
from itertools import count
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import fastlr
import fastlr.dask

ROWS = 60
WHOLE, CHUNKS, DASK = fastlr.fit, fastlr.fit_batches, fastlr.dask.fit
SMALL_BLOCKS = pyarrow.csv.ReadOptions(block_size=1000)
CSV = {
    "pandas": (WHOLE, pd.read_csv),
    "pandas on arrow": (WHOLE, lambda path: pd.read_csv(path, dtype_backend="pyarrow")),
    "pandas chunks": (
        CHUNKS,
        lambda path: pd.read_csv(StringIO(Path(path).read_text("utf-8")), chunksize=7),
    ),
    "polars": (WHOLE, pl.read_csv),
    "polars chunks": (CHUNKS, pl.scan_csv),
    "arrow": (WHOLE, pyarrow.csv.read_csv),
    "arrow chunks": (CHUNKS, lambda path: pyarrow.csv.read_csv(path, SMALL_BLOCKS)),
    "duckdb": (WHOLE, duckdb.read_csv),
    "duckdb chunks": (CHUNKS, duckdb.read_csv),
    "dask": (DASK, lambda path: dd.read_csv(path, sample_rows=ROWS).repartition(npartitions=3)),
}
PARQUET = {
    "pandas": (WHOLE, pd.read_parquet),
    "polars": (WHOLE, pl.read_parquet),
    "polars chunks": (CHUNKS, lambda path: pl.read_parquet(path).iter_slices(7)),
    "arrow": (WHOLE, pq.read_table),
    "arrow chunks": (CHUNKS, lambda path: pq.ParquetFile(path).iter_batches(7)),
    "arrow dataset": (CHUNKS, pyarrow.dataset.dataset),
    "duckdb": (WHOLE, duckdb.read_parquet),
    "duckdb chunks": (CHUNKS, duckdb.read_parquet),
    "dask": (DASK, lambda path: dd.read_parquet(path, split_row_groups=True)),
    "dask whole": (WHOLE, lambda path: dd.read_parquet(path, split_row_groups=True)),
}


@pytest.fixture
def outcomes(tmp_path):
    """Write a frame, and give the fit or the error from each reader."""
    numbers = count()

    def run(frame, suffix, index=False, without=(), **options):
        path = str(tmp_path / f"{next(numbers)}.{suffix}")
        if suffix == "csv":
            frame.to_csv(path, index=index)
        else:
            frame.to_parquet(path, index=index, row_group_size=25)
        found = {}
        for name, (fit, read) in (CSV if suffix == "csv" else PARQUET).items():
            if name.startswith(without):
                continue
            try:
                found[name] = fit(read(path), "y", **options)
            except ValueError as error:
                found[name] = error
        return found

    return run


def assert_all_are(found, expected, refusal=None):
    for reader, model in found.items():
        if isinstance(model, ValueError):
            assert refusal is not None, (reader, model)
            assert refusal in str(model), reader
        else:
            assert (model.names, model.n_rows) == (expected.names, expected.n_rows), reader
            assert_allclose(model.theta, expected.theta, rtol=1e-8, err_msg=reader)


def sample(seed=0, **columns):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": rng.normal(size=ROWS), **columns, "y": rng.normal(size=ROWS)})


def cycle(*values):
    return [values[row % len(values)] for row in range(ROWS)]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("seed", range(6))
def test_random_tables(outcomes, suffix, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "count": pd.array(rng.integers(-5, 50, ROWS)),
        "flag": pd.array(rng.random(ROWS) < 0.5),
        "town": rng.choice(["Oslo", "São Paulo", "a,b", "Bern"], ROWS),
        "late": np.repeat(["z", "m", "a"], ROWS // 3),
        "code": pd.array(rng.choice([10, 9, 100], ROWS)),
        "w": rng.integers(0, 4, ROWS),
    }
    frame = sample(seed, **{name: columns[name] for name in rng.permutation([*columns])})
    options = {"categories": ["code"], "weights": "w", "intercept": seed % 3 > 0}
    if seed % 2:
        options["missing"] = "drop"
        for name in "x", "count", "town", "code", "y":
            frame.loc[rng.integers(ROWS), name] = None
    frame.index = rng.permutation(ROWS)
    found = outcomes(frame, suffix, index=seed >= 3, **options)
    assert_all_are(found, fastlr.fit(frame, "y", **options))


def test_a_named_index_is_left_out_where_the_reader_keeps_the_metadata(outcomes):
    frame = sample(id=np.arange(ROWS) ** 2).set_index("id")
    found = outcomes(frame, "parquet", index=True, without=("polars", "duckdb"))
    assert_all_are(found, fastlr.fit(frame, "y"))


@pytest.mark.parametrize("codes", [("1", "2", "A"), ("9", "10", "A"), ("1.5", "2", "A")])
@pytest.mark.parametrize("step", [1, -1])
def test_codes_that_are_numbers_in_some_chunks(outcomes, codes, step):
    frame = sample(k=[*cycle(*codes[:2])[2:], codes[2], codes[0]][::step])
    found = outcomes(frame, "csv", categories=["k"])
    assert_all_are(found, fastlr.fit(frame, "y", categories=["k"]))


@pytest.mark.parametrize("codes", [("01", "02"), ("TRUE", "FALSE"), ("1.0", "2.50")])
@pytest.mark.parametrize("step", [1, -1])
def test_codes_that_some_chunks_respell(outcomes, codes, step):
    frame = sample(k=[*cycle(*codes)[2:], "A", codes[0]][::step])
    found = outcomes(frame, "csv", categories=["k"])
    assert_all_are(found, fastlr.fit(frame, "y", categories=["k"]), "may be one level")
    assert isinstance(found["pandas chunks"], ValueError)


@pytest.mark.parametrize("step", ["D", "h"])
def test_dates(outcomes, step):
    frame = sample(t=cycle(*pd.date_range("2024-01-01", periods=4, freq=step)))
    expected = fastlr.fit(frame, "y")
    assert_all_are(outcomes(frame, "parquet"), expected)
    assert_all_are(outcomes(frame, "csv"), expected, "unparsed dates")


@pytest.mark.parametrize("marker", ["NA", "N/A", "null", "NaN", "#N/A"])
def test_markers_of_missing_values(outcomes, marker):
    frame = sample(g=cycle("north", "south", "west", marker))
    expected = fastlr.fit(frame[frame.g != marker], "y")
    assert_all_are(outcomes(frame, "csv", missing="drop"), expected, "marker for missing values")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_names_are_identifiers_when_most_rows_are_alone(outcomes, suffix):
    def names(alone):
        return sample(name=[f"n{row}" if row < alone else f"m{row % 3}" for row in range(ROWS)])

    for error in outcomes(names(31), suffix).values():
        assert "34 levels in 60 rows" in str(error)
    assert_all_are(outcomes(names(30), suffix), fastlr.fit(names(30), "y"))


@pytest.mark.parametrize(
    "labels",
    [
        pd.PeriodIndex(cycle("2020-11", "2021-02", "2020-03"), freq="M"),
        pd.PeriodIndex(cycle("2020Q4", None, "2021Q1", "2020Q1"), freq="Q"),
        pd.PeriodIndex(cycle("2020-01-01", "2020-01-02"), freq="D"),
        pd.IntervalIndex.from_tuples(cycle((2, 5), (0, 2))),
    ],
)
def test_periods_and_intervals(outcomes, labels):
    frame = sample(p=labels)
    # DuckDB drops the type, and Polars cannot read the file unless it has extension types.
    without = ("duckdb",) if hasattr(pl, "Extension") else ("duckdb", "polars")
    found = outcomes(frame, "parquet", without=without, missing="drop")
    assert_all_are(found, fastlr.fit(frame, "y", missing="drop"))


def test_files_with_their_own_dictionaries(tmp_path):
    frame = sample(g=cycle("m", "z", "a")[:31] + cycle("z", "a", "m")[:29])
    for number, part in enumerate([frame[:31], frame[31:]]):
        table = pyarrow.table({**part, "g": pyarrow.array(part.g).dictionary_encode()})
        pq.write_table(table, tmp_path / f"{number}.parquet")
    lazy = dd.read_parquet(tmp_path)
    found = {"dask": DASK(lazy, "y"), "whole": WHOLE(lazy, "y")}
    found["arrow"] = CHUNKS(pyarrow.dataset.dataset(tmp_path), "y")
    assert_all_are(found, fastlr.fit(frame, "y"))
    assert DASK(lazy.g, lazy.y).names == ("g[m]", "g[z]")
    declared = dd.from_pandas(frame.astype({"g": pd.CategoricalDtype(["z", "m", "a"])}), 2)
    assert DASK(declared, "y").names == ("x", "g[m]", "g[a]")
