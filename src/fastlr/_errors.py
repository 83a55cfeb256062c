"""fastlr's warnings and exceptions, and the parts of their messages."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

_PACKAGE = os.path.dirname(__file__) + os.sep
_PLACE = ContextVar("place", default="")


class RankWarning(UserWarning):
    """The data does not determine every coefficient, or barely does."""

    __module__ = "fastlr"


class ConvergenceWarning(UserWarning):
    """Gradient descent used up the `max_iter` that it was given."""

    __module__ = "fastlr"


class ConvergenceError(RuntimeError):
    """An iteration did not reach the minimum. After descent, `fit` is its last iterate."""

    __module__ = "fastlr"
    fit: Any = None


class DivergenceError(ConvergenceError):
    """The learning rate is too large. Rates below `stable_rate` converge."""

    __module__ = "fastlr"
    stable_rate: float


class NoRowsError(ValueError):
    """Every row is absent. A stream carries on past such a batch."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into fastlr."""
    frame: FrameType | None = sys._getframe(1)
    level = 2
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Sequence[object], most: int = 6) -> str:
    """'a', 'b' and 'c'; or the first few and a count of the rest."""
    shown = [repr(item) for item in items[:most]]
    if len(items) > most:
        shown.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Within this, `bad_value` and `bad_type` say where they arose, such as in "batch 3"."""
    before = _PLACE.get()
    try:
        _PLACE.set(f"In {place}: ")  # inside, because Ctrl-C can land as soon as this returns
        yield
    finally:
        _PLACE.set(before)


def bad_value(message: str) -> ValueError:
    return ValueError(_PLACE.get() + message)


def bad_type(message: str) -> TypeError:
    return TypeError(_PLACE.get() + message)
