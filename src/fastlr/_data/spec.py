"""The options of a fit and the role of each column, read and checked once for every function."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlr._data.arrays import ABSENT, RESPONSES
from fastlr._data.numbers import finite_floats
from fastlr._data.penalty import GivenPenalty, is_by_name, read_penalty
from fastlr._errors import listing
from fastlr._options import read_amount, read_choice, read_count, read_flag
from fastlr._types import ROBUST_KINDS, Floats, Formula, Level

if TYPE_CHECKING:
    from fastlr._fastlr import Design


class Spec(NamedTuple):
    """The arguments of `fit` but X. `read_spec` checks those that a user gave.

    `y`, `weights` and each of `labels` is as it was given: values, or names of columns of X.
    """

    y: Any = ABSENT
    weights: Any = None
    labels: dict[str, Any] | None = None
    """The arguments that label each row, such as `clusters`, by their names."""
    intercept: bool = True
    ridge: float = 0.0
    ridges: Floats | None = None
    """One for each target. `ridge` is then the largest."""
    degree: int = 1
    missing: str = "raise"
    features: list[str] | None = None
    categories: dict[str, tuple[Level, ...] | None] | None = None
    formula: Formula | None = None
    cov: str = "classic"
    lags: int = 0
    penalty: GivenPenalty | None = None
    ridge_names: tuple[str, ...] = ()
    """The targets that `ridges` are for, if they were given by name."""

    @property
    def least_ridge(self) -> float:
        return self.ridge if self.ridges is None else self.ridges.min()

    def ridge_for(self, design: Design) -> float | Floats:
        """One for all the targets or, if they differ, one for each in their order."""
        if (ridges := self.ridges) is None:
            return self.ridge
        if len(ridges) != design.targets:
            raise ValueError(f"ridge has {len(ridges)} values, but y has {design.targets} columns.")
        if self.ridge_names:
            places, targets = {n: i for i, n in enumerate(self.ridge_names)}, design.schema.targets
            if places.keys() != set(targets):
                theirs = f"the columns {listing(targets)}" if targets else "no names"
                raise ValueError(f"ridge names {listing(self.ridge_names)}, but y has {theirs}.")
            ridges = ridges[[places[name] for name in targets]]
        return ridges if np.ptp(ridges) else self.ridge

    def with_rows(self, y: Any, weights: Any) -> Spec:
        """For one batch of a stream."""
        return self._replace(y=_read_targets(y) if self.formula else y, weights=weights)


def read_spec(
    y: Any = ABSENT,
    weights: Any = None,
    *,
    labels: dict[str, Any] | None = None,
    intercept: bool = True,
    ridge: Any = 0.0,
    by_target: bool = False,
    lasso: Any = 0.0,
    penalty_scale: Any = None,
    bounds: Any = None,
    degree: int = 1,
    missing: str = "raise",
    features: Any = None,
    categories: Any = None,
    formula: Any = None,
    cov: str = "classic",
    lags: Any = None,
    absorbs: bool = False,
    streamed: bool = False,
) -> Spec:
    """Defaults skip their checks, for speed.

    With `by_target`, `ridge` may be an array. The last two flags say whether a formula may have
    effects, and whether its rows come in batches.
    """
    if type(intercept) is not bool:
        intercept = read_flag("intercept", intercept)
    ridges = None
    ridge_names: tuple[str, ...] = ()
    if type(ridge) is not float and (is_by_name(ridge) or np.ndim(ridge)):
        if not by_target:
            raise TypeError(
                "ridge must be a number here. Only fit and solve take one for each target."
            )
        if is_by_name(ridge):
            ridge_names, ridge = (
                tuple(str(name) for name, _ in ridge.items()),
                [v for _, v in ridge.items()],
            )
        ridges = read_strengths(ridge, "ridge")
        ridge = ridges.max()
    if type(ridge) is not float or ridge:
        ridge = read_amount("ridge", ridge)
    penalty = None
    if type(lasso) is not float or lasso or penalty_scale is not None or bounds is not None:
        penalty = read_penalty(lasso, penalty_scale, bounds)
    if type(degree) is not int or degree != 1:
        degree = read_count("degree", degree, 1)
    if missing != "raise":
        missing = read_choice("missing", missing, ("raise", "drop"))
    if features is not None or categories is not None:
        from fastlr._data.frames import read_features
        from fastlr._data.levels import read_categories

        features = None if features is None else read_features(features)
        categories = None if categories is None else read_categories(categories, features)
    if formula is not None:
        formula, y = (
            _read_formula(formula, degree, features, categories, streamed),
            _read_targets(y),
        )
        intercept &= formula.intercept
        labels = _with_effects(labels, formula, absorbs) if formula.absorbed else labels
    if labels or cov != "classic" or lags is not None:
        cov = _read_covariance(cov, labels or {}, ridge, penalty)
        lags = _read_lags(lags, cov, absorbs and "time" in (labels or ()))
        intercept |= "absorb" in (labels or ())  # which the effects span
    fields = (
        y,
        weights,
        labels,
        intercept,
        ridge,
        ridges,
        degree,
        missing,
        features,
        categories,
        formula,
        cov,
        lags or 0,
        penalty,
        ridge_names,
    )
    return tuple.__new__(Spec, fields)


def _read_formula(
    given: Any, degree: int, features: Any, categories: Any, streamed: bool
) -> Formula:
    from fastlr._data import formula

    if not isinstance(given, str | Formula):
        raise TypeError(f'formula must be text, such as "y ~ a + b", not {given!r:.60}.')
    parsed = formula.parse_formula(given) if isinstance(given, str) else given
    if features is not None or degree != 1:
        option = "degree" if features is None else "features"
        raise ValueError(f"A formula lists its own terms, so leave {option} out.")
    plain = [factor.name for factor in formula.factors_of(parsed) if not factor.is_category]
    if unused := [name for name in categories or () if name not in plain]:
        raise ValueError(f"categories names {listing(unused)}, which is no factor of the formula.")
    if streamed:
        formula.check_streamable(parsed)
    return parsed


def _read_targets(y: Any) -> Any:
    if y is not None and y is not ABSENT:
        raise ValueError("A formula names its own targets, so leave y out.")
    return RESPONSES


def _with_effects(labels: dict[str, Any] | None, formula: Formula, absorbs: bool) -> dict[str, Any]:
    if not absorbs:
        raise ValueError("Only fit absorbs the effects after |. Write them as C(name) instead.")
    if labels and "absorb" in labels:
        raise ValueError("The formula has effects after |, so leave absorb out.")
    return (labels or {}) | {"absorb": list(formula.absorbed)}


def _read_covariance(
    cov: str, labels: dict[str, Any], ridge: float, penalty: GivenPenalty | None
) -> str:
    cov = read_choice("cov", cov, ("classic", *ROBUST_KINDS))
    if cov == "cluster" and "clusters" not in labels:
        raise ValueError('cov="cluster" needs clusters, a label for each row.')
    if cov != "cluster" and "clusters" in labels:
        raise ValueError(f'clusters needs cov="cluster", not {cov!r}.')
    if cov != "classic" and ridge:
        raise ValueError(f"cov={cov!r} does not apply with a ridge, which biases the estimates.")
    if cov != "classic" and penalty and (penalty.lasso or penalty.bounds):
        raise ValueError(f"cov={cov!r} does not apply with a lasso or bounds, which bias the fit.")
    if "absorb" in labels and cov in ("HC2", "HC3"):
        raise ValueError(f'cov={cov!r} needs leverages, which absorb does not find. Use "HC1".')
    if "absorb" in labels and penalty:
        raise ValueError(
            "absorb does not work with lasso, penalty_scale or bounds. Name the effects in "
            "categories instead, and give them a penalty_scale of zero."
        )
    return cov


def _read_lags(lags: Any, cov: str, timed: bool) -> int:
    if cov == "HAC" and lags is None:
        raise ValueError('cov="HAC" needs lags, the most periods over which noise is correlated.')
    if cov != "HAC" and (lags is not None or timed):
        raise ValueError(f'{"time" if timed else "lags"} needs cov="HAC", not {cov!r}.')
    return 0 if lags is None else read_count("lags", lags, 0)


def labelled(**given: Any) -> dict[str, Any]:
    """`Spec.labels`, from arguments that may be None."""
    return {argument: labels for argument, labels in given.items() if labels is not None}


def read_strengths(strengths: Any, name: str) -> Floats:
    values = np.array(finite_floats(strengths, name), ndmin=1)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"{name} must list one or more strengths, but has shape {values.shape}.")
    if values.min() < 0:
        raise ValueError(f"{name} must not be negative, but one is {values.min()}.")
    return values
