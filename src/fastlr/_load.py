"""Reading a saved file, whichever class wrote it."""

from __future__ import annotations

import os
from typing import Any

from fastlr._io.archive import Path, read_state
from fastlr._io.state import FormatError, damaged
from fastlr._models.accumulator import Accumulator
from fastlr._results.descent import Descent
from fastlr._results.fit import Fit

_KINDS = (Fit, Descent, Accumulator)


def load(path: Path) -> Any:
    """Read what `Fit.save` or `Accumulator.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Fit, Descent or Accumulator
        Whichever was saved, to the last bit.

    Raises
    ------
    ValueError
        If the file is damaged, is not fastlr's, or has a newer format.

    Examples
    --------
    >>> fastlr.fit([1, 2, 3], [3, 5, 7]).save("line.npz")
    >>> fastlr.load("line.npz").predict([10])
    array([21.])
    """
    name = os.fspath(path)
    with open(name, "rb") as file:
        try:
            state = read_state(file)
            kind: Any = next((k for k in _KINDS if k.__name__ == state.get("kind")), None)
            if kind is None:
                raise damaged(f"its kind is {state.get('kind')!r:.40}")
            loaded = kind.__new__(kind)
            loaded.__setstate__(state)
        except FormatError as error:
            raise ValueError(f"Cannot load {name!r}. {error}") from None
    return loaded
