"""Time `fit` across shapes, layouts and types, in search of cliffs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np

from ._contenders import Contender, fit, normal_equation
from ._problems import Problem, standard_normal
from ._report import duration, markdown, progress, ratio
from ._timing import best_time, pause

# Every small width, then either side of the sizes at which vectors and tiles fill up.
WIDTHS = [*range(1, 19), *(n + d for n in (24, 32, 48, 64, 96, 128, 192, 256) for d in (-1, 0, 1))]
WIDTHS.append(300)
HEIGHTS = [*(factor * 10**power for power in range(1, 7) for factor in (1, 2, 5)), 10**7]
FIXED_ROWS, FIXED_COLUMNS = 50_000, 8
LAYOUTS = {"row-major": "C", "column-major": "F"}
BUDGET = 0.03
CLIFF = 1.5


@dataclass
class Point:
    varies: str  # "columns" or "rows"
    form: str
    rows: int
    columns: int
    seconds: float
    numpy_seconds: float
    cliff: bool = False


def mark_cliffs(points: list[Point]) -> None:
    """Mark a shape that is much slower than a larger one, or than its size explains."""
    for small, large in pairwise(points):
        growth = large.rows / small.rows * ((large.columns + 2) / (small.columns + 2)) ** 2
        large.cliff |= large.seconds > CLIFF * growth * small.seconds
        small.cliff |= small.seconds > CLIFF * large.seconds


def _times(contender: Contender, problems: list[Problem], label: str) -> list[float]:
    pause()
    times = []
    for problem in problems:
        progress("{}, {:,} × {}: {}".format(label, *problem.X.shape, contender.name), minor=True)
        times.append(best_time(contender.prepare(problem), BUDGET)[0])
    return times


def run(*, full: bool) -> Iterator[Point]:
    widths = range(1, max(WIDTHS) + 1) if full else WIDTHS
    sweeps = {
        "columns": [(FIXED_ROWS, n) for n in widths],
        "rows": [(m, FIXED_COLUMNS) for m in HEIGHTS],
    }
    for (varies, shapes), dtype in product(sweeps.items(), ("float64", "float32")):
        # Every shape is a view of the same values.
        height = max(m for m, _ in shapes)
        pool = standard_normal(height + max(m * n for m, n in shapes), dtype)
        y, values = pool[:height], pool[height:]
        order: Any
        for layout, order in LAYOUTS.items():
            form = f"{dtype} {layout}"
            progress(f"sweep of {varies}, {form}")
            problems = [
                Problem(np.reshape(values[: m * n], (m, n), order=order), y[:m]) for m, n in shapes
            ]
            ours, theirs = (_times(each, problems, form) for each in (fit, normal_equation))
            points = [
                Point(varies, form, m, n, seconds, numpy_seconds)
                for (m, n), seconds, numpy_seconds in zip(shapes, ours, theirs, strict=True)
            ]
            mark_cliffs(points)
            yield from points


def report(points: list[Point]) -> str:
    forms = list(dict.fromkeys(p.form for p in points))
    rows: dict[tuple[str, int, int], list[str]] = {}
    for p in points:
        row = rows.setdefault((p.varies, p.rows, p.columns), [f"{p.rows:,} × {p.columns}"])
        flag = "**cliff** " if p.cliff else ""
        row.append(f"{flag}{duration(p.seconds)}, {ratio(p.numpy_seconds / p.seconds)}")
    return (
        f"{markdown(['Shape', *forms], list(rows.values()), right=range(5))}\n\n"
        "`fit` against `np.linalg.solve(X.T @ X, X.T @ y)`. "
        f"Slower: {sum(p.seconds > p.numpy_seconds for p in points)} of {len(points)}. "
        f"Cliffs: {sum(p.cliff for p in points)}.\n"
        f"A cliff takes over {CLIFF} times as long as the next larger shape, "
        "or as the previous one scaled by the work."
    )
