"""From a design to a `Descent`: set up, descend for each target, and report."""

from __future__ import annotations

import math

import numpy as np

from fastlr import _fastlr
from fastlr._algebra.floats import EPSILON
from fastlr._descent.problem import Problem
from fastlr._descent.result import Descent, History
from fastlr._descent.scaling import Scaling
from fastlr._descent.steps import Rules, Run, stable_rate
from fastlr._errors import ConvergenceError, ConvergenceWarning, DivergenceError, warn
from fastlr._fastlr import Design, Solution
from fastlr._model import Fit
from fastlr._progress import progress_bar
from fastlr._types import Floats

MOST_FIXED_STEPS = 1_000_000
MOST_CONJUGATE_STEPS = 100_000

_WIDEST_GRAM = 5_000
_COLUMNS_A_READ = 25  # multiplying a row by this many columns takes as long as reading it
_FAILURES = ("max_iter", "stalled", "diverged")  # from bad to worst


def descend(
    design: Design,
    ridge: float,
    *,
    learning_rate: float | None = None,
    scale: str | None = "std",
    max_iter: int | None = None,
    tol: float | None = None,
    cost_tol: float | None = None,
    theta0: Floats | None = None,
    keep_path: bool = False,
    progress: bool | None = None,
) -> Descent:
    """`gradient_descent` on checked input. `theta0` has a row per target, intercept first."""
    model = design.model
    default_limit = MOST_FIXED_STEPS if learning_rate else MOST_CONJUGATE_STEPS
    limit = default_limit if max_iter is None else max_iter
    rules = Rules(learning_rate, limit, tol or 0.0, cost_tol, keep_path)
    exact_steps = max_iter if tol == 0 and not cost_tol else None
    # A ridge and the user's own steps are tied to the raw powers. Centred ones converge sooner.
    centred_powers = model.factors is not None and bool(scale) and not (learning_rate or ridge)
    with_gram = bool(learning_rate) and _gram_pays(design, limit)
    starts = np.zeros((model.targets, model.terms + 1)) if theta0 is None else theta0
    total = exact_steps and exact_steps * model.targets

    with np.errstate(all="ignore"), progress_bar(progress, unit="steps", total=total) as advance:
        scaling = Scaling(design, scale, centred_powers=centred_powers, with_gram=with_gram)
        runs = []
        for target, start in enumerate(starts):
            problem = Problem(design, scaling, target, ridge)
            if learning_rate or not scale:
                problem.scale_features(scale)
            point = problem.point(scaling.to_relation(start, target))
            runs.append(Run(problem, point, rules, advance))

        costs = [run.costs() for run in runs]
        worst = max(range(len(runs)), key=lambda t: (_severity(runs[t].reason), len(costs[t])))
        reason = runs[worst].reason
        # Steps from a point whose gradient is all rounding leave it where it is.
        padded = exact_steps is not None and reason in ("rounding", "max_iter")
        length = limit + 1 if padded else max(map(len, costs))
        raw = scaling
        if centred_powers:
            raw = Scaling(design, scale, centred_powers=False, with_gram=False)
        history = History(
            _stacked(costs, length),
            _stacked(_paths(runs, scaling, starts), length) if keep_path else None,
            *raw.means_and_scales(scale),
            converged=reason not in _FAILURES,
            stop_reason="max_iter" if padded else reason,
            learning_rate=learning_rate,
        )
        solution = _solution(runs, scaling)
        fit = Fit(solution, design.schema, design.single_target, design.drop_missing, ridge)
        result = Descent(fit, history)
        if reason == "diverged":
            raise _divergence(result, stable_rate(runs[worst].problem, model.terms + 1), scale)

    if result.converged or padded:
        return result
    if reason == "max_iter" and max_iter is not None:
        warn(
            f"Gradient descent used all of max_iter={max_iter:,} steps without converging. "
            f"Allow more, or pass tol=0 to take exactly that many.",
            ConvergenceWarning,
        )
        return result
    raise _failure(result, scale)


def _gram_pays(design: Design, steps: int) -> bool:
    """Whether so many steps on the data take longer than building Z'Z and stepping on that."""
    targets = design.model.targets
    width, cells = design.terms + targets + 1, design.cells + 2 * design.rows
    reads = 1 + (cells / design.rows + targets) ** 2 / (cells / design.rows) / _COLUMNS_A_READ
    steps *= targets
    return width <= _WIDEST_GRAM and reads * cells + steps * (design.terms + 1) ** 2 < steps * cells


def _severity(reason: str) -> int:
    return _FAILURES.index(reason) if reason in _FAILURES else -1


def _stacked(records: list[Floats], length: int) -> Floats:
    """One array, in which each record repeats its last entry up to `length`."""
    return np.array([record.take(np.arange(length), axis=0, mode="clip") for record in records])


def _paths(runs: list[Run], scaling: Scaling, starts: Floats) -> list[Floats]:
    paths = []
    for target, run in enumerate(runs):
        path = scaling.to_theta(np.array([run.problem.relation(p) for p in run.path]), target)
        path[0] = starts[target]
        paths.append(path[:, 0 if scaling.model.intercept else 1 :])
    return paths


def _solution(runs: list[Run], scaling: Scaling) -> Solution:
    model, summary = scaling.model, scaling.summary
    relations = np.array([run.problem.relation(run.point) for run in runs])
    residuals = np.sqrt([run.mean_square for run in runs])
    spreads = scaling.spreads[model.terms : -1]
    residuals[(spreads == 0) & (residuals < 64 * EPSILON)] = 0  # A constant target is met.
    return Solution(
        model=model,
        basis=scaling.basis,
        relations=relations,
        theta=_fastlr.coefficients(model, scaling.basis, relations),
        residual_norm=residuals * math.sqrt(summary.weight),
        total_norm=spreads * math.sqrt(summary.weight),
        rank=0,
        rows=summary.rows,
        dropped=summary.dropped,
        condition=math.nan,
        order=np.empty(0, np.int64),
        factor=np.empty((1, 0, 0)),
        dependencies=np.empty((0, model.terms + 1)),
        weakest=np.zeros(model.terms),
    )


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
