"""The covariance of a fit, held as a root so that nothing is squared until the end."""

from __future__ import annotations

import math
from functools import cached_property
from numbers import Real

import numpy as np

from fastlr._algebra.floats import EPSILON, norms
from fastlr._algebra.rows import chunks, root_weights
from fastlr._algebra.whitening import coordinates, whitening_error
from fastlr._extras import require
from fastlr._fastlr import Design, Solution
from fastlr._inputs import check_cells
from fastlr._types import Floats, Robust


class Uncertainty:
    """Arrays have a row per target. Over theta, the intercept comes first, fitted or not."""

    def __init__(self, solution: Solution, robust: Robust | None, ridge: float, method: str):
        self.solution, self.robust = solution, robust
        self.df_residual: int | None = None
        self.obstacle: str | None = None  # why there are no standard errors
        if ridge:
            self.obstacle = "a ridge biases the estimates, so least-squares errors do not apply"
        elif method == "gd":
            self.obstacle = 'gradient descent does not give them; fit with solver="normal"'
        else:
            self.df_residual = solution.rows - solution.rank - solution.model.intercept
            if not self.df_residual:
                self.obstacle = "the fit leaves no residual degrees of freedom"
            elif solution.rank and not len(solution.order):
                self.obstacle = "X has fewer rows than columns"

    @property
    def df(self) -> int | None:
        """The degrees of freedom of t."""
        clusters = self.robust.clusters if self.robust else 0
        return clusters - 1 if clusters else self.df_residual

    @cached_property
    def _roots(self) -> tuple[Floats, Floats]:
        """`inverse_roots` with no scale applied, so that no unit can take them out of range."""
        basis = self.solution.basis
        unscaled = basis._replace(scale=np.ones_like(basis.scale), root_scale=1.0)
        return Solution(**self.solution.parts() | {"basis": unscaled}).inverse_roots()

    @cached_property
    def _exponents(self) -> np.ndarray:
        """The powers of two that take theta from the basis to the user's units."""
        model = self.solution.model
        terms, targets = np.split(self.solution.basis.exponents(model), [model.terms])
        exponents: np.ndarray = np.append(0, terms) - targets[:, None]
        return exponents

    @cached_property
    def _sigma_in_basis(self) -> Floats:
        return self.solution.residual_norm / math.sqrt(self.df_residual or math.nan)

    def sigma(self, roots: Floats | float = 1.0) -> Floats:
        """The standard deviation of the noise in rows whose weights have these roots."""
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            in_basis = self._sigma_in_basis / (roots * self.solution.basis.root_scale)
            sigma: Floats = np.ldexp(in_basis, self._exponents[:, 0])
        return sigma

    def _spreads(self, whitened: Floats) -> Floats:
        """In the basis, the standard errors of these combinations of the whitened estimates."""
        if self.robust:
            return np.array([norms(whitened @ root.T) for root in self.robust.roots])
        return np.outer(self._sigma_in_basis, norms(whitened))

    def _is_blind(self, whitened: Floats) -> np.ndarray:
        """Whether each combination rests on a row whose variance cannot be estimated."""
        if not self.robust or not len(self.robust.blind):
            return np.zeros(len(whitened), bool)
        shares = norms(whitened @ self.robust.blind.T)
        return shares > 16 * whitening_error(self.solution) * norms(whitened)

    @cached_property
    def unidentified(self) -> np.ndarray:
        if not len(self.solution.order):  # solved through its rows, or with nothing to solve
            return np.full(self.solution.model.terms + 1, True)
        return np.asarray(self.solution.members().any(axis=0))

    @cached_property
    def blind(self) -> np.ndarray:
        return np.where(self.unidentified, False, self._is_blind(self._roots[1].T))

    @cached_property
    def stderr(self) -> Floats:
        stderr = np.full(self.solution.theta.shape, np.nan)
        if not self.obstacle:
            with np.errstate(over="ignore"):
                np.ldexp(self._spreads(self._roots[1].T), self._exponents, out=stderr)
            stderr[:, self.unidentified | self.blind] = np.nan
        stderr.flags.writeable = False
        return stderr

    def covariance(self) -> Floats:
        stderr = self.stderr
        if self.obstacle:
            return stderr[:, None] * stderr[..., None]
        roots = self.robust.roots @ self._roots[1] if self.robust else self._roots[1][None]
        lengths = norms(roots.swapaxes(1, 2))[:, None]
        units = roots / np.where(lengths, lengths, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            return units.swapaxes(1, 2) @ units * (stderr[:, None] * stderr[..., None])

    def f_statistic(self) -> Floats:
        """For the hypothesis that every slope is zero; with a robust covariance, Wald's."""
        solution, skip = self.solution, int(self.solution.model.intercept)
        unknown = np.full(solution.model.targets, np.nan)
        if self.obstacle or not solution.rank:
            return unknown
        if not self.robust:
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                explained = (solution.total_norm / solution.residual_norm) ** 2 - 1
            return np.maximum(explained, 0.0) * ((self.df_residual or 0) / solution.rank)
        if len(self.robust.blind) or 0 < self.robust.clusters <= solution.rank:
            return unknown
        estimates = solution.relations @ coordinates(solution)[skip:].T
        _, values, vectors = np.linalg.svd(self.robust.roots[..., skip:], full_matrices=False)
        values[values[:, -1] <= 16 * whitening_error(solution) * values[:, 0]] = np.nan
        return norms(np.einsum("kij,kj->ki", vectors, estimates) / values) ** 2 / solution.rank

    def critical_value(self, level: float) -> float:
        """The t within which this share of the distribution lies."""
        if not isinstance(level, Real) or isinstance(level, bool):
            raise TypeError(f"level must be a number, not {level!r}.")
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level}.")
        special = require("scipy.special", extra="stats")
        return -float(special.stdtrit(self.df or np.nan, (1 - float(level)) / 2))

    def interval(self, design: Design, level: float, kind: str) -> tuple[Floats, Floats]:
        """The limits at new rows, with a column per target."""
        if kind not in ("prediction", "confidence"):
            raise ValueError(f'kind must be "prediction" or "confidence", not {kind!r}.')
        if self.obstacle:
            raise ValueError(f"Intervals need standard errors, but {self.obstacle}.")
        critical = self.critical_value(level)
        plain = design.reweighted(None)  # a row of weight zero still has a mean
        centres = self.solution.predict(plain, False)
        if design.weighted:
            check_cells(design)
        widths = self._of_means(plain)
        if kind == "prediction":
            np.hypot(widths, self.sigma(root_weights(design)[:, None]), out=widths)
        widths *= critical
        return centres - widths, np.add(centres, widths, out=centres)

    def _of_means(self, design: Design) -> Floats:
        """The standard errors of the predictions at new rows, with a column per target.

        They are NaN where a row breaks a dependency, as the data says nothing of such rows.
        """
        solution, whitening = self.solution, self._roots[0]
        basis = solution.basis.take(slice(solution.model.features))._replace(root_scale=1.0)
        vectors, allowed = np.vstack([whitening, solution.dependencies]), self._allowed_breaches()
        errors = np.full((design.rows, solution.model.targets), np.nan)
        for span, part in chunks(design, len(vectors)) if len(solution.order) else ():
            whitened, breaches = np.hsplit(part.multiply(basis, vectors), [len(whitening)])
            errors[span] = np.ldexp(self._spreads(whitened).T, self._exponents[:, 0])
            if len(allowed):
                errors[span][(abs(breaches) > np.outer(norms(whitened), allowed)).any(1)] = np.nan
            errors[span][self._is_blind(whitened)] = np.nan
        return errors

    def _allowed_breaches(self) -> Floats:
        """How far rounding may take a row of leverage one from each dependency."""
        solution, model, basis = self.solution, self.solution.model, self.solution.basis
        lengths = np.linalg.norm(coordinates(solution), axis=0)
        features = slice(model.features)
        rounding = lengths * (np.sqrt(EPSILON) + 16 * basis.epsilon[features].max(initial=0))
        rounding[features] += (
            16 * basis.epsilon[features] * abs(basis.centre[features]) * lengths[-1]
        )
        allowed: Floats = abs(solution.dependencies) @ rounding
        return allowed
