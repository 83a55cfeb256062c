"""Run jobs, and set each time beside its digits and its goal."""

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
    required: str = ""
    met: bool | None = None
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


def compare(job: Job, results: dict[Contender, Result], limit: float | None) -> None:
    """Fill in the ratios and the verdicts. A goal stands beside the fastest peer that it names."""
    ours, *peers = results.values()
    if ours.seconds is None:
        return
    for peer in peers:
        if peer.seconds is not None:
            peer.speedup = peer.seconds / ours.seconds
    for rivals, speedup in job.goals.items():
        fastest = min((results[rival] for rival in rivals), key=lambda r: r.speedup or float("inf"))
        fastest.required = ratio(speedup) + (" at worst" if speedup < 1 else "")
        fastest.met = fastest.speedup >= speedup if fastest.speedup else None
    if limit is not None:
        ours.share_of_limit = limit / ours.seconds
        if job.required_share:
            ours.required = f"{job.required_share:.0%}"
            ours.met = ours.share_of_limit >= job.required_share
    if job.required_seconds:
        ours.required = f"under {job.required_seconds * 1e3:g} ms"
        ours.met = ours.seconds < job.required_seconds


def run_job(job: Job, limits: Limits, budget: float, place: str = "") -> list[Result]:
    progress(f"{place}{job.name}: making the data")
    try:
        problem = job.make(*job.shape)
    except (ImportError, MemoryError) as error:
        return [Result(job.name, each.name, note=explain(error)) for each in job.contenders]
    results = {}
    for contender in job.contenders:
        progress(f"{place}{job.name}: {contender.name}")
        results[contender] = measure(job, contender, problem, budget)
        problem.digits_to_match = results[job.contenders[0]].digits or problem.digits_to_match
    compare(job, results, least_seconds(problem, limits) if job.has_limit else None)
    return list(results.values())


def run(jobs: list[Job], limits: Limits, budget: float) -> Iterator[Result]:
    for number, job in enumerate(jobs, 1):
        yield from run_job(job, limits, budget, f"[{number}/{len(jobs)}] ")


def report(results: list[Result]) -> str:
    verdicts = {True: ": met", False: ": **missed**", None: ": not measured"}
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
                r.required and r.required + verdicts[r.met],
                r.note,
            ]
        )
    header = ["Job", "Contender", "Time", "Digits", "fastlr is", "Goal", "Note"]
    goals = [r.met for r in results if r.required]
    return (
        f"{markdown(header, rows, right={2, 3})}\n\n"
        f"Goals: {goals.count(True)} met, {goals.count(False)} missed. "
        "Digits are correct digits, counted up to 15.\n"
        "The normal equation is `np.linalg.solve(X.T @ X, X.T @ y)`. "
        "It and the `lstsq` functions fit no intercept."
    )
