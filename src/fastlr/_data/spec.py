"""The options of a fit and the role of each column, read and checked once for every function."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np

from fastlr._data.arrays import ABSENT
from fastlr._data.numbers import finite_floats
from fastlr._options import read_amount, read_choice, read_count, read_flag
from fastlr._types import ROBUST_KINDS, Floats

_COVARIANCES = ("classic", *ROBUST_KINDS)


class Spec:
    """The arguments of `fit` but X.

    `y`, `weights` and each of `labels` is as the user gave it: values, or names of columns of X.
    `labels` holds the arguments that label each row, such as `clusters`, by their names. With
    `by_target`, `ridge` may be an array, which becomes `ridges` and leaves `ridge` the largest.
    """

    __slots__ = (
        "categories",
        "cov",
        "degree",
        "features",
        "intercept",
        "labels",
        "missing",
        "ridge",
        "ridges",
        "weights",
        "y",
    )

    def __init__(
        self,
        y: Any = ABSENT,
        weights: Any = None,
        *,
        intercept: bool = True,
        ridge: Any = 0.0,
        degree: int = 1,
        missing: str = "raise",
        features: Any = None,
        categories: Any = None,
        cov: str = "classic",
        labels: dict[str, Any] | None = None,
        by_target: bool = False,
    ) -> None:
        self.y, self.weights, self.labels = y, weights, labels
        self.intercept = read_flag("intercept", intercept)
        self.ridges = None
        if by_target and type(ridge) is not float and np.ndim(ridge):
            self.ridges = read_ridges(ridge, "ridge")
            ridge = self.ridges.max()
        self.ridge = read_amount("ridge", ridge)
        self.degree = read_count("degree", degree, 1)
        self.missing = read_choice("missing", missing, ("raise", "drop"))
        self.features, self.categories, self.cov = features, categories, cov
        if features is not None or categories is not None:
            self._read_columns()
        if labels or cov != "classic":
            self._read_covariance()

    def _read_columns(self) -> None:
        from fastlr._data.frames import read_features
        from fastlr._data.levels import read_categories

        if self.features is not None:
            self.features = read_features(self.features)
        if self.categories is not None:
            self.categories = read_categories(self.categories, self.features)

    def _read_covariance(self) -> None:
        cov = self.cov = read_choice("cov", self.cov, _COVARIANCES)
        clustered = "clusters" in (self.labels or ())
        if cov == "cluster" and not clustered:
            raise ValueError('cov="cluster" needs clusters, a label for each row.')
        if cov != "cluster" and clustered:
            raise ValueError(f'clusters needs cov="cluster", not {cov!r}.')
        if cov != "classic" and self.ridge:
            raise ValueError(
                f"cov={cov!r} does not apply with a ridge, which biases the estimates."
            )

    def for_batch(self, y: Any, weights: Any) -> Spec:
        """The same options, with other targets and weights."""
        spec = copy(self)
        spec.y, spec.weights = y, weights
        return spec


def labelled(**given: Any) -> dict[str, Any]:
    """`Spec.labels`, from arguments that may be None."""
    return {argument: labels for argument, labels in given.items() if labels is not None}


def read_ridges(ridges: Any, name: str) -> Floats:
    values = np.array(finite_floats(ridges, name), ndmin=1)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"{name} must list one or more strengths, but has shape {values.shape}.")
    if values.min() < 0:
        raise ValueError(f"{name} must not be negative, but one is {values.min()}.")
    return values
