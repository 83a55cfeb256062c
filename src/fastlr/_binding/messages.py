"""The faults that the core finds, in the user's terms."""

from __future__ import annotations

import numpy as np

from fastlr._errors import ConvergenceError, NoRowsError, bad_value, listing
from fastlr._types import Floats, Schema


def name_variable(
    schema: Schema, targets: int, single_target: bool, variable: int
) -> tuple[str, str | int | None]:
    """The argument that holds a variable of a design, and its column there if it has several."""
    target = variable - schema.width
    if target < 0:
        labels = [c.name for c in schema.columns for _ in c.labels] or schema.labels
        return "X", labels[variable] if labels else variable
    if target == targets:
        return "weights", schema.weights
    return "y", schema.targets[target] if schema.targets else None if single_target else target


def bad_cell(
    kind: str,
    argument: str,
    column: str | int | None,
    row: int,
    count: int,
    stack: tuple[int, int] | None,
) -> ValueError:
    place = f"group {stack[0] + row // stack[1]}, row {row % stack[1]}" if stack else f"row {row}"
    place += f", column {column!r}" * (column is not None)
    total = f" ({count} rows in all)" if count > 1 else ""
    article = "an" if kind == "infinite" else "a"
    advice = ' A fit with missing="drop" leaves such rows out.' * (kind == "missing")
    return bad_value(f"{argument} has {article} {kind} value in {place}{total}.{advice}")


def no_rows(rows: int, drop_missing: bool, weighted: bool) -> NoRowsError:
    if not rows:
        return NoRowsError("X has no rows.")
    causes = ["has a missing value"] * drop_missing + ["has weight zero"] * weighted
    advice = " Some weights must be above zero." * weighted
    return NoRowsError(f"No rows are left: each of the {rows} {' or '.join(causes)}.{advice}")


def bad_gram(asymmetric: bool, cell: tuple[int, int] | None) -> ValueError:
    if not cell:
        return ValueError("XtX is not positive semi-definite, so it is not X.T @ X for any X.")
    lacking = "symmetric" if asymmetric else "positive semi-definite"
    return ValueError(f"XtX is not {lacking}: see row {cell[0]}, column {cell[1]}.")


def no_minimum() -> ConvergenceError:
    return ConvergenceError(
        "No coefficients could be shown to be the minimum. Either some columns are all but "
        "dependent, as the powers of a date are, or a bound lies so far from the data that the "
        "residuals overflow. Subtract the offset or lower the degree, set a ridge or a larger "
        "lasso, or move the bound."
    )


def unsettled_effects() -> ConvergenceError:
    return ConvergenceError(
        "The absorbed effects did not converge. Some are all but nested in others, or a few rows "
        "outweigh the rest by about 1e12. Cap the weights, absorb the combination of the effects "
        "instead, or fit them as categories."
    )


def too_many_terms(limit: int) -> ValueError:
    return ValueError(
        f"This fit needs more than {limit:,} columns at once, which is the limit. Raise the "
        f"penalty, or let more coefficients be zero."
    )


def overflow(schema: Schema, place: int) -> str:
    """For an infinity at this place in theta."""
    name = f"The coefficient of {schema.term_name(place - 1)!r}" if place else "The intercept"
    return f"{name} is too large for float64 and is given as infinite. Rescale X or y."


def swamping(schema: Schema, rows: int, scale: Floats, centre: Floats) -> str:
    """Which terms are too large, by the basis of the features."""
    sizes = -np.log10(scale)
    if schema.factors is not None:
        sizes = np.append(sizes + np.log10(1 + abs(centre)), 0)[schema.factors].sum(axis=1)
    ranked = np.argsort(-sizes, kind="stable")
    gap = sizes[ranked[0]] - sizes[ranked[min(rows, len(ranked)) - 1]]
    largest = ranked[: max(1, np.count_nonzero(sizes > sizes[ranked[0]] - gap / 2))]
    return (
        f"X has fewer rows than columns, so the fit is the one of least norm in your units, but "
        f"{listing([schema.term_name(term) for term in largest])} (up to 1e{gap:.0f} times the "
        f"others) would drown out the rest. Rescale the columns to similar sizes."
    )
