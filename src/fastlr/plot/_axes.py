"""What all the plots share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastlr._interface import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Floats = NDArray[np.float64]

FEW_POINTS = 60  # up to here, each has a marker


def axes_for(ax: Axes | None) -> Axes:
    if ax is None:
        ax = require("matplotlib.pyplot", extra="plot").subplots(layout="constrained")[1]
    return ax


def plain_legend(ax: Axes, marks: list[Any], labels: list[str], **style: Any) -> None:
    """Matplotlib would hide a label that starts with an underscore, or typeset one with dollars."""
    legend = ax.legend(marks, [""] * len(marks), **style)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)


def by_target(values: Floats, name: str = "") -> list[tuple[str, Floats]]:
    if values.ndim == 1:
        return [(name, values)]
    return [(f"{name}, target {k}".lstrip(", "), column) for k, column in enumerate(values.T)]
