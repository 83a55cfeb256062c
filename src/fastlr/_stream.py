"""Least squares on data that comes in batches."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import Any, Self

from fastlr import _archive, _state
from fastlr._extras import require
from fastlr._inputs import read_ridge
from fastlr._inputs.arrays import is_tabular
from fastlr._model import Fit
from fastlr._progress import progress_bar
from fastlr._tally import Options, Rows, Tally, blaming, combine, read_options, solve, tally_batch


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

    def save(self, path: _archive.Path) -> None:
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
        _archive.save(self, path)

    def __getstate__(self) -> dict[str, Any]:
        options, (rows, dropped, batches) = self._options._asdict(), self._tally
        if self._options.categories is not None:
            options["categories"] = [
                {"name": name, "levels": list(levels or ())}
                for name, levels in self._options.categories.items()
            ]
        return {
            "format": _state.FORMAT,
            "options": options,
            "dropped": dropped,
            "batches": batches,
            "moments": rows and rows.state(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = _state.open_state(state)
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


def _restore_options(fields: _state.Fields) -> Options:
    features = fields.items("features", (str,)) if fields.has("features") else None
    categories = None
    if fields.has("categories"):
        listed = fields.parts("categories")
        categories = {part.get("name", str): part.items("levels") or None for part in listed}
    plain = fields.get("intercept", bool), fields.count("degree"), fields.get("missing", str)
    try:
        return read_options(*plain, features, categories)
    except ValueError as error:
        raise _state.damaged(str(error).rstrip(".")) from None


def fit_batches(
    batches: Any,
    y: Any = None,
    *,
    weights: Any = None,
    intercept: bool = True,
    ridge: float = 0.0,
    degree: int = 1,
    missing: str = "raise",
    features: Any = None,
    categories: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit data that need not fit in memory, in one pass over its batches.

    Parameters
    ----------
    batches : iterable, or Arrow stream
        Pairs ``(X, y)``, triples ``(X, y, weights)`` or tables. A pyarrow dataset, a DuckDB
        relation and a lazy Polars frame are read a batch at a time.
    y : column name or list of names, optional
        The targets, when the batches are tables.
    weights : column name, optional
    intercept, ridge, degree, missing, features, categories
        As for `fit`.
    progress : bool, optional
        Whether to show a progress bar. By default, a long run on a terminal does.

    Returns
    -------
    Fit

    Warns
    -----
    RankWarning
        As `fit` does.

    Examples
    --------
    >>> fastlr.fit_batches([([1, 2], [3, 5]), ([3], [7])]).theta
    array([1., 2.])
    >>> fastlr.fit_batches([{"a": [1, 2], "b": [3, 5]}, {"a": [3], "b": [7]}], "b").names
    ('a',)
    """
    ridge = read_ridge(ridge)
    for name, given in ("y", y), ("weights", weights):
        if hasattr(given, "shape") and len(given.shape):
            raise TypeError(f"{name} can only name columns here. Put its values in the batches.")
    rows = Accumulator(
        intercept=intercept,
        degree=degree,
        missing=missing,
        features=features,
        categories=categories,
    )
    with progress_bar(progress, unit="rows") as advance:
        for batch in _as_batches(batches):
            before = rows.n_rows
            with blaming(f"batch {rows.n_batches}"):
                parts = _split(batch, y, weights)
            rows.update(*parts)
            advance(rows.n_rows - before)
            del batch, parts  # so that two batches are never held while the next is read
    return rows.solve(ridge)


def _as_batches(source: Any) -> Any:
    if hasattr(source, "__dask_graph__"):
        raise TypeError("batches is a Dask collection. Pass it to fastlr.dask.fit.")
    for method in ("to_batches", "iter_batches", "collect_batches"):  # pyarrow and Polars
        if hasattr(type(source), method):
            return getattr(source, method)()
    if isinstance(source, Mapping) or hasattr(source, "iloc") or hasattr(source, "iter_slices"):
        return [source]  # a table in memory
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "__next__"):
        return require("pyarrow", extra="arrow").RecordBatchReader.from_stream(source)
    if isinstance(source, str | bytes) or not isinstance(source, Iterable):
        raise TypeError(
            f"batches must be an iterable of (X, y) pairs or of tables, or an Arrow stream, not a "
            f"{type(source).__name__}. To read files, pass pyarrow.dataset.dataset(path)."
        )
    return source


def _split(batch: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    if is_tabular(batch):
        if y is None:
            raise TypeError("The batch is a table, so y must name its target column.")
        return batch, y, weights
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        length = f" of length {len(batch)}" if isinstance(batch, tuple | list) else ""
        raise TypeError(
            f"A batch is (X, y), (X, y, weights) or a table, not a {type(batch).__name__}{length}."
        )
    if y is not None or (weights is not None and len(batch) == 3):
        name = "weights" if y is None else "y"
        raise TypeError(f"The batch has its own {name}, so do not pass {name} to fit_batches.")
    return batch[0], batch[1], batch[2] if len(batch) == 3 else weights
