"""Seeded data sets, each of which knows its own right answer."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ._reference import (
    MOST_DIGITS,
    Array,
    conjugate_gradients,
    correct_digits,
    exact_coef,
    exact_moments,
)


class Problem:
    """Well-conditioned X and y, for which a float64 iteration is a sound reference."""

    def __init__(self, X: Any, y: Array) -> None:
        self.X, self.y = X, y
        self.digits_to_match = MOST_DIGITS  # What an iterative peer must reach.
        self._iterates: dict[bool, list[Array]] = {}

    @cached_property
    def features(self) -> Any:
        """The columns that the coefficients belong to, in float64."""
        return self.X.astype(float, copy=False)

    @cached_property
    def means(self) -> Array:
        return np.asarray(self.features.mean(axis=0))

    @cached_property
    def mean_squares(self) -> Array:
        return np.asarray(np.einsum("ij,ij->j", self.features, self.features) / len(self.y))

    def iterates(self, intercept: bool) -> list[Array]:
        if intercept not in self._iterates:
            y = self.y.astype(float)
            self._iterates[intercept] = conjugate_gradients(self.features, y, intercept=intercept)
        return self._iterates[intercept]

    def solution(self, intercept: bool) -> Array:
        return self.iterates(intercept)[-1]

    def digits(self, coef: Array, *, intercept: bool) -> float:
        """The correct digits of `coef`, each weighed by the spread of its column."""
        if intercept:
            variances, floor = self.mean_squares - self.means**2, self.y.std()
        else:
            variances, floor = self.mean_squares, np.sqrt(np.mean(self.y**2))
        return correct_digits(coef, self.solution(intercept), np.sqrt(variances), float(floor))


class ExactProblem(Problem):
    """Full-rank data of any condition and a few dozen columns, solved in integers."""

    @cached_property
    def moments(self) -> Array:
        return exact_moments(self.features, self.y)

    def solution(self, intercept: bool) -> Array:
        return exact_coef(self.moments, intercept=intercept)


class DuplicateProblem(Problem):
    """The last column repeats the first, so the solution of least norm halves their share."""

    @cached_property
    def independent(self) -> Problem:
        return Problem(self.X[:, :-1], self.y)

    def solution(self, intercept: bool) -> Array:
        coef = self.independent.solution(intercept)
        return np.asarray(np.r_[coef[0] / 2, coef[1:], coef[0] / 2])


class SparseProblem(Problem):
    @cached_property
    def mean_squares(self) -> Array:
        return np.asarray(self.X.power(2).mean(axis=0))


class CubicProblem(Problem):
    @cached_property
    def features(self) -> Array:
        columns = self.X.T.copy()
        terms = [t for d in (1, 2, 3) for t in combinations_with_replacement(columns, d)]
        return np.array([np.prod(term, axis=0) for term in terms]).T


def standard_normal(size: int, dtype: str = "float64") -> Array:
    """Random values, drawn on several threads because the largest jobs need gigabytes."""
    values = np.empty(size, dtype)

    def fill(seed: int, part: Array) -> None:
        np.random.default_rng([size, seed]).standard_normal(out=part, dtype=part.dtype)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(16), np.array_split(values, 16)))
    return values


def _response(X: Any) -> Array:
    rng = np.random.default_rng(0)
    theta, noise = (rng.standard_normal(size).astype(X.dtype) for size in X.shape[::-1])
    return np.asarray(X @ theta + noise)


def normal(m: int, n: int, dtype: str = "float64") -> Problem:
    X = standard_normal(m * n, dtype).reshape(m, n)
    return Problem(X, _response(X))


def single_precision(m: int, n: int) -> Problem:
    return normal(m, n, "float32")


def column_major(m: int, n: int) -> Problem:
    X = standard_normal(m * n).reshape(n, m).T
    return Problem(X, _response(X))


def conditioned(m: int, n: int, cond: float, seed: int = 0) -> Problem:
    """Singular values spread evenly in the logarithm, in directions that no scaling can undo."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.standard_normal((n, n)))[0]
    mixing = np.geomspace(1, 1 / cond, n)[:, None] * rotation
    X = standard_normal(m * n).reshape(m, n) @ (mixing / np.linalg.norm(mixing, axis=0))
    return ExactProblem(X, _response(X))


def duplicate_column(m: int, n: int) -> Problem:
    X = standard_normal(m * n).reshape(m, n)
    X[:, -1] = X[:, 0]
    return DuplicateProblem(X, _response(X))


def cubic(m: int, n: int) -> Problem:
    X = standard_normal(m * n).reshape(m, n)
    return CubicProblem(X, _response(X) + X[:, 0] ** 3)


def sparse(m: int, n: int, per_row: int = 20) -> Problem:
    from scipy.sparse import csr_array

    columns = np.random.default_rng(1).integers(n, size=m * per_row, dtype=np.int32)
    starts = np.arange(m + 1, dtype=np.int32) * per_row
    X = csr_array((standard_normal(m * per_row), columns, starts), shape=(m, n))
    X.sum_duplicates()
    return SparseProblem(X, _response(X))
