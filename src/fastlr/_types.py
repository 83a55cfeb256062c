"""The plain data that passes between the Python layers and the binding.

Pickles of `Fits` name `Schema`, `Column` and `ManyFits` here, so those stay, with their fields.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from enum import IntEnum
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

Floats: TypeAlias = "NDArray[np.float64]"


class Kind(IntEnum):
    """`flr_kind`"""

    DENSE = 0
    CATEGORICAL = 1
    CSR = 2
    CSC = 3
    TICKS = 4


class Block(NamedTuple):
    """`flr_block`. One with `first_row` above zero continues the variables of the one before."""

    values: NDArray[Any]
    shape: tuple[int, int]
    kind: Kind = Kind.DENSE
    first_row: int = 0
    mask: NDArray[np.bool_] | None = None
    first_level: int = 0
    starts: NDArray[Any] | None = None
    indices: NDArray[Any] | None = None
    valid: NDArray[np.uint8] | None = None
    first_bit: int = 0
    ticks_per_second: int = 0


Columns: TypeAlias = "NDArray[Any] | list[Block]"


Level: TypeAlias = "str | int | float | bool"


class Column(NamedTuple):
    """How a column of a table becomes features."""

    name: str
    kind: str = "numbers"
    """Or "dates", "dates with a time zone", "durations", or "labels" for a category."""
    levels: tuple[Level, ...] = ()
    base: int = False
    """How many of the first levels go without an indicator: at most one, but in a product."""
    declared: tuple[Level, ...] = ()
    """The order that the levels are to take, unless that is the sorted one."""
    origin: str = ""
    """Why it is a category: it is "text", by its "type", or by the "option" `categories`."""
    parts: tuple[str, ...] = ()
    """If it is a product, the columns that it multiplies."""
    hidden: bool = False
    """Whether it is only a part of products."""

    @property
    def labels(self) -> list[str]:
        if self.hidden or self.kind != "labels":
            return [self.name] * (not self.hidden)
        if not self.parts:
            return [f"{self.name}[{level}]" for level in self.levels[self.base :]]
        return [
            ":".join(map(_with_level, self.parts, json.loads(str(level) or "[]")))
            for level in self.levels[self.base :]
        ]

    @property
    def shown_levels(self) -> list[str]:
        if not self.parts:
            return list(map(str, self.levels))
        parts = (json.loads(str(level) or "[]") for level in self.levels)
        return [":".join(filter(None, levels)) for levels in parts]


def _with_level(name: str, level: str | None) -> str:
    return name if level is None else f"{name}[{level}]"


def without_category_marks(name: str) -> str:
    """The name by which users may also call a category: a:b for C(a):b."""
    return re.sub(r"\bC\(([^()]*)\)", r"\1", name)


class Formula(NamedTuple):
    """A factor is the text that `expressions.read_factor` compiles."""

    text: str
    responses: tuple[str, ...]
    terms: tuple[tuple[str, ...], ...]
    """The factors of each."""
    intercept: bool
    absorbed: tuple[tuple[str, ...], ...]
    """The columns of each effect."""
    learned: dict[str, tuple[float, ...]] | None = None
    """By each call of a transform, once it has seen the training rows."""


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
    formula: Formula | None = None
    """If the columns are its factors, rather than those of the table."""

    @property
    def degree(self) -> int:
        return 1 if self.factors is None else self.factors.shape[1]

    @property
    def terms(self) -> int:
        return self.width if self.factors is None else len(self.factors)

    def term_names(self) -> tuple[str, ...]:
        return tuple(map(self.term_name, range(self.terms)))

    def term_name(self, term: int) -> str:
        if self.factors is None:
            return self._feature_name(term)
        powers = ((f, len(list(run))) for f, run in groupby(self.factors[term]) if f >= 0)
        return "*".join(self._feature_name(f) + f"^{power}" * (power > 1) for f, power in powers)

    def _feature_name(self, feature: int) -> str:
        return self.labels[feature] if self.labels else f"x{feature}"


linear_schema = lru_cache(maxsize=64)(Schema)


class Route(IntEnum):
    """`flr_route`"""

    COLUMNS = 0
    ROWS = 1
    ITERATION = 2


class Penalty(NamedTuple):
    """`flr_penalty`, and the strength of the lasso."""

    lasso: float
    scales: Floats | None
    lows: Floats | None
    highs: Floats | None


SCALINGS = (None, "std", "range")
STOPS = ("rounding", "tol", "cost_tol", "max_iter", "stalled", "diverged")
"""`flr_feature_scaling` and `flr_stop`, the second from good to worst."""


class Rules(NamedTuple):
    """The checked options of `gradient_descent`."""

    learning_rate: float | None = None
    scale: str | None = "std"
    max_iter: int | None = None
    tol: float | None = None
    cost_tol: float | None = None
    starts: Floats | None = None
    """A row per target, with an intercept first whether or not the model has one."""
    keep_path: bool = False
    least_norm: bool = False
    budget: int | None = None
    """A limit on steps, after which the caller solves the normal equation instead."""


class Trajectory(NamedTuple):
    """`flr_trajectory`"""

    stop: str
    costs: Floats
    path: Floats | None


ROBUST_KINDS = ("HC0", "HC1", "HC2", "HC3", "cluster", "HAC")
"""`flr_sandwich_kind`"""


class Robust(NamedTuple):
    """`flr_sandwich`: a robust covariance along the r whitened columns of a solution."""

    kind: str
    """The `cov` that was asked for, one of `ROBUST_KINDS`."""
    clusters: int
    """How many, or how many periods, have a row in use: the least of any way, or else 0."""
    roots: Floats
    """Per target R, with R'R the covariance, in the solution's basis. Of shape (k, r, r)."""
    blind: Floats
    """Directions whose variance the residuals cannot show, of shape (any, r)."""
    ways: int = 0
    lags: int = 0
    clipped: bool = False


class AbsorbedEffect(NamedTuple):
    name: str
    columns: tuple[str, ...]
    """That held its labels, if they had names."""
    levels: NDArray[Any]
    values: Floats
    """What each level adds to the solution's predictions, of shape (k, levels)."""
    singletons: int


class Absorbed(NamedTuple):
    effects: tuple[AbsorbedEffect, ...]
    r2: Floats
    """With the effects. The solution's is that within them."""


class ManyFits(NamedTuple):
    """`flr_fits`"""

    theta: Floats
    stderr: Floats
    origin: Floats
    local: Floats
    r2: Floats
    rank: NDArray[np.int64]
    rows: NDArray[np.int64]
    ill_conditioned: int

    def part(self, fits: slice) -> ManyFits:
        *arrays, count = self
        return ManyFits._make([*(each if each is None else each[fits] for each in arrays), count])


class Window(NamedTuple):
    """`flr_window`, and the `least_rows` of `flr_fits`."""

    length: float
    """In positions, or in the units of the times."""
    least_span: int
    least_rows: int
    times: NDArray[Any] | None = None
    """int64 or float64, in the order of the design's rows."""
