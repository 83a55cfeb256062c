"""Write a Parquet data set of several GB, fit it in batches and on Dask, and delete it again.

    python examples/larger_than_memory.py FOLDER [--gigabytes 4]

Needs pyarrow, Dask and distributed. Each step has a fresh process, so its peak memory is its own.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastlr

ROWS_IN_FILE = 100_000
SLOPES = {f"x{j}": 1 + j / 10 for j in range(18)}
PREMIUMS = {"east": 0.0, "north": 1.0, "south": -2.0, "west": 3.0}
TREND = 1e-6  # a second
TRUTH = SLOPES | {"time": TREND} | {f"region[{r}]": p for r, p in PREMIUMS.items() if r != "east"}


def write(folder, gigabytes):
    """One row a second: a timestamp, a category, 18 measurements and the target."""
    rng, written, rows = np.random.default_rng(0), 0, 0
    while written < gigabytes * 1e9:
        seconds = rows + np.arange(ROWS_IN_FILE)
        region = rng.integers(len(PREMIUMS), size=ROWS_IN_FILE, dtype=np.int8)
        columns = {name: rng.standard_normal(ROWS_IN_FILE) for name in SLOPES}
        y = TREND * seconds + np.take([*PREMIUMS.values()], region)
        y += sum(SLOPES[name] * x for name, x in columns.items()) + rng.standard_normal(len(y))
        columns["time"] = np.datetime64("2024-01-01", "s") + seconds
        columns["region"] = pa.DictionaryArray.from_arrays(region, [*PREMIUMS])
        path = folder / f"{rows:012}.parquet"
        pq.write_table(pa.table(columns | {"y": y}), path, use_dictionary=["region"])
        written, rows = written + path.stat().st_size, rows + ROWS_IN_FILE
    print(f"{rows:,} rows, {written / 1e9:.1f} GB of Parquet", flush=True)


def batches(folder):
    for path in sorted(folder.iterdir()):
        yield from pq.ParquetFile(path).iter_batches()


def read_only(folder):
    for _ in batches(folder):
        pass


def fit_in_batches(folder):
    return fastlr.fit_batches(batches(folder), "y")


def fit_on_dask(folder):
    import dask.dataframe as dd

    import fastlr.dask

    return fastlr.dask.fit(dd.read_parquet(folder), "y")


def fit_on_a_cluster(folder):
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        return fit_on_dask(folder)


def measure(title, step, folder):
    start = time.perf_counter()
    model = step(folder)
    seconds = time.perf_counter() - start
    processes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak = max(resource.getrusage(who).ru_maxrss for who in processes)
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    line = f"{title:<26}{seconds:6.1f} s {megabytes:6.0f} MB"
    if model is not None:
        misses = abs(model.coef - [TRUTH[name] for name in model.names]) / model.stderr[1:]
        line += f"   x0 = {model.coef[0]:.12f}, all within {misses.max():.1f} standard errors"
    print(line, flush=True)


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the data may be kept during the run")
    parser.add_argument("--gigabytes", type=float, default=4.0)
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    if not 0 < arguments.gigabytes < np.inf:
        parser.error("--gigabytes must be above zero")
    with tempfile.TemporaryDirectory(prefix="fastlr-", dir=arguments.folder) as name:
        in_fresh_process(write, Path(name), arguments.gigabytes)
        print("Time with imports and start-up, and peak memory of the largest process:", flush=True)
        for title, step in [
            ("reading alone", read_only),
            ("fit_batches", fit_in_batches),
            ("Dask, threads", fit_on_dask),
            ("Dask, 2 worker processes", fit_on_a_cluster),
        ]:
            in_fresh_process(measure, title, step, Path(name))


if __name__ == "__main__":
    main()
