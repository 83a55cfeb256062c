"""What descent must know of the columns before its first step, and how its units convert."""

from __future__ import annotations

import numpy as np

from fastlr import _fastlr
from fastlr._algebra.floats import EPSILON
from fastlr._fastlr import Design
from fastlr._types import Basis, ColumnSummary, Floats

# Up to this width, even double-double moments cost no more than a few dozen steps.
_NARROW = 100


class Scaling:
    """A basis for a design, with the means and spreads of the columns of Z in it.

    The terms are the raw powers, unless `centred_powers` allows those of the centred features.
    `gram` is Z'Z over the total weight, if `with_gram` asked for it.
    """

    def __init__(
        self, design: Design, scale: str | None, *, centred_powers: bool, with_gram: bool
    ) -> None:
        self.model = model = design.model
        self.gram: Floats | None = None
        linear = model.factors is None
        needs_ranges = scale == "range" or (scale is not None and not model.intercept)
        if with_gram and linear and not needs_ranges and model.terms + model.targets <= _NARROW:
            moments = design.gather()
            self.basis, gram = moments.basis, moments.gram[0]
            self.gram = gram / gram[-1, -1]
            mean, mean_square = self.gram[-1], self.gram.diagonal()
            reach = np.where(mean_square > 0, np.inf, 0)
            summary = ColumnSummary(
                -reach, reach, mean, mean_square, gram[-1, -1], moments.rows, moments.dropped
            )
        else:
            self.basis = design.survey()
            if not linear and not centred_powers:
                self.basis = _uncentred(self.basis, model.features)
            summary = design.summarize(self.basis)
            if with_gram:
                self.gram = design.gram(self.basis) / summary.weight
        self.summary = summary

        self.exponents = self.basis.exponents(model)[: model.terms]
        self.units = np.ldexp(1.0, self.exponents)  # the user's unit of each term
        self.centres = self.basis.centre[: model.terms] if linear else np.zeros(model.terms)
        self.ranges = summary.high - summary.low
        about_means = summary
        if linear and scale == "std" and not model.intercept:
            about_means = design.summarize(self.basis._replace(centre=summary.mean[:-1]))
        # A variance that is lost to cancellation is overstated, which keeps steps stable.
        squares = about_means.mean_square
        variances = (squares - about_means.mean**2).clip(EPSILON * squares)
        self.deviations = np.where(self.ranges > 0, np.sqrt(variances), 0)
        self.spreads = self.deviations if model.intercept else np.sqrt(summary.mean_square)
        self.roundings = self._roundings()

    def _over_factors(self, values: Floats) -> Floats:
        """For each term, the sum of the values of its factors."""
        factors = self.model.factors
        return values if factors is None else np.append(values, 0)[factors].sum(axis=1)

    def _roundings(self) -> Floats:
        """The root mean square by which storing the features may have moved each term."""
        n, terms = self.model.features, self.model.terms
        sizes = np.sqrt(self.summary.mean_square[:terms])
        stored = np.hypot(sizes[:n], self.basis.centre[:n] * self.model.intercept)
        relative = self.basis.epsilon[:n] * stored / np.where(sizes[:n] > 0, sizes[:n], np.inf)
        return self._over_factors(relative) * sizes

    def feature_scaling(self, scale: str | None) -> tuple[Floats, Floats]:
        """What `scale` subtracts from each term of Z, and what it then divides by."""
        terms = slice(self.model.terms)
        if scale is None:
            return -self.centres, self.units
        divisors = (self.deviations if scale == "std" else self.ranges)[terms]
        varies = self.deviations[terms] > self.roundings
        shifts = self.summary.mean[terms] * self.model.intercept
        return shifts, np.where(varies, divisors, self.units)

    def means_and_scales(self, scale: str | None) -> tuple[Floats, Floats]:
        """The same in the user's units."""
        if scale is None:
            return np.zeros(self.model.terms), np.ones(self.model.terms)
        shifts, divisors = self.feature_scaling(scale)
        return np.ldexp(shifts + self.centres, -self.exponents), np.ldexp(divisors, -self.exponents)

    def basis_for(self, targets: list[int]) -> Basis:
        """The basis of a model that has these targets."""
        n = self.model.features
        return self.basis.take(np.append(np.arange(n), np.add(targets, n)))

    def to_theta(self, relations: Floats, target: int) -> Floats:
        """Rows of one target's relations in the user's units, intercept first."""
        model = self.model._replace(targets=len(relations))
        return _fastlr.coefficients(model, self.basis_for([target] * len(relations)), relations)

    def to_relation(self, theta: Floats, target: int) -> Floats:
        """The inverse of `to_theta`, for one row."""
        scale, centre, _, _ = self.basis_for([target])
        exponent = np.frexp(scale[-1])[1] - 1
        uncentred = np.ldexp(np.roll(theta, -1), exponent - np.append(self.exponents, 0))
        model = self.model._replace(targets=1)
        back = Basis.plain(len(scale))._replace(centre=-centre)
        relation: Floats = np.roll(_fastlr.coefficients(model, back, uncentred[None])[0], -1)
        return relation


def _uncentred(basis: Basis, features: int) -> Basis:
    """The features about zero, and still of moderate size."""
    scale, centre = basis.scale.copy(), basis.centre.copy()
    scale[:features] = np.ldexp(scale[:features], 1 - np.frexp(1 + abs(centre[:features]))[1])
    centre[:features] = 0
    return basis._replace(scale=scale, centre=centre)
