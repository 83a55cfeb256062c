"""The checks of plain options, which are the same for every function."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def read_flag(name: str, value: Any, allowed: str = "True or False") -> bool:
    if value is True or value is False or isinstance(value, np.bool_):
        return bool(value)
    raise TypeError(f"{name} must be {allowed}, not {value!r}.")


def read_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r:.60}.")
    return float(value)


def read_amount(name: str, value: Any) -> float:
    """A finite number that is not negative."""
    amount = value if type(value) is float else read_number(name, value)
    if not 0 <= amount < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}.")
    return amount


def read_count(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if type(value) is not int and (not isinstance(value, Integral) or isinstance(value, bool)):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if not least <= int(value) <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {bounds}, not {value}.")
    return int(value)


def read_choice(name: str, value: Any, choices: Sequence[T]) -> T:
    if (value is None or isinstance(value, str)) and value in choices:
        return choices[choices.index(value)]
    *others, last = (f'"{choice}"' if choice else "None" for choice in choices)
    listed = "one of " * (len(others) > 2) + f"{', '.join(others)} or {last}"
    raise ValueError(f"{name} must be {listed}, not {value!r}.")
