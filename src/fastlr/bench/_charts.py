"""The pictures: speed beside accuracy, accuracy against condition, the sweep and the survey."""

from collections import defaultdict
from typing import Any

from fastlr._interface import require

from ._accuracy import Score
from ._jobs import JOBS
from ._reference import MOST_DIGITS
from ._report import duration, ratio
from ._speed import Result
from ._survey import LEVEL, Case, parts
from ._sweep import Point

OURS, PEER = "#0b63ce", "#aab2bd"
PEER_LINES = ["#e69f00", "#d55e00", "#009e73", "#cc79a7", "#5c6470"]


def figure(width: float = 8, height: float = 4.5) -> Any:
    """A figure that needs no display and leaves pyplot's state alone."""
    return require("matplotlib.figure", extra="plot").Figure((width, height), layout="constrained")


def speed(results: list[Result]) -> Any:
    """One block of bars a job. A run that holds all the quick jobs is drawn from those alone."""
    jobs = defaultdict(list)
    for result in results:
        if result.seconds is not None:
            jobs[result.job].append(result)
    headline = [job.name for job in JOBS if job.quick]
    names = headline if set(headline) <= set(jobs) else list(jobs)
    heights = [len(jobs[name]) for name in names]
    chart = figure(9, 0.4 + 0.4 * len(names) + 0.2 * sum(heights))
    grid = chart.subplots(
        len(names), 2, width_ratios=[5, 2], height_ratios=heights, sharey="row", squeeze=False
    )
    for name, (left, right) in zip(names, grid, strict=True):
        _speed_bars(left, right, jobs[name])
        left.set_title(name, loc="left", fontsize=10, fontweight="bold")
    chart.get_layout_engine().set(wspace=0.06)
    grid[0, 0].set_title("Time (shorter is better)", loc="right", fontsize=10)
    grid[0, 1].set_title("Correct digits (of 15)", loc="left", fontsize=10)
    return chart


def _speed_bars(left: Any, right: Any, results: list[Result]) -> None:
    names = [r.contender for r in results]
    colours = [OURS if name == "fastlr" else PEER for name in names]
    times = [r.seconds or 0 for r in results]
    labels = [
        duration(seconds) + (f"  (fastlr {ratio(r.speedup)})" if r.speedup else "")
        for seconds, r in zip(times, results, strict=True)
    ]
    left.bar_label(left.barh(names, times, color=colours), labels, padding=4, fontsize=8)
    left.set_xlim(0, 1.55 * max(times))
    left.invert_yaxis()

    digits = right.barh(names, [r.digits or 0 for r in results], color=colours)
    labels = ["" if r.digits is None else f"{r.digits:.1f}" for r in results]
    right.bar_label(digits, labels, padding=4, fontsize=8)
    right.set_xlim(0, 1.2 * MOST_DIGITS)
    for axes in (left, right):
        axes.set_xticks([])
        axes.tick_params(length=0, labelsize=9)
        axes.spines[["top", "right", "bottom"]].set_visible(False)


def accuracy(scores: list[Score]) -> Any:
    lines = defaultdict(list)
    for score in scores:
        if score.digits is not None:
            lines[score.contender].append((score.cond, score.digits))
    chart = figure()
    axes = chart.subplots()
    for (name, line), colour in zip(lines.items(), [OURS, *PEER_LINES], strict=False):
        style = {"linewidth": 3, "zorder": 3} if name == "fastlr" else {"linewidth": 1.3}
        axes.semilogx(*zip(*line, strict=True), ".-", label=name, color=colour, **style)
    axes.set(xlabel="Condition number", ylabel="Correct digits (of 15)", ylim=(-0.4, 15.6))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    chart.legend(loc="outside right center", frameon=False)
    return chart


def sweep(points: list[Point]) -> Any:
    chart = figure(10)
    for axes, varies in zip(chart.subplots(1, 2, sharey=True), ("columns", "rows"), strict=True):
        for form in dict.fromkeys(p.form for p in points):
            line = [p for p in points if (p.varies, p.form) == (varies, form)]
            axes.loglog(
                [getattr(p, varies) for p in line],
                [p.numpy_seconds / p.seconds for p in line],
                marker="X",
                markevery=[p.cliff for p in line],
                label=form,
            )
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set_xlabel(varies.capitalize())
    chart.axes[0].set_yscale("log", base=2)
    chart.axes[0].yaxis.set_major_formatter("{x:g}×")
    chart.axes[0].legend(frameon=False)
    chart.suptitle("Speed-up of fit over the normal equation in NumPy (a cross marks a cliff)")
    return chart


def survey(cases: list[Case]) -> Any:
    chart, found = figure(10), parts(cases)
    [grid] = chart.subplots(1, len(found), sharey=True, squeeze=False)
    for axes, (title, part) in zip(grid, found.items(), strict=True):
        solved = [c for c in part if c.ours]
        axes.scatter(
            [c.peer.seconds for c in solved],
            [c.speedup for c in solved],
            color=[OURS if c.speedup >= LEVEL else PEER_LINES[1] for c in solved],
        )
        axes.axhline(1, color="black", linewidth=0.8)
        ahead = sum(c.speedup > 1 for c in part)
        axes.set(title=f"{title}: ahead on {ahead} of {len(part)}", xlabel="The peer's seconds")
        axes.set(xscale="log", yscale="log")
        axes.spines[["top", "right"]].set_visible(False)
    grid[0].set_yscale("log", base=2)
    grid[0].yaxis.set_major_formatter("{x:.3g}×")
    chart.suptitle("Speed-up of fit over the best hand-written solver, on random problems")
    return chart
