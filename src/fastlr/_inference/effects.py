"""Absorbed effects: their rank, and what they add to the predictions of new rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastlr._data.labels import Labels, ways_of
from fastlr._data.levels import plain_levels
from fastlr._errors import bad_value
from fastlr._fastlr import Design, Solution, residuals, score
from fastlr._types import Absorbed, AbsorbedEffect, Floats

if TYPE_CHECKING:
    from numpy.typing import NDArray


def rank_of_effects(components: NDArray[np.int64]) -> int:
    """At least one, from `Absorber.components`. It is exact for two effects, and else a bound.

    Each effect repeats a constant of another on every set of levels that they connect. The tree of
    pairs that finds the most such repeats does not depend on the order of the effects.
    """
    if len(components) < 2:
        return max(int(components.sum()), 1)
    rank, links, waiting = np.trace(components), components[0], np.arange(len(components)) > 0
    while waiting.any():
        joined = np.where(waiting, links, -1).argmax()
        rank, waiting[joined] = rank - links[joined], False
        links = np.maximum(links, components[joined])
    return max(int(rank), 1)


def labels_for(absorbed: Absorbed, given: Any, is_table: bool) -> dict[str, Any]:
    """`Spec.labels` for new rows. By default they are in the columns that had them."""
    if given is None:
        if not (is_table and all(effect.columns for effect in absorbed.effects)):
            raise ValueError(
                "The fit has absorbed effects, and X is not a table with their columns. "
                "Pass the labels of these rows as absorb."
            )
        given = [effect.columns for effect in absorbed.effects]
    return {"absorb": given}


def sum_of_effects(absorbed: Absorbed, design: Design) -> Floats:
    """With a column for each target, and NaN where a label is missing."""
    ways = ways_of(design, "absorb")
    if len(ways) != len(absorbed.effects):
        raise ValueError(
            f"absorb has {len(ways)} effects, but the fit has {len(absorbed.effects)}."
        )
    total = np.zeros((design.rows, len(absorbed.r2)))
    for effect, labels in zip(absorbed.effects, ways, strict=True):
        places = _find(effect.levels, labels.keys)
        if (places < 0).any():
            _refuse_unseen(effect, labels, places, design)
        values = np.vstack([effect.values.T, np.full(len(absorbed.r2), np.nan)])
        total += values[np.append(places, -1)][labels.codes]
    return total


def score_with_effects(solution: Solution, absorbed: Absorbed, design: Design) -> Floats:
    roots = design.root_weights()
    errors = residuals(solution, design) - sum_of_effects(absorbed, design)
    typical = np.hypot.reduce(errors[roots > 0] * roots[roots > 0, None]) / np.hypot.reduce(roots)
    spreads = score(solution, design, True)[1]
    return np.asarray(1 - (typical / np.where(spreads > 0, spreads, np.nan)) ** 2)


def _refuse_unseen(effect: AbsorbedEffect, labels: Labels, places: Any, design: Design) -> None:
    """But for a row that is absent anyway."""
    unseen = np.append(places < 0, False)[labels.codes] & (design.root_weights() != 0)
    if unseen.any():
        row, count = int(unseen.argmax()), int(unseen.sum())
        (level,) = plain_levels(labels.keys[labels.codes[[row]]])
        raise bad_value(
            f"The effect {effect.name!r} has the level {level!r} in row {row}"
            f"{f' ({count:,} rows in all)' * (count > 1)}, which the fit has not seen."
        )


def _find(ours: NDArray[Any], keys: NDArray[Any]) -> NDArray[np.int64]:
    """The place of each key among ours, which are sorted, or -1."""
    kind = ours.dtype.kind
    if kind == keys.dtype.kind != "O" and (kind != "f" or ours.dtype == keys.dtype):
        places = np.searchsorted(ours, keys).clip(max=len(ours) - 1)
        return np.where(ours[places] == keys, places, -1)

    def names(levels: NDArray[Any]) -> list[Any]:
        plain = plain_levels(levels)
        return [tuple(map(str, each)) if isinstance(each, tuple) else str(each) for each in plain]

    known = {name: place for place, name in enumerate(names(ours))}
    return np.array([known.get(name, -1) for name in names(keys)], np.int64)
