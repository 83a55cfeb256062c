"""The extension does not take its process down, and gives back what it takes."""

import ctypes
import json
import sys
import sysconfig
import textwrap

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
needs_malloc = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="mimalloc reserves its memory ahead"
)

CAPPED = """
import contextlib, json, os, resource, warnings
import numpy as np
import fastlr

@contextlib.contextmanager
def room_for(kilobytes):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 1024 * kilobytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)

warnings.simplefilter("ignore", fastlr.RankWarning)
rng = np.random.default_rng(0)
"""


@linux_only
@pytest.mark.measures_memory
@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((900, 400), "fastlr.fit(X, y).theta"),
        ((900, 200), "fastlr.fit(skewed, y).theta"),
        ((1200, 800), "fastlr.fit(repeated, y, ridge=1).theta"),
        ((1100, 2000), "fastlr.fit(X, y).theta"),
        ((2000, 28), "fastlr.fit(X, y, degree=2).predict(X)"),
        ((900, 400), "fastlr.solve_gram(*fastlr.gram(X, y))"),
        ((3000, 1100), "fastlr.fit(X[:, :400], X).theta"),
    ],
    ids=["plain", "double-double", "ridge", "wide", "polynomial", "gram", "many targets"],
)
@needs_malloc
def test_a_memory_cap_gives_memory_error_or_the_same_result(run_python, shape, call):
    code = f"""
        X, y = rng.standard_normal({shape}), rng.standard_normal({shape[0]})
        # Not under the cap, where NumPy can crash for want of a buffer to broadcast in.
        skewed, repeated = X + 1e8 * X[:, :1], np.hstack([X, X[:, :9]])
        results, refusals = [], 0
        for kilobytes in range(0, 200_000, 128):
            try:
                with room_for(kilobytes):
                    results.append({call})
            except MemoryError:
                refusals += 1
            if len(results) == 3:
                break
        print(json.dumps([refusals, [np.array_equal(result, {call}) for result in results]]))
    """
    # Without a fixed threshold, glibc keeps freed blocks and later calls need no new room.
    variables = {"FASTLR_NUM_THREADS": "3", "MALLOC_MMAP_THRESHOLD_": "65536"}
    refusals, agreed = json.loads(run_python(CAPPED + textwrap.dedent(code), **variables))
    assert refusals > 3
    assert agreed == [True] * 3


@linux_only
@pytest.mark.measures_memory
def test_without_room_for_a_thread_the_fit_runs_serially(run_python):
    code = """
        X = rng.standard_normal((400_000, 4))
        count_threads = lambda: len(os.listdir("/proc/self/task"))
        before = count_threads()
        with room_for(900):  # less than a thread's stack
            serial = fastlr.fit(X[:, 1:], X[:, 0]).theta
        print(count_threads() - before)
        print(np.array_equal(serial, fastlr.fit(X[:, 1:], X[:, 0]).theta))
        print(count_threads() - before)
    """
    printed = run_python(CAPPED + textwrap.dedent(code), FASTLR_NUM_THREADS="3")
    assert printed.split() == ["0", "True", "2"]


@pytest.mark.measures_memory
@pytest.mark.skipif(
    sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc"
)
@needs_malloc
def test_ten_thousand_fits_leak_nothing(run_python):
    code = """
        import contextlib, copy, ctypes, gc, json, sys, warnings
        import numpy as np
        import fastlr

        class Usage(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_size_t * 10)]

        mallinfo = ctypes.CDLL(None).mallinfo2
        mallinfo.restype = Usage

        def held():
            gc.collect()
            sys._clear_type_cache()  # it keeps the names of attributes that were looked up
            counts = mallinfo().counts
            mapped, in_heap = counts[4], counts[7]
            return np.array([mapped + in_heap, sys.getrefcount(X) + sys.getrefcount(y)])

        def refused(*arguments, **options):
            with contextlib.suppress(ValueError):
                fastlr.fit(*arguments, **options)
                sys.exit("accepted")

        warnings.simplefilter("ignore", fastlr.RankWarning)
        rng = np.random.default_rng(0)
        X, y, large = rng.random((60, 4)), rng.random(60), rng.random((2000, 40))
        holes = np.where(X < 0.05, np.nan, X)
        kept = []
        calls = {
            "ways": [
                lambda: fastlr.fit(X, y).predict(X),
                lambda: fastlr.fit(large[:, 1:], large[:, 0]).r2,
                lambda: fastlr.fit(X[:, [0, 1, 1]], X, weights=y).coef,
                lambda: fastlr.fit(X, y, degree=2, ridge=1).score(X, y),
                lambda: fastlr.fit(large[:300, :5].T, y[:5]),
                lambda: fastlr.fit(holes, y, missing="drop"),
                lambda: copy.copy(fastlr.fit(X, y)),
                lambda: fastlr.gradient(X, y, fastlr.solve_gram(*fastlr.gram(X, y))),
                lambda: refused(holes, y),
                lambda: refused(X, y, weights=-y),
            ],
            "leaky": [lambda: kept.append(fastlr.fit(X, y).r2)],
        }
        growth = {}
        for name, each in calls.items():
            for rounds in [200, 1000]:  # the first fills caches
                before = held()
                for call in each * rounds:
                    call()
                growth[name] = (held() - before).tolist()
        print(json.dumps(growth))
    """
    growth = json.loads(run_python(code, PYTHONMALLOC="malloc"))
    least_leak = 1000 * 32  # the smallest block, lost by one kind of call
    assert growth["leaky"][0] >= least_leak
    assert growth["ways"][0] < least_leak / 2
    assert growth["ways"][1] == 0


@pytest.mark.measures_memory
def test_a_thread_with_a_small_stack_can_fit(run_python):
    code = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        import fastlr

        X = np.random.default_rng(0).random((500, 60))
        solve = lambda: fastlr.fit(X + 1e7 * X[:, :1], X[:, 0] ** 2).theta
        expected = solve()
        threading.stack_size(128 * 1024)  # the default of musl
        print(np.array_equal(ThreadPoolExecutor(1).submit(solve).result(), expected))
    """
    assert run_python(code) == "True"


def test_the_interpreter_can_exit_during_a_fit(run_python):
    code = """
        import threading, time
        import numpy as np
        import fastlr

        X = np.broadcast_to(np.arange(8.0), (10**13, 8))
        worker = threading.Thread(target=fastlr.fit, args=(X, X[:, 1]), daemon=True)
        worker.start()
        time.sleep(0.2)
        print(worker.is_alive())
    """
    assert run_python(code, FASTLR_NUM_THREADS="3") == "True"
