"""Run jobs, and set each time beside its digits."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from ._contenders import Contender
from ._jobs import JOBS, Job
from ._problems import Problem
from ._report import duration, explain, markdown, progress, ratio
from ._timing import pause

Limits = tuple[float, float]  # bytes and operations per second


@dataclass
class Result:
    job: str
    contender: str
    seconds: float | None = None
    digits: float | None = None
    speedup: float | None = None  # fastlr's, over this contender
    share_of_limit: float | None = None
    note: str = ""


def select(pattern: str | None, *, full: bool) -> list[Job]:
    """The jobs whose names or group match; spaces and commas are ignored, and x stands for ×."""

    def plain(text: str) -> str:
        return re.sub("[ ,]", "", text).replace("×", "x")

    if pattern is None:
        return [job for job in JOBS if full or job.quick]
    wanted = re.compile(plain(pattern), re.IGNORECASE)
    return [job for job in JOBS if wanted.search(plain(job.name)) or wanted.fullmatch(job.group)]


def measure(job: Job, contender: Contender, problem: Problem, budget: float) -> Result:
    """Time and judge one contender. If it is missing or fails, the note says so."""
    result = Result(job.name, contender.name)
    try:
        with warnings.catch_warnings(action="ignore"):  # The digits say more than the warnings.
            call = contender.prepare(problem)
            pause()
            seconds, answer = contender.timer(call, budget)
            if contender.judge:
                result.digits = contender.judge(problem, answer)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in a Rust extension is no Exception.
        result.note = explain(error)
        return result
    result.seconds = seconds * contender.shortcut
    if contender.shortcut > 1:
        result.note = f"scaled from 1/{contender.shortcut} of the work"
    return result


def least_seconds(problem: Problem, limits: Limits) -> float:
    """The longer of one read of the data and m·n² + n³/3 operations at the peak rate."""
    m, n = problem.X.shape
    size = problem.X.nbytes + problem.y.nbytes
    return float(max(size / limits[0], (m * n**2 + n**3 / 3) / limits[1]))


def compare(results: list[Result], limit: float | None) -> None:
    """Fill in the ratios."""
    ours, *peers = results
    if ours.seconds is None:
        return
    for peer in peers:
        if peer.seconds is not None:
            peer.speedup = peer.seconds / ours.seconds
    if limit is not None:
        ours.share_of_limit = limit / ours.seconds


def run_job(job: Job, limits: Limits, budget: float, place: str = "") -> list[Result]:
    progress(f"{place}{job.name}: making the data")
    try:
        problem = job.make(*job.shape)
    except (ImportError, MemoryError) as error:
        return [Result(job.name, each.name, note=explain(error)) for each in job.contenders]
    results = []
    for contender in job.contenders:
        progress(f"{place}{job.name}: {contender.name}")
        results.append(measure(job, contender, problem, budget))
        problem.digits_to_match = results[0].digits or problem.digits_to_match
    compare(results, least_seconds(problem, limits) if job.has_limit else None)
    return results


def run(jobs: list[Job], limits: Limits, budget: float) -> Iterator[Result]:
    for number, job in enumerate(jobs, 1):
        yield from run_job(job, limits, budget, f"[{number}/{len(jobs)}] ")


def report(results: list[Result]) -> str:
    rows = []
    for i, r in enumerate(results):
        share = f"at {r.share_of_limit:.0%} of the limit" if r.share_of_limit else ""
        rows.append(
            [
                "" if i and results[i - 1].job == r.job else r.job,
                r.contender,
                "" if r.seconds is None else duration(r.seconds),
                "" if r.digits is None else f"{r.digits:.1f}",
                ratio(r.speedup) if r.speedup else share,
                r.note,
            ]
        )
    header = ["Job", "Contender", "Time", "Digits", "fastlr is", "Note"]
    return (
        f"{markdown(header, rows, right={2, 3})}\n\n"
        "Digits are correct digits, counted up to 15.\n"
        "The normal equation is `np.linalg.solve(X.T @ X, X.T @ y)`. "
        "It and the `lstsq` functions fit no intercept."
    )
