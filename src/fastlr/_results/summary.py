"""The table of estimates, errors and tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlr._errors import listing
from fastlr._extras import require
from fastlr._fastlr import Solution
from fastlr._inference.uncertainty import Uncertainty
from fastlr._results.export import make_frame
from fastlr._types import Absorbed, Floats

if TYPE_CHECKING:
    from numpy.typing import NDArray

_SHOWN_TARGETS = 20
_COLUMNS = ("estimate", "stderr", "t", "p", "low", "high")
_FORMATS = (".6g", ".6g", ".4g", ".3g", ".6g", ".6g")


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The statistics of a fit, from `Fit.summary`. It prints as a table, also in a notebook.

    With k targets, the arrays but `names` and the floats but `level` gain a last axis of length k.
    What does not apply is NaN, and `notes` says why.

    Attributes
    ----------
    names, estimate, stderr, t, p, low, high : ndarrays in the order of `Fit.theta`
        `p` is two-sided, and `low` and `high` are the confidence limits at `level`.
    sigma : float
        The standard deviation of the noise in a row of weight one.
    r2, r2_adjusted : float
        Uncentred unless `centred`.
    r2_within : float
        With absorbed effects, that of what they leave.
    f, f_p : float
        The F test that the target is constant, or zero unless `centred`. With a robust covariance,
        Wald's. With absorbed effects, that the features add nothing to them.
    centred : bool
        Whether there is an intercept, or the features span a constant.
    df_residual : int or None
        `n_rows` less the rank of the features, intercept and effects. None with a penalty or
        bounds, or after descent.
    df : int or None
        The degrees of freedom of t: `df_residual`, or one less than the count of clusters or
        periods.
    n_rows, n_dropped : int
    level : float
    cov : str
    ways, lags : int
        How many clusterings there are, and the lags of "HAC".
    effects : tuple of (name, levels, singletons)
        The counts of each absorbed effect.
    targets, notes : tuples of str

    Examples
    --------
    >>> fastlr.fit([1, 2, 3, 4, 5], [2, 4, 5, 4, 7]).summary()
    5 rows, 3 residual degrees of freedom, classic standard errors
    <BLANKLINE>
               estimate    stderr      t       p        2.5%    97.5%
    intercept       1.4   1.08321  1.292   0.287    -2.04724  4.84724
    x0                1  0.326599  3.062  0.0549  -0.0393826  2.03938
    <BLANKLINE>
    sigma 1.0328, R² 0.757576, adjusted R² 0.676768, F 9.375 (p 0.0549)
    """

    __module__ = "fastlr"

    names: NDArray[np.object_]
    estimate: Floats
    stderr: Floats
    t: Floats
    p: Floats
    low: Floats
    high: Floats
    sigma: Any
    r2: Any
    r2_adjusted: Any
    f: Any
    f_p: Any
    df_residual: int | None
    df: int | None
    n_rows: int
    level: float
    cov: str
    targets: tuple[str, ...]
    notes: tuple[str, ...]
    n_dropped: int = 0
    centred: bool = True
    r2_within: Any = np.nan
    effects: tuple[tuple[str, int, int], ...] = ()
    ways: int = 0
    lags: int = 0
    _names_target: bool = False

    def to_frame(self, library: str = "pandas") -> Any:
        """The table as a data frame, with a row for each target and name.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default "pandas"
            "name", and "target" if y was a matrix, are the index in pandas and columns elsewhere.

        Examples
        --------
        >>> summary = fastlr.fit([1, 2, 3, 4, 5], [2, 4, 5, 4, 7]).summary()
        >>> list(summary.to_frame().columns)
        ['estimate', 'stderr', 't', 'p', 'low', 'high']
        """
        keys = {"name": np.tile(self.names, len(self.targets))}
        if self.estimate.ndim > 1:
            keys = {"target": np.repeat(np.array(self.targets, object), len(self.names)), **keys}
        columns = {name: getattr(self, name).T.flatten() for name in _COLUMNS}
        frame = make_frame(list((keys | columns).items()), library)
        return frame.set_index(list(keys)) if library == "pandas" else frame

    def __repr__(self) -> str:
        blocks = [self._heading()]
        for index, target in enumerate(self.targets[:_SHOWN_TARGETS]):
            cells = self._cells(index, target)
            first, *rest = (max(map(len, column)) for column in zip(*cells, strict=True))
            lines = (
                "  ".join([name.ljust(first), *map(str.rjust, row, rest)]).rstrip()
                for name, *row in cells
            )
            blocks += ["\n".join(lines), self._footing(index)]
        return "\n\n".join(filter(None, [*blocks, "\n".join([*self._remarks()])]))

    def _repr_html_(self) -> str:
        from html import escape

        def wrap(tag: str, *texts: str) -> str:
            # A notebook would take text between dollar signs for mathematics.
            escaped = (escape(text).replace("$", "<span>$</span>") for text in texts)
            return "".join(f"<{tag}>{text}</{tag}>" for text in escaped)

        parts = [wrap("p", self._heading())]
        for index, target in enumerate(self.targets[:_SHOWN_TARGETS]):
            header, *cells = self._cells(index, target)
            body = "".join(f"<tr>{wrap('th', name)}{wrap('td', *row)}</tr>" for name, *row in cells)
            head = f"<thead><tr>{wrap('th', *header)}</tr></thead>"
            # A line would otherwise break inside a number, at the sign of its exponent.
            figures = [wrap("span", figure) for figure in self._footing(index).split(", ")]
            footing = ", ".join(figures).replace("<span>", '<span style="white-space: nowrap">')
            parts += [f"<table>{head}<tbody>{body}</tbody></table>", f"<p>{footing}</p>"]
        return "\n".join([*parts, wrap("p", *self._remarks())])

    def _heading(self) -> str:
        parts = [_counted(self.n_rows, "row")]
        parts[0] += f" ({self.n_dropped:,} dropped)" * bool(self.n_dropped)
        if self.df_residual is not None:
            parts.append(f"{_counted(self.df_residual, 'residual degree')} of freedom")
        if self.df_residual and self.df:
            parts.append(self._kind_of_errors(self.df + 1))
        return ", ".join(parts)

    def _kind_of_errors(self, count: int) -> str:
        if self.cov == "HAC":
            return f"HAC standard errors with {_counted(self.lags, 'lag')} over {count:,} periods"
        if self.ways > 1:
            return f"standard errors clustered {self.ways} ways, the least with {count:,} clusters"
        clustered = f"standard errors from {count:,} clusters"
        return clustered if self.cov == "cluster" else f"{self.cov} standard errors"

    def _remarks(self) -> list[str]:
        hidden = len(self.targets[_SHOWN_TARGETS:])
        more = [f"Not shown: {_counted(hidden, 'more target')}. to_frame() has them all."] * bool(
            hidden
        )
        absorbed = [
            f"Absorbed {name!r}: {_counted(levels, 'level')}, {_counted(alone, 'singleton')}."
            for name, levels, alone in self.effects
        ]
        return [*more, *absorbed, *self.notes]

    def _cells(self, index: int, target: str) -> list[list[str]]:
        """One target's table, header first, without the columns that hold nothing."""
        tail = 50 * (1 - self.level)
        headers = [*_COLUMNS[:4], f"{tail:.10g}%", f"{100 - tail:.10g}%"]
        columns = [[target if self._names_target else "", *self.names]]
        columns[0] = [name if name.isprintable() else repr(name) for name in columns[0]]
        for name, header, style in zip(_COLUMNS, headers, _FORMATS, strict=True):
            values = getattr(self, name).reshape(len(self.names), len(self.targets))[:, index]
            if not np.isnan(values).all():
                columns.append([header, *(format(value, style) for value in values)])
        return [list(row) for row in zip(*columns, strict=True)]

    def _footing(self, index: int) -> str:
        r2 = "R²" if self.centred else "uncentred R²"
        values = {"sigma": self.sigma, r2: self.r2, "adjusted R²": self.r2_adjusted}
        values |= {"within R²": self.r2_within, "F": self.f}
        own = {k: np.broadcast_to(v, len(self.targets))[index] for k, v in values.items()}
        text = ", ".join(f"{label} {x:.6g}" for label, x in own.items() if not np.isnan(x))
        return text if np.isnan(own["F"]) else f"{text} (p {np.ravel(self.f_p)[index]:.3g})"


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}" + "s" * (count != 1)


def summarize(
    uncertainty: Uncertainty,
    absorbed: Absorbed | None,
    per_target: Callable[[Floats], Any],
    level: float,
) -> Summary:
    """`per_target` turns a row per target into the shape that users see."""
    solution, df_residual, df = uncertainty.solution, uncertainty.df_residual, uncertainty.df
    critical = uncertainty.critical_value(level)
    special = require("scipy.special", extra="stats")
    first, schema = 1 if absorbed else 1 - solution.intercept, solution.schema
    robust, r2 = uncertainty.robust, absorbed.r2.copy() if absorbed else solution.r2
    effects = absorbed.effects if absorbed else ()
    estimate, stderr = (per_target(a[:, first:]) for a in (solution.theta, uncertainty.errors[0]))
    with np.errstate(all="ignore"):
        t, low, high = estimate / stderr, estimate - critical * stderr, estimate + critical * stderr
    f, slopes = uncertainty.f_statistic(), solution.rank + solution.intercept - solution.centred
    inflation = (solution.rows - solution.centred) / (df_residual or np.nan)
    names = np.array(["intercept", *schema.term_names()], object)[first:]
    return Summary(
        names=names,
        estimate=estimate,
        stderr=stderr,
        t=t,
        p=2 * special.stdtr(df or np.nan, -abs(t)),
        low=low,
        high=high,
        sigma=per_target(uncertainty.sigma()),
        r2=per_target(r2),
        r2_adjusted=per_target(1 - (1 - r2) * inflation),
        f=per_target(f),
        f_p=per_target(special.fdtrc(slopes, df or np.nan, f)),
        df_residual=df_residual,
        df=df,
        n_rows=solution.rows,
        level=float(level),
        cov=robust.kind if robust else "classic",
        targets=_targets_of(solution),
        notes=tuple(_notes(uncertainty, names, bool(slopes and np.isnan(f).any()), absorbed)),
        n_dropped=solution.dropped,
        centred=solution.centred,
        r2_within=per_target(solution.r2 if absorbed else np.full_like(r2, np.nan)),
        effects=tuple((each.name, len(each.levels), each.singletons) for each in effects),
        ways=robust.ways if robust and robust.kind == "cluster" else 0,
        lags=robust.lags if robust else 0,
        _names_target=bool(schema.targets) or estimate.ndim > 1,
    )


def _targets_of(solution: Solution) -> tuple[str, ...]:
    return solution.schema.targets or tuple(f"y{index}" for index in range(solution.targets))


def _notes(
    uncertainty: Uncertainty, names: NDArray[np.object_], lacks_f: bool, absorbed: Absorbed | None
) -> list[str]:
    solution, robust, notes = uncertainty.solution, uncertainty.robust, []
    if solution.dropped:
        notes.append(f"Rows left out for a missing value: {solution.dropped:,}.")
    if absorbed and any(effect.singletons for effect in absorbed.effects):
        notes.append(
            "A singleton is a row that its level fits exactly. It is not counted as a row."
        )
    if uncertainty.obstacle:
        return [*notes, f"No standard errors: {uncertainty.obstacle}."]
    unidentified, blind = (
        listing(names[f[len(f) - len(names) :]].tolist()) for f in uncertainty.errors[1:]
    )
    if unidentified and absorbed:
        notes.append(
            f"Not identified, as the effects absorb them alone or in combination: {unidentified}. "
            f"The estimates shown are those of least norm, and have no standard errors."
        )
    elif unidentified:
        notes.append(
            f"Not identified, as columns are dependent: {unidentified}. The estimates shown are "
            f"those of least norm, and have no standard errors."
        )
    if robust and robust.clipped:
        notes.append("The covariance had negative eigenvalues, which were set to zero.")
    if blind and robust and robust.clusters:
        notes.append(
            f"No standard errors for {blind}: they rest on a sum of residuals within one "
            f"{'period' if robust.kind == 'HAC' else 'cluster'}, which is zero by construction."
        )
    elif blind:
        notes.append(
            f"No standard errors for {blind}: they rest on a row of leverage one, whose residual "
            f"says nothing of its variance."
        )
    if np.isnan(absorbed.r2 if absorbed else solution.r2).any():
        notes.append("A constant target has no R².")
    targets = _targets_of(solution)
    if exact := [targets[t] for t in solution.exact_targets]:
        whose = f" of {listing(exact)}" * (solution.targets > 1)
        notes.append(f"The fit{whose} is exact to within rounding, so its tests mean nothing.")
    elif solution.rank + solution.intercept == solution.centred:
        notes.append(
            f"No F test: the model holds nothing but {'effects' if absorbed else 'a constant'}."
        )
    elif lacks_f:
        notes.append("No F test: the robust covariance does not cover all the slopes at once.")
    return notes
