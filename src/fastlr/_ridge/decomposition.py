"""Singular values and left singular vectors of the weighted, centred terms in the user's units."""

from __future__ import annotations

import numpy as np

from fastlr import _fastlr
from fastlr._algebra.floats import EPSILON, SVD_REACH, norms
from fastlr._algebra.whitening import coordinates, whitening_vectors
from fastlr._fastlr import Solution
from fastlr._types import Basis, Floats

_LARGEST_EXPONENT = 900  # past this a term is free of any ridge, or crushed by it
_MOST_SWEEPS = 60


def term_spectrum(solution: Solution) -> tuple[Floats, Floats]:
    """Vectors that Z multiplies into the singular vectors, and the values, from the factor.

    With an intercept, the first vector gives its direction and has no value.
    """
    whitening, skip = whitening_vectors(solution), int(solution.model.intercept)
    left, values = _decompose(_whitened_terms(solution)[skip:])
    return np.vstack([whitening[:skip], left.T @ whitening[skip:]]), values


def _whitened_terms(solution: Solution) -> Floats:
    """The coordinates of the raw terms along the whitened columns."""
    model, basis = solution.model, solution.basis
    terms = coordinates(solution)[:, :-1]
    if model.factors is not None:
        # Undoing the centring writes each raw power as a combination of the centred ones.
        centre = np.append(-basis.centre[: model.features], np.zeros(model.terms))
        raw = _fastlr.coefficients(
            model._replace(targets=model.terms),
            Basis.plain(len(centre))._replace(centre=centre),
            np.eye(model.terms, model.terms + 1),
        )
        terms = terms @ raw[:, 1:].T
    exponents = basis.exponents(model)[: model.terms] + int(np.log2(basis.root_scale))
    np.ldexp(terms, -exponents.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT), out=terms)
    return terms


def _decompose(matrix: Floats) -> tuple[Floats, Floats]:
    """Left singular vectors and values, for independent rows and columns of any sizes."""
    left, values, _ = np.linalg.svd(matrix, full_matrices=False)
    sizes = norms(matrix.T)
    columns, sizes = matrix.T[sizes > 0], sizes[sizes > 0]
    # Among columns of like size, small values come from near dependence, which no method escapes.
    if not len(values) or values[-1] >= SVD_REACH * values[0] or sizes.max() / 100 <= sizes.min():
        return left, values
    columns /= sizes[:, None]
    _orthogonalize(columns, sizes)
    largest = np.argsort(-sizes)[: len(matrix)]
    return columns[largest].T, sizes[largest]


def _orthogonalize(vectors: Floats, sizes: Floats) -> None:
    """Jacobi's rotations, in place, on the unit `vectors` times `sizes`.

    Each vector's error stays relative to its own size. Disjoint pairs are rotated together.
    """
    count, tolerance = len(sizes), vectors.shape[1] * EPSILON
    floors, index = sizes * 4 * tolerance, np.arange(len(sizes))
    for _ in range(_MOST_SWEEPS):
        settled = True
        for turn in range(count):
            partner = (turn - index) % count
            cosines = np.einsum("ij,ij->i", vectors, vectors[partner])
            leads = (sizes > sizes[partner]) | ((sizes == sizes[partner]) & (index < partner))
            big = np.flatnonzero(leads & (abs(cosines) > tolerance))
            if not len(big):
                continue
            settled, small, cosine = False, partner[big], cosines[big, None]
            ratio = (sizes[small] / sizes[big])[:, None]
            half = (1 - ratio**2) / 2
            step = cosine / (half + np.hypot(half, cosine * ratio))  # the tangent, over the ratio
            pair = np.append(big, small)
            rotated = np.vstack(
                [
                    vectors[big] + step * ratio**2 * vectors[small],
                    vectors[small] - step * vectors[big],
                ]
            )
            lengths = np.linalg.norm(rotated, axis=1)
            sizes[pair] *= lengths / np.tile(np.hypot(1, step * ratio).ravel(), 2)
            vanished = sizes[pair] <= floors[pair]
            sizes[pair[vanished]] = 0
            vectors[pair] = rotated / np.where(vanished, np.inf, lengths)[:, None]
        if settled:
            return
