"""Contenders for many regressions in one call. Each answers with one row of `coef` per fit."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

import fastlr

from ._contenders import Call, columns, contender, with_intercept
from ._problems import ExactProblem, Problem
from ._reference import Array
from ._ridge_problems import RidgeProblem

GROUP_ROWS, WINDOW = 50, 250


def _worst_digits(p: Problem, coefs: Any, rows: int, stride: int) -> float:
    """The worst of 20 fits spread over the answer, where fit i starts at row i·stride."""
    digits = []
    for i in np.linspace(0, len(coefs) - 1, 20, dtype=int).tolist():
        span = slice(i * stride, i * stride + rows)
        digits.append(with_intercept(ExactProblem(p.X[span], p.y[span]), coefs[i]))
    return min(digits)


def _judge_groups(p: Problem, coefs: Any) -> float:
    return _worst_digits(p, coefs, GROUP_ROWS, GROUP_ROWS)


def _judge_windows(p: Problem, coefs: Any) -> float:
    return _worst_digits(p, coefs, WINDOW, 1)


def _with_ones(p: Problem) -> Array:
    return np.asarray(np.c_[np.ones(len(p.y)), p.X])


def _stacks(X: Array, y: Array) -> tuple[Array, Array]:
    return X.reshape(-1, GROUP_ROWS, X.shape[1]), y.reshape(-1, GROUP_ROWS)


def _lstsq_each(pairs: Iterable[tuple[Array, Array]]) -> list[Array]:
    return [np.linalg.lstsq(X, y, rcond=None)[0][1:] for X, y in pairs]


def _polars(p: Problem, method: str, **options: Any) -> tuple[Any, Any]:
    """A frame of the data, and the polars-ols expression for its coefficients."""
    import polars as pl
    import polars_ols  # noqa: F401 (adds the least_squares namespace)

    frame = pl.DataFrame(columns(p))
    target: Any = pl.col("y")
    regress = getattr(target.least_squares, method)
    return frame, regress(*frame.columns[:-1], add_intercept=True, mode="coefficients", **options)


def _slopes(coefficients: Any) -> Any:
    return coefficients.struct.unnest().drop("const").to_numpy()


@contender("fastlr", _judge_groups)
def groups(p: Problem) -> Call:
    X, y = _stacks(p.X, p.y)
    return lambda: fastlr.fit_groups(X, y).coef


@contender("NumPy loop", _judge_groups)
def numpy_loop_groups(p: Problem) -> Call:
    X, y = _stacks(_with_ones(p), p.y)
    return lambda: _lstsq_each(zip(X, y, strict=True))


@contender("batched NumPy", _judge_groups)
def numpy_batched_groups(p: Problem) -> Call:
    X, y = _stacks(_with_ones(p), p.y)
    Xt = X.swapaxes(1, 2)
    return lambda: np.linalg.solve(Xt @ X, Xt @ y[..., None])[:, 1:, 0]


@contender("statsmodels", _judge_groups, shortcut=10)
def statsmodels_groups(p: Problem) -> Call:
    from statsmodels.regression.linear_model import OLS

    X, y = _stacks(_with_ones(p), p.y)
    count = len(y) // statsmodels_groups.shortcut
    return lambda: [OLS(y[i], X[i]).fit().params[1:] for i in range(count)]


@contender("polars-ols", _judge_groups)
def polars_groups(p: Problem) -> Call:
    frame, coefficients = _polars(p, "ols")
    frame = frame.with_columns(key=np.arange(len(p.y)) // GROUP_ROWS)
    by_key = frame.group_by("key", maintain_order=True)
    return lambda: _slopes(by_key.agg(coefficients)["coefficients"])


def _warmed(call: Call) -> Call:
    call()
    return call


def _judge_stack(p: Any, coefs: Any) -> float:
    picks = np.linspace(0, len(coefs) - 1, 20, dtype=int).tolist()
    slices = ((RidgeProblem(p.X[i], p.y[i], p.ridge), coefs[i]) for i in picks)
    return min(problem.digits(coef, intercept=False) for problem, coef in slices)


@contender("fastlr", _judge_stack)
def stack(p: RidgeProblem) -> Call:
    return partial(fastlr.solve, p.X, p.y, ridge=p.ridge)


@contender("batched NumPy", _judge_stack)
def numpy_stack(p: RidgeProblem) -> Call:
    X, Xt, y = p.X, p.X.swapaxes(1, 2), p.y[..., None]
    _, m, n = X.shape
    if m < n:
        return lambda: (Xt @ np.linalg.solve(X @ Xt + p.ridge * np.eye(m), y))[..., 0]
    return lambda: (np.linalg.solve(X, y) if m == n else np.linalg.solve(Xt @ X, Xt @ y))[..., 0]


@contender("Numba loop", _judge_stack)
def numba_stack(p: RidgeProblem) -> Call:
    from ._compiled import stacked

    return _warmed(partial(stacked, p.X, p.y, p.ridge))


@contender("Numba loop", _judge_windows)
def numba_rolling(p: Problem) -> Call:
    from ._compiled import rolling

    X = _with_ones(p)
    return _warmed(lambda: rolling(X, p.y, WINDOW)[:, 1:])


@contender("fastlr", _judge_windows)
def rolling_by_time(p: Problem) -> Call:
    """Times are uneven, but repeat their steps, so that the windows are those of the peers."""
    steps = np.random.default_rng(0).integers(1, 100, WINDOW).astype("m8[s]")
    time = np.datetime64("2020-01-01") + np.resize(steps, len(p.y)).cumsum()
    return lambda: fastlr.fit_rolling(p.X, p.y, steps.sum(), time=time).coef[WINDOW - 1 :]


@contender("fastlr", _judge_windows)
def rolling(p: Problem) -> Call:
    return lambda: fastlr.fit_rolling(p.X, p.y, WINDOW).coef[WINDOW - 1 :]


@contender("NumPy loop", _judge_windows, shortcut=100)
def numpy_loop_rolling(p: Problem) -> Call:
    X, starts = _with_ones(p), range((len(p.y) - WINDOW + 1) // numpy_loop_rolling.shortcut)
    return lambda: _lstsq_each((X[i : i + WINDOW], p.y[i : i + WINDOW]) for i in starts)


@contender("batched NumPy", _judge_windows)
def numpy_batched_rolling(p: Problem) -> Call:
    Z = np.c_[_with_ones(p), p.y]

    def solve() -> Array:
        totals = np.cumsum(Z[:, :-1, None] * Z[:, None, :], axis=0)
        windows = totals[WINDOW - 1 :].copy()
        windows[1:] -= totals[:-WINDOW]
        return np.linalg.solve(windows[..., :-1], windows[..., -1:])[:, 1:, 0]

    return solve


@contender("statsmodels", _judge_windows, shortcut=20)
def statsmodels_rolling(p: Problem) -> Call:
    from statsmodels.regression.rolling import RollingOLS

    rows = WINDOW + (len(p.y) - WINDOW) // statsmodels_rolling.shortcut
    X, y = _with_ones(p)[:rows], p.y[:rows]
    return lambda: RollingOLS(y, X, WINDOW).fit(params_only=True).params[WINDOW - 1 :, 1:]


@contender("polars-ols", _judge_windows)
def polars_rolling(p: Problem) -> Call:
    frame, coefficients = _polars(p, "rolling_ols", window_size=WINDOW)
    return lambda: _slopes(frame.select(coefficients).to_series())[WINDOW - 1 :]
