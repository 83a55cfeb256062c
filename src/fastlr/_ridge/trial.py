"""What the two kinds of cross-validation share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlr import _fastlr
from fastlr._fastlr import Design, Solution
from fastlr._rows import residual_vectors, root_weights
from fastlr._types import Basis, Floats

_NARROW_TERMS = 200  # also in csrc/solver/fit.c


class Trial(NamedTuple):
    """The arrays of a `RidgeSearch`, with the targets on the last axis."""

    solutions: list[Solution]
    exponent: int
    """Targets are in units of two to this power, so that their squares stay within float64."""
    errors: Floats
    fold_errors: Floats | None = None
    fold_variances: Floats | None = None
    fold_weights: Floats | None = None
    residuals: Floats | None = None


def target_exponent(basis: Basis, features: int) -> int:
    """`Trial.exponent`, from a basis in which the targets are of moderate size."""
    return -int(np.log2(basis.scale[features:].min()))


def is_wide(design: Design) -> bool:
    """Whether the gram of the terms is too large to be worth making for so few rows."""
    return design.terms > max(design.rows, _NARROW_TERMS)


def fit_path(design: Design, ridges: Floats) -> list[Solution]:
    """The solution at each strength."""
    if is_wide(design):
        return [design.fit(ridge) for ridge in ridges]
    moments = design.gather()
    return [_fastlr.solve(moments, ridge) for ridge in ridges]


def only(design: Design, kept: np.ndarray) -> Design:
    """The design with every row absent but those that are `kept`."""
    return design.reweighted(root_weights(design) ** 2 * kept)


def weighted_residuals(design: Design, solution: Solution, exponent: int) -> Floats:
    """The residuals times the roots of the weights, in the unit of a trial."""
    basis = solution.basis._replace(root_scale=1.0)
    residuals = design.multiply(basis, residual_vectors(solution))
    return residuals / np.ldexp(basis.scale[solution.model.features :], exponent)
