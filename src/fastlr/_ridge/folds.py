"""K-fold search: one set of moments for each fold, merged for the fits and scored without rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache, partial, reduce
from itertools import chain, pairwise
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from fastlr import _fastlr
from fastlr._algebra.rows import present_rows, root_weights
from fastlr._fastlr import Design
from fastlr._inputs.arrays import is_tabular
from fastlr._inputs.frames import Table
from fastlr._inputs.labels import encode_labels, take_labels
from fastlr._ridge.trial import (
    Trial,
    is_wide,
    only,
    target_exponents,
    theta_path,
    weighted_residuals,
)
from fastlr._types import Floats, Moments

# The moments of this many folds are held, or of as many as fit in these cells. More are read again.
_FEW_FOLDS, _HELD_CELLS = 10, 1 << 22

Rows: TypeAlias = "slice | np.ndarray"


def take_folds(cv: Any, X: Any, *others: Any) -> tuple[Any, int | Table]:
    """X without any column that `cv` names, and the count of folds or their labels."""
    if isinstance(cv, Integral) and not isinstance(cv, bool):
        if int(cv) < 2:
            raise ValueError(f"cv must be at least 2, not {cv}.")
        return X, int(cv)
    if not hasattr(cv, "__len__") or (isinstance(cv, str) and not is_tabular(X)):
        error = ValueError if isinstance(cv, str) else TypeError
        raise error(f'cv must be a count of folds, "loo" or a label for each row, not {cv!r}.')
    return take_labels(X, cv, "cv", *others)


def cut(design: Design, cv: int | Table) -> list[Rows]:
    """The rows of each fold that has one present."""
    if isinstance(cv, int):
        return [slice(first, end) for first, end in pairwise(_edges(design, cv))]
    labels = encode_labels(cv, design)[1]
    design.check()
    present = np.concatenate(list(_present_indices(design)))
    labels = labels[present]
    order = np.argsort(labels, kind="stable")
    folds = np.split(present[order], np.flatnonzero(np.diff(labels[order])) + 1)
    if len(folds) < 2:
        raise ValueError("cv puts all the rows in one fold, which leaves none to fit.")
    return [slice(r[0], r[-1] + 1) if r[-1] - r[0] < len(r) else r for r in folds]


def search(design: Design, ridges: Floats, folds: list[Rows]) -> Trial:
    return (_by_refitting if is_wide(design) else _from_moments)(design, ridges, folds)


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


def _gather(design: Design, rows: Rows) -> Moments:
    try:
        if isinstance(rows, slice):
            return design.select(rows.start, rows.stop - rows.start).gather()
        if design.sparse:  # whose rows cannot be picked out
            return only(design, _mask(design, rows)).gather()
        return design.select(0, len(rows), rows).gather()
    except ValueError:
        design.check()  # places and counts the bad cells among all the rows
        raise


def _from_moments(design: Design, ridges: Floats, folds: list[Rows]) -> Trial:
    width = design.terms + design.model.targets + 1

    @lru_cache(maxsize=max(_FEW_FOLDS, _HELD_CELLS // (2 * width**2)))
    def moments_of(fold: int) -> Moments:
        return _gather(design, folds[fold])

    whole = reduce(_fastlr.merge, map(moments_of, range(len(folds))))
    if design.drop_missing and whole.rows + whole.dropped < design.rows:
        whole = whole._replace(dropped=design.summarize(whole.basis).dropped)
    exponents, root_scale = target_exponents(whole.basis, design.model), whole.basis.root_scale
    errors = np.empty((len(ridges), len(folds), design.model.targets))
    variances, weights = np.empty(errors.shape[1:]), np.empty(len(folds))
    for fold, rest in enumerate(_complements(moments_of, range(len(folds)))):
        own, others = _in_unit(moments_of(fold), exponents), _in_unit(rest, exponents)
        errors[:, fold] = [_fastlr.solve(others, ridge).errors(own) for ridge in ridges]
        variances[fold] = _variances(own)
        weights[fold] = own.gram[0, -1, -1] * (root_scale / own.basis.root_scale) ** 2
    solve, pooled = partial(_fastlr.solve, whole), np.average(errors, axis=1, weights=weights)
    weights = weights / root_scale / root_scale
    return Trial(solve, theta_path(solve, ridges), exponents, pooled, errors, variances, weights)


def _complements(
    moments_of: Callable[[int], Moments], folds: range, *outside: Moments
) -> Iterator[Moments]:
    """For each fold, the moments of all the others. Subtracting it from the whole would cancel."""
    if len(folds) == 1:
        yield from outside
        return
    left, right = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    for own, other in (left, right), (right, left):
        rest = reduce(_fastlr.merge, chain(outside, map(moments_of, other)))
        yield from _complements(moments_of, own, rest)


def _in_unit(moments: Moments, exponents: np.ndarray) -> Moments:
    scale = moments.basis.scale.copy()
    targets = slice(moments.model.features, None)
    scale[targets] = np.ldexp(scale[targets], exponents)
    return moments._replace(basis=moments.basis._replace(scale=scale))


def _variances(moments: Moments) -> list[float]:
    """Those of the targets. Without an intercept their sums are uncentred, and may cancel."""

    def mean(row: int, column: int) -> Fraction:
        high, low = map(Fraction, moments.gram[:, row, column])
        return (high + low) / sum(map(Fraction, moments.gram[:, -1, -1]))

    scales = moments.basis.scale[moments.model.features :]
    return [
        max(float((mean(column, column) - mean(-1, column) ** 2) / Fraction(scale) ** 2), 0.0)
        for column, scale in enumerate(scales, moments.model.terms)
    ]


def _by_refitting(design: Design, ridges: Floats, folds: list[Rows]) -> Trial:
    model, basis = design.model, design.survey()
    exponents, weights = target_exponents(basis, model), root_weights(design) ** 2
    totals = np.array([weights[rows].sum() for rows in folds])
    errors = np.empty((len(ridges), len(folds), model.targets))
    variances = np.empty(errors.shape[1:])
    for fold, rows in enumerate(folds):
        others = only(design, ~_mask(design, rows))
        for step, ridge in enumerate(ridges):
            residuals = weighted_residuals(design, others.fit(ridge), exponents)[rows]
            errors[step, fold] = (residuals**2).sum(axis=0) / totals[fold]
        summary = only(design, _mask(design, rows)).summarize(basis)
        spreads = (summary.mean_square - summary.mean**2) * (summary.low < summary.high)
        variances[fold] = spreads[model.terms : -1].clip(0)
    thetas, pooled = theta_path(design.fit, ridges), np.average(errors, axis=1, weights=totals)
    return Trial(design.fit, thetas, exponents, pooled, errors, variances, totals)
