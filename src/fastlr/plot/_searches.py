"""Plots over the strengths of a ridge or a lasso."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

import fastlr

from ._axes import FEW_POINTS, Floats, axes_for, plain_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

T = TypeVar("T")

_NAMED_CURVES = 7  # of a path; the rest are grey, as is the next default colour


def ridge_errors(search: fastlr.RidgeSearch, *, ax: Axes | None = None) -> Axes:
    """The held-out error at each strength, on a logarithmic scale if it spans a hundredfold.

    Parameters
    ----------
    search : RidgeSearch
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> search = fastlr.ridge_cv([1, 2, 3, 4], [1, 3, 2, 4], [0.1, 1, 10], cv="loo")
    >>> ridge_errors(search).get_xlabel()
    'ridge'
    """
    search = _as_search(search, fastlr.RidgeSearch, "ridge_cv")
    return _draw_errors(_Strengths("ridge", search.ridges, search.ridge), search.errors, ax)


def ridge_path(search: fastlr.RidgeSearch, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """The coefficients at each strength. The seven that grow largest are named.

    Parameters
    ----------
    search : RidgeSearch
    target : int, default 0
        Which to draw, if y has several columns.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> search = fastlr.ridge_cv([1, 2, 3, 4], [1, 3, 2, 4], [0.1, 1, 10], cv="loo")
    >>> [text.get_text() for text in ridge_path(search).get_legend().get_texts()]
    ['best: 0.1', 'x0']
    """
    search = _as_search(search, fastlr.RidgeSearch, "ridge_cv")
    strengths = _Strengths("ridge", search.ridges, search.ridge)
    return _draw_path(strengths, search.coefs, search.fit.names, target, ax)


def lasso_errors(search: fastlr.LassoSearch, *, ax: Axes | None = None) -> Axes:
    """The held-out error at each strength, on a logarithmic scale if it spans a hundredfold.

    Parameters
    ----------
    search : LassoSearch
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> lasso_errors(fastlr.lasso_cv([1, 2, 3, 4], [1, 3, 2, 4], cv=2)).get_xlabel()
    'lasso'
    """
    search = _as_search(search, fastlr.LassoSearch, "lasso_cv")
    if search.errors is None:
        raise ValueError("This search has no errors, because cv was None.")
    return _draw_errors(_Strengths("lasso", search.lassos, search.lasso), search.errors, ax)


def lasso_path(search: fastlr.LassoSearch, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """The coefficients at each strength. The seven that grow largest are named.

    Parameters
    ----------
    search : LassoSearch
    target : int, default 0
        Which to draw, if y has several columns.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> search = fastlr.lasso_cv([1, 2, 3, 4], [1, 3, 2, 4], cv=None)
    >>> [text.get_text() for text in lasso_path(search).get_legend().get_texts()]
    ['x0']
    """
    search = _as_search(search, fastlr.LassoSearch, "lasso_cv")
    strengths = _Strengths("lasso", search.lassos, search.lasso)
    return _draw_path(strengths, search.coefs, search.names, target, ax)


class _Strengths(NamedTuple):
    name: str
    values: Floats
    best: float | None


def _draw_errors(strengths: _Strengths, errors: Floats, ax: Axes | None) -> Axes:
    ax, order, _ = _strength_axes(strengths, ax)
    ax.plot(strengths.values[order], errors[order], marker="." * (len(order) <= FEW_POINTS))
    if errors.max() / 100 > errors.min() > 0:
        ax.set_yscale("log")
    ax.set_ylabel("held-out mean square error")
    ax.legend()
    return ax


def _draw_path(
    strengths: _Strengths, coefs: Floats, names: tuple[str, ...], target: int, ax: Axes | None
) -> Axes:
    coefs = np.atleast_3d(coefs)
    if target not in range(coefs.shape[2]):
        raise ValueError(f"target must be from 0 to {coefs.shape[2] - 1}, not {target!r}.")
    ax, order, lines = _strength_axes(strengths, ax)
    values, sizes = strengths.values[order], abs(coefs[..., target]).max(axis=0)
    ranked = np.argsort(-sizes, kind="stable")[: max(np.count_nonzero(sizes), 1)]
    named, rest = np.split(ranked, [_NAMED_CURVES])
    # One line with gaps draws any number of curves quickly.
    gapped = np.vstack([coefs[:, rest, target][order], np.full(len(rest), np.nan)])
    ax.plot(np.tile(np.append(values, np.nan), len(rest)), gapped.T.ravel(), "0.8", linewidth=0.8)
    marker = "." if len(values) == 1 else ""
    for term in np.sort(named):
        lines += ax.plot(values, coefs[order, term, target], marker=marker, label=names[term])
    ax.set_ylabel("coefficient")
    labels = [str(line.get_label()) for line in lines]
    plain_legend(ax, lines, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    return ax


def _as_search(search: object, kind: type[T], function: str) -> T:
    if not isinstance(search, kind):
        raise TypeError(f"This plots the result of {function}, not a {type(search).__name__}.")
    return search


def _strength_axes(strengths: _Strengths, ax: Axes | None) -> tuple[Axes, np.ndarray, list[Line2D]]:
    """Axes over the strengths, the order that sorts them, and the line that marks any best one."""
    name, values, best = strengths
    ax = axes_for(ax)
    if values.all():
        ax.set_xscale("log")
    elif values.any():  # Zero sits about one power of ten below the rest.
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(values[values > 0].min())))
    ax.set_xlabel(name)
    if best is None:
        return ax, np.argsort(values), []
    mark = ax.axvline(best, color="0.3", linestyle=":", label=f"best: {best:.3g}")
    return ax, np.argsort(values), [mark]
