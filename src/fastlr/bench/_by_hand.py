"""The few lines that a user would write for a ridge or least-norm fit with no intercept.

Each takes X, y and the ridge, works in their type, and uses the shorter side of X.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ._reference import Array

Method = Callable[[Any, Array, float], Any]


@cache
def _posv(dtype: np.dtype[Any]) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs("posv", dtype=dtype)


def _gram(X: Any, ridge: float) -> Any:
    gram = X.T @ X if X.shape[0] >= X.shape[1] else X @ X.T
    if not isinstance(gram, np.ndarray):
        gram = gram.toarray()
    if ridge:
        gram.flat[:: len(gram) + 1] += ridge
    return gram


def cholesky(X: Any, y: Array, ridge: float) -> Any:
    gram, posv = _gram(X, ridge).T, _posv(X.dtype)  # Transposed, LAPACK needs no copy.
    if X.shape[0] >= X.shape[1]:
        return posv(gram, X.T @ y, overwrite_a=True, overwrite_b=True)[1]
    return X.T @ posv(gram, y, overwrite_a=True)[1]


def normal_equation(X: Any, y: Array, ridge: float) -> Any:
    """Often ahead of `cholesky`, in which NumPy's threads and SciPy's compete."""
    if X.shape[0] >= X.shape[1]:
        return np.linalg.solve(_gram(X, ridge), X.T @ y)
    return X.T @ np.linalg.solve(_gram(X, ridge), y)


def inverse(X: Array, y: Array, ridge: float) -> Any:
    """With many targets, one product beats two triangular solves."""
    inverted = np.linalg.inv(_gram(X, ridge))
    factors = [inverted, X.T] if X.shape[0] >= X.shape[1] else [X.T, inverted]
    return np.linalg.multi_dot([*factors, y])


def svd(X: Array, y: Array, ridge: float) -> Any:
    tall = X.shape[0] >= X.shape[1]
    left, values, right = np.linalg.svd(X if tall else X.T, full_matrices=False)  # Faster if tall.
    scaled = right.T * (values / (values**2 + ridge))
    return np.linalg.multi_dot([scaled, left.T, y] if tall else [left, scaled.T, y])


def _padded(X: Array, y: Array, ridge: float) -> tuple[Array, Array]:
    """A plain problem whose solution starts with the ridge's."""
    if not ridge:
        return X, y
    m, n = X.shape
    diagonal = ridge**0.5 * np.eye(min(m, n), dtype=X.dtype)
    if m < n:
        return np.hstack([X, diagonal]), y
    return np.vstack([X, diagonal]), np.concatenate([y, np.zeros_like(y[:n])])


def lstsq(X: Array, y: Array, ridge: float) -> Any:
    """An SVD that never forms the long factor."""
    return np.linalg.lstsq(*_padded(X, y, ridge), rcond=-1)[0][: X.shape[1]]


def pivoted_qr(X: Array, y: Array, ridge: float) -> Any:
    from scipy import linalg

    answer = linalg.lstsq(*_padded(X, y, ridge), lapack_driver="gelsy", check_finite=False)
    return answer[0][: X.shape[1]]


def lsqr(X: Any, y: Array, ridge: float) -> Any:
    """What scikit-learn's `Ridge(solver="lsqr", tol=1e-12)` runs, without its checks."""
    from scipy.sparse import linalg

    return linalg.lsqr(X, y, damp=ridge**0.5, atol=1e-12, btol=1e-12, iter_lim=100_000)[0]
