"""The iteration: steps of a fixed rate or along conjugate directions, and when to stop.

The cost is quadratic, so one product with the Hessian gives a step's change in the gradient and its
exact fall in cost. Costs are summed from those falls backwards, from the last one, which is
measured. Nothing cancels that way, however good the fit.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlr._descent.problem import Problem, inner
from fastlr._descent.scaling import EPSILON
from fastlr._types import Floats

# The updated gradient carries the rounding of its largest past value, so it is measured afresh
# when it has fallen this far.
_STALE = 1e-7
_LANCZOS_STEPS = 60


class Rules(NamedTuple):
    learning_rate: float | None
    max_iter: int
    tol: float
    cost_tol: float | None
    keep_path: bool


class Run:
    """The descent of one target.

    `reason` is "rounding", "tol", "cost_tol", "max_iter", "diverged" or "stalled".
    """

    def __init__(
        self, problem: Problem, start: Floats, rules: Rules, advance: Callable[[int], object]
    ) -> None:
        self.problem, self._rules, self._advance = problem, rules, advance
        self.point, self.path = start, [start]
        self._falls: list[float] = []
        self._steps_left = rules.max_iter
        self._steepest = 1.0  # the largest curvature seen along a unit direction
        self._spread = problem.target_spread or 1.0
        self._gradient, self.mean_square = problem.evaluate(start)
        if not math.isfinite(self.mean_square + problem.penalty(start)):
            raise ValueError("theta0 is so far from the data that the cost overflows.")
        self._goal = rules.tol * _norm(problem.scaled_gradient(self._gradient))
        self.reason = self._descend()

    def costs(self) -> Floats:
        """In the user's units."""
        last = (self.mean_square + self.problem.penalty(self.point)) / 2
        costs: Floats = np.cumsum([last, *reversed(self._falls)])[::-1]
        return costs / self.problem.target_unit / self.problem.target_unit

    def _descend(self) -> str:
        """Take rounds of steps until a measured gradient confirms the updated one."""
        while True:
            before = _norm(self._gradient)
            reason = self._round()
            self._gradient, self.mean_square = self.problem.evaluate(self.point)
            if reason not in ("rounding", "flat"):
                return reason
            size, parts = _norm(self._gradient), self._spread + _norm(self.point)
            rounding = 16 * EPSILON * self._steepest * parts
            if size <= rounding + (reason == "flat") * _norm(self.problem.blur) * parts:
                return "rounding"
            if not size < before / 2:
                # Steps that should have removed the gradient did not, so it is all rounding.
                return "rounding" if reason == "rounding" else "stalled"

    def _round(self) -> str:
        """Step until a rule fires, or until the way on is flat. Small moves are summed apart from
        the point, which would round them away."""
        problem, (rate, _, _, cost_tol, keep_path) = self.problem, self._rules
        least_fall = cost_tol and cost_tol * problem.target_unit * problem.target_unit
        gradient, moved = self._gradient, np.zeros_like(self.point)
        direction, last_square, peak = moved, math.inf, 0.0
        best = math.inf, self.point, moved, len(self._falls)
        while True:
            size = _norm(gradient)
            if size < _STALE * peak and peak > math.sqrt(_STALE) * self._spread:
                self.point, moved = self.point + moved, np.zeros_like(moved)
                updated, gradient = gradient, problem.evaluate(self.point)[0]
                if _norm(gradient - updated) > size / 100:
                    last_square = math.inf  # The old direction is no guide to this gradient.
                size = peak = _norm(gradient)
                best = math.inf, *best[1:]
            peak = max(peak, size)
            if size < best[0]:
                best = size, self.point, moved, len(self._falls)

            scaled = problem.scaled_gradient(gradient)
            square = inner(scaled, scaled)
            if size <= 4 * EPSILON * self._spread * math.sqrt(self._steepest):
                reason = "rounding"
                break
            if 0 < math.sqrt(square) <= self._goal < math.inf:
                reason = "tol"
                break
            if not self._steps_left:
                reason = "max_iter"
                break

            uphill = problem.scaled_step(scaled)
            direction = uphill if rate else uphill + square / last_square * direction
            product, curvature = problem.curve(direction)
            if not math.isfinite(curvature):
                reason = "diverged" if rate else "stalled"
                break
            if problem.is_flat(direction, curvature):
                reason = "flat"
                if not rate:  # Conjugate steps grow huge as they turn towards a flat direction.
                    _, self.point, moved, steps = best
                    del self._falls[steps:], self.path[steps + 1 :]
                break
            slope = square if rate else inner(gradient, direction)
            length = rate or slope / curvature
            fall = length * (slope - length * curvature / 2)
            if fall < 0:
                reason = "diverged"
                break

            moved = moved - length * direction
            gradient = gradient - length * product
            last_square = square
            self._steepest = max(self._steepest, curvature / inner(direction, direction))
            self._steps_left -= 1
            self._falls.append(fall)
            if keep_path:
                self.path.append(self.point + moved)
            self._advance(1)
            if least_fall and fall < least_fall:
                reason = "cost_tol"
                break
        self.point = self.point + moved
        return reason


def stable_rate(problem: Problem, size: int) -> float:
    """2 over the largest eigenvalue of the Hessian on the scaled features, by Lanczos's method.

    Zero if that eigenvalue overflows.
    """
    vector = problem.scaled_gradient(np.random.default_rng(0).standard_normal(size))
    vector, previous, link = vector / _norm(vector), 0 * vector, 0.0
    tridiagonal, largest = np.zeros((_LANCZOS_STEPS + 1, _LANCZOS_STEPS + 1)), 0.0
    for step in range(min(size + 1, _LANCZOS_STEPS)):
        product, curvature = problem.curve(problem.scaled_step(vector))
        if not 0 < curvature < math.inf:
            break
        rest = problem.scaled_gradient(product) - curvature * vector - link * previous
        link = _norm(rest / curvature) * curvature
        tridiagonal[step : step + 2, step] = curvature, link
        before, largest = largest, np.linalg.eigvalsh(tridiagonal[: step + 1, : step + 1])[-1]
        if not min(link, largest - before) > 1e-9 * largest:
            break
        vector, previous = rest / link, vector
    return float(largest and 2 / largest)


def _norm(vector: Floats) -> float:
    return math.sqrt(inner(vector, vector))
