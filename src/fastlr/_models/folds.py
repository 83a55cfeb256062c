"""K-fold search: one set of moments for each fold, merged for the fits and scored without rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from itertools import chain, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from fastlr._data.rows import count_dropped, present_rows
from fastlr._fastlr import (
    Design,
    Moments,
    Solution,
    fit_path,
    plan,
    score,
    score_moments,
    solve_path,
    sum_moments,
)
from fastlr._types import Floats, Route

# The moments of this many folds are held, or of as many as fit in these cells. More are read again.
_FEW_FOLDS, _HELD_CELLS = 10, 1 << 22

Rows: TypeAlias = "slice | np.ndarray"


class Scores(NamedTuple):
    """Roots of mean squares, which stay within float64 whatever the units."""

    errors: Floats
    """By strength, fold and target."""
    deviations: Floats
    """Of each target about its mean, by fold and target."""
    root_weights: Floats
    """Of each fold's total weight."""

    def pooled(self) -> Floats:
        """The errors over all the folds."""
        shares = self.root_weights / np.hypot.reduce(self.root_weights)
        errors: Floats = np.hypot.reduce(self.errors * shares[:, None], axis=1)
        return errors


def search(design: Design, ridges: Floats, count: int | None) -> tuple[list[Solution], Scores]:
    """The fit to all rows at each strength, and the scores of `count` or of labelled folds."""
    folds = _cut(design, count)
    if plan(design, 0.0, False) is Route.ROWS:
        return fit_path(design, ridges), _by_refitting(design, ridges, folds)
    whole, scores = _from_moments(design, ridges, folds)
    return solve_path(whole, ridges, whole.dropped if count else count_dropped(design)), scores


def _cut(design: Design, count: int | None) -> list[Rows]:
    """The rows of each fold that has one present."""
    if count:
        return [slice(first, end) for first, end in pairwise(_edges(design, count))]
    design.check()
    present = np.concatenate(list(_present_indices(design)))
    labels = design.labels["cv"].codes[present]
    order = np.argsort(labels, kind="stable")
    folds = np.split(present[order], np.flatnonzero(np.diff(labels[order])) + 1)
    if len(folds) < 2:
        raise ValueError("cv puts all the rows in one fold, which leaves none to fit.")
    return [slice(r[0], r[-1] + 1) if r[-1] - r[0] < len(r) else r for r in folds]


def _edges(design: Design, count: int) -> list[int]:
    """The first row of each fold, and then the end."""
    rows = design.rows
    if design.weighted or design.drop_missing:
        design.check()
        rows = sum(len(present) for present in _present_indices(design))
    if count > rows:
        raise ValueError(f"cv={count} needs a row for each fold, but there are {rows}.")
    folds = np.arange(1, count)
    starts = folds * (rows // count) + np.minimum(folds, rows % count)
    if rows == design.rows:
        return [0, *starts.tolist(), rows]
    edges = [0]
    for present in _present_indices(design):
        edges += present[starts[(starts >= 0) & (starts < len(present))]].tolist()
        starts -= len(present)
    return [*edges, design.rows]


def _present_indices(design: Design) -> Iterator[np.ndarray]:
    return (span.start + np.flatnonzero(present) for span, present in present_rows(design))


def _mask(design: Design, rows: Rows) -> np.ndarray:
    mask = np.zeros(design.rows, bool)
    mask[rows] = True
    return mask


def _part(design: Design, rows: Rows) -> Design:
    if isinstance(rows, slice):
        return design.select(rows.start, rows.stop - rows.start)
    # Compressed entries are quick to read only in the order of their rows.
    return design.only(_mask(design, rows)) if design.sparse else design.take(rows)


def _from_moments(design: Design, ridges: Floats, folds: list[Rows]) -> tuple[Moments, Scores]:
    cells = 2 * (design.terms + 2) * (design.terms + design.targets + 1)

    @lru_cache(maxsize=max(_FEW_FOLDS, _HELD_CELLS // cells))
    def moments_of(fold: int) -> Moments:
        try:
            return sum_moments(_part(design, folds[fold]))
        except ValueError:
            design.check()  # places and counts the bad cells among all the rows
            raise

    whole = reduce(Moments.merge, map(moments_of, range(len(folds))))
    scores = _empty_scores(design, ridges, folds)
    for fold, rest in enumerate(_complements(moments_of, range(len(folds)))):
        own, path = moments_of(fold), solve_path(rest, ridges)
        scores.errors[:, fold] = [score_moments(solution, own) for solution in path]
        scores.deviations[fold], scores.root_weights[fold] = own.spreads()
    return whole, scores


def _empty_scores(design: Design, ridges: Floats, folds: list[Rows]) -> Scores:
    shape = len(ridges), len(folds), design.targets
    return Scores(np.empty(shape), np.empty(shape[1:]), np.empty(len(folds)))


def _complements(
    moments_of: Callable[[int], Moments], folds: range, *outside: Moments
) -> Iterator[Moments]:
    """For each fold, the moments of all the others. Subtracting it from the whole would cancel."""
    if len(folds) == 1:
        yield from outside
        return
    left, right = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    for own, other in (left, right), (right, left):
        rest = reduce(Moments.merge, chain(outside, map(moments_of, other)))
        yield from _complements(moments_of, own, rest)


def _by_refitting(design: Design, ridges: Floats, folds: list[Rows]) -> Scores:
    scores = _empty_scores(design, ridges, folds)
    for fold, rows in enumerate(folds):
        own = _part(design, rows)
        for step, solution in enumerate(fit_path(design.only(~_mask(design, rows)), ridges)):
            scores.errors[step, fold], scores.deviations[fold], _ = score(solution, own, True)
        scores.root_weights[fold] = np.hypot.reduce(own.root_weights())
    return scores
