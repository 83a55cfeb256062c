"""Time `fit` against the best hand-written solver on problems that nobody chose."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from . import _by_hand, _draws
from ._awkward import by_hand, fit
from ._contenders import Contender, through_origin
from ._draws import Draw
from ._report import duration, explain, markdown, progress, ratio
from ._ridge_problems import RidgeProblem
from ._timing import best_time, pause

DENSE_PROBLEMS, SPARSE_PROBLEMS = 80, 20
DENSE_DIGITS, SPARSE_DIGITS = 10, 6  # lsqr at 1e-12 often keeps under 10, and must still count.
LARGEST_SPARSE_GRAM = 5_000
BUDGET = 0.1
LEVEL = 0.9
WORST_SHOWN = 10
METHODS: dict[str, _by_hand.Method] = {
    "Cholesky": _by_hand.cholesky,
    "normal equation": _by_hand.normal_equation,
    "inverse": _by_hand.inverse,
    "SVD": _by_hand.svd,
    "np.linalg.lstsq": _by_hand.lstsq,
    "pivoted QR": _by_hand.pivoted_qr,
}


@dataclass
class Run:
    name: str
    seconds: float
    digits: float


@dataclass
class Case:
    draw: Draw
    peer: Run
    ours: Run | None = None
    note: str = ""

    @property
    def speedup(self) -> float:
        return self.peer.seconds / self.ours.seconds if self.ours else 0.0


def _in_float64(method: _by_hand.Method) -> _by_hand.Method:
    return lambda X, y, ridge: method(X.astype(float), y.astype(float), ridge)


def peers(draw: Draw) -> list[Contender]:
    methods = dict(METHODS)
    if draw.words:
        fits = min(draw.rows, draw.columns) <= LARGEST_SPARSE_GRAM
        methods = {name: METHODS[name] for name in ("Cholesky", "normal equation") if fits}
        methods["lsqr"] = _by_hand.lsqr
    if draw.dtype != "float64":
        methods |= {f"{name} in float64": _in_float64(each) for name, each in methods.items()}
    return [by_hand(name, method) for name, method in methods.items()]


def shortlist(trials: list[Run], digits: float) -> list[Run]:
    """The peers that keep `digits` and may be the fastest, or else the most accurate one."""
    able = [t for t in trials if t.digits >= digits] or [max(trials, key=lambda t: t.digits)]
    quickest = min(t.seconds for t in able)
    return [t for t in able if t.seconds <= 4 * quickest + 0.05]  # One cold call is a rough guide.


def _timed(contender: Contender, problem: RidgeProblem) -> Run:
    pause()
    seconds, coef = best_time(contender.prepare(problem), BUDGET)
    return Run(contender.name, seconds, through_origin(problem, coef))


def _best_peer(draw: Draw, problem: RidgeProblem) -> Run:
    rivals, trials = {peer.name: peer for peer in peers(draw)}, []
    for name, peer in rivals.items():
        pause()
        start = time.perf_counter()
        try:
            coef = peer.prepare(problem)()
        except np.linalg.LinAlgError:
            continue
        trials.append(Run(name, time.perf_counter() - start, through_origin(problem, coef)))
    finalists = shortlist(trials, SPARSE_DIGITS if draw.words else DENSE_DIGITS)
    return min((_timed(rivals[t.name], problem) for t in finalists), key=lambda r: r.seconds)


def measure(draw: Draw) -> Case:
    problem = draw.make()
    with warnings.catch_warnings(action="ignore"):
        case = Case(draw, _best_peer(draw, problem))
        try:
            case.ours = _timed(fit, problem)
        except Exception as error:
            case.note = explain(error)
    return case


def draws(seed: int) -> list[Draw]:
    dense, sparse = (np.random.default_rng([seed, part]) for part in range(2))
    return [
        *(_draws.dense(dense) for _ in range(DENSE_PROBLEMS)),
        *(_draws.sparse(sparse) for _ in range(SPARSE_PROBLEMS)),
    ]


def run(seeds: list[int]) -> Iterator[Case]:
    import scipy.linalg
    import scipy.sparse.linalg  # noqa: F401 (so that no peer's trial pays for an import)

    chosen = [draw for seed in seeds for draw in draws(seed)]
    for number, draw in enumerate(chosen, 1):
        progress(f"[{number}/{len(chosen)}] {draw.name}")
        yield measure(draw)


def parts(cases: list[Case]) -> dict[str, list[Case]]:
    """The dense cases and the sparse ones, each from the worst up."""
    found: dict[str, list[Case]] = {}
    for case in cases:
        found.setdefault("Sparse" if case.draw.words else "Dense", []).append(case)
    return {title: sorted(part, key=lambda c: c.speedup) for title, part in found.items()}


def _cells(run: Run | None) -> list[str]:
    return [duration(run.seconds), f"{run.digits:.1f}"] if run else ["", ""]


def _report_part(title: str, cases: list[Case]) -> str:
    speedups = np.array([c.speedup for c in cases])
    lines = [
        f"{title}: {len(cases)} problems. Ahead on {np.mean(speedups > 1):.0%}, "
        f"ahead or level ({LEVEL}× or more) on {np.mean(speedups >= LEVEL):.0%}."
    ]
    if solved := [(c.ours.digits, c.draw.name) for c in cases if c.ours]:
        mean = geometric_mean(speedups[speedups > 0])
        lines.append(f"Geometric mean {mean:.3g}×, worst {speedups.min():.3g}×.")
        lines.append("fastlr's fewest digits: {:.1f}, on {}.".format(*min(solved)))
    if failures := len(cases) - len(solved):
        lines.append(f"**fastlr failed on {failures}**, which the mean leaves out.")
    rows = [
        [
            c.draw.name,
            *_cells(c.ours),
            c.peer.name,
            *_cells(c.peer),
            c.note or ratio(c.speedup),
        ]
        for c in cases[:WORST_SHOWN]
    ]
    header = ["Worst cases", "fastlr", "Digits", "Peer", "Time", "Digits", "fastlr is"]
    return "\n".join([*lines, "", markdown(header, rows, right={1, 2, 4, 5})])


def report(cases: list[Case]) -> str:
    return "\n\n".join(
        [
            *(_report_part(title, part) for title, part in parts(cases).items()),
            f"The peer is the fastest hand-written solver that keeps {DENSE_DIGITS} digits "
            f"({SPARSE_DIGITS} on sparse data), or else the most accurate.",
        ]
    )
