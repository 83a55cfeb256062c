"""The factor of a solution as an orthonormal basis for its columns: the whitened columns.

A row's leverage is the square of its norm in them, and one less the leverage is its slack.
"""

from __future__ import annotations

import numpy as np

from fastlr._algebra.floats import EPSILON
from fastlr._algebra.rows import chunks, over_z
from fastlr._fastlr import Design, Solution
from fastlr._types import Floats

# A smaller slack has lost too many digits in the subtraction from one.
LEAST_SLACK = 1e-4


def whitening_vectors(solution: Solution) -> Floats:
    """Z times these gives the whitened columns, of which any intercept is the first."""
    roots = solution.inverse_roots()[0] / solution.basis.root_scale
    return over_z(roots, np.zeros((len(roots), solution.model.targets)))


def coordinates(solution: Solution) -> Floats:
    """Those of the terms and the one of Z along the whitened columns: a root of their gram."""
    root = solution.factor[0].T
    independent, dependent = np.split(solution.order, [len(root)])
    found = np.zeros((len(root), solution.model.terms + 1))
    found[:, independent] = root
    found[:, dependent] = root @ solution.dependencies[:, independent].T
    return found


def whitening_error(solution: Solution) -> float:
    """A bound on how far the whitened columns are from orthonormal."""
    factor = solution.factor
    inverse = solution.inverse_roots()[0][:, solution.order[: factor.shape[1]]]
    scaled = inverse * np.linalg.norm(factor[0], axis=1) / solution.basis.root_scale
    condition = float(np.linalg.norm(scaled))
    return 16 * EPSILON * (condition if len(factor) == 2 else condition**2)


def small_slacks(
    design: Design, solution: Solution, rows: np.ndarray, whitened: Floats, residuals: Floats
) -> tuple[Floats, Floats]:
    """The slacks and residuals of `rows` of leverage near one, which are given `whitened`.

    Both are sums over the other rows, since the hat matrix H has HH = H and He = 0. The slack is
    zero where no other row has a part in the fit of this one. Z times `residuals` gives e.
    """
    vectors = np.vstack([whitened @ whitening_vectors(solution), residuals])
    squares, sums = np.zeros(len(rows)), np.zeros((len(rows), len(residuals)))
    for span, part in chunks(design, len(vectors)):
        hat, errors = np.hsplit(part.multiply(solution.basis, vectors, True), [len(rows)])
        own = np.flatnonzero((span.start <= rows) & (rows < span.stop))
        hat[rows[own] - span.start, own] = 0
        squares += np.einsum("ij,ij->j", hat, hat)
        sums -= hat.T @ errors
    leverages = np.einsum("ij,ij->i", whitened, whitened)
    squares[squares <= whitening_error(solution) ** 2] = 0
    return squares / leverages, sums / leverages[:, None]
