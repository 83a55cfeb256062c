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

from fastlr._algebra.floats import EPSILON
from fastlr._descent.problem import Problem, inner
from fastlr._types import Floats

# The updated gradient carries the rounding of its largest past value, so it is measured afresh
# when it has fallen this far.
_STALE = 1e-7
_COST_DRIFT = 1e-6  # how far a sum of falls may be off, relative to the cost last measured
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
        self._measure()
        if not math.isfinite(self._cost):
            raise ValueError("theta0 is so far from the data that the cost overflows.")
        self._goal = rules.tol * _norm(problem.scaled_gradient(self._gradient))
        self.reason = self._descend()

    def costs(self) -> Floats:
        """In the user's units."""
        costs: Floats = np.cumsum([self._cost, *reversed(self._falls)])[::-1]
        return costs / self.problem.target_unit / self.problem.target_unit

    def _measure(self) -> None:
        """Take the gradient and the cost afresh. Steps then update them."""
        self._gradient, self.mean_square = self.problem.evaluate(self.point)
        self._cost = (self.mean_square + self.problem.penalty(self.point)) / 2
        self._cost_bound = self._cost * (1 + _COST_DRIFT)
        self._parts = self._spread + _norm(self.point)
        # The gradient is a sum of residuals and shares their size of rounding. Following that down
        # finds the weak directions of a near-perfect fit, which fixed steps could never travel.
        residual = math.inf if self._rules.learning_rate else math.sqrt(2 * self._cost)
        self._level = min(self._spread, residual)

    def _descend(self) -> str:
        """Take rounds of steps until a measured gradient confirms the updated one."""
        while True:
            before = _norm(self._gradient)
            reason = self._round()
            self._measure()
            if reason not in ("rounding", "flat"):
                return reason
            size = _norm(self._gradient)
            if size <= self._rounding() + (self._blur() if reason == "flat" else 0):
                return "rounding"
            if not size < before / 2:
                # Steps that should have removed the gradient did not, so it is all rounding.
                return "rounding" if reason == "rounding" else "stalled"

    def _rounding(self) -> float:
        """The gradient that the rounding of the point itself can leave."""
        return 16 * EPSILON * self._steepest * self._parts

    def _is_worth_measuring(self, peak: float) -> bool:
        """Whether a past gradient's rounding matters, and is more than measuring would bring."""
        return peak > max(math.sqrt(_STALE) * self._level, 64 * self._rounding())

    def _blur(self) -> float:
        """The gradient that the rounding of dependent columns can leave."""
        return _norm(self.problem.blur) * self._parts

    def _rule_met(self, size: float, scaled_size: float) -> str | None:
        if size <= 4 * EPSILON * self._level * math.sqrt(self._steepest):
            return "rounding"
        if self._level < self._spread and self._cost_bound <= (4 * EPSILON * self._spread) ** 2:
            return "rounding"
        if 0 < scaled_size <= self._goal < math.inf:
            return "tol"
        return None if self._steps_left else "max_iter"

    def _round(self) -> str:
        """Step until a rule fires, or until the way on is flat."""
        problem, (rate, _, _, cost_tol, keep_path) = self.problem, self._rules
        least_fall = cost_tol and cost_tol * problem.target_unit * problem.target_unit
        # Moves are summed apart from the point, which would round the small ones away.
        gradient, moved = self._gradient, np.zeros_like(self.point)
        direction, last_square, peak = moved, math.inf, 0.0
        least, best = math.inf, (moved, len(self._falls))
        while True:
            size = _norm(gradient)
            if size < _STALE * peak and self._is_worth_measuring(peak):
                self.point, moved = self.point + moved, np.zeros_like(moved)
                self._measure()
                if _norm(self._gradient - gradient) > size / 100:
                    last_square = math.inf  # The old direction is no guide to this gradient.
                gradient, least = self._gradient, math.inf
                size = peak = _norm(gradient)
            peak = max(peak, size)
            if size < least:
                least, best = size, (moved, len(self._falls))

            scaled = problem.scaled_gradient(gradient)
            square = inner(scaled, scaled)
            if reason := self._rule_met(size, math.sqrt(square)):
                break

            uphill = problem.scaled_step(scaled)
            direction = uphill if rate else uphill + square / last_square * direction
            product, curvature = problem.curve(direction)
            if not math.isfinite(curvature):
                reason = "diverged" if rate else "stalled"
                break
            if problem.is_flat(direction, curvature) and (not rate or size < self._blur() / 2):
                reason = "flat"
                if not rate:  # Conjugate steps grow huge as they turn towards a flat direction.
                    moved, steps = best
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
            self._steepest = max(self._steepest, curvature / (inner(direction, direction) or 1))
            self._steps_left -= 1
            self._cost_bound -= fall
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
