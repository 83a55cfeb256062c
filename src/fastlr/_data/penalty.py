"""`lasso`, `penalty_scale` and `bounds`: checked at the door, and laid out once terms are known."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastlr._data.numbers import as_numbers, mask_of
from fastlr._errors import listing
from fastlr._options import read_amount, read_number
from fastlr._types import Floats, Penalty, Schema

ByTerm: TypeAlias = "Floats | dict[str, float]"
"""One value for all the terms, one for each, or some by name."""

_SCALE, _LOW, _HIGH = "penalty_scale", "The low bound", "The high bound"


class GivenPenalty(NamedTuple):
    lasso: float = 0.0
    scale: ByTerm | None = None
    bounds: tuple[ByTerm, ByTerm] | None = None

    def over(self, schema: Schema) -> Penalty:
        """With a value for each term."""
        scales = lows = highs = None
        if self.scale is not None:
            scales = _laid_out(self.scale, _SCALE, 1.0, schema)
        if self.bounds is not None:
            lows = _laid_out(self.bounds[0], _LOW, -np.inf, schema)
            highs = _laid_out(self.bounds[1], _HIGH, np.inf, schema)
            if (crossed := np.flatnonzero(lows > highs)).size:
                term = crossed[0]
                raise ValueError(
                    f"The bounds of {schema.term_name(term)!r} cross: the low one is {lows[term]} "
                    f"and the high one {highs[term]}."
                )
        return Penalty(self.lasso, scales, lows, highs)

    def check_names(self, schema: Schema) -> None:
        """For the first rows of a stream, whose categories may still gain levels."""
        growing = tuple(f"{c.name}[" for c in schema.columns if c.levels)
        arguments = zip(
            (_SCALE, _LOW, _HIGH), (self.scale, *(self.bounds or (None, None))), strict=True
        )
        for argument, given in arguments:
            if isinstance(given, dict):
                settled = {n: v for n, v in given.items() if not any(g in n for g in growing)}
                _laid_out(settled, argument, 0.0, schema)
            elif given is not None and not growing:
                _laid_out(given, argument, 0.0, schema)


def read_penalty(lasso: Any, penalty_scale: Any, bounds: Any) -> GivenPenalty | None:
    """None if all three are left at their defaults."""
    lasso = read_amount("lasso", lasso)
    if penalty_scale is not None:
        penalty_scale = _read_by_term(penalty_scale, _SCALE)
        _require(penalty_scale, _SCALE, 0, np.finfo(float).max, "finite and not negative")
    if bounds is not None:
        bounds = _read_bounds(bounds)
    unused = not lasso and penalty_scale is bounds is None
    return None if unused else GivenPenalty(lasso, penalty_scale, bounds)


def penalty_in_force(given: GivenPenalty | None, schema: Schema, ridge: float) -> Penalty | None:
    """None if it leaves plain least squares or a plain ridge, which have their own solver."""
    if given is None:
        return None
    lasso, scales, lows, highs = penalty = given.over(schema)
    bounded = lows is not None and highs is not None and np.isfinite([lows, highs]).any()
    uneven = ridge and scales is not None and (scales != 1).any()
    return penalty if lasso or bounded or uneven else None


def _read_bounds(bounds: Any) -> tuple[ByTerm, ByTerm] | None:
    if not (isinstance(bounds, tuple | list | np.ndarray) and np.iterable(bounds)):
        raise TypeError(
            f"bounds must be a pair (low, high), each a number, an array or a dict by name, "
            f"not {bounds!r:.60}."
        )
    # SciPy's minimize takes a list of pairs, which for two terms would pass for (low, high).
    if isinstance(bounds, list) and all(
        isinstance(each, tuple) and len(each) == 2 for each in bounds
    ):
        raise ValueError(
            "bounds must be (low, high), not a pair for each term. Pass tuple(zip(*bounds))."
        )
    if len(bounds) != 2:
        raise ValueError(f"bounds must be a pair (low, high), but has {len(bounds)} items.")
    low = _read_by_term(_or_else(bounds[0], -np.inf), _LOW)
    high = _read_by_term(_or_else(bounds[1], np.inf), _HIGH)
    _require(low, _LOW, -np.inf, np.finfo(float).max, "a number or -inf")
    _require(high, _HIGH, np.finfo(float).min, np.inf, "a number or inf")
    if isinstance(low, dict) or isinstance(high, dict) or low.ndim or high.ndim:
        return low, high
    if low > high:
        raise ValueError(f"The bounds cross: the low one is {low} and the high one {high}.")
    return None if np.isinf(low) and np.isinf(high) else (low, high)


def _or_else(bound: Any, none: float) -> Any:
    """With `none` for each None."""
    if isinstance(bound, Mapping):
        return {name: _or_else(value, none) for name, value in bound.items()}
    if isinstance(bound, list | tuple):
        return [none if value is None else value for value in bound]
    return none if bound is None else bound


def is_by_name(given: Any) -> bool:
    """A dict, or a pandas series with names for an index."""
    labelled = hasattr(given, "iloc") and given.ndim == 1 and given.index.dtype.kind not in "iu"
    return labelled or isinstance(given, Mapping)


def _read_by_term(given: Any, argument: str) -> ByTerm:
    if is_by_name(given):
        return {
            str(name): read_number(f"{argument} of {name!r}", value)
            for name, value in given.items()
        }
    if isinstance(given, bool | str):
        raise TypeError(f"{argument} must be a number, an array or a dict by name, not {given!r}.")
    values = np.array(as_numbers(given, argument), float)
    if values.ndim > 1:
        raise ValueError(f"{argument} needs a value for each term, but has shape {values.shape}.")
    mask = mask_of(given)
    return values if mask is None else np.where(mask, np.nan, values)


def _require(given: ByTerm, argument: str, least: float, most: float, allowed: str) -> None:
    values = np.array(list(given.values())) if isinstance(given, dict) else given.ravel()
    if (bad := np.flatnonzero(~((least <= values) & (values <= most)))).size:
        if isinstance(given, dict):
            place = f" for {list(given)[bad[0]]!r}"
        else:
            place = f" at position {bad[0]}" * given.ndim
        raise ValueError(f"{argument} must be {allowed}, but is {values[bad[0]]}{place}.")


def _laid_out(given: ByTerm, argument: str, default: float, schema: Schema) -> Floats:
    if not isinstance(given, dict):
        if given.ndim and len(given) != schema.terms:
            raise ValueError(
                f"{argument} has {len(given):,} values, but the model has {schema.terms:,} terms. "
                f"The intercept takes none."
            )
        return np.full(schema.terms, given)
    names = [schema.term_name(term) for term in range(schema.terms)]
    places = {name: term for term, name in enumerate(names)}
    levels = {column.name: column.labels for column in schema.columns if column.levels}
    if unknown := [name for name in given if name not in places and name not in levels]:
        advice = " The intercept is never penalised or bounded." * ("intercept" in unknown)
        from difflib import get_close_matches

        bases = [f"{c.name}[{level}]" for c in schema.columns for level in c.levels[: c.base]]
        if unknown[0] in bases:
            advice = " That is the base level, which has no coefficient."
        elif not advice and (close := get_close_matches(unknown[0], [*names, *levels], 1)):
            advice = f" Did you mean {close[0]!r}?"
        raise ValueError(
            f"{argument} names {listing(unknown)}, but the terms are {listing(names)}.{advice}"
        )
    values = np.full(schema.terms, default)
    for name in sorted(given, key=places.__contains__):  # a level overrides its category
        labels = [name] if name in places else levels[name]
        values[[places[label] for label in labels]] = given[name]
    return values
