"""The plain data that passes between the Python layers and the binding."""

from __future__ import annotations

from collections import Counter
from enum import IntEnum
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

Floats: TypeAlias = "NDArray[np.float64]"


class Layout(IntEnum):
    """`flr_layout`"""

    DENSE = 0
    LEVELS = 1
    CSR = 2
    CSC = 3
    TICKS = 4


class Source(NamedTuple):
    """`flr_source`. One with `first_row` above zero continues the variables of the one before."""

    values: NDArray[Any]
    shape: tuple[int, int]
    layout: Layout = Layout.DENSE
    first_row: int = 0
    mask: NDArray[np.bool_] | None = None
    first_level: int = 0
    starts: NDArray[Any] | None = None
    indices: NDArray[Any] | None = None
    valid: NDArray[np.uint8] | None = None
    first_bit: int = 0
    ticks_per_second: int = 0


Columns: TypeAlias = "NDArray[Any] | list[Source]"


Level: TypeAlias = "str | int | float | bool"


class Column(NamedTuple):
    """How a column of a table becomes features."""

    name: str
    kind: str = "numbers"
    """Or "dates", "dates with a time zone", "durations", or "labels" for a category."""
    levels: tuple[Level, ...] = ()
    base: bool = False
    """Whether the first level goes without an indicator."""
    declared: tuple[Level, ...] = ()
    """The order that the levels are to take, unless that is the sorted one."""
    origin: str = ""
    """Why it is a category: it is "text", by its "type", or by the "option" `categories`."""

    @property
    def labels(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.levels[self.base :]] or [self.name]


class Schema(NamedTuple):
    """What the features are, and the terms made of them."""

    width: int
    factors: NDArray[np.int32] | None = None
    """`flr_model.factors`"""
    labels: tuple[str, ...] | None = None
    """The features' names, unless they came from an array."""
    columns: tuple[Column, ...] = ()
    """What the features are made from, if they came from a table."""
    targets: tuple[str, ...] = ()
    weights: str | None = None
    """The names of y's columns and of the weights, if they had any."""
    counts: dict[str, Counter[str]] | None = None
    """In a stream, the rows of each level of each category, by name. Saving forgets them."""

    @property
    def degree(self) -> int:
        return 1 if self.factors is None else self.factors.shape[1]

    def term_name(self, term: int) -> str:
        factors = [term] if self.factors is None else [f for f in self.factors[term] if f >= 0]
        powers = ((feature, len(list(run))) for feature, run in groupby(factors))
        return "*".join(
            (self.labels[feature] if self.labels else f"x{feature}") + f"^{power}" * (power > 1)
            for feature, power in powers
        )


class Model(NamedTuple):
    """`flr_model`"""

    features: int
    targets: int
    factors: NDArray[np.int32] | None
    intercept: bool

    @property
    def terms(self) -> int:
        return self.features if self.factors is None else len(self.factors)

    def _key(self) -> tuple[object, ...]:
        factors = None if self.factors is None else self.factors.tobytes()
        return self.features, self.targets, self.terms, factors, self.intercept

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._key() == other._key()

    def __ne__(self, other: object) -> bool:
        return not self == other


class Basis(NamedTuple):
    """`flr_basis`"""

    scale: Floats
    centre: Floats
    epsilon: Floats
    root_scale: float

    @classmethod
    def plain(cls, variables: int) -> Basis:
        """The basis in which Z holds the data as given."""
        return cls(np.ones(variables), np.zeros(variables), np.zeros(variables), 1.0)

    def take(self, variables: slice | NDArray[Any]) -> Basis:
        """The basis of some of the variables."""
        scale, centre, epsilon, root_scale = self
        return Basis(scale[variables], centre[variables], epsilon[variables], root_scale)

    def exponents(self, model: Model) -> NDArray[np.int64]:
        """The power of two that scales each term, then each target."""
        features, targets = np.split(np.frexp(self.scale)[1] - 1, [model.features])
        if model.factors is not None:
            features = np.append(features, 0)[model.factors].sum(axis=1)
        return np.append(features, targets).astype(np.int64)


class Moments(NamedTuple):
    """`flr_moments`"""

    model: Model
    basis: Basis
    gram: Floats
    """Z'Z as a high and a low half, of shape (2, width, width)."""
    noise: float
    rows: int
    dropped: int


ROBUST_KINDS = ("HC0", "HC1", "HC2", "HC3", "cluster")


class Robust(NamedTuple):
    """A robust covariance, over the r whitened columns, where r is the size of the factor."""

    kind: str
    """The `cov` that was asked for, one of `ROBUST_KINDS`."""
    clusters: int
    """How many have a row present, or 0 for the other kinds."""
    roots: Floats
    """Per target R, with R'R the covariance, in the solution's basis. Of shape (k, r, r)."""
    blind: Floats
    """The whitened rows whose variance cannot be estimated, of shape (any, r)."""


class ColumnSummary(NamedTuple):
    """`flr_summary`"""

    low: Floats
    high: Floats
    mean: Floats
    mean_square: Floats
    weight: float
    rows: int
    dropped: int


class ManyFits(NamedTuple):
    """`flr_fits`"""

    theta: Floats
    errors: Floats
    origin: Floats
    local: Floats
    r2: Floats
    rank: NDArray[np.int64]
    rows: NDArray[np.int64]
    ill_conditioned: int
