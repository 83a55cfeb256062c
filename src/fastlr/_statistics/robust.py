"""Sandwich covariances. Over the whitened columns the bread is the identity, which leaves the gram
of the scores: each whitened row times its residual, or the sums of those over a cluster.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlr._algebra.floats import EPSILON
from fastlr._algebra.rows import chunks, residual_vectors, root_weights, target_turns
from fastlr._algebra.whitening import (
    LEAST_SLACK,
    coordinates,
    small_slacks,
    whitening_vectors,
)
from fastlr._fastlr import Design, Solution
from fastlr._kernels import gram
from fastlr._types import ROBUST_KINDS, Floats, Robust

if TYPE_CHECKING:
    from fastlr._inputs.frames import Table

_KINDS = ("classic", *ROBUST_KINDS)
_SLACK_POWERS = {"HC2": 0.5, "HC3": 1.0}  # by which the slack divides a residual
_CLUSTER_CELLS = 1 << 20  # sums held at once


def take_clusters(
    cov: str, clusters: Any, ridge: float, X: Any, *others: Any
) -> tuple[Any, Table | None]:
    """Check `cov`. Returns X without any columns that `clusters` names, and the clusters."""
    if not isinstance(cov, str) or cov not in _KINDS:
        raise ValueError(f"cov must be one of {', '.join(map(repr, _KINDS))}, not {cov!r}.")
    if cov == "cluster" and clusters is None:
        raise ValueError('cov="cluster" needs clusters, a label for each row.')
    if cov != "cluster" and clusters is not None:
        raise ValueError(f'clusters needs cov="cluster", not {cov!r}.')
    if ridge:
        raise ValueError(f"cov={cov!r} does not apply with a ridge, which biases the estimates.")
    if clusters is None:
        return X, None
    from fastlr._inputs.labels import take_labels

    return take_labels(X, clusters, "clusters", *others)


def estimate(design: Design, solution: Solution, kind: str, clusters: Table | None) -> Robust:
    """The covariance of this `kind` for the solution of `design`."""
    codes, count = (None, 0) if clusters is None else _number_clusters(design, clusters)
    rank, rows, targets = solution.factor.shape[1], solution.rows, solution.model.targets
    roots = np.zeros((targets, rank, rank))
    if not 0 < rank < rows:
        return Robust(kind, count, roots, np.zeros((0, rank)))
    for span, part in target_turns(design):
        scores = _Scores(part, _of_targets(solution, span), _SLACK_POWERS.get(kind, 0))
        blocks = scores.of_rows if codes is None else partial(scores.of_clusters, codes, count)
        roots[span] = _gram_roots(blocks, part.model.targets, rank)
    if kind == "HC1":
        roots *= np.sqrt(rows / (rows - rank))
    elif kind == "cluster":
        roots *= np.sqrt(count / (count - 1) * (rows - 1) / (rows - rank))
    return Robust(kind, count, roots, scores.blind)


def _of_targets(solution: Solution, targets: slice) -> Solution:
    parts, model = solution.parts(), solution.model
    for name in "relations", "theta", "residual_norm", "total_norm":
        parts[name] = parts[name][targets]
    variables = np.r_[: model.features, model.features + np.r_[targets]]
    parts["basis"] = solution.basis.take(variables)
    return Solution(**parts | {"model": model._replace(targets=len(parts["theta"]))})


def _number_clusters(design: Design, clusters: Table) -> tuple[np.ndarray, int]:
    """Each row's cluster, counting only those with a row present. Other rows get -1."""
    from fastlr._inputs.labels import encode_labels

    keys, codes = encode_labels(clusters, design)
    present = root_weights(design) > 0
    used = np.bincount(codes[present], minlength=len(keys)) > 0
    if used.sum() < 2:
        raise ValueError("Clustered errors need at least 2 clusters, but all the rows are in one.")
    return np.where(present, (used.cumsum() - 1)[codes], -1), int(used.sum())


class _Scores:
    """Blocks of scores, each with the index of its target."""

    def __init__(self, design: Design, solution: Solution, power: float) -> None:
        self._design, self._solution, self._power = design, solution, power
        self._whitening, self._residuals = whitening_vectors(solution), residual_vectors(solution)
        self._vectors = np.vstack([self._whitening, self._residuals])
        self.blind = np.zeros((0, len(self._whitening)))

        # Where the terms all but cancel the target, the rounding of the coefficients would pass
        # for residuals. The part of it that the whitened columns explain is taken off again.
        gross = abs(solution.relations) @ np.linalg.norm(coordinates(solution), axis=0)
        self._rounding = None
        if (solution.residual_norm < 1e-7 * gross).any():
            products = design.multiply_twice(solution.basis, self._residuals, True)[0]
            self._rounding = self._whitening @ products.T

    def _whiten(self, part: Design) -> tuple[Floats, Floats]:
        """The whitened rows and the residuals."""
        basis, rank = self._solution.basis, len(self._whitening)
        products = part.multiply(basis, self._vectors)
        whitened, residuals = products[:, :rank], products[:, rank:]
        if self._rounding is not None:
            residuals = part.multiply(basis, self._residuals, True) - whitened @ self._rounding
        return whitened, residuals

    def of_rows(self) -> Iterator[tuple[int, Floats]]:
        held = []
        for span, part in chunks(self._design, len(self._vectors)):
            whitened, residuals = self._whiten(part)
            if self._power:
                slack = 1 - np.einsum("ij,ij->i", whitened, whitened)
                small = np.flatnonzero(slack < LEAST_SLACK)
                held += [(span.start + row, whitened[row].copy()) for row in small]
                slack[small] = np.inf
                residuals /= slack[:, None] ** self._power
            yield from _products(whitened, residuals)
        if held:
            rows, whitened = map(np.array, zip(*held, strict=True))
            slack, residuals = small_slacks(
                self._design, self._solution, rows, whitened, self._residuals
            )
            self.blind = whitened[slack == 0]
            residuals /= np.where(slack, slack, np.inf)[:, None] ** self._power
            yield from _products(whitened, residuals)

    def of_clusters(self, codes: np.ndarray, count: int) -> Iterator[tuple[int, Floats]]:
        rank, targets = len(self._whitening), len(self._residuals)
        turn = max(_CLUSTER_CELLS // (rank * targets), rank)
        for size, design, own in _turns(self._design, codes, count, turn):
            sums = np.zeros((targets, size + 1, rank))  # the last row takes what is not wanted
            for span, part in chunks(design, len(self._vectors)):
                if own[span].max() >= 0:
                    cells = (own[span, None] * rank + np.arange(rank)).ravel()
                    for target, scores in _products(*self._whiten(part)):
                        np.add.at(sums[target].ravel(), cells, scores.ravel())
            yield from enumerate(sums[:, :-1])


def _products(whitened: Floats, residuals: Floats) -> Iterator[tuple[int, Floats]]:
    return enumerate(whitened * column[:, None] for column in residuals.T)


def _turns(
    design: Design, codes: np.ndarray, count: int, turn: int
) -> Iterator[tuple[int, Design, np.ndarray]]:
    """Up to `turn` clusters at a time: their count, rows that include theirs, and local codes."""
    if count <= turn:
        yield count, design, codes
        return
    order = np.argsort(codes, kind="stable")
    ends = np.searchsorted(codes, np.arange(0, count + turn, turn), sorter=order)
    for index, first in enumerate(range(0, count, turn)):
        size, rows = min(turn, count - first), np.sort(order[ends[index] : ends[index + 1]])
        if design.sparse:  # whose rows cannot be picked out
            own = np.full(rows[-1] + 1 - rows[0], -1)
            own[rows - rows[0]] = codes[rows] - first
            yield size, design.select(rows[0], len(own)), own
        else:
            yield size, design.select(0, len(rows), rows), codes[rows] - first


def _gram_roots(
    blocks: Callable[[], Iterable[tuple[int, Floats]]], targets: int, rank: int
) -> Floats:
    """For each target, R with R'R the gram of its blocks.

    A gram rounds away the directions in which the scores are small. If there are any, a second
    pass sums the scores again with those directions magnified.
    """

    def decompose(blocks: Iterable[tuple[int, Floats]]) -> tuple[Floats, Floats]:
        grams = np.zeros((targets, rank, rank))
        for target, scores in blocks:
            grams[target] += gram(scores)
        squares, vectors = np.linalg.eigh(grams)
        return np.sqrt(squares.clip(0)), vectors

    values, vectors = decompose(blocks())
    largest = values[:, -1:]
    if (values >= 1e-4 * largest).all():
        return values[..., None] * vectors.swapaxes(1, 2)
    values = np.where(largest, values.clip(np.sqrt(EPSILON) * largest), 1)
    magnify = vectors / values[:, None]
    rest, turned = decompose((target, scores @ magnify[target]) for target, scores in blocks())
    return rest[..., None] * ((vectors * values[:, None]) @ turned).swapaxes(1, 2)
