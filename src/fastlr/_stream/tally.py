"""All that a stream keeps of its rows: make a tally of each batch, combine tallies, solve one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlr import _fastlr
from fastlr._diagnosis import warn_of_rank
from fastlr._errors import NoRowsError, listing
from fastlr._inputs import check_options, check_system, read_batch, read_ridge
from fastlr._inputs.terms import array_schema
from fastlr._model import Fit
from fastlr._saving import state
from fastlr._types import Basis, Level, Model, Moments, Schema

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Options(NamedTuple):
    """Those of `fit` that say how to read a batch, in `read_batch`'s order."""

    intercept: bool
    degree: int
    missing: str
    features: list[str] | None
    categories: dict[str, tuple[Level, ...] | None] | None


def read_options(
    intercept: bool, degree: int, missing: str, features: Any, categories: Any
) -> Options:
    """Check the options before any data is read, and copy them as plain values."""
    check_options(intercept, missing)
    array_schema(1, degree)
    if features is not None or categories is not None:
        from fastlr._inputs.frames import read_features
        from fastlr._inputs.levels import read_categories

        features = None if features is None else read_features(features)
        categories = None if categories is None else read_categories(categories)
    return Options(bool(intercept), int(degree), str(missing), features, categories)


class Rows(NamedTuple):
    """Rows that are present. A category has an indicator for every level seen so far."""

    schema: Schema
    moments: Moments
    single_target: bool

    def saved_state(self) -> dict[str, Any]:
        saved = state.moments_state(self.schema, self.moments)
        return saved | {"single_target": self.single_target}

    @classmethod
    def restore(cls, fields: state.Fields) -> Rows:
        schema, moments = state.restore_moments(fields)
        return cls(schema, moments, state.restore_single_target(fields, moments.model))

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrays that cross a network may arrive unaligned, which `Fields` mends.
        return _received, (state.Fields(self.saved_state()), self.schema.counts)

    def counted(self, counts: dict[str, Counter[str]] | None) -> Rows:
        return self._replace(schema=self.schema._replace(counts=counts))


def _received(fields: state.Fields, counts: dict[str, Counter[str]] | None) -> Rows:
    return Rows.restore(fields).counted(counts)


class Tally(NamedTuple):
    rows: Rows | None = None
    dropped: int = 0
    batches: int = 0


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Say where a bad value or type was met."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In {place}: {error}").with_traceback(error.__traceback__) from None


def tally_batch(
    options: Options, X: Any, y: Any, weights: Any, known: Rows | None = None, serial: bool = False
) -> Tally:
    """Columns of a table are taken in the order of `known`. With `serial`, use no other thread."""
    try:
        design = read_batch(known and known.schema, X, y, weights, *options)
    except NoRowsError:
        return Tally(batches=1)
    model = design.model
    check_system(model.terms + model.targets, " For more, use fit on data in memory.")
    try:
        moments = design.gather(serial)
    except NoRowsError:
        return Tally(None, design.summarize(Basis.plain(model.features + model.targets)).dropped, 1)
    return Tally(Rows(design.schema, moments, design.single_target), moments.dropped, 1)


def combine(first: Tally, second: Tally, names: tuple[str, str]) -> Tally:
    """The tally of both. `names` are what a message calls the two, if they do not match."""
    rows = first.rows or second.rows
    if first.rows and second.rows:
        ours, theirs = first.rows.schema.counts, second.rows.schema.counts
        schema, later = _common_schema(first.rows, second.rows, names)
        check_system(len(schema.factors) if schema.factors is not None else schema.width)
        moments = _fastlr.merge(_widened(first.rows, schema), _widened(later, schema))
        counts = {name: ours[name] + theirs[name] for name in ours} if ours and theirs else None
        rows = Rows(schema, moments, first.rows.single_target).counted(counts)
    return Tally(rows, first.dropped + second.dropped, first.batches + second.batches)


def solve(tally: Tally, options: Options, ridge: float) -> Fit:
    ridge = read_ridge(ridge)
    if tally.rows is None:
        causes = f"{tally.dropped:,} had a missing value, and any others had weight zero"
        why = causes if tally.dropped else "none was given, or all had weight zero"
        raise ValueError(f"There are no rows to fit: {why}.")
    schema, moments, single_target = tally.rows
    if schema.columns:
        schema, moments = _settled(schema, moments)
    solution = _fastlr.solve(moments._replace(dropped=tally.dropped), ridge)
    warn_of_rank(solution, schema, ridge)
    return Fit(solution, schema, single_target, options.missing == "drop", ridge)


def _common_schema(first: Rows, second: Rows, names: tuple[str, str]) -> tuple[Schema, Rows]:
    """The schema of both, and `second` with its levels as that schema has them."""

    def compare(subject: str, ours: str, theirs: str) -> None:
        if ours != theirs:
            raise ValueError(f"{subject} {theirs} in {names[1]}, but {ours} in {names[0]}.")

    a, b = first.schema, second.schema
    compare("y has", _target_shape(first), _target_shape(second))
    if a.targets and b.targets and a.targets != b.targets:
        compare("y is", listing(a.targets, len(a.targets)), listing(b.targets, len(b.targets)))
    compare("X is", *("a table" if schema.columns else "an array" for schema in (a, b)))
    if not a.columns:
        compare("X has", f"{a.width} columns", f"{b.width} columns")
    if a.columns == b.columns:
        return a, second
    from fastlr._inputs import levels, mistakes

    b = levels.named_like(a, b)
    schema = levels.unite(a, b)
    for column in schema.columns:
        mistakes.check_growth(column, first.moments.rows + second.moments.rows)
    if a.factors is not None and not first.moments.model.intercept:
        # Such products leave their first factor uncentred, so they cannot be reordered.
        orders = ([c.name for c in side.columns if c.kind != "labels"] for side in (a, b))
        compare("The order of the columns is", *map(str, orders))
    return schema, second._replace(schema=b)


def _target_shape(rows: Rows) -> str:
    return "shape (m,)" if rows.single_target else f"shape (m, {rows.moments.model.targets})"


def _model_of(schema: Schema, like: Model) -> Model:
    return like._replace(features=schema.width, factors=schema.factors)


def _places(part: Schema, whole: Schema, model: Model) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where the variables of `part`, and its columns of Z, are in `model`, which is `whole`'s."""
    from fastlr._inputs.levels import positions

    features, terms = positions(part, whole)
    rest = np.arange(model.targets + 1)
    return np.append(features, model.features + rest[:-1]), np.append(terms, model.terms + rest)


def _widened(rows: Rows, schema: Schema) -> Moments:
    """The moments over the terms of `schema`. A level that these rows lack is a column of zeros."""
    moments = rows.moments
    if rows.schema.columns == schema.columns:
        return moments
    model = _model_of(schema, moments.model)
    variables, columns = _places(rows.schema, schema, model)
    basis = Basis.plain(model.features + model.targets)
    for wide, narrow in zip(basis[:3], moments.basis[:3], strict=True):
        wide[variables] = narrow
    gram = np.zeros((2, columns[-1] + 1, columns[-1] + 1))
    gram[:, columns[:, None], columns] = moments.gram
    basis = basis._replace(root_scale=moments.basis.root_scale)
    return moments._replace(model=model, basis=basis, gram=gram)


def _settled(whole: Schema, moments: Moments) -> tuple[Schema, Moments]:
    """The terms as `fit` has them: levels in order, and no indicator for the base."""
    from fastlr._inputs.levels import settle

    schema = settle(whole, moments.model.intercept, moments.rows)._replace(counts=None)
    variables, columns = _places(schema, whole, moments.model)
    return schema, moments._replace(
        model=_model_of(schema, moments.model),
        basis=moments.basis.take(variables),
        gram=moments.gram.take(columns, axis=1).take(columns, axis=2),
    )
