"""The cost of one target as a quadratic, evaluated on the data or on its moments.

A point holds a coordinate for each term, then one for the intercept. Terms are centred and scaled
to give the Hessian a unit diagonal, so that sizes mean the same whatever the user's units. The
feature scaling that the user chose only decides which way is downhill.
"""

from __future__ import annotations

import math

import numpy as np

from fastlr._descent.scaling import Scaling
from fastlr._fastlr import Design
from fastlr._types import Floats

_OVERWHELMING = 1e200  # a penalty that leaves nothing of its coefficient
_MOST_CANCELLATION = 1e3  # in a sum taken from the moments; past it, the data is read
_NEARLY_PERFECT = 1e-5  # a residual this small beside its parts is taken in double-double
# The least slope of a direction, beside the usual 1, that the data and the moments resolve.
_DATA_RESOLUTION, _GRAM_RESOLUTION = 2.0**-44, 2.0**-23


class Problem:
    def __init__(self, design: Design, scaling: Scaling, target: int, ridge: float) -> None:
        self._design, self._basis = design.target(target), scaling.basis_for([target])
        self._scaling = scaling
        terms, intercept, summary = design.terms, design.model.intercept, scaling.summary
        columns = np.append(np.arange(terms), [terms + target, -1])
        self._sizes = np.sqrt(summary.mean_square[columns])
        self.target_spread = float(scaling.spreads[terms + target])
        self.target_unit = float(self._basis.scale[-1])

        root = math.sqrt(ridge) * self._basis.root_scale / math.sqrt(summary.weight)
        penalties = np.append(np.ldexp(root, scaling.exponents) ** 2, 0)
        self._free = penalties < _OVERWHELMING
        penalties[~self._free] = 0
        # A term that varies by no more than its rounding has no say in the fit.
        varies = scaling.spreads[:terms] > scaling.roundings
        live = np.append(varies, intercept) & self._free
        spreads = np.append(scaling.spreads[:terms], 1) * live
        self._norms = np.sqrt(spreads**2 + penalties)
        self._norms[self._norms == 0] = 1
        self._gains = live / self._norms
        self._penalties = penalties / self._norms**2 if ridge else None
        self._means = np.append(summary.mean[:terms] * intercept, 0)

        self._gram = self._hessian = None
        centring_is_mild = np.all(abs(self._means * self._gains) ** 2 < _MOST_CANCELLATION)
        if scaling.gram is not None and centring_is_mild:
            self._gram = scaling.gram[np.ix_(columns, columns)]
            self._hessian = self._standardized(self._standardized(self._gram).T)
            self._hessian[np.diag_indices(terms + 1)] += penalties / self._norms**2

        # How far the slope along each coordinate is uncertain, by the rounding of the data.
        stored = np.append(scaling.roundings, 0) * self._gains
        self.blur = np.maximum(stored, _DATA_RESOLUTION)
        self._flatness = self.blur if self._gram is None else self.blur.clip(_GRAM_RESOLUTION)
        self._stretch: Floats | None = None
        self._lean: Floats | None = None

    def scale_features(self, scale: str | None) -> None:
        """Take steps on the features as `scale` has them, rather than on the coordinates."""
        shifts, divisors = self._scaling.feature_scaling(scale)
        self._stretch = self._norms / np.append(divisors, 1) * self._free
        self._stretch[-1] *= self._design.model.intercept
        lean = np.append((self._means[:-1] - shifts) / divisors, 0) * self._free
        self._lean = lean if lean.any() else None

    def scaled_gradient(self, gradient: Floats) -> Floats:
        """The gradient over the coefficients of the scaled features."""
        if self._stretch is None:
            return gradient
        scaled = gradient * self._stretch
        if self._lean is not None:
            scaled += self._lean * gradient[-1]
        return scaled

    def scaled_step(self, step: Floats) -> Floats:
        """The move that changes the coefficients of the scaled features by `step`."""
        if self._stretch is None:
            return step
        move = step * self._stretch
        if self._lean is not None:
            move[-1] += inner(self._lean, step)
        return move

    def point(self, relation: Floats) -> Floats:
        relation = np.where(self._free, relation, 0)
        point: Floats = relation * self._norms
        point[-1] += inner(self._means, relation)
        return point

    def relation(self, point: Floats) -> Floats:
        relation: Floats = point / self._norms
        relation[-1] -= inner(self._means, relation)
        return relation

    def _vector(self, point: Floats, target: float) -> Floats:
        vector = np.append(self.relation(point), 0.0)
        vector[-2:] = target, vector[-2]
        return vector

    def _standardized(self, sums: Floats) -> Floats:
        """From sums over the columns of Z, along the last axis, to sums over the coordinates."""
        centred = np.delete(sums, -2, axis=-1)
        centred -= self._means * sums[..., -1:]
        centred *= self._gains
        return centred

    def _sweep(self, vector: Floats, precise: bool = False) -> tuple[Floats, float]:
        sums, squares = self._design.multiply_twice(self._basis, vector[None], precise)
        weight = self._scaling.summary.weight
        return sums[0] / weight, float(squares[0]) / weight

    def penalty(self, point: Floats) -> float:
        return 0.0 if self._penalties is None else inner(self._penalties * point, point)

    def _with_penalty(self, sums: Floats, point: Floats) -> Floats:
        slopes = self._standardized(sums)
        return slopes if self._penalties is None else slopes + self._penalties * point

    def evaluate(self, point: Floats) -> tuple[Floats, float]:
        """The gradient, and the mean square residual."""
        vector = self._vector(point, -1)
        parts = vector * self._sizes
        gross = inner(parts, parts)
        if self._gram is not None:
            sums = self._gram @ vector
            square = inner(vector, sums)
        if self._gram is None or square * _MOST_CANCELLATION < gross:
            sums, square = self._sweep(vector)
        if square < _NEARLY_PERFECT**2 * gross:
            sums, square = self._sweep(vector, precise=True)
        return self._with_penalty(sums, point), square

    def curve(self, direction: Floats) -> tuple[Floats, float]:
        """The Hessian times a direction, and the curvature along it."""
        if self._hessian is not None:
            product = self._hessian.dot(direction)
            return product, inner(direction, product)
        sums, square = self._sweep(self._vector(direction, 0))
        return self._with_penalty(sums, direction), square + self.penalty(direction)

    def is_flat(self, direction: Floats, curvature: float) -> bool:
        """Whether this combination of the terms vanishes to within their rounding."""
        rounding = direction * self._flatness
        return curvature <= inner(rounding, rounding)


def inner(a: Floats, b: Floats) -> float:
    """A dot product that never wakes BLAS's threads, which would spin through the next sweep."""
    return float(a.dot(b) if len(a) < 4096 else np.einsum("i,i", a, b))
