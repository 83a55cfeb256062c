"""Plots of estimates and residuals."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

import fastlr
from fastlr._interface import level_names

from ._axes import Floats, axes_for, by_target, plain_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MANY_POINTS = 5_000  # from here on, a vector file holds them as an image
_LETTERS_ACROSS = 50  # of labels that fit side by side


def coefficients(
    fits: fastlr.Fit | Iterable[fastlr.Fit] | Mapping[str, fastlr.Fit],
    names: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Estimates with their confidence limits, side by side for several fits or targets.

    Parameters
    ----------
    fits : Fit, or a list or a dict of them
        The keys of a dict label the fits.
    names : str or list of str, optional
        The parameters to draw, by default all but the intercept. A str names a category, or a
        product such as "year:treated". Its levels are drawn in a row, as for an event study, with
        the base at zero.
    level : float, default 0.95
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> table = {"period": [-1, -1, 0, 0, 1, 1], "y": [0, 1, 2, 4, 4, 5]}
    >>> ax = coefficients(fastlr.fit(table, formula="y ~ C(period)"), "period")
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['-1', '0', '1']
    """
    series = [
        each for label, fit in _labelled_fits(fits) for each in _estimates(label, fit, names, level)
    ]
    ticks = list(dict.fromkeys(name for _, rows in series for name in rows))
    if not isinstance(names, str | None):
        ticks, known = list(names), ticks
        if unknown := [name for name in ticks if name not in known]:
            raise ValueError(f"names has {unknown[0]!r}, which is a parameter of no fit.")
    if not ticks:
        raise ValueError("There is no coefficient to draw.")
    ax, across, marks = axes_for(ax), isinstance(names, str), []
    ticks, places = _places(ticks) if across else (ticks, np.arange(float(len(ticks))))
    gap = np.diff(places).min(initial=np.ptp(places) or 1)
    shifts = gap * np.linspace(-0.3, 0.3, len(series) + 2)[1:-1]
    for (_, rows), shift in zip(series, shifts, strict=True):
        value, low, high = np.transpose([rows.get(name, [np.nan] * 3) for name in ticks])
        place, reach = places + shift, np.array([value - low, high - value])
        x, y, yerr, xerr = (place, value, reach, None) if across else (value, place, None, reach)
        marks.append(ax.errorbar(x, y, yerr, xerr, "o", markersize=4, capsize=2))
    (ax.axhline if across else ax.axvline)(0, color="0.3", linewidth=0.8, zorder=0)
    labelled, measured = (ax.xaxis, ax.yaxis) if across else (ax.yaxis, ax.xaxis)
    crowded = across and sum(map(len, ticks)) > _LETTERS_ACROSS
    labelled.set_ticks(places, ticks, parse_math=False, rotation=90 * crowded)
    labelled.set_label_text(names if isinstance(names, str) else "", parse_math=False)
    labelled.set_inverted(not across)
    measured.set_label_text(f"estimate, with {100 * level:.10g}% limits")
    if len(series) > 1:
        plain_legend(ax, marks, [label for label, _ in series])
    return ax


def _labelled_fits(fits: Any) -> list[tuple[str, fastlr.Fit]]:
    if not isinstance(fits, Mapping):
        several = isinstance(fits, Iterable)
        fits = {f"fit {i}": fit for i, fit in enumerate(fits)} if several else {"": fits}
    for fit in fits.values():
        if not isinstance(fit, fastlr.Fit):
            raise TypeError(f"This plots the result of fit, not a {type(fit).__name__}.")
    return [(str(label), fit) for label, fit in fits.items()]


def _estimates(
    label: str, fit: fastlr.Fit, names: Any, level: float
) -> list[tuple[str, dict[str, Any]]]:
    """For each target its label, and by name or by level an estimate and its limits."""
    summary, found = fit.summary(level), []
    table = np.array([summary.estimate, summary.low, summary.high])
    table = table.reshape(3, len(summary.names), len(summary.targets)).T
    for target, values in zip(summary.targets, table, strict=True):
        rows = dict(zip(summary.names, values, strict=True))
        if names is None:
            rows = {name: rows[name] for name in fit.names}
        elif isinstance(names, str):
            levels = level_names(fit, names).items()
            rows = {own: rows[name] if name else [0, np.nan, np.nan] for own, name in levels}
        found.append((f"{label}, {target}".lstrip(", ") if len(table) > 1 else label, rows))
    return found


def _places(levels: list[str]) -> tuple[list[str], Floats]:
    """Levels that are numbers or dates rise, and keep their distances."""
    is_date = all(re.fullmatch(r"\d{4}-\d\d[-\dT :.]*", level) for level in levels)
    with suppress(ValueError):
        places = np.array(levels).astype("M8[s]" if is_date else float).astype(float)
        if np.isfinite(places).all() and len(set(places)) == len(levels):
            return [levels[i] for i in places.argsort()], np.sort(places)
    return levels, np.arange(float(len(levels)))


def residuals(
    fit: fastlr.Fit, X: Any, y: Any = None, *, absorb: Any = None, ax: Axes | None = None
) -> Axes:
    """The residuals, y less the fitted values, against those values.

    Parameters
    ----------
    fit : Fit
    X, y, absorb
        As for `Fit.residuals`. Rows with a missing value are not drawn.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> x, y = [1, 2, 4], [3, 5, 8]
    >>> residuals(fastlr.fit(x, y), x, y).get_ylabel()
    'residual'
    """
    fitted, errors = fit.predict(X, absorb=absorb), fit.residuals(X, y, absorb=absorb)
    many = fitted.size >= _MANY_POINTS
    style: dict[str, Any] = {"s": 4, "alpha": 0.3} if many else {"s": 18, "alpha": 0.8}
    ax = axes_for(ax)
    for (label, values), (_, error) in zip(by_target(fitted), by_target(errors), strict=True):
        ax.scatter(values, error, label=label, linewidths=0, rasterized=many, **style)
    ax.axhline(0, color="0.3", linewidth=0.8)
    ax.locator_params(axis="x", nbins=5)  # Prices and the like make wide labels.
    ax.set(xlabel="fitted value", ylabel="residual")
    if fitted.ndim == 2:
        ax.legend(loc="upper right")
    return ax
