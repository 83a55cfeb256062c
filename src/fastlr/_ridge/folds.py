"""K-fold search: one set of moments for each fold, merged for the fits and scored without rows."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from fastlr import _fastlr
from fastlr._errors import NoRowsError
from fastlr._fastlr import Design
from fastlr._inputs.arrays import is_tabular
from fastlr._inputs.frames import Table
from fastlr._inputs.labels import encode_labels, take_labels
from fastlr._ridge.trial import Trial, fit_path, is_wide, only, target_exponent, weighted_residuals
from fastlr._rows import chunks, root_weights
from fastlr._types import Floats, Moments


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


def search(design: Design, ridges: Floats, cv: int | Table) -> Trial:
    if isinstance(cv, int):
        edges = _edges(design, cv)
        if not is_wide(design):
            parts = (design.select(first, end - first) for first, end in pairwise(edges))
            return _from_moments(design, ridges, parts)
        labels = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    else:
        labels = encode_labels(cv, design)[1]
    if is_wide(design):
        return _by_refitting(design, ridges, labels)
    return _from_moments(design, ridges, _labelled_parts(design, labels))


def _edges(design: Design, count: int) -> list[int]:
    """The first row of each fold, and then the end."""
    rows = design.rows
    if design.weighted or design.drop_missing:
        design.check()
        rows = sum(len(present) for present in _present_rows(design))
    if count > rows:
        raise ValueError(f"cv={count} needs a row for each fold, but there are {rows}.")
    folds = np.arange(1, count)
    starts = folds * (rows // count) + np.minimum(folds, rows % count)
    if rows == design.rows:
        return [0, *starts.tolist(), rows]
    edges = [0]
    for present in _present_rows(design):
        edges += present[starts[(starts >= 0) & (starts < len(present))]].tolist()
        starts -= len(present)
    return [*edges, design.rows]


def _present_rows(design: Design) -> Iterator[np.ndarray]:
    for rows, part in chunks(design, 1):
        yield rows.start + np.flatnonzero(root_weights(part))


def _labelled_parts(design: Design, labels: np.ndarray) -> Iterator[Design]:
    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    for label, (end, count) in enumerate(zip(counts.cumsum(), counts, strict=True)):
        first, last = order[end - count], order[end - 1]
        if last - first < count:
            yield design.select(first, count)
        elif design.sparse:
            yield only(design, labels == label)
        else:
            yield design.select(end - count, count, order)


def _check_count(folds: int) -> None:
    if folds < 2:
        raise ValueError("cv puts all the rows in one fold, which leaves none to fit.")


def _from_moments(design: Design, ridges: Floats, parts: Iterator[Design]) -> Trial:
    folds = []
    for part in parts:
        try:
            folds.append(part.gather())
        except ValueError as error:
            design.check()  # places and counts the bad cells among all the rows
            if not isinstance(error, NoRowsError):
                raise
    _check_count(len(folds))
    whole = reduce(_fastlr.merge, folds)
    if design.drop_missing and whole.rows + whole.dropped < design.rows:
        whole = whole._replace(dropped=design.summarize(whole.basis).dropped)
    exponent = target_exponent(whole.basis, design.model.features)
    folds = [_in_unit(fold, exponent) for fold in folds]
    errors = [
        [_fastlr.solve(others, ridge).errors(fold) for ridge in ridges]
        for fold, others in zip(folds, _complements(folds), strict=True)
    ]
    root_scale = whole.basis.root_scale
    weights = np.array([f.gram[0, -1, -1] * (root_scale / f.basis.root_scale) ** 2 for f in folds])
    fold_errors = np.swapaxes(errors, 0, 1)
    return Trial(
        [_fastlr.solve(whole, ridge) for ridge in ridges],
        exponent,
        np.average(fold_errors, axis=1, weights=weights),
        fold_errors,
        np.array([_variances(fold) for fold in folds]),
        weights / root_scale / root_scale,
    )


def _complements(folds: list[Moments], outside: Moments | None = None) -> Iterator[Moments]:
    """For each fold, the moments of all the others. Subtracting it from the whole would cancel."""
    if len(folds) == 1 and outside is not None:
        yield outside
        return
    left, right = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    for own, other in (left, right), (right, left):
        yield from _complements(own, reduce(_fastlr.merge, [outside, *other] if outside else other))


def _in_unit(moments: Moments, exponent: int) -> Moments:
    scale = moments.basis.scale.copy()
    targets = slice(moments.model.features, None)
    scale[targets] = np.ldexp(scale[targets], exponent)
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


def _by_refitting(design: Design, ridges: Floats, labels: np.ndarray) -> Trial:
    model, basis = design.model, design.survey()
    exponent = target_exponent(basis, model.features)
    weights = root_weights(design) ** 2
    folds = [labels == label for label in np.unique(labels[weights > 0])]
    _check_count(len(folds))
    totals = np.array([weights[fold].sum() for fold in folds])
    errors = np.empty((len(ridges), len(folds), model.targets))
    variances = np.empty(errors.shape[1:])
    targets, units = slice(model.terms, -1), np.ldexp(basis.scale[model.features :], exponent)
    for index, fold in enumerate(folds):
        for step, solution in enumerate(fit_path(only(design, ~fold), ridges)):
            residuals = weighted_residuals(design, solution, exponent)[fold]
            errors[step, index] = (residuals**2).sum(axis=0) / totals[index]
        summary = only(design, fold).summarize(basis)
        spread = (summary.mean_square - summary.mean**2) * (summary.low < summary.high)
        variances[index] = spread[targets].clip(0) / units / units
    pooled = np.average(errors, axis=1, weights=totals)
    return Trial(fit_path(design, ridges), exponent, pooled, errors, variances, totals)
