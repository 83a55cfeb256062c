"""Values for each row of a design, a bounded number of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastlr._fastlr import Design, Solution
from fastlr._types import Basis, Floats

_CELLS = 1 << 18


def spans(count: int, step: int = _CELLS) -> Iterator[slice]:
    """Consecutive ranges of at most `step`, which cover `count`."""
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def chunks(design: Design, columns: int, least: int = 256) -> Iterator[tuple[slice, Design]]:
    """Ranges of rows, short enough for `columns` values a row to stay in the cache."""
    for span in spans(design.rows, max(_CELLS // max(columns, 1), least)):
        yield span, design.select(span.start, span.stop - span.start)


def target_turns(design: Design) -> Iterator[tuple[slice, Design]]:
    """A few targets at a time, so that the products among them never outgrow the rest."""
    for span in spans(design.model.targets, max(32, min(design.terms, design.rows))):
        yield span, design.target(span.start, span.stop - span.start)


def present_rows(design: Design) -> Iterator[tuple[slice, np.ndarray]]:
    """Range by range, whether each row is neither dropped nor of weight zero."""
    for span, part in chunks(design, 1):
        yield span, root_weights(part) != 0


def root_weights(design: Design) -> Floats:
    """The column of Z that is called the one, in the user's units. It is zero in absent rows."""
    model = design.model
    one = np.zeros((1, model.terms + model.targets + 1))
    one[0, -1] = 1
    return design.multiply(Basis.plain(model.features + model.targets), one)[:, 0]


def over_z(vectors: Floats, targets: Floats) -> Floats:
    """Vectors over the terms and the one, with entries for the targets put in between."""
    return np.hstack([vectors[:, :-1], targets, vectors[:, -1:]])


def target_vectors(design: Design) -> Floats:
    """Z times these gives its targets."""
    return np.eye(design.model.targets, design.terms + design.model.targets + 1, design.terms)


def residual_vectors(solution: Solution) -> Floats:
    """Z times these gives each target's weighted residuals, in the solution's basis."""
    return over_z(-solution.relations, np.eye(solution.model.targets))
