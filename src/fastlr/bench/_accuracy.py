"""Correct digits against the condition number, measured against exact arithmetic."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from ._contenders import Contender
from ._jobs import EVERYONE
from ._problems import Problem, conditioned
from ._report import explain, markdown, progress

SHAPE, TRIALS = (2_000, 8), 5
CONDS = [10.0**power for power in range(15)]


@dataclass
class Score:
    cond: float
    contender: str
    digits: float | None = None
    note: str = ""


def _score(cond: float, contender: Contender, problems: list[Problem]) -> Score:
    assert contender.judge
    try:
        with warnings.catch_warnings(action="ignore"):
            digits = min(contender.judge(p, contender.prepare(p)()) for p in problems)
    except Exception as error:
        return Score(cond, contender.name, note=explain(error))
    return Score(cond, contender.name, digits)


def run() -> Iterator[Score]:
    for number, cond in enumerate(CONDS, 1):
        progress(f"[{number}/{len(CONDS)}] condition number {cond:.0e}")
        problems = [conditioned(*SHAPE, cond, seed) for seed in range(TRIALS)]
        yield from [_score(cond, contender, problems) for contender in EVERYONE]


def report(scores: list[Score]) -> str:
    rows: dict[float, list[str]] = {}
    for s in scores:
        row = rows.setdefault(s.cond, [f"{s.cond:.0e}".replace("+0", "").replace("+", "")])
        row.append("–" if s.digits is None else f"{s.digits:.1f}")
    header = ["Condition number", *(contender.name for contender in EVERYONE)]
    notes = dict.fromkeys(f"\n- {s.contender}: {s.note}" for s in scores if s.note)
    return (
        f"{markdown(header, list(rows.values()), right=range(len(header)))}\n\n"
        f"Correct digits, counted up to 15: the worst of {TRIALS} problems of "
        f"{SHAPE[0]:,} × {SHAPE[1]}, against exact arithmetic.{''.join(notes)}"
    )
