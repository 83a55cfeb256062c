"""What the two kinds of cross-validation share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastlr import _fastlr
from fastlr._algebra.rows import residual_vectors, root_weights
from fastlr._fastlr import Design, Solution
from fastlr._types import Basis, Floats, Model

_NARROW_TERMS = 200  # also in csrc/solver/fit.c

Solver = Callable[[float], Solution]


class Trial(NamedTuple):
    """The arrays of a `RidgeSearch`, with the targets on the last axis."""

    solve: Solver
    thetas: Floats
    exponents: np.ndarray
    """Targets are in units of two to these powers, so that their squares stay within float64."""
    errors: Floats
    fold_errors: Floats | None = None
    fold_variances: Floats | None = None
    fold_weights: Floats | None = None
    residuals: Floats | None = None


def target_exponents(basis: Basis, model: Model) -> np.ndarray:
    """`Trial.exponents`, from a basis in which the targets are of moderate size."""
    return -basis.exponents(model)[model.terms :]


def is_wide(design: Design) -> bool:
    """Whether the gram of the terms is too large to be worth making for so few rows."""
    return design.terms > max(design.rows, _NARROW_TERMS)


def solver(design: Design) -> Solver:
    """From a strength to its solution. Each holds a factor, so they are made one at a time."""
    return design.fit if is_wide(design) else partial(_fastlr.solve, design.gather())


def theta_path(solve: Solver, ridges: Floats) -> Floats:
    return np.array([solve(ridge).theta.T.copy() for ridge in ridges])


def only(design: Design, kept: np.ndarray) -> Design:
    """The design with every row absent but those that are `kept`."""
    return design.reweighted(root_weights(design) ** 2 * kept)


def weighted_residuals(design: Design, solution: Solution, exponents: np.ndarray) -> Floats:
    """The residuals times the roots of the weights, in the unit of a trial."""
    basis = solution.basis._replace(root_scale=1.0)
    residuals = design.multiply(basis, residual_vectors(solution))
    residuals /= np.ldexp(basis.scale[solution.model.features :], exponents)
    return residuals
