"""Why XᵀX is singular, or nearly so, in the user's terms."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastlr._errors import RankWarning, listing, warn
from fastlr._fastlr import Solution

NEARLY_DEPENDENT = 1e6
_EXPLAINED = 3  # dependencies that a message spells out
_NOT_UNIQUE = (
    "The columns are dependent or the rows too few, so the fit is the one of least norm. Drop "
    'columns or set ridge. A fit with solver="normal" names the columns.'
)
_EXPECTED = ContextVar("dependencies_expected", default=False)


class _Dependency(NamedTuple):
    term: int
    members: list[int]
    has_constant: bool


def _find_dependencies(solution: Solution) -> list[_Dependency]:
    """In column order, and among the raw terms rather than the centred ones."""
    if solution.rows < solution.terms:
        return []
    dependent, involved = solution.dependencies()
    return sorted(
        _Dependency(term, [j for j in np.flatnonzero(row[1:]).tolist() if j != term], bool(row[0]))
        for term, row in zip(dependent.tolist(), involved, strict=True)
    )


def dependencies(solution: Solution, names: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    return {
        names[term]: tuple(names[member] for member in members)
        for term, members, _ in _find_dependencies(solution)
    }


def warn_of_rank(
    solution: Solution, ridge: float, iterated: bool = False, absorbed: bool = False
) -> None:
    if solution.condition > NEARLY_DEPENDENT and ridge <= solution.faint_ridge:
        if _EXPECTED.get():
            return
        message = _NOT_UNIQUE if iterated else _diagnose(solution, absorbed)
        if ridge:
            message += f" ridge={ridge:.3g} is too small to outweigh their rounding."
        warn(message, RankWarning)


@contextmanager
def expecting_dependencies() -> Iterator[None]:
    """Turn `warn_of_rank` off in this thread alone. The filters of `warnings` are shared by all."""
    before = _EXPECTED.get()
    try:
        _EXPECTED.set(True)  # inside, because Ctrl-C can land as soon as this returns
        yield
    finally:
        _EXPECTED.set(before)


def _diagnose(solution: Solution, absorbed: bool) -> str:
    """The text of the RankWarning for a solution of short rank or high condition."""
    rank, rows, terms, intercept = solution.rank, solution.rows, solution.terms, solution.intercept
    if rank == terms:
        shares = solution.weakest.tolist()
        least = max(map(abs, shares)) / 10
        names = [solution.schema.term_name(j) for j in range(terms) if abs(shares[j]) > least]
        return (
            f"{listing(names)} are nearly dependent (condition number {solution.condition:.1e}), "
            f"so small changes in the data move their coefficients a lot. The fit is accurate for "
            f"the data as given; to steady it, drop a column or set ridge."
        )
    if rows < terms + intercept:
        return _too_few(rows, rank, terms, intercept)

    found = _find_dependencies(solution)
    causes = [_cause(dependency, solution, absorbed) for dependency in found[:_EXPLAINED]]
    if len(found) > _EXPLAINED:
        causes.append(f"{len(found) - _EXPLAINED:,} more are redundant (see Fit.dependencies)")
    message = f"{'; '.join(causes)}, {_outcome(rank, terms)}; drop a column or set ridge."
    alone = [term for term, members, _ in found if not (members or absorbed)]
    if any(solution.describe_constant(term) == "ones" for term in alone):
        message += " If the column of ones is your own intercept, pass intercept=False."
    return message


def _outcome(rank: int, terms: int) -> str:
    return f"so rank is {rank:,} of {terms:,}. The fit is the one of least norm"


@lru_cache(maxsize=64)  # A loop of tiny wide fits would otherwise build it on every call.
def _too_few(rows: int, rank: int, terms: int, intercept: bool) -> str:
    subject = f"{rows:,} rows are" if rows > 1 else "One row is"
    unknowns = f"{terms:,} columns" + " and an intercept" * intercept
    advice = "add rows, drop columns or set ridge"
    return f"{subject} too few for {unknowns}, {_outcome(rank, terms)}; {advice}."


def _cause(dependency: _Dependency, solution: Solution, absorbed: bool) -> str:
    schema = solution.schema
    name = repr(schema.term_name(dependency.term))
    if not dependency.members:
        if absorbed:
            return f"{name} is absorbed by the effects"
        if not solution.intercept:
            return f"{name} is all zeros"
        rounded = solution.describe_constant(dependency.term) == "rounded"
        return f"{name} is constant" + " to within its rounding (subtract its offset)" * rounded
    others = listing([schema.term_name(member) for member in dependency.members])
    kind = "multiple" if len(dependency.members) == 1 else "combination"
    rest = (
        " once the effects are absorbed"
        if absorbed
        else " plus a constant" * dependency.has_constant
    )
    return f"{name} is a {kind} of {others}{rest}"
