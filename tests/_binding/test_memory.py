"""Beyond the inputs and the result, a call takes at most 64 MB and a few square matrices."""

import textwrap
from pathlib import Path

import pytest

STATUS = Path("/proc/self/status")
pytestmark = [
    pytest.mark.measures_memory,
    pytest.mark.skipif(
        not STATUS.exists() or "VmHWM" not in STATUS.read_text(), reason="needs Linux's peak memory"
    ),
]

# getrusage will not do: its peak is inherited from the parent process.
PRELUDE = """
import re, warnings
import numpy as np
import fastlr

def megabytes(field):
    with open("/proc/self/status") as status:
        return int(re.search(field + r":\\s*(\\d+)", status.read())[1]) / 1024

warnings.simplefilter("ignore", fastlr.RankWarning)
rng = np.random.default_rng(0)
"""


@pytest.fixture
def peaks(run_python):
    """Map each call to the peak megabytes so far, above what the setup left in use."""

    def measure(setup, *calls):
        lines = [PRELUDE, textwrap.dedent(setup), "start = megabytes('VmRSS')"]
        lines += [f"{call}; print(megabytes('VmHWM') - start)" for call in calls]
        printed = run_python("\n".join(lines), FASTLR_NUM_THREADS="8")
        return dict(zip(calls, map(float, printed.split()), strict=True))

    return measure


def over(limit, peaks):
    return {call: peak for call, peak in peaks.items() if peak > limit}


def test_the_measure_sees_a_temporary_copy(peaks):
    assert over(64, peaks("X = np.ones(10_000_000)", "X.copy()"))


def test_no_copy_of_the_data_nor_a_number_per_row(peaks):
    setup = """
        table = rng.random((10_000_000, 4), np.float32)
        X, y, w = table[:, :2], table[:, 2], table[:, 3]
        holes = rng.random(10_000_000, np.float32)
        holes[::1000] = np.nan
        mask = np.zeros(X.shape, bool)
        mask[::100] = True
        masked = np.ma.array(X, mask=mask)
    """
    found = peaks(
        setup,
        "fastlr.fit(X, y)",
        "fastlr.fit(table.reshape(4, -1).T[::-1, :3], y)",
        "fastlr.fit(X.view(np.int32), y)",
        "fastlr.fit(X, table[:, 2:], weights=w, ridge=1)",
        "fastlr.fit(X, X[:, 0])",
        "fastlr.fit(np.broadcast_to(X[:, :1], X.shape), y)",
        "fastlr.fit(X, holes, missing='drop')",
        "fastlr.fit(masked, y, missing='drop')",
        "fastlr.fit(X[:2_000_000], y[:2_000_000], degree=3)",
        "fastlr.gram(X, y, weights=w)",
        "fastlr.cost(X, y, [1, 2])",
        "fastlr.gradient(X, y, [1, 2, 3], intercept=True)",
    )
    assert not over(64, found)


def test_predict_makes_no_copy(peaks):
    setup = """
        X = rng.random((1_000_000, 20), np.float32)
        plain, squares = (fastlr.fit(X[:999], X[:999, 0] ** 3, degree=d) for d in (1, 2))
    """
    assert not over(64, peaks(setup, "plain.predict(X)", "squares.predict(X[:100_000])"))


def test_statistics_and_ridge_search_make_no_copy(peaks):
    setup = """
        import scipy.special
        X = rng.random((600_000, 20), np.float32)
        y, w, pairs = X[:, 0] ** 2, X[:, 1], rng.permutation(600_000) // 2
    """
    found = peaks(
        setup,
        "fastlr.fit(X, y, cov='HC3').interval(X)",
        "fastlr.ridge_cv(X, y, [1, 2, 3], weights=w)",
        "fastlr.ridge_cv(X, y, [1, 2, 3], cv='loo')",
        "fastlr.ridge_cv(X[:99], X[:19_800].reshape(99, -1), [1, 2, 3])",
        "fastlr.fit(X, y, cov='cluster', clusters=pairs)",
    )
    assert not over(64, found)


def test_threads_do_not_each_hold_a_square_matrix(peaks):
    setup = "X = rng.random((4000, 1501), np.float32)"
    square = 1500**2 * 8 / 2**20
    assert not over(64 + 4 * square, peaks(setup, "fastlr.fit(X[:, 1:], X[:, 0])"))


def test_wide_data_is_neither_copied_nor_squared(peaks):
    setup = "X = rng.random((200, 100_000), np.float32)"
    assert not over(64, peaks(setup, "fastlr.fit(X, np.arange(200))"))


def test_a_wide_lasso_holds_no_gram_of_all_the_columns(peaks):
    setup = """
        from scipy import sparse
        X = rng.standard_normal((100, 20_000))
        y = X[:, :5].sum(axis=1)
        places = rng.integers(400, size=20_000), rng.integers(100_000, size=20_000)
        words = sparse.csr_array((np.ones(20_000), places), shape=(400, 100_000))
    """
    calls = [
        "fastlr.lasso_cv(X, y, 10)",
        "fastlr.fit(X, y, bounds=(0, None))",
        "fastlr.fit(X, y, ridge=100, penalty_scale=np.arange(20_000))",
        "fastlr.lasso_cv(words, np.arange(400) % 7, 10, cv=2)",
    ]
    path = 8  # megabytes of the last result
    assert not over(64 + path, peaks(setup, *calls))


@pytest.mark.parametrize("targets", [190, 200])
def test_many_threads_share_the_room_of_a_projector(peaks, targets):
    setup = f"""
        X, Y = rng.random((60_000, 260)), rng.random((60_000, {targets}))
        X[:, 1] = X[:, 0] + X[:, 1] / 1e6
        fastlr.set_num_threads(64)
    """
    assert not over(64, peaks(setup, "fastlr.fit(X, Y)"))
