"""Arguments that label each row, such as `clusters` and `groups`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastlr._algebra.rows import present_rows
from fastlr._fastlr import Design
from fastlr._inputs.arrays import is_tabular
from fastlr._inputs.cells import Measured, as_coded, as_quantities
from fastlr._inputs.frames import Table, one_column, open_table, reserve, resolve

if TYPE_CHECKING:
    from numpy.typing import NDArray


def take_labels(X: Any, labels: Any, argument: str, *others: Any) -> tuple[Any, Table]:
    """X to pass on to `read`, without the columns that `labels` names, and those labels.

    `labels` is a name, several names, a series, a table, an array, or a list of columns.
    `others` are y and the weights: any pandas index among them must match that of the labels.
    """
    X = open_table(X, "X") if is_tabular(X) else X
    table = resolve(labels, argument, X)
    if not isinstance(table, Table):
        table = _from_array(labels, argument)
    beside = [
        open_table(other, name)
        for other, name in zip(others, ("y", "weights"), strict=False)
        if hasattr(other, "iloc")
    ]
    return reserve(X, table, *beside), table


def _from_array(labels: Any, argument: str) -> Table:
    if not hasattr(labels, "__len__"):
        raise TypeError(f"{argument} needs a label for each row, not {labels!r:.40}.")
    if isinstance(labels, list | tuple) and labels and _is_column(labels[0]):
        return open_table(dict(enumerate(labels)), argument)
    if isinstance(labels, list | tuple) and labels and isinstance(labels[0], list | tuple):
        labels = np.array(labels, object)
    if getattr(labels, "ndim", 1) == 2:
        return open_table(dict(enumerate(labels.T)), argument)
    return one_column(labels, argument)


def _is_column(value: Any) -> bool:
    return getattr(value, "ndim", 0) > 0 or is_tabular(value)


def encode_labels(
    labels: Table, design: Design, spare_absent: bool = True
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The distinct labels in sorted order, and each row's place among them.

    The keys of several columns are tuples, in an array of objects. A missing label is a
    ValueError; but with `spare_absent`, a row that is absent anyway may lack one, and has code 0.
    """
    if labels.rows != design.rows:
        raise ValueError(f"X has {design.rows} rows but {labels.argument} has {labels.rows}.")
    if not labels.getters:
        raise ValueError(f"{labels.argument} has no columns.")
    columns = [_sorted_codes(labels, name, design, spare_absent) for name in labels.getters]
    keys, codes = columns[0]
    if len(columns) == 1:
        return keys, codes.clip(0, out=codes)
    held = np.logical_and.reduce([column >= 0 for _, column in columns])
    joint = codes[held]
    for values, column in columns[1:]:
        pairs = joint * len(values) + column[held]
        _, firsts, joint = np.unique(pairs, return_index=True, return_inverse=True)
    parts = [values[column[held][firsts]] for values, column in columns]
    parts = [part if part.dtype.kind in "Mm" else part.astype(object) for part in parts]
    codes = np.zeros(design.rows, np.int64)
    codes[held] = joint
    return np.fromiter(zip(*parts, strict=True), object, len(firsts)), codes


def label_series(labels: Table, codes: NDArray[np.int64]) -> tuple[Any, ...]:
    """The distinct labels as series of their own types, or nothing if they came as arrays."""
    if not labels.named or not all(is_tabular(get()) for get in labels.getters.values()):
        return ()
    import narwhals.stable.v2 as nw

    rows = np.empty(codes.max() + 1, np.int64)
    rows[codes] = np.arange(len(codes))
    columns = [
        nw.from_native(get(), series_only=True, pass_through=True)
        for get in labels.getters.values()
    ]
    if not all(isinstance(column, nw.Series) for column in columns):
        return ()
    return tuple(nw.maybe_reset_index(column[rows]).to_native() for column in columns)


def _sorted_codes(
    labels: Table, name: str, design: Design, spare_absent: bool
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    cells = labels.cells(name, as_labels=True)
    codes, values, *_ = as_coded(cells)
    missing = codes < 0
    if spare_absent and missing.any():
        for block, present in present_rows(design):
            missing[block] &= present
    if missing.any():
        raise ValueError(f"{labels.place(name)} has a missing label in row {np.argmax(missing)}.")
    if isinstance(cells, Measured):
        return values, codes.astype(np.int64, copy=False)
    keys = as_quantities(values)[0]
    if keys is None or (keys.dtype.kind == "f" and (abs(keys) >= 2**53).any()):
        keys = np.fromiter(values, object, len(values))
    used = np.flatnonzero(np.bincount(codes[codes >= 0], minlength=len(keys)))
    try:
        order = used[np.argsort(keys[used], kind="stable")]
    except TypeError as error:
        raise TypeError(f"{labels.place(name)} has labels that do not sort: {error}.") from None
    ranks = np.full(len(keys) + 1, -1, np.int64)
    ranks[order] = np.arange(len(order))
    return keys[order], ranks[codes]
