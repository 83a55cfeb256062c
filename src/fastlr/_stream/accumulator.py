"""The moments of a stream, as an object that users hold."""

from __future__ import annotations

import threading
from typing import Any, Self

from fastlr._model import Fit
from fastlr._saving import archive, state
from fastlr._stream.tally import (
    Options,
    Rows,
    Tally,
    blaming,
    combine,
    read_options,
    solve,
    tally_batch,
)


class Accumulator:
    """Takes rows a batch at a time, and keeps only their moments.

    Its memory does not grow with the rows. Several threads may update it at once.

    Parameters
    ----------
    intercept, degree, missing, features, categories
        As for `fit`.

    Examples
    --------
    >>> rows = fastlr.Accumulator().update([1, 2], [3, 5]).update([3], [7])
    >>> rows.n_rows
    3
    >>> rows.solve().theta
    array([1., 2.])
    """

    __module__ = "fastlr"
    __slots__ = ("_lock", "_options", "_tally")

    def __init__(
        self,
        *,
        intercept: bool = True,
        degree: int = 1,
        missing: str = "raise",
        features: Any = None,
        categories: Any = None,
    ) -> None:
        self._options = read_options(intercept, degree, missing, features, categories)
        self._tally = Tally()
        self._lock = threading.Lock()

    @property
    def n_rows(self) -> int:
        """The rows taken so far: not those of weight zero, nor the dropped ones."""
        rows = self._tally.rows
        return rows.moments.rows if rows else 0

    @property
    def n_dropped(self) -> int:
        """The rows left out for a missing value."""
        return self._tally.dropped

    @property
    def n_batches(self) -> int:
        """The batches taken so far, empty ones included: where to resume a saved stream."""
        return self._tally.batches

    def update(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Add a batch of any size. If this raises, the accumulator is as it was.

        Parameters
        ----------
        X, y, weights
            As for `fit`. Tables are matched by column name, and may bring new levels.

        Returns
        -------
        Accumulator
            This one.

        Examples
        --------
        >>> fastlr.Accumulator().update([1, 2, 3], [3, 5, 7], weights=[1, 1, 0]).n_rows
        2
        """
        with blaming(f"batch {self.n_batches}"):
            batch = tally_batch(self._options, X, y, weights, self._tally.rows)
            with self._lock:
                self._tally = combine(self._tally, batch, ("earlier batches", "this batch"))
        return self

    def merge(self, other: Accumulator) -> Accumulator:
        """A new accumulator with the rows of both. Neither changes.

        Parameters
        ----------
        other : Accumulator
            With the same options, features and targets. Its levels may differ.

        Returns
        -------
        Accumulator

        Examples
        --------
        >>> first = fastlr.Accumulator().update([1, 2], [3, 5])
        >>> first.merge(fastlr.Accumulator().update([3], [7])).n_rows
        3
        """
        if not isinstance(other, Accumulator):
            raise TypeError(f"An Accumulator merges with another, not a {type(other).__name__}.")
        options = self._options._asdict()
        for (name, ours), theirs in zip(options.items(), other._options, strict=True):
            if ours != theirs:
                raise ValueError(
                    f"Cannot merge an accumulator that has {name}={ours!r:.200} "
                    f"with one that has {name}={theirs!r:.200}."
                )
        merged = Accumulator(**options)
        merged._tally = combine(self._tally, other._tally, ("this accumulator", "the other"))
        return merged

    def solve(self, ridge: float = 0.0) -> Fit:
        """Fit the rows so far. More may be added afterwards.

        Parameters
        ----------
        ridge : float, default 0.0
            As for `fit`.

        Returns
        -------
        Fit

        Warns
        -----
        RankWarning
            As `fit` does.

        Examples
        --------
        >>> fastlr.Accumulator().update([1, 2, 3], [3, 5, 7]).solve(ridge=2).coef
        array([1.])
        """
        return solve(self._tally, self._options, ridge)

    def save(self, path: archive.Path) -> None:
        """Write an .npz file for `fastlr.load`. It replaces an older one only once it is whole.

        Parameters
        ----------
        path : str or path-like
            Used as given, with no suffix added.

        Examples
        --------
        >>> fastlr.Accumulator().update([1, 2], [3, 5]).save("rows.npz")
        >>> fastlr.load("rows.npz").update([3], [7]).n_rows
        3
        """
        archive.save(self, path)

    def __getstate__(self) -> dict[str, Any]:
        options, (rows, dropped, batches) = self._options._asdict(), self._tally
        if self._options.categories is not None:
            options["categories"] = [
                {"name": name, "levels": list(levels or ())}
                for name, levels in self._options.categories.items()
            ]
        return {
            "format": state.FORMAT,
            "options": options,
            "dropped": dropped,
            "batches": batches,
            "moments": rows and rows.saved_state(),
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        fields = state.open_state(saved)
        self._options = options = _restore_options(fields.part("options"))
        rows = None
        if fields.has("moments"):
            schema, moments, _ = rows = Rows.restore(fields.part("moments"))
            agree = (
                moments.model.intercept == options.intercept
                and (schema.factors is None or schema.degree == options.degree)
                and not any(column.base for column in schema.columns)
            )
            fields.check("moments", agree, "made with the saved options")
        self._tally = Tally(rows, fields.count("dropped"), fields.count("batches"))
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        defaults = Accumulator()._options._asdict()
        changed = [
            f"{name}={value!r:.60}, "
            for name, value in self._options._asdict().items()
            if value != defaults[name]
        ]
        return f"Accumulator({''.join(changed)}n_rows={self.n_rows})"


def _restore_options(fields: state.Fields) -> Options:
    features = fields.items("features", (str,)) if fields.has("features") else None
    categories = None
    if fields.has("categories"):
        listed = fields.parts("categories")
        categories = {part.get("name", str): part.items("levels") or None for part in listed}
    plain = fields.get("intercept", bool), fields.count("degree"), fields.get("missing", str)
    try:
        return read_options(*plain, features, categories)
    except ValueError as error:
        raise state.damaged(str(error).rstrip(".")) from None
