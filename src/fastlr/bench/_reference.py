"""Reference solutions that owe nothing to fastlr, and the measure of correct digits."""

import math
from collections import defaultdict
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MOST_DIGITS = 15.0  # The float64 references are good to about this many.
SLICE_BITS = 18  # Products of two slices add exactly: 2^17 in float64, 2^27 in int64.
CHUNK_ROWS = 2048


def correct_digits(found: Array, exact: Array, scales: Any = 1.0, floor: float = 0.0) -> float:
    """−log₁₀ of the largest scaled error, relative to the largest scaled value or to `floor`."""
    if np.shape(found) != np.shape(exact):
        raise ValueError(f"the answer has shape {np.shape(found)}, not {np.shape(exact)}")
    error = np.max(np.abs(found - exact) * scales) / max(np.max(np.abs(exact) * scales), floor)
    if not error < 1:  # NaN too
        return 0.0
    return min(MOST_DIGITS, -math.log10(error)) if error else MOST_DIGITS


def exact_moments(X: Array, y: Array) -> Array:
    """ZᵀZ for Z = [1 X y], as fractions, without any rounding.

    Each column is cut into slices of small integers, which BLAS multiplies exactly.
    """
    width = X.shape[1] + 2
    largest = np.r_[1.0, np.maximum(X.max(axis=0), -X.min(axis=0)), np.abs(y).max()]
    exponents = np.frexp(largest)[1]
    sums_by_depth: dict[int, Any] = defaultdict(int)
    for start in range(0, len(y), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        rest = np.ldexp(np.c_[np.ones(len(y[rows])), X[rows], y[rows]], -exponents)
        slices = []
        while rest.any():
            rest *= 2.0**SLICE_BITS
            slices.append(np.trunc(rest))
            rest -= slices[-1]
        stacked = np.hstack(slices)
        sums_by_depth[len(slices)] += (stacked.T @ stacked).astype(np.int64)

    moments = np.zeros((width, width), dtype=object)
    for depth, sums in sums_by_depth.items():
        blocks = sums.reshape(depth, width, depth, width).astype(object)
        for i, j in np.ndindex(depth, depth):
            moments += blocks[i, :, j] * Fraction(1, 1 << SLICE_BITS * (i + j + 2))
    units = np.array([Fraction(2) ** int(exponent) for exponent in exponents])
    return np.asarray(moments * units * units[:, None])


def exact_coef(moments: Array, *, intercept: bool) -> Array:
    """The correctly rounded coefficients of a full-rank fit, by fraction-free elimination."""
    first = 0 if intercept else 1
    system = moments[first:-1, first:]
    denominator = max(entry.denominator for entry in system.flat)  # All are powers of two.
    system = np.array([[int(entry * denominator) for entry in row] for row in system], dtype=object)
    previous = 1
    for k in range(len(system)):
        row = system[k].copy()
        system = (system * row[k] - np.outer(system[:, k], row)) // previous
        system[k], previous = row, row[k]
    theta = np.array([numerator / previous for numerator in system[:, -1]])
    return theta[1:] if intercept else theta


def conjugate_gradients(X: Any, y: Array, *, intercept: bool) -> list[Array]:
    """Every iterate of CGLS on well-conditioned float64 data; the last is right to rounding.

    LSQR takes the same steps, so the list also says how many it needs for a given accuracy.
    """
    means = X.T @ np.ones(len(y)) / len(y) if intercept else np.zeros(X.shape[1])
    residual = y - y.mean() if intercept else y
    direction = gradient = X.T @ residual - means * residual.sum()
    norm = gradient @ gradient
    goal = norm * (2 * np.finfo(float).eps) ** 2
    iterates = [np.zeros(X.shape[1])]
    for _ in range(1000):
        if norm <= goal:
            return iterates
        change = X @ direction - means @ direction
        step = norm / (change @ change)
        iterates.append(iterates[-1] + step * direction)
        residual = residual - step * change
        gradient = X.T @ residual - means * residual.sum()
        norm, previous = gradient @ gradient, norm
        direction = gradient + norm / previous * direction
    raise ArithmeticError("the reference solution did not converge")
