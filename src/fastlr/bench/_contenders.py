"""The ways to solve one least-squares problem, fastlr's and its peers'.

A contender does its imports and conversions untimed and returns the call to time. Each is judged
against the model that it fits: NumPy and SciPy are spared the intercept.
"""

import io
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import fastlr

from ._problems import Problem
from ._reference import Array, correct_digits
from ._timing import best_time

Call = Callable[[], Any]
Judge = Callable[[Problem, Any], float]
Timer = Callable[[Call, float], tuple[float, Any]]


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[[Any], Call]  # Takes the kind of `Problem` that its jobs make.
    judge: Judge | None  # The correct digits of an answer.
    timer: Timer = best_time
    shortcut: int = 1  # A slow peer does 1/shortcut of the work, and its time is scaled up.


def contender(
    name: str, judge: Judge | None, **options: Any
) -> Callable[[Callable[[Any], Call]], Contender]:
    return partial(Contender, name, judge=judge, **options)


def with_intercept(p: Problem, coef: Array) -> float:
    return p.digits(coef, intercept=True)


def through_origin(p: Problem, coef: Array) -> float:
    return p.digits(coef, intercept=False)


# One fit


@contender("fastlr", with_intercept)
def fit(p: Problem) -> Call:
    return lambda: fastlr.fit(p.X, p.y).coef


@contender("fastlr", through_origin)
def lstsq(p: Problem) -> Call:
    return lambda: fastlr.lstsq(p.X, p.y)[0]


@contender("np.linalg.lstsq", through_origin)
def numpy_lstsq(p: Problem) -> Call:
    return lambda: np.linalg.lstsq(p.X, p.y, rcond=None)[0]


@contender("normal equation", through_origin)
def normal_equation(p: Problem) -> Call:
    return lambda: np.linalg.solve(p.X.T @ p.X, p.X.T @ p.y)


@contender("SciPy gelsy", through_origin)
def scipy_gelsy(p: Problem) -> Call:
    from scipy import linalg

    return lambda: linalg.lstsq(p.X, p.y, lapack_driver="gelsy")[0]


@contender("scikit-learn", with_intercept)
def scikit_learn(p: Problem) -> Call:
    from sklearn.linear_model import LinearRegression

    return lambda: LinearRegression().fit(p.X, p.y).coef_


@contender("scikit-learn-intelex", with_intercept)
def intelex(p: Problem) -> Call:
    from sklearnex.linear_model import LinearRegression

    return lambda: LinearRegression().fit(p.X, p.y).coef_


@contender("SciPy lsqr", with_intercept)
def scipy_lsqr(p: Problem) -> Call:
    """Given a float64 copy of X for free, and stopped at the step that matches fastlr's digits."""
    from scipy.sparse.linalg import LinearOperator, lsqr

    X, means, y = p.features, p.means, p.y - p.y.mean(dtype=float)
    centred = LinearOperator(
        X.shape, lambda v: X @ v - means @ v, lambda r: X.T @ r - means * r.sum(), dtype=float
    )
    steps = sum(with_intercept(p, coef) < p.digits_to_match for coef in p.iterates(True))
    return lambda: lsqr(centred, y, atol=0, btol=0, iter_lim=steps)[0]


# Gradients, predictions and descent

STEPS, RATE = 1500, 0.01


def _theta(p: Problem) -> Array:
    return np.linspace(-1, 1, p.X.shape[1])


def _judge_gradient(p: Problem, found: Array) -> float:
    total = np.zeros(p.X.shape[1], np.longdouble)
    for start in range(0, len(p.y), 1024):
        X, y = p.X[start : start + 1024].astype(np.longdouble), p.y[start : start + 1024]
        total += (X @ _theta(p) - y) @ X
    return correct_digits(found, total / len(p.y))


@contender("fastlr", _judge_gradient)
def gradient(p: Problem) -> Call:
    theta = _theta(p)
    return lambda: fastlr.gradient(p.X, p.y, theta)


@contender("NumPy", _judge_gradient)
def numpy_gradient(p: Problem) -> Call:
    theta = _theta(p)
    return lambda: p.X.T @ (p.X @ theta - p.y) / len(p.y)


def _judge_prediction(p: Problem, found: Array) -> float:
    return correct_digits(found, (p.X - p.means) @ p.solution(True) + p.y.mean())


@contender("fastlr", _judge_prediction)
def predict(p: Problem) -> Call:
    model = fastlr.fit(p.X, p.y)
    return lambda: model.predict(p.X)


@contender("NumPy", _judge_prediction)
def numpy_predict(p: Problem) -> Call:
    coef = p.solution(True)
    intercept = p.y.mean() - p.means @ coef
    return lambda: p.X @ coef + intercept


def _judge_steps(p: Problem, found: Array) -> float:
    """Each step multiplies the distance from the solution by I − rate·XᵀX/m."""
    values, vectors = np.linalg.eigh(p.X.T @ p.X / len(p.y))
    left = vectors @ ((1 - RATE * values) ** STEPS * (p.solution(False) @ vectors))
    return correct_digits(found, p.solution(False) - left)


@contender("fastlr", _judge_steps)
def descent(p: Problem) -> Call:
    options: dict[str, Any] = {"scale": None, "tol": 0, "intercept": False, "progress": False}
    options |= {"learning_rate": RATE, "max_iter": STEPS}
    return lambda: fastlr.gradient_descent(p.X, p.y, **options).coef


@contender("NumPy loop", None, shortcut=100)
def numpy_descent(p: Problem) -> Call:
    def descend() -> Array:
        theta = np.zeros(p.X.shape[1])
        for _ in range(STEPS // numpy_descent.shortcut):
            theta -= RATE * (p.X.T @ (p.X @ theta - p.y)) / len(p.y)
        return theta

    return descend


def _solved_by(solver: str, p: Problem) -> Call:
    return lambda: fastlr.fit(p.X, p.y, solver=solver).coef


by_normal_equation = Contender("fastlr", partial(_solved_by, "normal"), with_intercept)
by_descent = Contender('fastlr, solver="gd"', partial(_solved_by, "gd"), with_intercept)


# Polynomials, statistics and ridge

RIDGES = np.geomspace(1e-2, 1e4, 20)


@contender("fastlr", with_intercept)
def cubic(p: Problem) -> Call:
    return lambda: fastlr.fit(p.X, p.y, degree=3).coef


@contender("scikit-learn", with_intercept)
def scikit_learn_cubic(p: Problem) -> Call:
    from sklearn.linear_model import LinearRegression
    from sklearn.preprocessing import PolynomialFeatures

    expand = PolynomialFeatures(3, include_bias=False).fit_transform
    return lambda: LinearRegression().fit(expand(p.X), p.y).coef_


@contender("fastlr", with_intercept)
def summary(p: Problem) -> Call:
    return lambda: fastlr.fit(p.X, p.y).summary().estimate[1:]


@contender("statsmodels", with_intercept)
def statsmodels_summary(p: Problem) -> Call:
    from statsmodels.regression.linear_model import OLS

    design = np.c_[np.ones(len(p.y)), p.X]

    def summarise() -> Any:
        result = OLS(p.y, design).fit()
        _ = result.bse  # Computed on first use.
        return result.params[1:]

    return summarise


def _judge_ridge(p: Problem, answer: tuple[float, Array]) -> float:
    ridge, coef = answer
    n = len(coef)
    rows = np.r_[p.X - p.means, np.sqrt(ridge) * np.eye(n)]
    return through_origin(Problem(rows, np.r_[p.y - p.y.mean(), np.zeros(n)]), coef)


@contender("fastlr", _judge_ridge)
def ridge_search(p: Problem) -> Call:
    def search() -> tuple[float, Array]:
        result = fastlr.ridge_cv(p.X, p.y, RIDGES, cv=5)
        return result.ridge, result.fit.coef

    return search


@contender("scikit-learn", _judge_ridge)
def scikit_learn_ridge_search(p: Problem) -> Call:
    from sklearn.linear_model import RidgeCV

    def search() -> tuple[float, Array]:
        model = RidgeCV(RIDGES, cv=5).fit(p.X, p.y)
        return model.alpha_, model.coef_

    return search


# Tables and files


def columns(p: Problem) -> dict[str, Array]:
    return {f"x{j}": np.ascontiguousarray(x) for j, x in enumerate(p.X.T)} | {"y": p.y}


@contender("fastlr", with_intercept)
def pandas_frame(p: Problem) -> Call:
    import pandas as pd

    frame = pd.DataFrame(columns(p))
    return lambda: fastlr.fit(frame, "y").coef


@contender("fastlr", with_intercept)
def polars_frame(p: Problem) -> Call:
    import polars as pl

    frame = pl.DataFrame(columns(p))
    return lambda: fastlr.fit(frame, "y").coef


@contender("fit on a row-major array", with_intercept)
def row_major_array(p: Problem) -> Call:
    return fit.prepare(Problem(np.ascontiguousarray(p.X), p.y))


def _parquet_batches(p: Problem) -> Call:
    """Write a Parquet file in memory, so that no disk is timed, and return its reader."""
    import pyarrow as pa
    from pyarrow import parquet

    file = io.BytesIO()
    parquet.write_table(pa.table(columns(p)), file)
    return lambda: parquet.ParquetFile(pa.BufferReader(file.getbuffer())).iter_batches()


@contender("fastlr", with_intercept)
def parquet_fit(p: Problem) -> Call:
    batches = _parquet_batches(p)
    return lambda: fastlr.fit_batches(batches(), "y", progress=False).coef


@contender("reading alone", None)
def parquet_read(p: Problem) -> Call:
    batches = _parquet_batches(p)
    return lambda: sum(map(len, batches()))


def _best_reported(call: Call, budget: float) -> tuple[float, None]:
    return min(call() for _ in range(3)), None


@contender("fastlr", None, timer=_best_reported)
def fresh_import(p: Problem) -> Call:
    script = "import numpy, timeit; print(timeit.timeit('import fastlr', number=1))"
    return lambda: float(subprocess.check_output([sys.executable, "-c", script]))
