"""What a fit holds: its estimates and their names, and the state that saves them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from fastlr._fastlr import Solution
from fastlr._inference import diagnosis
from fastlr._io import state
from fastlr._io.effects import absorbed_state, restore_absorbed
from fastlr._types import Absorbed, Floats, Robust, without_category_marks

if TYPE_CHECKING:
    from numpy.typing import NDArray

T = TypeVar("T")


class Effect(NamedTuple):
    levels: NDArray[Any]
    values: Floats


class Estimates:
    """The part of `Fit` that needs neither new rows nor a covariance."""

    __slots__ = (
        "_absorbed",
        "_cache",
        "_drop_missing",
        "_lasso",
        "_ridge",
        "_robust",
        "_single_target",
        "_solution",
    )

    def __init__(
        self,
        solution: Solution,
        single_target: bool,
        drop_missing: bool,
        ridge: float,
        robust: Robust | None = None,
        lasso: float | None = None,
        absorbed: Absorbed | None = None,
    ) -> None:
        """`lasso` is a number, if only zero, for every fit by the active set."""
        self._lasso = lasso
        self._absorbed = absorbed
        self._solution = solution
        self._single_target = single_target
        self._drop_missing = drop_missing
        self._ridge = ridge
        self._robust = robust
        self._cache: dict[str, Any] = {}

    def _cached(self, key: str, compute: Callable[[], T]) -> T:
        if key not in self._cache:
            self._cache[key] = compute()
        value: T = self._cache[key]
        return value

    def _per_target(self, values: Floats) -> Any:
        """From one row per target to the shapes that users see."""
        if not self._single_target:
            return values.T
        return values[0] if values.ndim > 1 else values.item()

    @property
    def _first(self) -> int:
        """The first entry of a solution's theta that is a parameter. It always has an intercept."""
        return 0 if self._solution.intercept and not self._absorbed else 1

    @property
    def coef(self) -> Floats:
        """The coefficients, one per name."""
        return self._solution.theta_from(True, self._single_target)

    @property
    def intercept(self) -> Any:
        """The intercept, or 0.0 if none was fitted or the effects hold it."""
        intercepts = self._solution.theta[:, 0]
        return self._per_target(np.zeros_like(intercepts) if self._absorbed else intercepts)

    @property
    def theta(self) -> Floats:
        """The intercept, if one was fitted, then `coef`."""
        return self._solution.theta_from(self._first > 0, self._single_target)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each coefficient."""
        return self._cached("names", self._solution.schema.term_names)

    @property
    def _theta_names(self) -> tuple[str, ...]:
        return ("intercept", *self.names)[self._first :]

    @property
    def params(self) -> Mapping[str, Any]:
        """`theta` by name."""
        if len(set(names := self._theta_names)) < len(names):
            repeated = Counter(names).most_common(1)[0][0]
            raise ValueError(f"Two parameters are named {repeated!r}. Use theta, or rename one.")
        values = self.theta.tolist() if self._single_target else self.theta
        return MappingProxyType(dict(zip(names, values, strict=True)))

    @property
    def effects(self) -> Mapping[str, Effect]:
        """By the name of each absorbed effect, its sorted `levels` and their `values`.

        The first holds the constant. Each other one has a weighted mean of zero over the rows, in
        every set of levels that it connects with the first.
        """
        found: dict[str, Effect] = {}
        for effect in self._absorbed.effects if self._absorbed else ():
            constant = 0.0 if found else self._solution.theta[:, :1]
            values = self._per_target(effect.values + constant)
            found[effect.name] = Effect(effect.levels.copy(), values)
        return MappingProxyType(found)

    @property
    def rank(self) -> int | None:
        """The rank of the features, centred if there is an intercept, before any ridge.

        None with a lasso, bounds or `penalty_scale`, as is `cond`.
        """
        return self._solution.rank if self._lasso is None else None

    @property
    def cond(self) -> float | None:
        """Their estimated condition number, each scaled to unit norm. Infinite if rank is short."""
        return self._solution.condition if self._lasso is None else None

    @property
    def gram_root(self) -> Floats | None:
        """R of shape (rank, n) with RᵀR = XᵀWX, centred if there is an intercept, before any ridge.

        It stands in for X: the sum of squares at any coefficients c exceeds the least by
        ``|R @ (c - coef)|²``, given a fit without ridge. None for a polynomial, after descent or
        an active set, and where a fit with fewer rows than columns went through its rows. With a
        ridge, only ``solver="normal"`` is sure to give it.
        """
        return self._solution.root() if self._solution.has_root else None

    @property
    def singular_values(self) -> Floats | None:
        """The `rank` singular values of `gram_root`, and so of the data, in falling order."""
        return self._solution.spectrum() if self._solution.has_root else None

    @property
    def method(self) -> str:
        """What ran: "cholesky", "pinv", "gd" or "active_set"."""
        if self._lasso is not None:
            return "active_set"
        unique = self._ridge or self._solution.rank == self._solution.terms
        return "cholesky" if unique else "pinv"

    @property
    def dependencies(self) -> Mapping[str, tuple[str, ...]]:
        """Each dependent column, and those that it is a combination of."""
        return MappingProxyType(diagnosis.dependencies(self._solution, self.names))

    @property
    def n_rows(self) -> int:
        """The rows used: not those of weight zero, nor the dropped ones or the singletons."""
        return self._solution.rows

    @property
    def n_dropped(self) -> int:
        """The rows left out for a missing value."""
        return self._solution.dropped

    @property
    def n_singletons(self) -> int:
        """The rows left out because an absorbed effect fits them exactly."""
        return sum(effect.singletons for effect in self._absorbed.effects) if self._absorbed else 0

    @property
    def rss(self) -> Any:
        """The weighted sum of squared residuals."""
        return self._per_target(self._solution.residual_norms(squared=True))

    @property
    def r2(self) -> Any:
        """R². It is uncentred if the model holds no constant, and NaN for a constant target."""
        return self._per_target(self._absorbed.r2.copy() if self._absorbed else self._solution.r2)

    @property
    def r2_within(self) -> Any:
        """The R² of what the absorbed effects leave. None without any."""
        return self._absorbed and self._per_target(self._solution.r2)

    @property
    def vif(self) -> Floats:
        """The variance inflation of each name: 1 / (1 - R²) of it on the others and any effects.

        Effects are taken out of both sides first. A dependent column has infinity.
        """
        self._need_factor("vif")
        return self._solution.variance_inflation()

    def _need_factor(self, subject: str) -> None:
        solution = self._solution
        if self._ridge or self._lasso is not None or self.method == "gd":
            raise ValueError(f"{subject} needs a fit without a penalty, bounds or descent.")
        if not solution.factored:
            raise ValueError(f"{subject} needs a fit with more rows than columns.")

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": state.FORMAT,
            "solution": state.saved(self._solution),
            "single_target": self._single_target,
            "drop_missing": self._drop_missing,
            "ridge": self._ridge,
            "lasso": self._lasso,
            "robust": self._robust and self._robust._asdict(),
            "absorbed": self._absorbed and absorbed_state(self._absorbed),
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        fields = state.open_state(saved)
        solution = state.restore_solution(fields.part("solution"))
        Estimates.__init__(
            self,
            solution,
            state.restore_single_target(fields, solution.targets),
            fields.get("drop_missing", bool),
            fields.size("ridge"),
            state.restore_robust(fields, solution),
            fields.size("lasso") if fields.optional("lasso") else None,
            restore_absorbed(fields, solution.targets),
        )

    def __repr__(self) -> str:
        solution = self._solution
        if solution.targets > 1:
            values, r2 = [f"{solution.terms} terms, {solution.targets} targets"], ""
        else:
            theta, shown = solution.theta[0], min(solution.terms, 6)
            values = [f"intercept={theta[0]:.6g}"] * (not self._first)
            values += [
                f"{solution.schema.term_name(j):.30}={theta[1 + j]:.6g}" for j in range(shown)
            ]
            values += [f"and {solution.terms - shown} more"] * (solution.terms > shown)
            r2 = f"r2={np.ravel(self.r2)[0]:.6g}, "
        return (
            f"{type(self).__name__}({', '.join(values)}; "
            f"n_rows={self.n_rows}, {r2}method={self.method!r})"
        )


def level_names(fit: Estimates, category: str) -> dict[str, str | None]:
    """By level, the name of its coefficient, or None for a base."""
    columns = (c for c in fit._solution.schema.columns if c.kind == "labels" and not c.hidden)
    known = {without_category_marks(column.name): column for column in columns}
    if (column := known.get(without_category_marks(category))) is None:
        raise ValueError(f"The fit has the categories {list(known)}, but not {category!r}.")
    return dict(zip(column.shown_levels, [None] * column.base + column.labels, strict=True))
