"""Batch gradient descent."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastlr._descent.driver import descend
from fastlr._descent.result import Descent
from fastlr._fastlr import Design
from fastlr._inputs import read, read_ridge, read_theta
from fastlr._inputs.arrays import finite_floats
from fastlr._types import Floats

__all__ = ["Descent", "descend", "gradient_descent"]


def gradient_descent(
    X: Any,
    y: Any,
    *,
    learning_rate: float | None = None,
    scale: str | None = "std",
    max_iter: int | None = None,
    tol: float | None = None,
    cost_tol: float | None = None,
    theta0: Any = None,
    keep_path: bool = False,
    progress: bool | None = None,
    weights: Any = None,
    intercept: bool = True,
    ridge: float = 0.0,
    degree: int = 1,
    missing: str = "raise",
    features: Any = None,
    categories: Any = None,
) -> Descent:
    """Fit a linear model by batch gradient descent on J = (Σ wr² + ridge·‖coef‖²) / 2Σw.

    Parameters
    ----------
    X, y
        As for `fit`. Each of several targets descends, and stops, on its own.
    learning_rate : float, optional
        Take the steps θ ← θ − learning_rate·∇J on the scaled features. By default, descent
        chooses its own steps, along conjugate directions.
    scale : {"std", "range", None}, default "std"
        Divide each term by its weighted standard deviation or by max − min, and subtract its mean
        if there is an intercept. This changes the path, but not the problem or the result's units.
    max_iter : int, optional
        The most steps. By default 1,000,000 at a fixed rate, and 100,000 otherwise.
    tol : float, optional
        Stop when the gradient's norm is at most `tol` times that at the start. By default, go on
        until the gradient is down to its own rounding. With ``tol=0``, take all `max_iter` steps.
    cost_tol : float, optional
        Stop when a step lowers J by less than this, which can be far from the minimum.
    theta0 : array_like with the shape of `Fit.theta`, optional
        The start, in the units of the data. Zero by default.
    keep_path : bool, default False
        Keep every iterate, as `Descent.path`.
    progress : bool, optional
        Whether to show a progress bar, which needs tqdm. By default, for long runs on a terminal.
    weights, intercept, ridge, degree, missing, features, categories
        As for `fit`.

    Returns
    -------
    Descent

    Raises
    ------
    DivergenceError
        If `learning_rate` is too large. The message gives the largest stable rate.
    ConvergenceError
        If the default limit on steps runs out. Its `fit` is the last iterate.

    Warns
    -----
    ConvergenceWarning
        If a given `max_iter` runs out, unless `tol` is 0.

    Examples
    --------
    >>> fastlr.gradient_descent([1, 2, 3], [3, 5, 7]).theta
    array([1., 2.])
    """
    if not (scale is None or (isinstance(scale, str) and scale in ("std", "range"))):
        raise ValueError(f'scale must be "std", "range" or None, not {scale!r}.')
    learning_rate = _read_amount(learning_rate, "learning_rate")
    if learning_rate == 0:
        raise ValueError("learning_rate must be above zero.")
    if max_iter is not None and (not isinstance(max_iter, Integral) or isinstance(max_iter, bool)):
        raise TypeError(f"max_iter must be an integer, not {max_iter!r}.")
    _read_amount(max_iter, "max_iter")
    tol, cost_tol = _read_amount(tol, "tol"), _read_amount(cost_tol, "cost_tol")
    ridge = read_ridge(ridge)
    design = read(X, y, weights, intercept, degree, missing, features, categories)
    return descend(
        design,
        ridge,
        learning_rate=learning_rate,
        scale=scale,
        max_iter=None if max_iter is None else int(max_iter),
        tol=tol,
        cost_tol=cost_tol,
        theta0=None if theta0 is None else _read_start(theta0, design),
        keep_path=keep_path,
        progress=progress,
    )


def _read_amount(value: Any, name: str) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}.")
    return float(value)


def _read_start(theta0: Any, design: Design) -> Floats:
    """A row per target, with an intercept first whether or not the model has one."""
    intercept = design.model.intercept
    rows = read_theta(finite_floats(theta0, "theta0"), design, intercept, "theta0")
    return np.pad(np.atleast_2d(rows), [(0, 0), (1 - intercept, 0)])
