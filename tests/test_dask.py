"""fastlr.dask on the default scheduler, and on a cluster of two processes on this machine."""

import os
import signal
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from reference import assert_accurate, exact_fit, solved, waves

import fastlr
import fastlr.dask

i, a, b, e = waves(600)
X, y, w = np.c_[1.7e9 + i, a, a + 1e-5 * b], 0.5 * i + a + e, (i % 200 >= 70) * (2 + b)
EXACT = exact_fit(X, y, weights=w)
FRAME = pd.DataFrame(
    {"time": X[:, 0], "a": a, "town": np.array(["m", "z", "a"])[np.arange(600) // 200], "w": w}
).assign(y=y + b)


def assert_same(model, whole):
    assert (model.names, model.n_rows, model.n_dropped) == (
        whole.names,
        whole.n_rows,
        whole.n_dropped,
    )
    np.testing.assert_allclose(model.coef, whole.coef, rtol=1e-9)


@pytest.mark.parametrize(
    ("x_chunks", "y_chunks"),
    [((600, 3), 600), ((7, 3), 7), ((100, 1), 250), (((0, 599, 0, 1), (2, 1)), 300)],
)
def test_any_chunks(x_chunks, y_chunks):
    model = fastlr.dask.fit(da.from_array(X, x_chunks), da.from_array(y, y_chunks), weights=w)
    assert_accurate(model, EXACT, digits=10)


@pytest.mark.parametrize("y_chunks", [(300, 300), (100, 500), (200, 200, 200), None])
def test_unknown_chunks(y_chunks):
    def present(values, chunks):
        lazy = da.from_array(values, (chunks, *values.shape[1:]))
        return lazy[da.from_array(w > 0, (chunks,))]

    rows = present(X, (300, 300))
    targets = present(y, y_chunks) if y_chunks else y[w > 0]
    assert_accurate(fastlr.dask.fit(rows, targets, weights=present(w, (300, 300))), EXACT, 10)
    assert np.isnan(rows.shape[0])


def test_unknown_columns():
    wide = da.from_array(np.c_[X, e], (100, 2))[:, da.arange(4, chunks=2) < 3]
    assert_accurate(fastlr.dask.fit(wide, y, weights=w), EXACT, digits=10)


def test_options_are_those_of_fit():
    x, targets = np.ma.array(a, mask=i < 150), np.c_[b, e]
    options = {"degree": 3, "intercept": False, "ridge": 0.5, "missing": "drop"}
    model = fastlr.dask.fit(da.from_array(x, 100), da.from_array(targets, (64, 1)), **options)
    assert_same(model, fastlr.fit(x, targets, **options))
    masked = fastlr.dask.fit(da.from_array(b, 100), x, missing="drop")
    assert_same(masked, fastlr.fit(b, x, missing="drop"))


def test_each_partition_is_made_once():
    made = []

    def make(block):
        made.append(len(block))
        return block

    data = da.from_array(np.c_[a, b, e], (100, 3)).map_blocks(make, meta=X[:0])
    fastlr.dask.fit(data[:, :2], data[:, 2])
    assert made == [100] * 6


def test_each_partition_of_a_frame_is_made_once():
    made = []

    def make(part):
        made.append(len(part))
        return part

    frame = dd.from_pandas(FRAME[["a", "w", "y"]], 6).map_partitions(
        make, meta=FRAME[["a", "w", "y"]]
    )
    fastlr.dask.fit(frame[["a"]], frame.y, weights=frame.w)
    assert made == [100] * 6


def test_rank_warning():
    with pytest.warns(fastlr.RankWarning, match="'x1' is a multiple of 'x0'"):
        fastlr.dask.fit(da.from_array(np.c_[a, 2 * a], 100), e)


def test_frames():
    whole, frame = fastlr.fit(FRAME, "y", weights="w"), dd.from_pandas(FRAME, 11)
    features = frame[["time", "a", "town"]]
    assert_same(fastlr.dask.fit(frame, "y", weights="w"), whole)
    assert_same(fastlr.dask.fit(features, frame.y, weights=frame.w), whole)
    assert_same(fastlr.dask.fit(features, dd.from_pandas(FRAME.y, 4), weights=w), whole)
    assert_same(fastlr.dask.fit(frame.astype({"town": "category"}), "y", weights="w"), whole)
    assert_same(fastlr.dask.fit(frame[frame.w > 0], "y", weights="w"), whole)


def test_array_beside_a_series():
    model = fastlr.dask.fit(da.from_array(X, 250), dd.from_pandas(pd.Series(y), 3), weights=w)
    assert_accurate(model, EXACT, digits=10)


def test_parquet_columns_beside_an_array(tmp_path):
    """Dask fuses the partitions of a narrow selection, so their count is not the frame's."""
    dd.from_pandas(FRAME, 12).to_parquet(tmp_path)
    frame, whole = dd.read_parquet(tmp_path), fastlr.fit(FRAME[["a", "time"]], FRAME.y)
    assert_same(fastlr.dask.fit(frame[["a", "time"]], frame.y), whole)
    assert_same(fastlr.dask.fit(frame[["a", "time"]], dd.read_parquet(tmp_path).y + 0), whole)
    assert_same(fastlr.dask.fit(frame[["a", "time"]], da.from_array(y + b, 50)), whole)


def test_parquet_with_chosen_features(tmp_path):
    dd.from_pandas(FRAME, 3).to_parquet(tmp_path)
    options = {"features": ["town", "a"], "weights": "w", "degree": 2}
    model = fastlr.dask.fit(dd.read_parquet(tmp_path), ["y", "time"], **options)
    assert_same(model, fastlr.fit(FRAME, ["y", "time"], **options))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((X, y), TypeError, "use fastlr.fit"),
        ((da.from_array(X, 100), "y"), TypeError, "X is not a data frame"),
        ((da.from_array(X, 100), None), TypeError, "y is None"),
        ((da.from_array(X, 100), y[1:]), ValueError, "X has 600 rows but y has 599"),
        ((da.ones((4, 2, 2)), y[:4]), ValueError, "one or two dimensions"),
        (
            (da.from_array(np.where(i == 207, np.inf, a), 100), y),
            ValueError,
            "In partition 2: X has an infinite value in row 7",
        ),
        ((dd.from_pandas(FRAME, 3), "price"), ValueError, "no column 'price'"),
        ((dd.from_pandas(FRAME[["a"]], 3), FRAME.y), TypeError, "pair the rows by position"),
        (
            (dd.from_pandas(FRAME[["a"]], 3), dd.from_pandas(FRAME.y[::-1], 2, sort=False)),
            ValueError,
            "different pandas indexes",
        ),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        fastlr.dask.fit(*arguments)


def test_fit_batches_does_not_collect_a_dask_frame():
    with pytest.raises(TypeError, match=r"fastlr\.dask\.fit"):
        fastlr.fit_batches(dd.from_pandas(FRAME, 3), "y")


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_tasks_start_no_threads_of_their_own(run_python):
    code = """
        import os, numpy as np, dask, dask.array as da, fastlr.dask
        data = np.random.default_rng(0).normal(size=(200_000, 21))
        dask.config.set(scheduler="synchronous")
        for chunks in (100_000, 200_000):
            X, y = da.from_array(data[:, 1:], (chunks, 20)), da.from_array(data[:, 0], chunks)
            y.compute()
            before = len(os.listdir("/proc/self/task"))
            fastlr.dask.fit(X, y)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(code, FASTLR_NUM_THREADS="3").split() == ["0", "2"]


@pytest.fixture(scope="module")
def client():
    settings = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.system-monitor.gil.enabled": False,
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_frame_on_a_cluster(client):
    frame = dd.from_pandas(FRAME, 11)
    local = fastlr.dask.fit(frame, "y", weights="w")
    with client.as_current(), dask.config.set(scheduler="distributed"):
        remote = fastlr.dask.fit(frame, "y", weights="w")
    assert (remote.names, remote.theta.tobytes()) == (local.names, local.theta.tobytes())


def test_worker_killed_in_mid_run(client, tmp_path):
    X, y, exact = solved(40_000, 5, cond=1e4)
    log, tester = str(tmp_path), os.getpid()

    def kill_once(block, block_id=None):
        """The first worker to start on its fifth block dies, and takes its moments with it."""
        with open(f"{log}/blocks-{os.getpid()}", "ab") as blocks:
            blocks.write(b".")
            fifth = blocks.tell() == 5
        if fifth and os.getpid() != tester:
            try:
                os.close(os.open(f"{log}/killed", os.O_CREAT | os.O_EXCL))
            except FileExistsError:
                return block
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    rows = da.from_array(X, (1000, 5)).map_blocks(kill_once, meta=X[:0])
    with client.as_current(), dask.config.set(scheduler="distributed"):
        remote = fastlr.dask.fit(rows, y)
    assert (tmp_path / "killed").exists()
    assert sum(path.stat().st_size for path in tmp_path.glob("blocks-*")) > 40
    assert remote.theta.tobytes() == fastlr.dask.fit(rows, y).theta.tobytes()
    assert_accurate(remote, exact, digits=10)
    assert remote.n_rows == 40_000
