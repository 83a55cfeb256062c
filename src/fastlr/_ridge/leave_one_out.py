"""Exact leave-one-out: a row's residual without it is its residual over one less its leverage.

One decomposition of the centred features, with left singular vectors u and singular values σ,
serves every strength λ: a ridge takes the share λ / (σ² + λ) out of the fit along each u.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from fastlr._fastlr import Design, Solution
from fastlr._ridge.spectrum import row_spectrum, term_spectrum
from fastlr._ridge.trial import Trial, fit_path, is_wide, only, target_exponent, weighted_residuals
from fastlr._rows import chunks, residual_vectors, root_weights
from fastlr._types import Basis, Floats

# One less the leverage. Below this it has lost too many digits, and the row is left out in earnest.
_LEAST_SLACK = 1e-4

# A range of rows, and their weighted residuals by row, strength and target. NaN asks for a refit.
Piece = tuple[slice, Floats]


def search(design: Design, ridges: Floats, keep_residuals: bool) -> Trial:
    if is_wide(design):
        unpenalized, path = None, fit_path(design, ridges)
    else:
        unpenalized, *path = fit_path(design, np.append(0, ridges))
    model, rows = design.model, path[0].rows
    if rows < 2:
        raise ValueError("Leave-one-out needs at least 2 rows, but there is 1.")
    exponent = target_exponent(path[0].basis, model.features)
    if unpenalized is None or unpenalized.rank + model.intercept == rows:
        pieces: Iterable[Piece] = [
            _interpolating(design, ridges, unpenalized, path[0].basis, exponent)
        ]
    else:
        pieces = _overdetermined(design, ridges, unpenalized, path, exponent)

    kept = np.empty((len(ridges), design.rows, model.targets)) if keep_residuals else None
    squares, weight = np.zeros((len(ridges), model.targets)), 0.0
    root_scale = path[0].basis.root_scale
    for span, residuals in pieces:
        for row in np.flatnonzero(np.isnan(residuals).any(axis=(1, 2))):
            doubtful = np.isnan(residuals[row, :, 0])
            residuals[row, doubtful] = _refit(design, span.start + row, ridges[doubtful], exponent)
        roots = root_weights(design.select(span.start, len(residuals)))
        if kept is not None:
            kept[:, span] = (residuals / np.where(roots, roots, np.nan)[:, None, None]).swapaxes(
                0, 1
            )
        residuals *= root_scale
        squares += np.einsum("isk,isk->sk", residuals, residuals)
        weight += np.square(roots * root_scale).sum()
    return Trial(path, exponent, squares / weight, residuals=kept)


def _overdetermined(
    design: Design, ridges: Floats, unpenalized: Solution, path: list[Solution], exponent: int
) -> Iterator[Piece]:
    model, basis = design.model, unpenalized.basis
    directions, values = term_spectrum(unpenalized)
    kept_shares = (values[:, None] / np.hypot(values[:, None], np.sqrt(ridges))) ** 2
    shares = np.vstack([np.ones((int(model.intercept), len(ridges))), kept_shares])
    units = np.ldexp(basis.scale[model.features :], exponent)[:, None] * basis.root_scale
    vectors = np.vstack([directions, *(residual_vectors(each) / units for each in path)])
    for span, part in chunks(design, len(vectors)):
        products = part.multiply(basis, vectors)
        slack = 1 - products[:, : len(directions)] ** 2 @ shares
        slack[slack < _LEAST_SLACK] = np.nan
        residuals = products[:, len(directions) :].reshape(*slack.shape, model.targets)
        yield span, residuals / slack[..., None]


def _interpolating(
    design: Design, ridges: Floats, unpenalized: Solution | None, basis: Basis, exponent: int
) -> Piece:
    """With no more rows than unknowns, only the ridge leaves any residual or slack.

    Both are then sums over the singular vectors, with no subtraction from one.
    """
    model = design.model
    if unpenalized is None:
        left, values, noise = row_spectrum(design)
    else:
        directions, values = term_spectrum(unpenalized)
        left, noise = design.multiply(basis, directions[model.intercept :]), 0.0
    picks = np.eye(model.targets, model.terms + model.targets + 1, model.terms)
    units = np.ldexp(basis.scale[model.features :], exponent) * basis.root_scale
    projections = left.T @ design.multiply(basis, picks) / units
    present = root_weights(design) > 0
    residuals = np.zeros((design.rows, len(ridges), model.targets))
    for step, ridge in enumerate(ridges):
        lengths = np.hypot(values, np.sqrt(ridge))
        if lengths.min() <= noise:
            residuals[present, step] = np.nan
            continue
        shares = (lengths.min() / lengths) ** 2
        slack = left[present] ** 2 @ shares
        residuals[present, step] = left[present] * shares @ projections / slack[:, None]
    return slice(0, design.rows), residuals


def _refit(design: Design, row: int, ridges: Floats, exponent: int) -> Floats:
    others = only(design, np.arange(design.rows) != row)
    alone = design.select(row, 1)
    return np.vstack(
        [weighted_residuals(alone, each, exponent) for each in fit_path(others, ridges)]
    )
