"""Least squares with absorbed effects."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np

from fastlr._data.labels import Labels, ways_of
from fastlr._data.reading import check_system
from fastlr._data.rows import count_dropped
from fastlr._data.spec import Spec
from fastlr._fastlr import LARGEST_SYSTEM, Absorber, Design
from fastlr._inference.diagnosis import warn_of_rank
from fastlr._inference.effects import rank_of_effects
from fastlr._inference.robust import estimate_robust
from fastlr._results.fit import Fit
from fastlr._types import Absorbed, AbsorbedEffect, Floats

_MOST_LEVELS = 2**31 - 1


def fit_absorbed(design: Design, spec: Spec, ridge: float | Floats) -> Fit:
    by_rows = spec.least_ridge and spec.degree == 1
    advice = " With fewer rows, a ridge lifts it." * (design.rows <= LARGEST_SYSTEM)
    check_system(design.size if by_rows else design.terms, advice)
    ways = ways_of(design, "absorb")
    sizes = [len(labels.keys) for labels in ways]
    if design.weighted or not all(sizes):
        design.check()
    if sum(sizes) > _MOST_LEVELS:
        raise ValueError(f"absorb has {sum(sizes):,} levels. The limit is {_MOST_LEVELS:,}.")
    codes = np.empty((len(ways), design.rows), np.int32)
    for row, labels in zip(codes, ways, strict=True):
        np.maximum(labels.codes, 0, out=row, casting="unsafe")  # a row without a label is absent
    absorber = Absorber(design, codes, sizes)
    if not absorber.components[0, 0]:
        design.check()
        raise ValueError(
            "Every row is alone in a level of the absorbed effects, or becomes so once the others "
            "are left out. They fit all the rows exactly, and leave none for the features."
        )
    rank = rank_of_effects(absorber.components)
    solution, values, r2 = absorber.fit(ridge, rank, count_dropped(design))
    warn_of_rank(solution, spec.least_ridge, absorbed=True)
    robust = None if spec.cov == "classic" else estimate_robust(design, solution, spec, absorber)
    parts = [values[:, first:end] for first, end in pairwise(accumulate(sizes, initial=0))]
    effects = tuple(map(_effect, _names(ways), ways, parts, absorber.singletons.tolist()))
    return Fit(
        solution,
        design.single_target,
        design.drop_missing,
        spec.ridge,
        robust,
        absorbed=Absorbed(effects, r2),
    )


def _names(ways: list[Labels]) -> list[str]:
    names = [":".join(labels.names) for labels in ways]
    return [n if n and names.count(n) == 1 else f"effect{i}" for i, n in enumerate(names)]


def _effect(name: str, labels: Labels, values: Floats, singletons: int) -> AbsorbedEffect:
    """Without the levels that are only in absent rows."""
    absent = np.isnan(values[0])
    held = ~absent if absent.any() else slice(None)
    return AbsorbedEffect(name, labels.names, labels.keys[held], values[:, held], singletons)
