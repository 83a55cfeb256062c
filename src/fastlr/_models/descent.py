"""Batch gradient descent."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastlr._data.numbers import finite_floats
from fastlr._data.reading import read, read_theta
from fastlr._data.spec import read_spec
from fastlr._errors import ConvergenceError, ConvergenceWarning, DivergenceError, warn
from fastlr._fastlr import MOST_CONJUGATE_STEPS, MOST_FIXED_STEPS, Design, gram_pays, run_descent
from fastlr._options import read_amount, read_choice, read_count, read_flag
from fastlr._progress import progress_bar
from fastlr._results.descent import Descent, History
from fastlr._results.fit import Fit
from fastlr._types import SCALINGS, STOPS, Floats, Rules

_LONGEST = 2**62  # a count of steps that the core can hold, and that no run reaches


def gradient_descent(
    X: Any,
    y: Any = None,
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
    formula: str | None = None,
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
    weights, intercept, ridge, degree, missing, features, categories, formula
        As for `fit`.

    Returns
    -------
    Descent

    Raises
    ------
    DivergenceError
        If `learning_rate` is too large. The message gives the largest stable rate.
    ConvergenceError
        If the default limit on steps runs out, or if the gradient is down to its rounding but the
        coefficients are not right. Its `fit` is the last iterate.

    Warns
    -----
    ConvergenceWarning
        If a given `max_iter` runs out, unless `tol` is 0.

    Examples
    --------
    >>> fastlr.gradient_descent([1, 2, 3], [3, 5, 7]).theta
    array([1., 2.])
    """
    rules = Rules(
        None if learning_rate is None else read_amount("learning_rate", learning_rate),
        read_choice("scale", scale, SCALINGS),
        None if max_iter is None else min(read_count("max_iter", max_iter, 0), _LONGEST),
        None if tol is None else read_amount("tol", tol),
        None if cost_tol is None else read_amount("cost_tol", cost_tol),
        keep_path=read_flag("keep_path", keep_path),
    )
    if rules.learning_rate == 0:
        raise ValueError("learning_rate must be above zero.")
    spec = read_spec(
        y,
        weights,
        intercept=intercept,
        ridge=ridge,
        degree=degree,
        missing=missing,
        features=features,
        categories=categories,
        formula=formula,
    )
    design = read(X, spec)
    if theta0 is not None:
        starts = np.atleast_2d(read_theta(finite_floats(theta0, "theta0"), design, "theta0"))
        rules = rules._replace(starts=np.pad(starts, [(0, 0), (1 - design.intercept, 0)]))
    return descend(design, spec.ridge, rules, progress)


def descend(
    design: Design, ridge: float | Floats, rules: Rules, progress: bool | None = None
) -> Descent:
    """`gradient_descent` on checked input."""
    rate, limit = rules.learning_rate, rules.max_iter
    exact = limit is not None and rules.tol == 0 and not rules.cost_tol
    if limit is None:
        limit = rules.budget or (MOST_FIXED_STEPS if rate else MOST_CONJUGATE_STEPS)
    on_gram = bool(rate) and gram_pays(design, limit)
    with progress_bar(progress, unit="steps", total=exact * limit * design.targets or None) as bar:
        solution, runs, means, scales, stable_rate = run_descent(
            design, ridge, rules._replace(max_iter=limit), on_gram, not exact, bar
        )
    stop = max(runs, key=lambda run: (_severity(run.stop), len(run.costs))).stop
    # Steps from a point whose gradient is all rounding leave it where it is.
    padded = exact and stop in ("rounding", "max_iter")
    length = limit + 1 if padded else max(len(run.costs) for run in runs)
    paths = [run.path[:, 1 - design.intercept :] for run in runs if run.path is not None]
    history = History(
        _stacked([run.costs for run in runs], length),
        _stacked(paths, length) if paths else None,
        means,
        scales,
        converged=not _severity(stop),
        stop_reason="max_iter" if padded else stop,
        learning_rate=rate,
    )
    fit = Fit(solution, design.single_target, design.drop_missing, float(np.max(ridge)))
    result = Descent(fit, history)
    if stop == "diverged":
        raise _divergence(result, stable_rate, rules.scale)
    if stop == "max_iter" and rules.max_iter is not None and not exact:
        warn(
            f"Gradient descent used all of max_iter={limit:,} steps without converging. "
            f"Allow more, or pass tol=0 to take exactly that many.",
            ConvergenceWarning,
        )
    elif not (result.converged or padded):
        raise _failure(result, rules.scale)
    return result


def _severity(stop: str) -> int:
    """Zero for any of the rules that mean convergence."""
    return max(STOPS.index(stop) - STOPS.index("cost_tol"), 0)


def _stacked(records: list[Floats], length: int) -> Floats:
    """One array, in which each record repeats its last entry up to `length`."""
    return np.array([record.take(np.arange(length), axis=0, mode="clip") for record in records])


def _divergence(result: Descent, rate: float, scale: str | None) -> DivergenceError:
    limit = f"The largest stable rate is {_rounded_down(rate):.4g}" if rate else "No rate is stable"
    advice = "" if scale else '; scale="std" usually allows a much larger one'
    error = DivergenceError(
        f"learning_rate={result.learning_rate:.12g} is too large: step {result.n_iter + 1:,} would "
        f"raise the cost. {limit}{advice}. Without a learning_rate, descent chooses its own steps."
    )
    error.fit, error.stable_rate = result, rate
    return error


def _rounded_down(value: float) -> float:
    """To four digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 3)
    return math.floor(value / unit) * unit if unit else value


def _failure(result: Descent, scale: str | None) -> ConvergenceError:
    remedies = ["leave out learning_rate"] * bool(result.learning_rate)
    remedies += ['pass scale="std"'] * (not scale)
    remedies += ["set a larger ridge", 'use fit with solver="normal"']
    outcome = "stalled after" if result.stop_reason == "stalled" else "did not converge in"
    error = ConvergenceError(
        f"Gradient descent {outcome} {result.n_iter:,} steps. To reach the minimum, "
        f"{', or '.join(remedies)}. The last iterate is this error's `fit`."
    )
    error.fit = result
    return error
