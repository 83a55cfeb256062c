"""Plots of gradient descent."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

import fastlr

from ._axes import FEW_POINTS, Floats, axes_for, by_target

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 301  # points along each side of a contour plot


def costs(runs: fastlr.Descent | Iterable[fastlr.Descent], *, ax: Axes | None = None) -> Axes:
    """The cost at each step, on a logarithmic scale if it falls a hundredfold.

    Parameters
    ----------
    runs : Descent, or several
        Each gets a curve per target, labelled with its learning rate.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> runs = [fastlr.gradient_descent([1, 2, 4], [3, 5, 8], learning_rate=r) for r in (0.1, 1)]
    >>> [line.get_label() for line in costs(runs).lines]
    ['rate 0.1', 'rate 1']
    """
    descents = [_as_descent(run) for run in (runs if isinstance(runs, Iterable) else [runs])]
    if not descents:
        raise ValueError("runs is empty.")
    ax = axes_for(ax)
    for run in descents:
        name = f"rate {run.learning_rate:g}" if run.learning_rate else "automatic steps"
        for label, curve in by_target(run.costs, name):
            ax.plot(curve, label=label, marker="." if run.n_iter <= FEW_POINTS else "")
    values = np.concatenate([run.costs.ravel() for run in descents])
    if values.max() > 100 * values[values > 0].min(initial=np.inf):
        ax.set_yscale("log", nonpositive="mask")
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="step", ylabel="cost J")
    ax.legend(loc="upper right")
    return ax


def contours(
    run: fastlr.Descent, X: Any, y: Any, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """The contours of the cost over two parameters, with the path that descent took.

    Parameters
    ----------
    run : Descent
        Made with ``keep_path=True``, for one target and a `theta` of length two.
    X, y
        The data of the run.
    ax : Axes, optional
    **options
        Its `weights`, `ridge`, `degree`, `missing`, `features` and `categories`, if it had any.

    Returns
    -------
    Axes

    Examples
    --------
    >>> x, y = [1, 2, 4], [3, 5, 8]
    >>> run = fastlr.gradient_descent(x, y, learning_rate=0.1, scale=None, keep_path=True)
    >>> contours(run, x, y).get_xlabel()
    'intercept'
    """
    path = _as_descent(run).path
    if run.theta.shape != (2,):
        raise ValueError(f"Contours need two parameters, but theta has shape {run.theta.shape}.")
    if path is None:
        raise ValueError("The run has no path. Pass keep_path=True to gradient_descent.")
    names = ("intercept", *run.names)[-2:]
    options["intercept"] = len(run.names) == 1

    def cost_at(theta: Floats) -> float:
        start = fastlr.gradient_descent(X, y, theta0=theta, max_iter=0, tol=0, **options)
        return float(start.costs[0])

    if fastlr.gradient_descent(X, y, max_iter=0, tol=0, **options).theta.shape != (2,):
        raise ValueError("Pass the same X, features and degree as to gradient_descent.")
    ends = [cost_at(path[0]), cost_at(path[-1])]
    if not np.allclose(ends, run.costs[[0, -1]], rtol=1e-6, atol=1e-12 * ends[0]):
        raise ValueError(
            "These arguments give other costs than the run had. "
            "Pass the same X, y, weights and ridge as to gradient_descent."
        )
    best = fastlr.gradient_descent(X, y, **options).theta
    low, high = np.minimum(path.min(axis=0), best), np.maximum(path.max(axis=0), best)
    margin = np.where(high > low, high - low, 1 + abs(best)) * 0.4
    # The cost is quadratic, so three by three values of it give all the rest.
    first, second = np.linspace(low - margin, high + margin, 3).T
    known = [[cost_at(np.array([a, b])) for a in first] for b in second]
    spread = np.vander(np.linspace(-1, 1, _GRID), 3) @ np.linalg.inv(np.vander([-1, 0, 1]))
    surface = spread @ known @ spread.T
    levels = surface.min() + np.ptp(surface) * np.geomspace(3e-4, 0.8, 12)

    ax = axes_for(ax)
    ax.contour(
        spread @ first, spread @ second, surface, np.unique(levels), colors="0.7", linewidths=0.8
    )
    ax.plot(*path.T, marker=".", markersize=4, linewidth=1, label="path")
    ax.plot(*path[0], "o", color="black", fillstyle="none", label="start")
    ax.plot(*best, "x", color="tab:red", markersize=8, markeredgewidth=2, label="minimum")
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    ax.legend()
    return ax


def _as_descent(run: object) -> fastlr.Descent:
    if not isinstance(run, fastlr.Descent):
        raise TypeError(f"This plots the result of gradient_descent, not a {type(run).__name__}.")
    return run
