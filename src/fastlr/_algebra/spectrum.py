"""The root of a solution's gram, and its singular values, each to its own relative accuracy."""

from __future__ import annotations

import math

import numpy as np

from fastlr._algebra.floats import SVD_REACH
from fastlr._fastlr import Solution
from fastlr._types import Floats

# A singular value this far below a shift still shows in the root of their summed squares.
_BELOW_SHIFT = 1e-3
_FEW_COLUMNS = 22  # up to here the core's SVD is quicker than a call to LAPACK


def has_root(solution: Solution) -> bool:
    return len(solution.order) > 0 and solution.model.factors is None


def gram_root(solution: Solution) -> Floats:
    """See `Fit.gram_root`."""
    return _trapezoid(solution)[:, np.argsort(solution.order[solution.model.intercept :])]


def _trapezoid(solution: Solution) -> Floats:
    """The root with its columns in the factor's order."""
    skip, basis = int(solution.model.intercept), solution.basis
    order, root = solution.order[skip:], solution.factor[0, skip:, skip:].T
    if solution.rank < len(order):
        root = np.hstack([root, root @ solution.dependencies[:, order[: solution.rank]].T])
    return root / basis.root_scale / basis.scale[order]


def singular_values(solution: Solution) -> Floats:
    """Those of `gram_root`, in falling order."""
    if 0 < solution.rank <= _FEW_COLUMNS and solution.condition < math.inf:
        values = solution.singular_values()
        if values[-1] >= SVD_REACH * values[0]:
            return values
    return graded_singular_values(_trapezoid(solution))


def graded_singular_values(matrix: Floats) -> Floats:
    """For independent rows, and columns of any sizes.

    The values that one SVD loses are found from the top down, ten powers of ten at a time.
    """
    values = _svd(matrix)
    if not len(values) or not values[-1] < SVD_REACH * values[0]:
        return values
    ceiling = SVD_REACH * values[0]
    known = int(np.count_nonzero(values >= ceiling))
    square = matrix if len(matrix) == matrix.shape[1] else _square_up(matrix)
    # Without its k largest columns, a matrix still has a norm of at least its value k.
    bounds = np.sort(abs(square).max(axis=0))[::-1] * len(square)
    values[known:] = 0
    while known < len(values) and (shift := min(ceiling, bounds[known]) * SVD_REACH) > 0:
        found = _values_near(square, shift)[known:]
        ceiling = shift * _BELOW_SHIFT
        found = found[found >= ceiling]
        values[known : known + len(found)] = found
        known += len(found)
    return np.sort(values)[::-1].copy()


def _values_near(square: Floats, shift: float) -> Floats:
    """Stacking on shift·I and inverting turns each s into 1 / hypot(s, shift), whatever the units.

    So the values around the shift become the largest, which an SVD gets right.
    """
    upper = _triangle(np.vstack([square, shift * np.eye(len(square))]))
    sizes = abs(upper).max(axis=0)
    inverse = np.linalg.inv(upper / sizes) * (shift / sizes)[:, None]
    sines = _svd(inverse)[::-1].clip(SVD_REACH**2, 1)
    values: Floats = shift / sines * np.sqrt(1 - sines**2)
    return values


def _square_up(wide: Floats) -> Floats:
    """A square matrix with the same singular values.

    Large columns are first reflected into the top rows. What a dependent one leaves below them is
    rounding, which would swamp the small columns unless cleared.
    """
    wide = wide.copy()
    sizes = abs(wide).max(axis=0)
    harmless = 1e3 * sizes[sizes > 0].min()
    for top in range(len(wide)):
        rest = wide[top:]
        remaining = abs(rest).max(axis=0)
        cleared = remaining <= 2.0**-48 * sizes
        rest[:, cleared] = remaining[cleared] = 0
        column = remaining.argmax()
        if remaining[column] <= harmless:
            break
        row = int(abs(rest[:, column]).argmax())
        rest[[0, row]] = rest[[row, 0]]
        normal = rest[:, column] / rest[0, column]
        normal[0] += np.linalg.norm(normal)
        normal /= np.linalg.norm(normal)
        rest -= np.outer(2 * normal, normal @ rest)
    return _triangle(wide.T[np.argsort(-abs(wide).max(axis=0))])


def _svd(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.svd(matrix, compute_uv=False), float)


def _triangle(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrix, mode="r"), float)
