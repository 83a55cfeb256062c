"""Progress bars for long runs. Without tqdm they are simply off."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fastlr._options import read_flag

_PATIENCE = 1.0  # seconds before a bar that nobody asked for appears


@contextmanager
def progress_bar(
    progress: bool | None, *, unit: str, total: int | None = None
) -> Iterator[Callable[[int], object]]:
    """Yield a function that adds so many units to a bar on stderr.

    With `progress=None`, only a long run on a terminal shows the bar, and clears it afterwards.
    """
    progress = None if progress is None else read_flag("progress", progress, "True, False or None")
    tqdm = _tqdm() if progress or (progress is None and _on_terminal()) else None
    if tqdm is None:
        yield lambda count: None
        return
    delay = 0 if progress else _PATIENCE
    with tqdm(total=total, unit=f" {unit}", delay=delay, leave=bool(progress)) as bar:
        yield bar.update


def _on_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # stderr may be None, a stand-in, or closed
        return False


def _tqdm() -> Any:
    try:
        from tqdm import tqdm
    except ImportError:
        return None
    return tqdm
