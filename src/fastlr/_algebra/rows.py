"""Values for each row of a design, a bounded number of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastlr._fastlr import Design, Solution
from fastlr._types import Basis, Floats

_CELLS = 1 << 18


def chunks(design: Design, columns: int) -> Iterator[tuple[slice, Design]]:
    """Ranges of rows, short enough for `columns` values a row to stay in the cache."""
    step = max(_CELLS // max(columns, 1), 256)
    for first in range(0, design.rows, step):
        count = min(step, design.rows - first)
        yield slice(first, first + count), design.select(first, count)


def target_turns(design: Design) -> Iterator[tuple[slice, Design]]:
    """A few targets at a time, so that the products among them never outgrow the rest."""
    total, step = design.model.targets, max(32, min(design.terms, design.rows))
    for first in range(0, total, step):
        count = min(step, total - first)
        yield slice(first, first + count), design.target(first, count)


def root_weights(design: Design) -> Floats:
    """The column of Z that is called the one, in the user's units. It is zero in absent rows."""
    model = design.model
    one = np.zeros((1, model.terms + model.targets + 1))
    one[0, -1] = 1
    return design.multiply(Basis.plain(model.features + model.targets), one)[:, 0]


def over_z(vectors: Floats, targets: Floats) -> Floats:
    """Vectors over the terms and the one, with entries for the targets put in between."""
    return np.hstack([vectors[:, :-1], targets, vectors[:, -1:]])


def residual_vectors(solution: Solution) -> Floats:
    """Z times these gives each target's weighted residuals, in the solution's basis."""
    return over_z(-solution.relations, np.eye(solution.model.targets))


def norms(vectors: Floats) -> Floats:
    """Along the last axis, even where squares would leave float64."""
    lengths: Floats = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    extreme = (lengths < 1e-140) | (lengths == np.inf)
    if extreme.any():
        lengths[extreme] = np.hypot.reduce(vectors[extreme], axis=-1, initial=0)
    return lengths
