"""With few rows, the gram of the rows gives the singular vectors, and with them most fits."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastlr._algebra.floats import EPSILON
from fastlr._algebra.rows import chunks, over_z, root_weights, target_vectors
from fastlr._fastlr import Design
from fastlr._types import Basis, Floats

# Past these, a fit from the spectrum would keep fewer than about twelve digits, or leave float64.
_CLEARANCE, _MOST_OFFSET, _MOST_SIZE = 1e2, 1e3, 1e50


class RowSpectrum:
    """That of the weighted, centred terms, in the user's units.

    `left` spans all the rows that are present, but for the direction of any intercept. The square
    of a value above `least` keeps eight digits.
    """

    def __init__(self, design: Design, surveyed: Basis) -> None:
        self._design, self._surveyed = design, surveyed
        self.roots = roots = root_weights(design)
        model, features = design.model, slice(design.model.features)
        self._basis = basis = Basis.plain(model.features + model.targets)
        if model.factors is None:
            basis.scale[features] = surveyed.scale[features].min()
            if model.intercept:
                basis.centre[features] = (surveyed.centre / surveyed.scale * basis.scale)[features]
        self._unit = basis.scale[0]
        self._shifts = np.append(basis.centre[features], np.zeros(model.terms - model.features))
        gram = np.empty((design.rows, design.rows))
        for span, rows in self._rows():
            rows = np.c_[rows, np.zeros(len(rows))]
            vectors = over_z(rows, np.zeros((len(rows), model.targets)))
            gram[:, span] = design.multiply(basis, vectors)

        space = np.eye(design.rows)[:, roots > 0]
        if model.intercept:
            space = space @ np.linalg.qr(roots[roots > 0, None], mode="complete")[0][:, 1:]
        squares, vectors = np.linalg.eigh(space.T @ gram @ space)
        self.left, self.values = space @ vectors, np.sqrt(squares.clip(0)) / self._unit
        self.least = np.sqrt(np.linalg.norm(gram) * EPSILON * 1e8) / self._unit

    def _rows(self) -> Iterator[tuple[slice, Floats]]:
        """The weighted terms, roughly centred and in one moderate unit."""
        for span, part in chunks(self._design, self._design.terms):
            yield span, part.expand() * self._unit - np.outer(self.roots[span], self._shifts)

    def theta_path(self, ridges: Floats) -> Floats:
        """A theta for each strength, with the targets last. NaN where the solver must be asked."""
        model = self._design.model
        thetas = np.full((len(ridges), model.terms + 1, model.targets), np.nan)
        sizes = np.append(self._surveyed.scale, self._surveyed.root_scale)
        if model.factors is not None or sizes.max() > _MOST_SIZE or sizes.min() < 1 / _MOST_SIZE:
            return thetas
        lengths = np.hypot(self.values, np.sqrt(ridges)[:, None])
        offset = np.linalg.norm(self._shifts) * np.linalg.norm(self.roots) / self._unit
        sure = lengths.min(axis=1) > max(_CLEARANCE * self.least, offset / _MOST_OFFSET)
        if not sure.any():
            return thetas

        scale, centre, _, _ = self._surveyed.take(slice(model.features, None))
        basis = self._surveyed._replace(root_scale=1.0)
        targets = self._design.multiply(basis, target_vectors(self._design)) / scale
        # The coefficients are combinations of the rows, and so are the means.
        lengths = lengths[sure, :, None]
        shares = self.left @ (self.left.T @ targets / lengths / lengths)
        averaging = self.roots / (self.roots @ self.roots)
        coefs, means = np.zeros_like(thetas[sure, 1:]), self._shifts.copy()
        for span, rows in self._rows():
            coefs += rows.T @ shares[:, span]
            means += averaging[span] @ rows
        thetas[sure, 1:] = coefs = coefs / self._unit
        intercepts = averaging @ targets + centre / scale - means / self._unit @ coefs
        thetas[sure, 0] = intercepts if model.intercept else 0
        return thetas
