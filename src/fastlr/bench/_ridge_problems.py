"""Seeded data sets with a ridge, many targets or categories, judged by the refined reference."""

from typing import Any

import numpy as np

from ._problems import Problem
from ._reference import Array, correct_digits
from ._refinement import refined_coef

NOISE = 0.3
JUDGED_TARGETS = 3


class RidgeProblem(Problem):
    """Any shape and any number of targets, of which a few are judged."""

    def __init__(self, X: Any, y: Array, ridge: Any = 0.0) -> None:
        super().__init__(X, y)
        self.ridge = ridge
        self._references: dict[bool, list[tuple[Array, Array, float]]] = {}

    def _judged(self, values: Array) -> Array:
        """A few columns, spread from the first to the last, as rows."""
        values = values.reshape(len(values), -1)
        count = values.shape[1]
        picks = np.linspace(0, count - 1, min(count, JUDGED_TARGETS), dtype=int)
        return np.asarray(values[:, picks].T, dtype=float)

    def _reference(self, intercept: bool) -> list[tuple[Array, Array, float]]:
        """The coefficients, the columns' spreads and the target's, for each judged target."""
        X, targets = self.features, self._judged(self.y)
        if intercept:
            X, targets = X - self.means, targets - targets.mean(axis=1, keepdims=True)
        ridges = self._judged(np.broadcast_to(self.ridge, self.y[:1].shape))[:, 0]
        spreads = np.sqrt((X * X).mean(axis=0))
        coefs = refined_coef(X, targets, ridges)
        return [(c, spreads, np.sqrt(np.mean(y**2))) for c, y in zip(coefs, targets, strict=True)]

    def digits(self, coef: Array, *, intercept: bool) -> float:
        if intercept not in self._references:
            self._references[intercept] = self._reference(intercept)
        pairs = zip(self._judged(coef), self._references[intercept], strict=True)
        return min(correct_digits(found, *reference) for found, reference in pairs)


class TableProblem(RidgeProblem):
    """A pandas table, and as X its terms in CSR."""

    table: Any

    def _reference(self, intercept: bool) -> list[tuple[Array, Array, float]]:
        from scipy.sparse import csr_array, hstack

        # Centring would make X dense.
        X = hstack([csr_array(np.ones((len(self.y), 1))), self.X], format="csr")
        [theta] = refined_coef(X, self.y[None], np.zeros(1))
        spreads = np.sqrt((self.X * self.X).mean(axis=0) - self.means**2)
        return [(theta[1:], spreads, self.y.std())]


def _targets(X: Any, k: int, rng: np.random.Generator) -> Array:
    m, n = X.shape
    Y = X @ rng.standard_normal((n, k)) + NOISE * rng.standard_normal((m, k))
    return np.asarray(Y if k > 1 else Y[:, 0], dtype=X.dtype)


def _zipf(levels: int, size: int, rng: np.random.Generator, power: float = 1.0) -> Array:
    weights = np.arange(1.0, levels + 1) ** -power
    return rng.choice(levels, size, p=weights / weights.sum()).astype(np.int32)


def planted(
    m: int,
    n: int,
    k: int = 1,
    *,
    cond: float = 1.0,
    ridge: float = 0.0,
    dtype: str = "float64",
    order: Any = "C",
    seed: int = 0,
) -> RidgeProblem:
    """Singular values in geometric steps between random rotations, from √max(m, n) down."""
    rng = np.random.default_rng(seed)
    rank = min(m, n)
    left, right = (np.linalg.qr(rng.standard_normal((size, rank)))[0] for size in (m, n))
    values = np.sqrt(max(m, n)) * np.geomspace(1, 1 / cond, rank)
    X = np.asarray((left * values) @ right.T, dtype, order)
    return RidgeProblem(X, _targets(X, k, rng), ridge)


def normal(m: int, n: int, k: int = 1, *, ridge: float = 1.0) -> RidgeProblem:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((m, n))
    return RidgeProblem(X, _targets(X, k, rng), ridge)


def stack(m: int, n: int, *, groups: int, ridge: float = 0.0) -> RidgeProblem:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((groups, m, n))
    return RidgeProblem(X, X @ rng.standard_normal(n) + rng.standard_normal((groups, m)), ridge)


def strength_each(m: int, n: int, k: int) -> RidgeProblem:
    problem = planted(m, n, k, cond=50)
    problem.ridge = np.geomspace(0.1, 1e3, k)
    return problem


def repeated_row(m: int, n: int) -> RidgeProblem:
    problem = normal(m, n)
    problem.X[-1] = problem.X[0]
    return problem


def timestamp(m: int, n: int) -> RidgeProblem:
    problem = normal(m, n)
    problem.X[:, 0] = 1.7e9 + 3600 * np.arange(m)
    return problem


def series(m: int, degree: int, k: int) -> RidgeProblem:
    X = np.linspace(0, 1, m)[:, None] ** np.arange(1, degree + 1)
    return RidgeProblem(X, _targets(X, k, np.random.default_rng(0)))


def word_counts(
    m: int, n: int, *, words: int = 100, ridge: float = 1.0, seed: int = 0
) -> RidgeProblem:
    """Documents of about `words` words each, drawn by Zipf's law."""
    from scipy.sparse import csr_array

    rng = np.random.default_rng(seed)
    size = m * words
    places = rng.integers(m, size=size, dtype=np.int32), _zipf(n, size, rng)
    X = csr_array((np.ones(size), places), shape=(m, n))
    X.sum_duplicates()
    return RidgeProblem(X, _targets(X, 1, rng), ridge)


def table(m: int, levels: int, *, smaller: tuple[int, ...] = (), numbers: int = 4) -> TableProblem:
    """Numbers, then categories whose levels all occur, some far more often than others."""
    import pandas as pd
    from scipy.sparse import csr_array, eye_array, hstack

    rng = np.random.default_rng(0)
    values = rng.standard_normal((m, numbers))
    frame, terms = pd.DataFrame(values).add_prefix("x"), [csr_array(values)]
    for i, count in enumerate((levels, *smaller)):
        codes = rng.permutation(np.r_[np.arange(count), _zipf(count, m - count, rng, 0.5)])
        frame[f"c{i}"] = pd.Categorical.from_codes(codes, [f"L{j:05}" for j in range(count)])
        terms.append(eye_array(count, format="csr")[codes][:, 1:])
    X = hstack(terms, format="csr")
    problem = TableProblem(X, _targets(X, 1, rng))
    problem.table = frame
    return problem
