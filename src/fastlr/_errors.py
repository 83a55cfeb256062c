"""fastlr's warnings and exceptions, and the messages for faults that the core finds."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from types import FrameType

    from fastlr._descent import Descent
    from fastlr._fastlr import Design


class RankWarning(UserWarning):
    """The data does not determine every coefficient, or barely does."""

    __module__ = "fastlr"


class ConvergenceWarning(UserWarning):
    """Gradient descent used up the `max_iter` that it was given."""

    __module__ = "fastlr"


class ConvergenceError(RuntimeError):
    """Gradient descent did not reach the minimum. `fit` is the `Descent` at its last iterate."""

    __module__ = "fastlr"
    fit: Descent


class DivergenceError(ConvergenceError):
    """The learning rate is too large. Rates below `stable_rate` converge."""

    __module__ = "fastlr"
    stable_rate: float


class NoRowsError(ValueError):
    """Every row is absent. A stream carries on past such a batch."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into fastlr."""
    package = os.path.dirname(__file__) + os.sep
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Sequence[object], most: int = 6) -> str:
    """'a', 'b' and 'c'; or the first few and a count of the rest."""
    shown = [repr(item) for item in items[:most]]
    if len(items) > most:
        shown.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def bad_cell(design: Design, kind: str, row: int, variable: int, count: int) -> ValueError:
    features, targets, _, _ = design.model
    schema = design.schema
    labels = [c.name for c in schema.columns for _ in c.labels] or schema.labels
    if variable < features:
        name, column = "X", f", column {labels[variable] if labels else variable!r}"
    elif variable < features + len(schema.targets):
        name, column = "y", f", column {schema.targets[variable - features]!r}"
    elif variable < features + targets:
        name, column = "y", "" if design.single_target else f", column {variable - features}"
    else:
        name, column = "weights", f", column {schema.weights!r}" if schema.weights else ""
    article = "an" if kind == "infinite" else "a"
    total = f" ({count} rows in all)" if count > 1 else ""
    advice = ' A fit with missing="drop" leaves such rows out.'
    return ValueError(
        f"{name} has {article} {kind} value in row {row}{column}{total}."
        + (advice if kind == "missing" else "")
    )


def no_rows(design: Design) -> NoRowsError:
    causes = ["has a missing value"] * design.drop_missing + ["has weight zero"] * design.weighted
    if not design.rows:
        return NoRowsError("X has no rows.")
    advice = " Some weights must be above zero." if design.weighted else ""
    return NoRowsError(
        f"No rows are left: each of the {design.rows} {' or '.join(causes)}.{advice}"
    )


def overflow(design: Design | None, place: int) -> str:
    """For an infinity at this place in theta."""
    term = repr(design.schema.term_name(place - 1)) if design and place else f"term {place - 1}"
    name = f"The coefficient of {term}" if place else "The intercept"
    return f"{name} is too large for float64 and is given as infinite. Rescale X or y."


def swamped(design: Design) -> ValueError:
    basis, model = design.survey(), design.model
    sizes = -np.log10(basis.scale[: model.features])
    if model.factors is not None:
        sizes += np.log10(1 + abs(basis.centre[: model.features]))
        sizes = np.append(sizes, 0)[model.factors].sum(axis=1)
    ranked = np.argsort(-sizes, kind="stable")
    gap = sizes[ranked[0]] - sizes[ranked[design.rows - 1]]
    largest = ranked[: max(1, np.count_nonzero(sizes > sizes[ranked[0]] - gap / 2))]
    names = [design.schema.term_name(term) for term in largest]
    return ValueError(
        f"X has fewer rows than columns, so the fit is the one of least norm in your units, but "
        f"{listing(names)} (up to 1e{gap:.0f} times the others) would drown out the rest. "
        f"Rescale the columns to similar sizes."
    )
