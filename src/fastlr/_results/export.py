"""Results as data frames."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from fastlr._options import read_choice

FRAME_MAKERS = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}


def make_frame(columns: dict[str, np.ndarray], library: str) -> Any:
    """A table of the library that the user names, and so has."""
    read_choice("library", library, list(FRAME_MAKERS))
    plain = {name: _as_column(values) for name, values in columns.items()}
    return getattr(import_module(library), FRAME_MAKERS[library])(plain)


def _as_column(values: np.ndarray) -> Any:
    """In a type that every library takes. Polars has no months or seconds, for one."""
    if values.dtype.kind in "OU":
        return values.tolist()
    unit = np.datetime_data(values.dtype)[0] if values.dtype.kind in "Mm" else "ns"
    if unit in ("ms", "us", "ns") or values.dtype == "M8[D]":
        return values
    return values.astype(f"{values.dtype.kind}8[ms]")
