"""The loops that a user would write in Numba: normal equations and Cholesky, with no checks."""

from typing import Any

import numpy as np
from numba import njit, prange

CHUNK = 4096  # of problems that share their scratch memory, and of windows that share a sum


@njit(inline="always")
def _solve(sums: Any, lower: Any, coef: Any) -> None:
    """`sums` has the lower triangle of the gram, then a row for the target."""
    n = len(coef)
    for i in range(n + 1):
        for j in range(min(i + 1, n)):
            total = sums[i, j]
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(total) if i == j else total / lower[j, j]
    for i in range(n - 1, -1, -1):
        total = lower[n, i]
        for k in range(i + 1, n):
            total -= lower[k, i] * coef[k]
        coef[i] = total / lower[i, i]


@njit(inline="always")
def _add(sums: Any, x: Any, y: float, sign: float) -> None:
    for i in range(len(x)):
        for j in range(i + 1):
            sums[i, j] += sign * x[i] * x[j]
        sums[len(x), i] += sign * x[i] * y


@njit(parallel=True, fastmath=True, error_model="numpy")
def stacked(X: Any, y: Any, ridge: float) -> Any:
    groups, rows, n = X.shape
    coefs, chunk = np.empty((groups, n)), min(CHUNK, groups // 8 + 1)
    for part in prange(-(-groups // chunk)):
        sums, lower = np.empty((n + 1, n)), np.empty((n + 1, n))
        for g in range(part * chunk, min((part + 1) * chunk, groups)):
            sums.fill(0)
            for r in range(rows):
                _add(sums, X[g, r], y[g, r], 1.0)
            for i in range(n):
                sums[i, i] += ridge
            _solve(sums, lower, coefs[g])
    return coefs


@njit(parallel=True, fastmath=True, error_model="numpy")
def rolling(X: Any, y: Any, window: int) -> Any:
    """Each row is added, and later subtracted."""
    count, n = len(X) - window + 1, X.shape[1]
    coefs = np.empty((count, n))
    for part in prange(-(-count // CHUNK)):
        sums, lower = np.zeros((n + 1, n)), np.empty((n + 1, n))
        for r in range(part * CHUNK, part * CHUNK + window - 1):
            _add(sums, X[r], y[r], 1.0)
        for first in range(part * CHUNK, min((part + 1) * CHUNK, count)):
            _add(sums, X[first + window - 1], y[first + window - 1], 1.0)
            _solve(sums, lower, coefs[first])
            _add(sums, X[first], y[first], -1.0)
    return coefs
