"""`solve` from Numba, Cython and C, through what the wheel installs."""

import importlib
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import correct_digits, exact_fit, planted

import fastlr

CALLERS = Path(__file__).parent / "callers"
BUILD = """
import fastlr, setuptools
from Cython.Build import cythonize

include = [fastlr.get_include()]
in_c = setuptools.Extension("from_c", ["from_c.c"], include, extra_compile_args=["-Werror"])
in_cython = setuptools.Extension("from_cython", ["from_cython.pyx"], include)
modules = [in_c, *cythonize([in_cython], include_path=include)]
setuptools.setup(name="callers", ext_modules=modules, script_args=["build_ext", "--inplace"])
"""


@pytest.fixture
def problem():
    return planted(40, 4, cond=1e6, seed=0)


def test_c_and_cython_callers(problem, tmp_path, monkeypatch):
    for source in CALLERS.iterdir():
        (tmp_path / source.name).write_bytes(source.read_bytes())
    subprocess.run([sys.executable, "-c", BUILD], cwd=tmp_path, check=True)
    monkeypatch.syspath_prepend(tmp_path)

    X, y = problem
    solve = importlib.import_module("from_cython").solve
    coef = np.full(4, 7.0)
    assert solve(np.asfortranarray(X), y, 0.5, coef) == (0, None)
    assert correct_digits(coef, exact_fit(X, y, ridge=0.5, intercept=False)) >= 12
    before = coef.copy()
    X[9, 2] = np.nan
    assert solve(X, y, 0, coef) == (5, (0, 9, 2))
    assert_array_equal(coef, before)

    assert importlib.import_module("from_c").first_failed_line() == 0


@numba.njit
def solve(X, y):
    return fastlr.solve(X, y)


@numba.njit
def solve_with(X, y, weights, ridge):
    return fastlr.solve(X, y, weights=weights, ridge=ridge)


@numba.njit(parallel=True)
def solve_each(X, y):
    coefs = np.zeros((len(X), X.shape[2]))
    for i in numba.prange(len(X)):
        coefs[i] = fastlr.solve(X[i], y[i])
    return coefs


def test_numba_gives_the_bits_of_python(problem):
    X, y = problem
    for given in X, X[:3]:
        assert_array_equal(solve(given, y[: len(given)]), fastlr.solve(given, y[: len(given)]))
    assert correct_digits(solve(X, y), exact_fit(X, y, intercept=False)) >= 12


def test_numba_takes_other_types_and_the_options(problem):
    X, y = problem
    X, Y, weights = np.float32(X)[::-1], np.c_[y, 2 * y, y * y], np.arange(40, dtype=np.uint8)
    expected = fastlr.solve(X, Y, weights=weights, ridge=2)
    assert_allclose(solve_with(X, Y, weights, 2), expected, rtol=1e-11)
    assert_allclose(solve_with(y, 3 * y, None, 0.0), [3])


def test_numba_takes_a_float32_ridge_and_optional_weights():
    @numba.njit
    def shrink(x, ridge, weighted):
        return fastlr.solve(x, x, weights=3 * x if weighted else None, ridge=ridge)

    assert_allclose(shrink(np.ones(1), np.float32(1), False), [1 / 2])
    assert_allclose(shrink(np.ones(1), np.float32(1), True), [3 / 4])


def test_numba_names_what_it_refuses(problem):
    X, y = problem
    with pytest.raises(ValueError, match="same number of rows"):
        solve(X, y[1:])
    with pytest.raises(ValueError, match="ridge must be finite and not negative"):
        solve_with(y, y, None, -1.0)
    with pytest.raises(numba.TypingError, match="X must be a matrix or a vector of real numbers"):
        solve(X[None], y)
    X[7, 1] = np.inf
    with pytest.raises(ValueError, match="X has an infinite value in row 7, column 1"):
        solve(X, y)


def test_under_prange_a_bad_problem_is_nan_and_spoils_no_other(run_python):
    # Numba's threads would not survive the forks of other tests.
    run_python(f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from test_compiled import assert_allclose, fastlr, np, solve_each

        rng = np.random.default_rng(0)
        X, y = rng.standard_normal((400, 10, 3)), rng.standard_normal((400, 10))
        expected = fastlr.solve(X, y)
        X[[1, 250], 4, 0] = expected[[1, 250]] = np.nan
        assert_allclose(solve_each(X, y), expected, rtol=1e-9)
    """)


def test_fastlr_does_not_import_numba(run_python):
    run_python("import sys, fastlr; fastlr.solve([1], [1]); assert 'numba' not in sys.modules")
