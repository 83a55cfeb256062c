"""R², over the fitted rows or over new ones."""

from __future__ import annotations

import numpy as np

from fastlr._fastlr import Design, Solution
from fastlr._types import Floats


def r_squared(residual_norm: Floats, total_norm: Floats) -> Floats:
    """A constant target scores 1 if it is met and 0 if not, as in scikit-learn."""
    with np.errstate(all="ignore"):
        explained = 1 - (residual_norm / total_norm) ** 2
    return np.where(total_norm == 0, residual_norm == 0, explained)


def score_norms(design: Design, solution: Solution) -> tuple[Floats, Floats]:
    """Those of the residuals and of the targets over new rows, in a common unit."""
    model, fitted, surveyed = solution.model, solution.basis, design.survey()
    features, k = model.features, model.targets
    # Features as they were fitted, and targets as these rows need.
    basis = surveyed._replace(
        scale=np.append(fitted.scale[:features], surveyed.scale[features:]),
        centre=np.append(fitted.centre[:features], surveyed.centre[features:]),
    )
    ratio = basis.scale[features:] / fitted.scale[features:]
    relations = solution.relations * ratio[:, None]
    relations[:, -1] += fitted.centre[features:] * ratio - basis.centre[features:]
    vectors = np.hstack([relations[:, :-1], -np.eye(k), relations[:, -1:]])
    squares = design.multiply_twice(basis, vectors)[1]
    summary = design.summarize(basis)
    targets = slice(model.terms, -1)
    variances = summary.mean_square[targets] - model.intercept * summary.mean[targets] ** 2
    return np.sqrt(squares), np.sqrt(summary.weight * variances.clip(0))
