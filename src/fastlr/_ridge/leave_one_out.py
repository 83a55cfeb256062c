"""Exact leave-one-out: a row's residual without it is its residual over one less its leverage.

One decomposition of the centred features, with left singular vectors u and singular values σ,
serves every strength λ: a ridge takes the share λ / (σ² + λ) out of the fit along each u.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from fastlr._fastlr import Design, Solution
from fastlr._ridge.spectrum import row_spectrum, term_spectrum
from fastlr._ridge.trial import Trial, fit_path, is_wide, only, target_exponent, weighted_residuals
from fastlr._rows import chunks, residual_vectors, root_weights
from fastlr._types import Basis, Floats
from fastlr._whitening import LEAST_SLACK, small_slacks, whitening_error, whitening_vectors

# Some rows that are present, the roots of their weights, and their weighted residuals by row,
# strength and target. NaN stands where only a refit can tell.
Piece: TypeAlias = "tuple[np.ndarray, Floats, Floats]"


def search(design: Design, ridges: Floats, keep_residuals: bool) -> Trial:
    if is_wide(design):
        unpenalized, path = None, fit_path(design, ridges)
    else:
        unpenalized, *path = fit_path(design, np.append(0, ridges))
    model, basis = design.model, path[0].basis
    if path[0].rows < 2:
        raise ValueError("Leave-one-out needs at least 2 rows, but there is 1.")
    exponent = target_exponent(basis, model.features)
    pieces: Iterable[Piece]
    if unpenalized is None:
        pieces = [_from_rows(design, ridges, basis, exponent)]
    else:
        pieces = _from_terms(design, ridges, unpenalized, path, exponent)

    kept = np.full((len(ridges), design.rows, model.targets), np.nan) if keep_residuals else None
    squares, weight = np.zeros((len(ridges), model.targets)), 0.0
    for rows, roots, residuals in pieces:
        unknown = np.isnan(residuals[..., 0])
        for at in np.flatnonzero(unknown.any(axis=1)) if unknown.any() else ():
            residuals[at, unknown[at]] = _refit(design, rows[at], ridges[unknown[at]], exponent)
        if kept is not None:
            kept[:, rows] = residuals.swapaxes(0, 1) / roots[:, None]
        residuals *= basis.root_scale
        squares += np.einsum("isk,isk->sk", residuals, residuals)
        weight += np.square(roots * basis.root_scale).sum()
    return Trial(path, exponent, squares / weight, residuals=kept)


def _units(design: Design, basis: Basis, exponent: int) -> Floats:
    """What divides the targets of Z to give them the user's weights and the trial's unit."""
    return np.ldexp(basis.scale[design.model.features :], exponent) * basis.root_scale


def _target_vectors(design: Design) -> Floats:
    return np.eye(design.model.targets, design.terms + design.model.targets + 1, design.terms)


def _from_terms(
    design: Design, ridges: Floats, unpenalized: Solution, path: list[Solution], exponent: int
) -> Iterator[Piece]:
    model, basis, skip = design.model, unpenalized.basis, int(design.model.intercept)
    directions, values = term_spectrum(unpenalized)
    shares = np.ones((len(directions), len(ridges)))
    shares[skip:] = (values[:, None] / np.hypot(values[:, None], np.sqrt(ridges))) ** 2
    units = _units(design, basis, exponent)
    vectors = np.vstack([directions, *(residual_vectors(each) / units[:, None] for each in path)])
    doubtful = []
    for span, part in chunks(design, len(vectors)):
        left, residuals = np.hsplit(part.multiply(basis, vectors), [len(directions)])
        slack = 1 - left**2 @ shares
        slack[slack < LEAST_SLACK] = np.nan
        residuals = residuals.reshape(*slack.shape, model.targets) / slack[..., None]
        roots = root_weights(part)
        piece = np.arange(span.start, span.stop), roots, residuals, left
        unsure = np.isnan(slack[:, ridges.argmin()])
        if unsure.any():
            doubtful.append([array[unsure] for array in piece])
        sure = (roots > 0) & ~unsure
        yield piece[0][sure], roots[sure], residuals[sure]
    if not doubtful:
        return

    rows, roots, residuals, left = map(np.concatenate, zip(*doubtful, strict=True))
    whitening = whitening_vectors(unpenalized)
    whitened = np.vstack([design.select(row, 1).multiply(basis, whitening) for row in rows])
    alone = small_slacks(design, unpenalized, rows, whitened, whitening[:0])[0] == 0
    products = design.multiply_twice(basis, _target_vectors(design))[0]
    projections = directions[skip:] @ products.T / units
    if alone.any():
        least = 1e6 * whitening_error(unpenalized)
        found = _interpolated(left[alone, skip:], values, projections, ridges, least)
        residuals[alone] = np.where(np.isnan(residuals[alone]), found, residuals[alone])
    yield rows, roots, residuals


def _from_rows(design: Design, ridges: Floats, basis: Basis, exponent: int) -> Piece:
    left, values, least = row_spectrum(design)
    targets = design.multiply(basis, _target_vectors(design)) / _units(design, basis, exponent)
    roots = root_weights(design)
    rows = np.flatnonzero(roots)
    trusted = np.hypot(values.min(), np.sqrt(ridges)) > least
    residuals = np.full((len(rows), len(ridges), design.model.targets), np.nan)
    residuals[:, trusted] = _interpolated(left[rows], values, left.T @ targets, ridges[trusted], 0)
    return rows, roots[rows], residuals


def _interpolated(
    left: Floats, values: Floats, projections: Floats, ridges: Floats, least_slack: float
) -> Floats:
    """The residuals of rows that the fit would pass through, if it were not for the ridge.

    Residual and slack are then sums of the ridge's shares. Only their ratio matters, so the
    shares are taken relative to the largest, which also gives the limit at a ridge of zero.
    """
    residuals = np.empty((len(left), len(ridges), projections.shape[1]))
    for step, ridge in enumerate(ridges):
        lengths = np.hypot(values, np.sqrt(ridge))
        shares = (lengths.min(initial=np.inf) / lengths) ** 2
        slack = left**2 @ shares
        slack[slack <= least_slack] = np.nan
        residuals[:, step] = left * shares @ projections / slack[:, None]
    return residuals


def _refit(design: Design, row: int, ridges: Floats, exponent: int) -> Floats:
    path = fit_path(only(design, np.arange(design.rows) != row), ridges)
    return np.vstack([weighted_residuals(design.select(row, 1), each, exponent) for each in path])
