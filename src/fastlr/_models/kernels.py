"""The kernels: plain arrays in and out, with X exactly as given."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from fastlr._data.arrays import ABSENT
from fastlr._data.numbers import as_numbers, finite_floats
from fastlr._data.reading import check_system, read, read_theta
from fastlr._data.spec import read_spec
from fastlr._errors import RankWarning, warn
from fastlr._fastlr import solve_normal_equation
from fastlr._types import Floats

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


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
    design = read(X, read_spec(ABSENT if y is None else y, weights, intercept=False), as_given=True)
    check_system(design.terms)
    products = design.cross_products()
    return products[0] if y is None else products


def solve_gram(XtX: ArrayLike, Xty: ArrayLike) -> Floats:
    """Solve the normal equation by Cholesky, or by the pseudo-inverse if `XtX` is singular.

    The result is only as accurate as `XtX` allows: its rounding costs twice the digits that the
    condition of X does. `fit` and `solve` have no such loss.

    Parameters
    ----------
    XtX : array_like of shape (n, n)
        Symmetric and positive semi-definite.
    Xty : array_like of shape (n,) or (n, k)

    Returns
    -------
    theta : ndarray with the shape of `Xty`

    Warns
    -----
    RankWarning
        If that rounding has cost most of the digits, or a whole direction that `Xty` still shows.

    Examples
    --------
    >>> fastlr.solve_gram(*fastlr.gram([[1, 0], [1, 1], [1, 2]], [1, 3, 5]))
    array([1., 2.])
    """
    matrix, sides = finite_floats(XtX, "XtX"), finite_floats(Xty, "Xty")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"XtX must be square, but has shape {matrix.shape}.")
    if sides.ndim not in (1, 2) or len(sides) != len(matrix):
        raise ValueError(f"XtX has {len(matrix)} rows, but Xty has shape {sides.shape}.")
    check_system(len(matrix))
    theta, lossy = solve_normal_equation(matrix, sides, _rounding_of(XtX, matrix))
    if lossy:
        warn(
            "XtX is so nearly singular that its rounding has lost part of the solution. "
            "fastlr.solve(X, y) works from the data, and has no such loss.",
            RankWarning,
        )
    return theta


def _rounding_of(given: ArrayLike, converted: Floats) -> float:
    dtype = None if given is converted else as_numbers(given, "XtX").dtype
    return float(np.finfo(dtype).eps) if dtype and dtype in ("f2", "f4") else math.ulp(1.0)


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
    design = read(X, read_spec(y, intercept=intercept), as_given=True)
    costs = design.gradient(read_theta(theta, design), False)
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
    design = read(X, read_spec(y, intercept=intercept), as_given=True)
    slopes = design.gradient(read_theta(theta, design), True)
    return slopes if design.single_target else slopes.reshape(design.targets, -1).T.copy()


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
    design = read(X, read_spec(degree=degree))
    design.check()
    return design.expand()
