"""Stacks of shape (groups, rows, features) as plain rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlr._data.numbers import as_numbers
from fastlr._errors import bad_value

_PIECE_BYTES = 1 << 24


def is_stack(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and np.ndim(X[0]) == 2
    return getattr(X, "ndim", 0) == 3


def stack_pieces(X: Any, **others: Any) -> Iterator[tuple[range, int, list[Any]]]:
    """Ranges of groups, their rows each, and X and the others with those groups' rows in one axis.

    A stack that cannot be viewed so is copied, a bounded piece at a time.
    """
    stacks: list[Any] = [
        _as_array(X, "X"),
        *(None if v is None else _as_array(v, k) for k, v in others.items()),
    ]
    groups, rows = stacks[0].shape[:2]
    if not groups or not rows:
        raise bad_value(f"X has no rows: its shape is {stacks[0].shape}.")
    for name, other in zip(others, stacks[1:], strict=True):
        if other is not None and (other.shape[:2] != (groups, rows) or other.ndim > 3):
            raise bad_value(
                f"X has {groups} groups of {rows} rows, but {name} has shape {other.shape}."
            )
    given = [stack for stack in stacks if stack is not None]
    copied = sum(s[0].nbytes for s in given if s.strides[0] != rows * s.strides[1])
    step = max(1, _PIECE_BYTES // copied) if copied else groups
    for first in range(0, groups, step):
        piece = range(first, min(first + step, groups))
        flat = [
            None if s is None else s[first : piece.stop].reshape(len(piece) * rows, *s.shape[2:])
            for s in stacks
        ]
        yield piece, rows, flat


def _as_array(values: Any, name: str) -> Any:
    if isinstance(values, list | tuple) and any(hasattr(part, "mask") for part in values):
        return np.ma.stack(values)
    return values if isinstance(values, np.ndarray) else as_numbers(values, name)
