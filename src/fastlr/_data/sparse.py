"""SciPy sparse arrays. The core trusts their indices, so they are checked here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastlr._data.numbers import as_numbers
from fastlr._errors import bad_value
from fastlr._types import Block, Kind

if TYPE_CHECKING:
    from numpy.typing import NDArray

_CHUNK = 1 << 20


def read_sparse(matrix: Any, one_row_of: int) -> list[Block]:
    """CSR and CSC in canonical form are viewed. Anything else is copied into that form."""
    if matrix.ndim == 1:
        matrix = matrix.reshape((1, -1) if matrix.shape[0] == one_row_of != 1 else (-1, 1))
    elif matrix.ndim != 2:
        raise bad_value(f"X needs one or two dimensions, but has {matrix.ndim}.")
    if matrix.format not in ("csr", "csc"):
        matrix = _to_csr(matrix)
    values = as_numbers(matrix.data, "X")
    lines, length = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    starts, indices = _checked_indices(matrix, lines, length, len(values))
    if not _is_canonical(starts, indices):
        # Duplicates add up as they do in toarray().
        matrix = type(matrix)((values, indices, starts), shape=matrix.shape, copy=True)
        matrix.sum_duplicates()
        values, starts, indices = matrix.data, matrix.indptr, matrix.indices
    kind = Kind[matrix.format.upper()]
    return [Block(values, matrix.shape, kind, starts=starts, indices=indices)]


def _to_csr(matrix: Any) -> Any:
    """SciPy's converters trust the indices too, but its constructors and check_format do not."""
    try:
        if matrix.format == "coo":
            matrix = type(matrix)((matrix.data, (matrix.row, matrix.col)), shape=matrix.shape)
        elif matrix.format == "dia":
            matrix = type(matrix)((matrix.data, matrix.offsets), shape=matrix.shape)
        elif matrix.format == "bsr":
            matrix = matrix.copy()
            matrix.check_format()
        elif matrix.format == "lil":
            counts = list(map(len, matrix.rows))
            if len(counts) != matrix.shape[0] or counts != list(map(len, matrix.data)):
                raise ValueError("rows and data must hold lists of equal length for each row")
    except ValueError as error:
        raise bad_value(f"X is a malformed sparse array: {error}.") from None
    return matrix.tocsr()


def _checked_indices(
    matrix: Any, lines: int, length: int, stored: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    starts, indices = matrix.indptr, matrix.indices
    problem = None
    if any(part.ndim != 1 or part.dtype.kind not in "iu" for part in (starts, indices)):
        problem = "indptr and indices must be vectors of integers"
    elif len(starts) != lines + 1:
        problem = f"indptr has {len(starts)} entries where {lines + 1} are needed"
    elif starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        problem = "indptr must start at 0 and never fall"
    elif matrix.data.ndim != 1 or starts[-1] > min(len(indices), stored):
        problem = f"indptr ends at {starts[-1]}, past the end of indices or data"
    elif (used := indices[: starts[-1]]).size and not 0 <= used.min() <= used.max() < length:
        at = np.argmax((used < 0) | (used >= length))
        problem = f"indices[{at}] is {used[at]}, outside 0 to {length - 1}"
    if problem:
        raise bad_value(f"X is a malformed sparse array: {problem}.")
    dtype = np.int32 if indices.dtype == np.int32 and starts[-1] < 2**31 else np.int64
    return np.require(starts, dtype, ["C", "A"]), np.require(used, dtype, ["C", "A"])


def _is_canonical(starts: NDArray[Any], indices: NDArray[Any]) -> bool:
    """Whether indices rise within each line. SciPy's own flag goes stale when arrays are edited."""
    for first in range(1, len(indices), _CHUNK):
        chunk = indices[first - 1 : first + _CHUNK]
        rising = chunk[1:] > chunk[:-1]
        low, high = np.searchsorted(starts, np.array([first, first + len(rising)], starts.dtype))
        rising[starts[low:high] - first] = True
        if not rising.all():
            return False
    return True
