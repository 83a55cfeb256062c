"""Exact leave-one-out: a row's residual without it is its residual over one less its leverage.

One decomposition of the centred features, with left singular vectors u and singular values σ,
serves every strength λ: a ridge takes the share λ / (σ² + λ) out of the fit along each u.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from fastlr._algebra.rows import chunks, residual_vectors, root_weights, target_vectors
from fastlr._algebra.whitening import LEAST_SLACK, small_slacks, whitening_error, whitening_vectors
from fastlr._fastlr import Design, Solution
from fastlr._ridge.decomposition import term_spectrum
from fastlr._ridge.trial import (
    Trial,
    is_wide,
    only,
    solver,
    target_exponents,
    weighted_residuals,
)
from fastlr._ridge.wide import RowSpectrum
from fastlr._types import Basis, Floats

# Some rows that are present, the roots of their weights, and their weighted residuals by row,
# strength and target. NaN stands where only a refit can tell.
Piece: TypeAlias = "tuple[np.ndarray, Floats, Floats]"


def search(design: Design, ridges: Floats, keep_residuals: bool) -> Trial:
    solve = solver(design)
    unpenalized = None if is_wide(design) else solve(0.0)
    model, basis = design.model, unpenalized.basis if unpenalized else design.survey()
    if (unpenalized.rows if unpenalized else np.count_nonzero(root_weights(design))) < 2:
        raise ValueError("Leave-one-out needs at least 2 rows, but there is 1.")
    exponents = target_exponents(basis, model)
    pieces: Iterable[Piece]
    if unpenalized:
        path = [(each.theta.T.copy(), residual_vectors(each)) for each in map(solve, ridges)]
        thetas, vectors = map(np.array, zip(*path, strict=True))
        pieces = _from_terms(design, ridges, unpenalized, vectors, exponents)
    else:
        spectrum = RowSpectrum(design, basis)
        thetas = spectrum.theta_path(ridges)
        for step in np.flatnonzero(np.isnan(thetas[:, 0, 0])):
            thetas[step] = solve(ridges[step]).theta.T
        pieces = [_from_rows(design, spectrum, ridges, basis, exponents)]

    kept = np.full((len(ridges), design.rows, model.targets), np.nan) if keep_residuals else None
    squares, weight = np.zeros((len(ridges), model.targets)), 0.0
    for rows, roots, residuals in pieces:
        unknown = np.isnan(residuals[..., 0])
        for at in np.flatnonzero(unknown.any(axis=1)) if unknown.any() else ():
            residuals[at, unknown[at]] = _refit(design, rows[at], ridges[unknown[at]], exponents)
        if kept is not None:
            kept[:, rows] = residuals.swapaxes(0, 1) / roots[:, None]
        residuals *= basis.root_scale
        squares += np.einsum("isk,isk->sk", residuals, residuals)
        weight += np.square(roots * basis.root_scale).sum()
    return Trial(solve, thetas, exponents, squares / weight, residuals=kept)


def _units(design: Design, basis: Basis, exponents: np.ndarray) -> Floats:
    """What divides the targets of Z to give them the user's weights and the trial's unit."""
    units: Floats = np.ldexp(basis.scale[design.model.features :], exponents) * basis.root_scale
    return units


def _from_terms(
    design: Design, ridges: Floats, unpenalized: Solution, path: Floats, exponents: np.ndarray
) -> Iterator[Piece]:
    """`path` holds the residual vectors at each strength."""
    model, basis, skip = design.model, unpenalized.basis, int(design.model.intercept)
    directions, values = term_spectrum(unpenalized)
    shares = np.ones((len(directions), len(ridges)))
    shares[skip:] = (values[:, None] / np.hypot(values[:, None], np.sqrt(ridges))) ** 2
    units = _units(design, basis, exponents)
    vectors = np.vstack([directions, *(path / units[:, None])])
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
    products = design.multiply_twice(basis, target_vectors(design))[0]
    projections = directions[skip:] @ products.T / units
    if alone.any():
        least = 1e6 * whitening_error(unpenalized)
        found = _interpolated(left[alone, skip:], values, projections, ridges, least)
        residuals[alone] = np.where(np.isnan(residuals[alone]), found, residuals[alone])
    yield rows, roots, residuals


def _from_rows(
    design: Design, spectrum: RowSpectrum, ridges: Floats, basis: Basis, exponents: np.ndarray
) -> Piece:
    left, values, roots = spectrum.left, spectrum.values, spectrum.roots
    targets = design.multiply(basis, target_vectors(design)) / _units(design, basis, exponents)
    rows = np.flatnonzero(roots)
    trusted = np.hypot(values.min(), np.sqrt(ridges)) > spectrum.least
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


def _refit(design: Design, row: int, ridges: Floats, exponents: np.ndarray) -> Floats:
    path = map(solver(only(design, np.arange(design.rows) != row)), ridges)
    return np.vstack([weighted_residuals(design.select(row, 1), each, exponents) for each in path])
