"""Stacks of shape (groups, rows, features) as plain rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlr._data.numbers import as_numbers
from fastlr._errors import bad_value

_PIECE_BYTES = 1 << 23


def is_stack(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and np.ndim(X[0]) == 2
    return getattr(X, "ndim", 0) == 3


def read_stacks(X: Any, **others: Any) -> list[Any]:
    """X and the others as arrays that match. One slice of X or the weights may serve all groups."""
    stacks: list[Any] = [
        _as_array(X, "X"),
        *(None if v is None else _as_array(v, k) for k, v in others.items()),
    ]
    groups, rows = stacks[0].shape[:2]
    if groups == 1 and others and np.ndim(stacks[1]) > 1:
        groups = len(stacks[1])
    if not groups or not rows:
        name = "y" if rows and len(stacks[0]) else "X"
        raise bad_value(f"{name} has no rows: its shape is {stacks[name == 'y'].shape}.")
    for place, (name, other) in enumerate(zip(others, stacks[1:], strict=True), 1):
        if name == "weights" and other is not None and other.shape in ((rows,), (1, rows)):
            stacks[place] = other.reshape(1, rows)
            continue
        if other is not None and (other.shape[:2] != (groups, rows) or other.ndim > 3):
            raise bad_value(
                f"{'X has' if groups == len(stacks[0]) else 'There are'} {groups} groups of "
                f"{rows} rows, but {name} has shape {other.shape}."
            )
    return stacks


def stack_pieces(stacks: list[Any], groups: int) -> Iterator[tuple[range, int, list[Any]]]:
    """Ranges of groups, their rows each, and the stacks with those groups' rows in one axis.

    A stack that cannot be viewed so is copied, a bounded piece at a time. One that has a single
    slice is repeated, once for all the pieces.
    """
    rows = stacks[0].shape[1]
    given = [stack for stack in stacks if stack is not None]
    copied = sum(
        s[0].nbytes for s in given if len(s) < groups or s.strides[0] != rows * s.strides[1]
    )
    step = min(groups, max(1, _PIECE_BYTES // copied)) if copied else groups
    shared = [s.repeat(step, axis=0) if s is not None and len(s) < groups else None for s in stacks]
    for first in range(0, groups, step):
        piece = range(first, min(first + step, groups))
        parts = [
            s if s is None else s[first : piece.stop] if tiled is None else tiled[: len(piece)]
            for s, tiled in zip(stacks, shared, strict=True)
        ]
        yield (
            piece,
            rows,
            [s if s is None else s.reshape(len(piece) * rows, *s.shape[2:]) for s in parts],
        )


def _as_array(values: Any, name: str) -> Any:
    if isinstance(values, list | tuple) and any(hasattr(part, "mask") for part in values):
        return np.ma.stack(values)
    return values if isinstance(values, np.ndarray) else as_numbers(values, name)
