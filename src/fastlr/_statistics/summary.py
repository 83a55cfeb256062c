"""The table of estimates, errors and tests."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlr._errors import listing
from fastlr._export import make_frame
from fastlr._extras import require
from fastlr._types import Floats

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastlr._model import Fit
    from fastlr._statistics.uncertainty import Uncertainty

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
        Uncentred without an intercept.
    f, f_p : float
        The F test that all slopes are zero; with a robust covariance, Wald's.
    df_residual : int or None
        `n_rows` less the rank and the intercept. None with a ridge or after descent.
    df : int or None
        The degrees of freedom of t: `df_residual`, or one less than the count of clusters.
    n_rows : int
    level : float
    cov : str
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
        frame = make_frame(keys | columns, library)
        return frame.set_index(list(keys)) if library == "pandas" else frame

    def __repr__(self) -> str:
        blocks = [self._heading()]
        for index, target in enumerate(self.targets):
            cells = self._cells(index, target)
            first, *rest = (max(map(len, column)) for column in zip(*cells, strict=True))
            lines = (
                "  ".join([name.ljust(first), *map(str.rjust, row, rest)]).rstrip()
                for name, *row in cells
            )
            blocks += ["\n".join(lines), self._footing(index)]
        return "\n\n".join(filter(None, [*blocks, "\n".join(self.notes)]))

    def _repr_html_(self) -> str:
        from html import escape

        def wrap(tag: str, *texts: str) -> str:
            # A notebook would take text between dollar signs for mathematics.
            escaped = (escape(text).replace("$", "<span>$</span>") for text in texts)
            return "".join(f"<{tag}>{text}</{tag}>" for text in escaped)

        parts = [wrap("p", self._heading())]
        for index, target in enumerate(self.targets):
            header, *cells = self._cells(index, target)
            body = "".join(f"<tr>{wrap('th', name)}{wrap('td', *row)}</tr>" for name, *row in cells)
            head = f"<thead><tr>{wrap('th', *header)}</tr></thead>"
            parts += [
                f"<table>{head}<tbody>{body}</tbody></table>",
                wrap("p", self._footing(index)),
            ]
        return "\n".join([*parts, wrap("p", *self.notes)])

    def _heading(self) -> str:
        parts = [f"{self.n_rows:,} row" + "s" * (self.n_rows != 1)]
        if self.df_residual is not None:
            plural = "s" * (self.df_residual != 1)
            parts.append(f"{self.df_residual:,} residual degree{plural} of freedom")
        if self.df_residual and self.df:
            clustered = f"standard errors from {self.df + 1:,} clusters"
            parts.append(clustered if self.cov == "cluster" else f"{self.cov} standard errors")
        return ", ".join(parts)

    def _cells(self, index: int, target: str) -> list[list[str]]:
        """One target's table, header first, without the columns that hold nothing."""
        tail = 50 * (1 - self.level)
        headers = [*_COLUMNS[:4], f"{tail:.10g}%", f"{100 - tail:.10g}%"]
        columns = [[target if self.estimate.ndim > 1 else "", *self.names]]
        columns[0] = [name if name.isprintable() else repr(name) for name in columns[0]]
        for name, header, style in zip(_COLUMNS, headers, _FORMATS, strict=True):
            values = getattr(self, name).reshape(len(self.names), len(self.targets))[:, index]
            if not np.isnan(values).all():
                columns.append([header, *(format(value, style) for value in values)])
        return [list(row) for row in zip(*columns, strict=True)]

    def _footing(self, index: int) -> str:
        values = {"sigma": self.sigma, "R²": self.r2, "adjusted R²": self.r2_adjusted, "F": self.f}
        own = {label: np.ravel(value)[index] for label, value in values.items()}
        text = ", ".join(f"{label} {x:.6g}" for label, x in own.items() if not np.isnan(x))
        return text if np.isnan(own["F"]) else f"{text} (p {np.ravel(self.f_p)[index]:.3g})"


def summarize(fit: Fit, uncertainty: Uncertainty, level: float) -> Summary:
    solution, df_residual = uncertainty.solution, uncertainty.df_residual
    model, df = solution.model, uncertainty.df or np.nan
    critical = uncertainty.critical_value(level)
    special = require("scipy.special", extra="stats")
    estimate, stderr, f = fit.theta, fit.stderr, uncertainty.f_statistic()
    with np.errstate(all="ignore"):
        t, low, high = estimate / stderr, estimate - critical * stderr, estimate + critical * stderr
    inflation = (solution.rows - model.intercept) / (df_residual or np.nan)
    names = np.array(["intercept"] * model.intercept + list(fit.names), object)
    numbered = tuple(f"y{index}" for index in range(model.targets))
    return Summary(
        names=names,
        estimate=estimate,
        stderr=stderr,
        t=t,
        p=2 * special.stdtr(df, -abs(t)),
        low=low,
        high=high,
        sigma=fit._per_target(uncertainty.sigma()),
        r2=fit.r2,
        r2_adjusted=1 - (1 - fit.r2) * inflation,
        f=fit._per_target(f),
        f_p=fit._per_target(special.fdtrc(solution.rank, df, f)),
        df_residual=df_residual,
        df=uncertainty.df,
        n_rows=solution.rows,
        level=float(level),
        cov=uncertainty.robust.kind if uncertainty.robust else "classic",
        targets=fit._schema.targets or numbered,
        notes=tuple(_notes(uncertainty, names, f)),
    )


def _notes(uncertainty: Uncertainty, names: NDArray[np.object_], f: Floats) -> list[str]:
    solution, notes = uncertainty.solution, []
    if solution.dropped:
        notes.append(f"Rows left out for a missing value: {solution.dropped:,}.")
    if uncertainty.obstacle:
        return [*notes, f"No standard errors: {uncertainty.obstacle}."]

    def among(flags: NDArray[np.bool_]) -> str:
        return listing(names[flags[len(flags) - len(names) :]].tolist())

    if shown := among(uncertainty.unidentified):
        notes.append(
            f"Not identified, as columns are dependent: {shown}. The estimates shown are those of "
            f"least norm, and have no standard errors."
        )
    if shown := among(uncertainty.blind):
        notes.append(
            f"No standard errors for {shown}: they rest on a row of leverage one, whose residual "
            f"says nothing of its variance."
        )
    if (solution.residual_norm <= 1e-14 * solution.total_norm).any():
        notes.append("The fit is exact to within rounding, so the tests mean nothing.")
    elif solution.rank and np.isnan(f).any():
        notes.append("No F test: the robust covariance does not cover all the slopes at once.")
    return notes
