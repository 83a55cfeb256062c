"""Least squares with coefficients that are not negative."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import nnls

import fastlr
from fastlr.sklearn._data import Data

# Past this condition, what the root makes of the free fit has lost too many digits.
_WELL_CONDITIONED = 1e3


def fit_positive(data: Data, ridges: Any) -> tuple[Any, Any] | None:
    """Coefficients and intercepts, given a strength per target; None if there is no gram root."""
    free = data.run(fastlr.fit, solver="normal")
    root = free.gram_root
    if root is None:
        return None
    sides = (root @ free.coef).T
    coef = np.column_stack([_solve(root, *each) for each in zip(sides, ridges, strict=True)])

    weights = np.ones(len(data.y)) if data.weights is None else data.weights / data.weights.max()
    means = fastlr.gradient(data.X, -weights / weights.mean(), np.zeros(len(coef)))
    intercept = (weights @ data.y) / weights.sum() - means @ coef
    if free.cond is None or free.cond > _WELL_CONDITIONED:
        for target, ridge in enumerate(ridges):
            active = np.flatnonzero(coef[:, target])
            if len(active):
                part = data._replace(X=data.X[:, active], y=data.y[:, target])
                exact = part.run(fastlr.fit, ridge=ridge)
                if exact.coef.min() >= 0:
                    coef[active, target], intercept[target] = exact.coef, exact.intercept
    return coef, intercept


def _solve(root: Any, side: Any, ridge: float) -> Any:
    n = root.shape[1]
    if not side.any():
        return np.zeros(n)
    if ridge:
        root, side = np.vstack([root, np.sqrt(ridge) * np.eye(n)]), np.append(side, np.zeros(n))
    # Signs do not depend on units, but the tolerances of nnls do.
    units, size = abs(root).max(axis=0), abs(side).max()
    units[units == 0] = 1
    return nnls(root / units, side / size, maxiter=30 * n)[0] * size / units
