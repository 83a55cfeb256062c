"""Text: progress on stderr, and tables that paste as Markdown."""

import shutil
import sys
from collections.abc import Container
from itertools import zip_longest


def progress(message: str = "", *, minor: bool = False) -> None:
    """Rewrite one line of a terminal, or add a line to a log unless the step is `minor`."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(message[:width].ljust(width), end="\r", file=sys.stderr, flush=True)
    elif message and not minor:
        print(message, file=sys.stderr, flush=True)


def explain(error: BaseException) -> str:
    """Why a contender has no result, in a few words."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"{error.name.partition('.')[0]} is not installed"
    return f"failed: {type(error).__name__}: {' '.join(str(error).split())[:70]}"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{_rounded(seconds / size)} {unit}"


def ratio(speedup: float) -> str:
    if speedup == 1:
        return "level"
    return f"{_rounded(max(speedup, 1 / speedup))}× {'faster' if speedup > 1 else 'slower'}"


def markdown(header: list[str], rows: list[list[str]], *, right: Container[int]) -> str:
    """An aligned table without its empty columns; the columns in `right` are set flush right."""
    columns = []
    for index, (title, *cells) in enumerate(zip_longest(header, *rows, fillvalue="")):
        if any(cells):
            cells = [cell.replace("|", r"\|") for cell in cells]
            width = max(3, len(title), *map(len, cells))
            align, end = (str.rjust, ":") if index in right else (str.ljust, "-")
            columns.append([align(text, width) for text in (title, end.rjust(width, "-"), *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
