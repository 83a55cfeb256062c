"""Time fastlr beside NumPy and every other installed peer, and count the correct digits of each.

With no option, a few shapes run in about 20 seconds. The tables paste as Markdown.
"""

import argparse
import contextlib
import io
import json
import os
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata, util
from pathlib import Path
from typing import Any

import fastlr

from . import _accuracy, _charts, _speed, _survey, _sweep
from ._report import progress

PEERS = [
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "statsmodels",
    "polars-ols",
    "numba",
    "skglm",
    "pyfixest",
]


def parse(arguments: list[str]) -> argparse.Namespace:
    """Read the options, and refuse now whatever would only fail after a long run."""
    parser = argparse.ArgumentParser("python -m fastlr.bench", description=__doc__)
    add, add_mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--full", action="store_true", help="every job (minutes, 12 GB), or every width of --sweep")
    add_mode(
        "--only", metavar="PATTERN", help="matching jobs, such as 'x32$', 'awkward' or 'small'"
    )
    add_mode("--accuracy", action="store_true", help="correct digits against condition number")
    add_mode("--sweep", action="store_true", help="look for cliffs across shapes and layouts")
    add_mode("--survey", action="store_true", help="random problems against hand-written solvers")
    add(
        "--seed",
        type=int,
        nargs="+",
        metavar="N",
        help="which problems --survey draws (default: 0)",
    )
    add("--avx2", action="store_true", help="hold fastlr and OpenBLAS (but not intelex) to AVX2")
    add("--json", type=Path, metavar="FILE", help="save the results")
    add("--chart", type=Path, metavar="FILE", help="save a chart, as .svg or .png")
    options = parser.parse_args(arguments)

    if options.seed and (min(options.seed) < 0 or not options.survey):
        parser.error("--seed takes numbers from 0 up, and needs --survey")
    if options.survey and not util.find_spec("scipy"):
        parser.error("--survey needs SciPy for its peers: pip install scipy")
    try:
        options.jobs = _speed.select(options.only, full=options.full)
    except re.error as error:
        parser.error(f"--only {options.only!r} is not a regular expression: {error}")
    if not options.jobs:
        names = "".join(f"\n  {job.name}" for job in _speed.select(None, full=True))
        parser.error(f"no job matches {options.only!r}. The jobs are:{names}")
    for path in filter(None, (options.json, options.chart)):
        if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            parser.error(f"cannot write {path}: name a file in a writable directory")
    if options.chart:
        if options.chart.suffix.lower() not in (".svg", ".png"):
            parser.error(f"--chart {options.chart} must end in .svg or .png")
        try:
            _charts.figure()
        except ImportError as error:
            parser.error(str(error))
    return options


def describe_machine() -> dict[str, Any]:
    """Print and return what the figures depend on."""
    with contextlib.redirect_stdout(io.StringIO()) as config:
        fastlr.show_config()
    versions = {"Python": platform.python_version()}
    for name in PEERS:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    limits = fastlr.machine_limits()
    coretype = os.environ.get("OPENBLAS_CORETYPE")
    print(
        f"```text\n{config.getvalue().strip()}\n"
        f"{', '.join(f'{name} {version}' for name, version in versions.items())}\n"
        f"Limit: reads {limits.bytes_per_second / 1e9:.1f} GB/s, "
        f"computes {limits.flops_per_second / 1e9:.0f} GFLOP/s"
        f"{f'; OpenBLAS held to {coretype}' if coretype else ''}\n```\n",
        flush=True,
    )
    return {
        "config": config.getvalue(),
        "versions": versions,
        "openblas_coretype": coretype,
        **limits._asdict(),
    }


def main(options: argparse.Namespace) -> int:
    """Run one mode. The status is 1 if fastlr itself failed, but not for a loss or a peer."""
    machine = describe_machine()
    run: Iterator[Any]
    report: Any
    draw: Any
    if options.accuracy:
        run, report, draw = _accuracy.run(), _accuracy.report, _charts.accuracy
    elif options.sweep:
        run, report, draw = _sweep.run(full=options.full), _sweep.report, _charts.sweep
    elif options.survey:
        run, report, draw = _survey.run(options.seed or [0]), _survey.report, _charts.survey
    else:
        limits = machine["bytes_per_second"], machine["flops_per_second"]
        run = _speed.run(options.jobs, limits, budget=1.0 if options.full or options.only else 0.25)
        report, draw = _speed.report, _charts.speed

    results, status = [], 0
    try:
        for result in run:
            results.append(result)
    except KeyboardInterrupt:
        status = 130
    progress()
    if not results:
        return status

    print(report(results))
    records = [asdict(result) for result in results]
    if options.json:
        options.json.write_text(json.dumps({"machine": machine, "results": records}, indent=1))
    if options.chart and any(r.get("seconds") or r.get("cond") or r.get("ours") for r in records):
        draw(results).savefig(options.chart, dpi=150)
    if status:
        print("Interrupted: the results are incomplete.", file=sys.stderr)
    ours = [r["note"] for r in records if r.get("contender") == "fastlr" or "ours" in r]
    return status or int(any(note.startswith("failed") for note in ours))
