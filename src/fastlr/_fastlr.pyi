"""The binding to the C core. csrc/fastlr.h defines Z, relations and the other terms used here.

Arrays passed in must be C-contiguous float64, but for the data of a `Design`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlr._types import Basis, Columns, ColumnSummary, Floats, ManyFits, Model, Moments, Schema

class Design:
    """A view of the user's features, targets and weights. `fastlr._inputs` makes and checks it."""

    def __init__(
        self,
        features: Columns,
        targets: Columns | None,
        weights: Columns | None,
        schema: Schema,
        intercept: bool,
        drop_missing: bool,
    ) -> None: ...
    @property
    def schema(self) -> Schema: ...
    @property
    def model(self) -> Model: ...
    @property
    def rows(self) -> int: ...
    @property
    def terms(self) -> int: ...
    @property
    def cells(self) -> int:
        """How many values of the terms a pass over a whole design visits."""

    @property
    def weighted(self) -> bool: ...
    @property
    def sparse(self) -> bool: ...
    @property
    def drop_missing(self) -> bool: ...
    @property
    def single_target(self) -> bool:
        """Whether y was one-dimensional."""

    def take_as_exact(self) -> None:
        """Judge rank as if every value were stored in float64."""

    def select(self, first: int, count: int, order: NDArray[np.int64] | None = None) -> Design:
        """Some rows; or, of a whole dense design, those at a range of the valid indices `order`."""

    def reweighted(self, weights: Floats | None) -> Design:
        """A design that has all its rows, with these weights in place of any that it had."""

    def target(self, index: int, count: int = 1) -> Design:
        """The same rows with one of the targets, or with `count` from there on."""

    def check(self) -> None:
        """Raise for the first bad cell, or if no row is present."""

    def fit(self, ridge: float) -> Solution: ...
    def gather(self, serial: bool = False) -> Moments:
        """Moments that are fit to merge and solve. With `serial`, on the calling thread alone."""

    def gram(self, basis: Basis | None = None) -> Floats:
        """Z'Z, by default for the data as given. Bad cells are not refused."""

    def gradient(self, theta: Floats, with_slopes: bool) -> Floats:
        """The flat gradients of the cost, or else the costs, at one theta per target."""

    def expand(self) -> Floats:
        """The terms as a matrix. Bad cells are not refused."""

    def survey(self) -> Basis:
        """A basis that centres and scales the variables. Refuses bad cells."""

    def summarize(self, basis: Basis) -> ColumnSummary: ...
    def multiply(self, basis: Basis, vectors: Floats, precise: bool = False) -> Floats:
        """Z @ vectors.T, with zeros in the absent rows. Bad cells are not refused."""

    def multiply_twice(
        self, basis: Basis, vectors: Floats, precise: bool = False
    ) -> tuple[Floats, Floats]:
        """For each row v of `vectors`, Z'Zv and |Zv|², in one read. Bad cells are not refused."""

class Solution:
    """The read-only arrays of an `flr_solution`. `Solution(**solution.parts())` is a copy."""

    def __init__(self, **parts: Any) -> None: ...
    def parts(self) -> dict[str, Any]: ...

    model: Model
    basis: Basis
    relations: Floats
    theta: Floats
    residual_norm: Floats
    total_norm: Floats
    rank: int
    rows: int
    dropped: int
    condition: float
    order: NDArray[np.int64]
    factor: Floats
    """The lower triangle, of shape (1, rank, rank), or (2, rank, rank) with its low half."""
    dependencies: Floats
    weakest: Floats

    def theta_from(self, skip_intercept: bool, single_target: bool) -> Floats:
        """`theta` in the shape that users see."""

    def predict(self, design: Design, flat: bool) -> Floats: ...
    def errors(self, moments: Moments) -> Floats:
        """The weighted mean square error of each target over other rows."""

    @property
    def rss(self) -> Floats:
        """Per target, in the user's units."""

    def members(self) -> NDArray[np.bool_]:
        """For each dependency, whether it involves the constant, and then each of the raw terms."""

    def singular_values(self) -> Floats:
        """Those of a few independent features, with an error relative to the largest."""

    def inverse_roots(self) -> tuple[Floats, Floats]:
        """Roots of the inverse gram: over the terms and the one of Z, and over theta."""

def merge(first: Moments, second: Moments) -> Moments: ...
def solve(moments: Moments, ridge: float) -> Solution: ...
def coefficients(model: Model, basis: Basis, relations: Floats) -> Floats:
    """A solution's `theta`, from its `relations`."""

def fit_many(
    design: Design,
    starts: NDArray[np.int64],
    ridge: float,
    condition_limit: float,
    window: int = 0,
    min_rows: int = 0,
) -> ManyFits:
    """A fit per group of a checked design or, given a window, per row. `starts` is trusted."""

def set_threads(count: int) -> None: ...
def get_threads() -> int: ...
def available_isas() -> list[str]: ...
def set_isa(name: str) -> None: ...
def get_isa() -> str: ...
def measure_limits() -> tuple[float, float]: ...
