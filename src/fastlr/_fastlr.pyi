"""The binding to the C core, whose contracts are in csrc/core.h.

Arrays passed in must be C-contiguous float64 or int64, but for the data of a `Design`. Results are
in the user's units, with a row for each target. A theta has an intercept first, fitted or not.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastlr._types import (
    Columns,
    Floats,
    ManyFits,
    Penalty,
    Robust,
    Route,
    Rules,
    Schema,
    Trajectory,
    Window,
)

_Integers: TypeAlias = NDArray[np.int64]
_Flags: TypeAlias = NDArray[np.bool_]

# From csrc/tuning.h
LARGEST_SYSTEM: int
MOST_DEGREE: int
NARROW_TERMS: int
MOST_CONJUGATE_STEPS: int
MOST_FIXED_STEPS: int
SOLVE_ADDRESS: int
"""Of the function behind `fastlr_solve`."""
CHEAP_ITERATION: int
SWAMPED_RANK: int

def are_finite_doubles(array: NDArray[Any]) -> bool:
    """Whether it is contiguous and aligned float64, with no NaN or infinity."""

class Design:
    """A view of the user's features, targets and weights. `fastlr._data` makes and checks it."""

    schema: Schema
    rows: int
    terms: int
    size: int
    """The lesser of those two, which is that of the normal equation."""
    targets: int
    intercept: bool
    weighted: bool
    drop_missing: bool
    sparse: bool
    """Whether any block is compressed."""
    single_target: bool
    """Whether y was one-dimensional."""
    labels: Any
    """For each argument of `Spec.labels`, its `Labels`."""
    stack: tuple[int, int] | None
    """If the rows are a piece of a stack: its first group, and the rows of each."""

    def __init__(
        self,
        features: Columns,
        targets: Columns | None,
        weights: Columns | None,
        schema: Schema,
        intercept: bool,
        drop_missing: bool,
    ) -> None: ...
    def take_as_exact(self) -> None:
        """Judge rank as if every value were stored in float64."""

    def select(self, first: int, count: int) -> Design: ...
    def take(self, order: _Integers) -> Design:
        """These rows of a whole design. The indices must be valid."""

    def only(self, kept: _Flags) -> Design:
        """The same rows, with all absent but those that are kept."""

    def check(self) -> None:
        """Raise for the first bad cell, or if no row is present."""

    def root_weights(self) -> Floats:
        """Zero in absent rows."""

    def count_dropped(self) -> int: ...
    def cross_products(self) -> tuple[Floats, Floats]: ...
    def gradient(self, theta: Floats, with_slopes: bool) -> Floats:
        """The flat gradients of the cost, or else the costs, at one theta per target."""

    def expand(self) -> Floats:
        """The terms as a matrix."""

    def describe_swamping(self) -> str:
        """Why a fit through the rows was refused."""

def view_plain_arrays(X: Any, spec: tuple[Any, ...]) -> Design | None:
    """The design, if X and y are arrays of floats that match and the `Spec` asks nothing more."""

def view_small_problem(X: Any, y: Any, intercept: Any, ridge: Any) -> Design | None:
    """The same without a `Spec`, if both options are valid and iteration is out of the question."""

class Moments:
    """Sums over rows, precise enough to merge and solve without them."""

    schema: Schema
    state: dict[str, Any]
    """The fields of the saved format."""
    targets: int
    intercept: bool
    rows: int
    dropped: int

    def __init__(self, schema: Schema, state: dict[str, Any]) -> None: ...
    def merge(self, other: Moments) -> Moments: ...
    def rearranged(self, schema: Schema, features: _Integers, terms: _Integers) -> Moments:
        """Over the features and terms of `schema`, given where each is now. -1 gives zeros."""

    def spreads(self) -> tuple[Floats, float]:
        """The standard deviation of each target, and the root of the total weight."""

TOLERANCE: float
LASSO_TOLERANCE: float

def sum_moments(design: Design, serial: bool = False, tolerance: float = ...) -> Moments:
    """For coefficients to this tolerance. With `serial`, on the calling thread alone."""

class Solution:
    """Estimates, and the factor that gave them."""

    schema: Schema
    state: dict[str, Any]
    """The fields of the saved format."""
    terms: int
    targets: int
    intercept: bool
    centred: bool
    """Whether there is an intercept, or the terms span a constant."""
    rows: int
    dropped: int
    absorbed: int
    """The rank of any absorbed effects, beyond the intercept."""
    theta: Floats
    r2: Floats
    exact_targets: list[int]
    """Whether any target is met to within rounding."""
    factored: bool
    """False after a fit through the rows or by iteration."""
    has_root: bool
    rank: int
    condition: float
    faint_ridge: float
    """Below this ridge, the rounding in the dependencies may matter. It is not saved."""
    weakest: Floats
    """The combination of the unit-scaled terms that comes closest to vanishing."""

    def __init__(self, schema: Schema, state: dict[str, Any]) -> None: ...
    def theta_from(self, skip_intercept: bool, single_target: bool) -> Floats:
        """A view in the shape that users see."""

    def residual_norms(self, divisor: float = 1, squared: bool = False) -> Floats: ...
    def dependencies(self) -> tuple[_Integers, _Flags]:
        """The dependent terms, and for each, which entries of theta its dependency involves."""

    def describe_constant(self, term: int) -> Literal["ones", "rounded", "other"]:
        """For a term that counts as constant: whether it is all ones, or varies by rounding."""

    def root(self) -> Floats:
        """See `Fit.gram_root`."""

    def variance_inflation(self) -> Floats: ...
    def spectrum(self, left: Floats | None = None) -> Floats:
        """The singular values of the root. The rows of `left` get the left singular vectors."""

def singular_values(matrix: Floats) -> Floats:
    """Each to its own relative accuracy, for a matrix with no more rows than columns."""

# Solving

def plan(design: Design, ridge: float, lean: bool) -> Route:
    """With `lean`, any route that loses no standard errors, even if it leaves no factor."""

def fit_design(design: Design, ridge: float | Floats, lean: bool = False) -> Solution:
    """By the direct route that `plan` would pick, with one ridge or one for each target."""

def solve_design(design: Design, ridge: float | Floats) -> Floats:
    """The same for the coefficients alone, in the shape that users see."""

def fit_path(design: Design, ridges: Floats) -> list[Solution]: ...
def solve_path(moments: Moments, ridges: Floats, dropped: int = 0) -> list[Solution]: ...
def leave_one_out(
    design: Design, ridges: Floats, keep_residuals: bool
) -> tuple[list[Solution], Floats, Floats | None]:
    """The path, the root mean square of the held-out residuals, and those residuals."""

def solve_normal_equation(gram: Floats, sides: Floats, epsilon: float) -> tuple[Floats, bool]:
    """The solution, and whether the gram's rounding has cost it most of its digits."""

def screening_pays(design: Design, count: int, least_lasso: float) -> bool: ...
def fit_lasso(
    rows: Design | Moments, penalty: Penalty, ridge: float | Floats, dropped: int = 0
) -> Solution:
    """With one ridge or one for each target. Moments do not know the rows that were `dropped`."""

def entry_lassos(rows: Design | Moments, penalty: Penalty, ridge: float) -> Floats:
    """For each target, the least lasso that zeroes every penalised term."""

def lasso_path(
    rows: Design | Moments,
    penalty: Penalty,
    lassos: Floats,
    ridges: Floats,
    kept: int,
    dropped: int,
    listener: Callable[[int], object],
) -> tuple[Solution, Floats]:
    """The solution at strength `kept`, and theta at each. The listener gets the count of fits."""

def score_lasso_path(
    rows: Design | Moments,
    penalty: Penalty,
    lassos: Floats,
    ridges: Floats,
    held: Design | Moments,
    held_root: float,
    listener: Callable[[int], object],
) -> tuple[Solution, Floats]:
    """The first solution, and each one's root mean square error on rows of weight `held_root`²."""

class Absorber:
    """The effects of one fit: `flr_effects`, and its `flr_effect_counts`."""

    alone: _Flags
    singletons: _Integers
    components: _Integers

    def __init__(self, design: Design, codes: NDArray[np.int32], sizes: Sequence[int]) -> None: ...
    def nested_in(self, labels: _Integers, used: _Flags) -> _Flags: ...
    def fit(
        self, ridge: float | Floats, rank: int, dropped: int
    ) -> tuple[Solution, Floats, Floats]:
        """`flr_fit_absorbed`, once, for effects of this rank."""

def gram_pays(design: Design, steps: int) -> bool: ...
def step_budget(design: Design) -> int: ...
def run_descent(
    design: Design,
    ridge: float | Floats,
    rules: Rules,
    on_gram: bool,
    verify: bool,
    listener: Callable[[int], object],
) -> tuple[Solution, list[Trajectory], Floats, Floats, float]:
    """Also gives the means and scales of the terms, and the stable rate after divergence."""

def empty_fits(design: Design, count: int, coefficients_only: bool = False) -> ManyFits:
    """With `coefficients_only`, the statistics are None."""

def fit_many(
    design: Design,
    starts: _Integers,
    ridge: float,
    condition_limit: float,
    arrays: ManyFits,
    window: Window | None = None,
    penalty: Penalty | None = None,
) -> int:
    """Fill in a fit for each range of rows, or for each window. Counts the ill-conditioned."""

def code_keys(values: NDArray[Any]) -> tuple[_Integers, _Integers]:
    """`flr_code_keys`, by the bytes of a vector's values: the codes, and their first rows."""

def sort_by_code(codes: _Integers, starts: _Integers, given: _Integers | None = None) -> _Integers:
    """`flr_sort_by_code`. `starts` must be those of these codes."""

# Inference

def predict(solution: Solution, design: Design, flat: bool) -> Floats: ...
def predict_by_fit(arrays: ManyFits, design: Design, which: _Integers) -> Floats:
    """Row i by the fit `which[i]`, which must exist."""

def score(solution: Solution, design: Design, centred: bool) -> tuple[Floats, Floats, Floats]:
    """The root mean squares of the residuals and of the targets, and R²."""

def score_moments(solution: Solution, moments: Moments) -> Floats:
    """The root mean squares of the residuals."""

def residuals(solution: Solution, design: Design) -> Floats:
    """With a column for each target. Bad cells are not refused."""

def leverages(solution: Solution, design: Design) -> Floats: ...

MOST_WAYS: int

def estimate_sandwich(
    solution: Solution,
    design: Design,
    kind: str,
    clusterings: Sequence[tuple[_Integers, int]] = (),
    ticks: _Integers | None = None,
    lags: int = 0,
    absorber: Absorber | None = None,
    absorbed: int = 0,
) -> Robust:
    """As in `flr_sandwich_request`. A clustering is each row's cluster, and their count."""

class Covariance:
    """That of a solution's theta: the robust one if given, and otherwise the classical one."""

    def __init__(self, solution: Solution, robust: Robust | None) -> None: ...
    def standard_errors(self) -> tuple[Floats, _Flags, _Flags]:
        """Also which entries are not identified, and which the residuals cannot show."""

    def matrices(self) -> Floats: ...
    def prediction_errors(self, design: Design, noisy: bool) -> Floats: ...
    def f_statistics(self) -> Floats: ...
    def test(self, restrictions: Floats, misses: Floats) -> Floats:
        """`flr_test_restrictions`"""

# The machine

def set_threads(count: int) -> None: ...
def get_threads() -> int: ...
def unpinned_processors() -> int: ...
def available_isas() -> list[str]: ...
def set_isa(name: str) -> None: ...
def get_isa() -> str: ...
def measure_limits() -> tuple[float, float]: ...
