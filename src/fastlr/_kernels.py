"""The kernels: plain arrays in and out, with X exactly as given."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

import numpy as np

from fastlr import _fastlr
from fastlr._algebra.rows import target_turns
from fastlr._inputs import ABSENT, check_system, read, read_theta
from fastlr._inputs.arrays import as_numbers, finite_floats
from fastlr._types import Basis, Floats, Model, Moments

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# How many roundings each cell of a user's XᵀX is taken to have gone through.
_GRAM_ROUNDINGS = 32


@overload
def gram(X: Any, y: None = None, *, weights: Any = None) -> Floats: ...
@overload
def gram(X: Any, y: ArrayLike, *, weights: Any = None) -> tuple[Floats, Floats]: ...
def gram(X: Any, y: Any = None, *, weights: Any = None) -> Floats | tuple[Floats, Floats]:
    """XᵀX, and Xᵀy if `y` is given, summed in float64 in one read of X.

    Parameters
    ----------
    X : array_like or sparse array of shape (m, n) or (m,)
    y : array_like of shape (m,) or (m, k), optional
    weights : array_like of shape (m,), optional
        Gives XᵀWX and XᵀWy. A row of weight zero is absent, whatever it holds.

    Returns
    -------
    XtX : ndarray of shape (n, n)
    Xty : ndarray of shape (n,) or (n, k)
        Only if `y` is given.

    Examples
    --------
    >>> fastlr.gram([[1, 2], [3, 4]])
    array([[10., 14.],
           [14., 20.]])
    """
    design = read(X, ABSENT if y is None else y, weights, False, as_given=True)
    n = design.terms
    check_system(n)
    sides = []
    for _, part in [(None, design)] if y is None else target_turns(design):
        products = part.gram()
        if not np.isfinite(products.diagonal()).all() or not products[-1, -1]:
            design.check()
        sides.append(products[:n, n:-1].copy())
    XtX = products[:n, :n].copy()
    if y is None:
        return XtX
    return XtX, sides[0].ravel() if design.single_target else np.hstack(sides)


def solve_gram(XtX: ArrayLike, Xty: ArrayLike) -> Floats:
    """Solve the normal equation by Cholesky, or by the pseudo-inverse if `XtX` is singular.

    The result is only as accurate as `XtX` allows: its rounding costs twice the digits that the
    condition of X does. `fit` has no such loss.

    Parameters
    ----------
    XtX : array_like of shape (n, n)
        Symmetric and positive semi-definite.
    Xty : array_like of shape (n,) or (n, k)

    Returns
    -------
    theta : ndarray with the shape of `Xty`

    Examples
    --------
    >>> fastlr.solve_gram(*fastlr.gram([[1, 0], [1, 1], [1, 2]], [1, 3, 5]))
    array([1., 2.])
    """
    dtype = as_numbers(XtX, "XtX").dtype
    epsilon = float(np.finfo(dtype if dtype in ("f2", "f4") else float).eps)
    matrix, sides = finite_floats(XtX, "XtX"), finite_floats(Xty, "Xty")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"XtX must be square, but has shape {matrix.shape}.")
    if sides.ndim not in (1, 2) or len(sides) != len(matrix):
        raise ValueError(f"XtX has {len(matrix)} rows, but Xty has shape {sides.shape}.")
    check_system(len(matrix))
    _check_gram(matrix, epsilon)
    if not sides.size:
        return np.zeros(sides.shape)

    columns = sides.reshape(len(sides), -1)
    turn = max(len(matrix), 32)
    parts = [
        _solve(matrix, columns[:, first : first + turn], _GRAM_ROUNDINGS * epsilon)
        for first in range(0, columns.shape[1], turn)
    ]
    return np.hstack(parts).reshape(sides.shape)


def _check_gram(matrix: Floats, epsilon: float) -> None:
    norms = np.sqrt(abs(matrix.diagonal()))
    bounds, slack = np.outer(norms, norms), np.sqrt(epsilon)
    uneven = abs(matrix - matrix.T) > slack * bounds
    if uneven.any():
        row, column = np.argwhere(uneven)[0]
        raise ValueError(f"XtX is not symmetric: see row {row}, column {column}.")
    excessive = (abs(matrix) / (1 + slack) > bounds) | np.diagflat(matrix.diagonal() < 0)
    if excessive.any():
        row, column = np.argwhere(excessive)[0]
        raise ValueError(f"XtX is not positive semi-definite: see row {row}, column {column}.")


def _solve(matrix: Floats, sides: Floats, noise: float, consistent: bool = False) -> Floats:
    """Present the system as moments, scaled to unit size. yᵀy is not known and plays no part."""
    n, k = sides.shape
    scale = np.ldexp(1.0, -np.frexp(np.sqrt(matrix.diagonal()))[1])
    scaled_sides = sides * scale[:, None]
    side_scale = np.ldexp(1.0, -np.frexp(abs(scaled_sides).max(axis=0))[1].clip(-1000, 1000))
    lower = np.zeros((2, n + k + 1, n + k + 1))
    lower[0, :n, :n] = matrix * scale * scale[:, None]
    lower[0, n:-1, :n] = (scaled_sides * side_scale).T
    np.fill_diagonal(lower[0, n:, n:], 1)
    basis = Basis.plain(n + k)._replace(scale=np.concatenate([scale, side_scale]))
    solution = _fastlr.solve(Moments(Model(n, k, None, False), basis, lower, noise, n, 0), 0.0)
    theta: Floats = solution.theta[:, 1:].T

    # The pseudo-inverse ignores the part of Xᵀy outside the range of XᵀX. Real data has none.
    nulls = solution.dependencies[:, :n]
    outside = abs(nulls @ scaled_sides) > np.sqrt(noise) * (abs(nulls) @ abs(scaled_sides))
    if consistent or not outside.any():
        return theta
    span = np.linalg.qr((nulls * scale).T)[0]
    return _solve(matrix, sides - span @ (span.T @ sides), noise, consistent=True)


def cost(X: Any, y: Any, theta: ArrayLike, *, intercept: bool = False) -> Any:
    """The cost J(θ) = Σ(θᵀx − y)² / 2m, in one read of X.

    Parameters
    ----------
    X : array_like or sparse array of shape (m, n) or (m,)
    y : array_like of shape (m,) or (m, k)
    theta : array_like of shape (n,) or (n, k)
    intercept : bool, default False
        Whether `theta` has one more row, the first, for the intercept.

    Returns
    -------
    float, or ndarray of shape (k,)

    Examples
    --------
    >>> fastlr.cost([1, 2], [3, 5], [0, 2], intercept=True)
    0.5
    """
    design = read(X, y, None, intercept, as_given=True)
    costs = design.gradient(read_theta(theta, design, intercept), False)
    return costs.item() if design.single_target else costs


def gradient(X: Any, y: Any, theta: ArrayLike, *, intercept: bool = False) -> Floats:
    """The gradient of the cost, Xᵀ(Xθ − y) / m, in one read of X.

    Parameters
    ----------
    X : array_like or sparse array of shape (m, n) or (m,)
    y : array_like of shape (m,) or (m, k)
    theta : array_like of shape (n,) or (n, k)
    intercept : bool, default False
        Whether `theta` has one more row, the first, for the intercept.

    Returns
    -------
    ndarray with the shape of `theta`

    Examples
    --------
    >>> fastlr.gradient([1, 2], [3, 5], [0, 2], intercept=True)
    array([-1. , -1.5])
    """
    design = read(X, y, None, intercept, as_given=True)
    slopes = design.gradient(read_theta(theta, design, intercept), True)
    return slopes if design.single_target else slopes.reshape(design.model.targets, -1).T.copy()


def polynomial_features(X: Any, degree: int) -> Floats:
    """The matrix of powers and interactions that ``fit(X, y, degree=degree)`` never builds.

    Parameters
    ----------
    X : array_like or sparse array of shape (m, n) or (m,)
    degree : int

    Returns
    -------
    ndarray of shape (m, terms)
        In scikit-learn's column order, without the constant.

    Examples
    --------
    >>> fastlr.polynomial_features([[2, 3]], 2)
    array([[2., 3., 4., 6., 9.]])
    """
    design = read(X, ABSENT, None, True, degree)
    design.check()
    return design.expand()
