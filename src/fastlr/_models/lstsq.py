"""`numpy.linalg.lstsq`'s contract on fastlr's solver."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy import ndarray
from numpy.linalg import LinAlgError

from fastlr._data.numbers import as_numbers, finite_floats, mask_of
from fastlr._data.reading import check_system, read
from fastlr._data.spec import read_spec
from fastlr._fastlr import NARROW_TERMS, Solution, fit_design, singular_values
from fastlr._models.kernels import gradient
from fastlr._types import Floats

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array: TypeAlias = NDArray[Any]
    Result: TypeAlias = tuple[Array, Array, np.int32, Array]

_LAPACK_EPSILON = 2.0**-53
# Up to this condition LAPACK gets 12 digits of a solution that leaves no residual.
_LAPACK_CONDITION = 1e3
_SMALL_COPY = 1 << 22  # cells
# A gram's singular vectors err by its rounding, relative to the gap between squares at the cut.
_CLEAR_GAP = 1e-4
# Past this condition a double-double gram no longer holds six digits of its least singular value.
_MOST_CONDITION = 1e12


def lstsq(a: Any, b: Any, rcond: float | None = None) -> Result:
    """Solve ``a @ x = b`` by least squares, as `numpy.linalg.lstsq` does.

    Parameters
    ----------
    a : array_like of shape (m, n)
        Used as given: no column of ones is added.
    b : array_like of shape (m,) or (m, k)
    rcond : float, optional
        Singular values up to `rcond` times the largest count as zero. Outside (0, 1) it means
        machine precision. By default, unlike in NumPy, columns count as dependent only where a
        combination of them vanishes to within float64's rounding, whatever their units or offsets.

    Returns
    -------
    x : ndarray of shape (n,) or (n, k)
        Of all the solutions, that of least norm.
    residuals : ndarray of shape (1,), (k,) or (0,)
        The sums of squared residuals. Empty if the rank is below n, or if m ≤ n.
    rank : int
    s : ndarray of shape (min(m, n),)
        The singular values of `a`. Those that dependent columns account for are exactly zero.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the shapes do not match or, unlike in NumPy, if any value is NaN, infinite or masked.
        It is a kind of ValueError.

    Examples
    --------
    >>> x, residuals, rank, s = fastlr.lstsq([[1, 0], [1, 1], [1, 2]], [1, 2, 6])
    >>> x, residuals, int(rank)
    (array([0.5, 2.5]), array([1.5]), 2)
    """
    wrap = None if type(b) is ndarray else getattr(b, "__array_wrap__", None)
    a, b = _as_array(a, "a"), _as_array(b, "b")
    if a.ndim != 2 or not 1 <= b.ndim <= 2:
        ndim = b.ndim if a.ndim == 2 else a.ndim
        raise LinAlgError(f"{ndim}-dimensional array given. Array must be two-dimensional")
    if len(a) != len(b):
        raise LinAlgError("Incompatible dimensions")
    if rcond is not None:
        rcond = _read_rcond(rcond)

    types = a.dtype.char + b.dtype.char
    if not (a.size and b.size):
        _refuse_bad_cells(a=a, b=b)
        x, residuals, rank, s = np.linalg.lstsq(a, b, rcond)
    else:
        solve = _solve_complex if "D" in types or "F" in types else _solve
        x, residuals, rank, s = solve(a, b, rcond)
    if rank < a.shape[1] or len(a) <= a.shape[1]:
        residuals = np.empty(0)
    if not types.strip("fF"):
        x = x.astype("F" if "F" in types else "f")
        residuals, s = residuals.astype("f"), s.astype("f")
    return (wrap(x), wrap(residuals), rank, s) if wrap else (x, residuals, rank, s)


def _as_array(values: Any, name: str) -> Array:
    if type(values) is ndarray and values.dtype.char == "d":
        return values
    array = np.asarray(values)
    if not array.ndim and hasattr(values, "tocsr"):
        raise LinAlgError(f"{name} is sparse, which lstsq does not take. Use fastlr.solve.")
    if array.dtype.char in "egG":
        raise TypeError(f"array type {array.dtype.name} is unsupported in linalg")
    mask = mask_of(values)
    if mask is not None and mask.any():
        _refuse_bad_cells(**{name: np.ma.array(array, mask=mask)})
    return array if array.dtype.kind == "c" or not array.ndim else as_numbers(values, name)


def _read_rcond(rcond: float) -> float:
    if rcond != rcond:
        raise ValueError("rcond is NaN.")
    return float(rcond) if 0 < rcond < 1 else _LAPACK_EPSILON


def _refuse_bad_cells(**arrays: Array) -> None:
    try:
        for name, array in arrays.items():
            for part in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
                finite_floats(part, name)
    except ValueError as error:
        raise LinAlgError(*error.args) from None


def _fit(a: Array, b: Array) -> Solution:
    design = read(a, read_spec(b, intercept=False))
    design.take_as_exact()  # as NumPy does, which works in float64 whatever the input
    return fit_design(design, 0.0)


def _solve(a: Array, b: Array, rcond: float | None) -> Result:
    size = min(a.shape)
    check_system(size)
    if len(a) <= a.shape[1] and (result := _try_lapack(a, b, rcond)):
        return result
    try:
        solution = _fit(a, b)
    except ValueError:
        _refuse_bad_cells(a=a, b=b)
        if rcond is None:
            raise
        return np.linalg.lstsq(a.astype(float), b, rcond)  # the cut settles what is drowned out
    x, rank, s = solution.theta[:, 1:], solution.rank, _singular_values(a, solution)
    if rank < size:
        s = np.append(s, np.zeros(size - rank))
    if rcond is not None and rank and s[rank - 1] <= rcond * s[0]:
        rank = int(np.count_nonzero(s > rcond * s[0]))
        gap = (s[rank - 1] / s[0]) ** 2 - (s[rank] / s[0]) ** 2
        if not (gap >= _CLEAR_GAP and solution.has_root):
            by_lapack, residuals, kept, _ = np.linalg.lstsq(np.asarray(a, float), b, rcond)
            return by_lapack, residuals, kept, s
        x = _truncate(a, b.reshape(len(b), -1), solution, rank)
    rss = solution.residual_norms(squared=True)
    return (x.T if b.ndim == 2 else x[0]).copy(), rss, np.int32(rank), s


def _try_lapack(a: Array, b: Array, rcond: float | None) -> Result | None:
    """With no more rows than columns, NumPy's result where it is both quicker and as accurate."""
    m, n = a.shape
    many_sides = b.size > 8 * m and a.size <= _SMALL_COPY
    if not (m < n <= NARROW_TERMS or many_sides):
        return None
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return None
    result = np.linalg.lstsq(np.asarray(a, float), b, rcond)
    s = result[3]
    return result if s[-1] > s[0] / _LAPACK_CONDITION else None


def _singular_values(a: Array, solution: Solution) -> Floats:
    """As many as the rank."""
    if solution.has_root:
        return solution.spectrum()
    transposed = _fit(a.T, np.zeros(a.shape[1]))
    if transposed.rank == solution.rank:
        s = transposed.spectrum()
        if not len(s) or s[-1] * _MOST_CONDITION > s[0]:
            return s
    return singular_values(np.ascontiguousarray(a, float))[: solution.rank]


def _truncate(a: Array, b: Array, solution: Solution, rank: int) -> Floats:
    """x from the first singular vectors alone, a row per target."""
    left = np.empty((solution.rank, solution.rank))
    s = solution.spectrum(left)[:rank, None]
    directions = left[:rank] @ solution.root() / s
    # Aᵀb comes from the data: the full solution may be too large to give it back.
    unit = np.ldexp(1.0, np.frexp(abs(b).max(axis=0))[1] - 1)
    sums = gradient(a, b / unit, np.zeros((a.shape[1], b.shape[1]))) * -len(a)
    x: Floats = (directions @ sums / s * (unit / s)).T @ directions
    return x


def _solve_complex(a: Array, b: Array, rcond: float | None) -> Result:
    """As the real problem of twice the size, which has each singular value twice."""
    _refuse_bad_cells(a=a, b=b)
    a, b = np.asarray(a, complex), np.asarray(b, complex)
    real = np.block([[a.real, -a.imag], [a.imag, a.real]])
    x, residuals, rank, s = _solve(real, np.concatenate([b.real, b.imag]), rcond)
    return x[: a.shape[1]] + 1j * x[a.shape[1] :], residuals, (rank + 1) // 2, s[::2].copy()
