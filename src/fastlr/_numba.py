"""`solve` inside `numba.njit`, by the C interface. Only Numba loads this, by an entry point."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, errors, types
from numba.extending import intrinsic, overload, register_jitable

from fastlr import solve
from fastlr._fastlr import LARGEST_SYSTEM, SOLVE_ADDRESS

# Called by name, so that Numba can cache its callers.
_SYMBOL = "fastlr_solve_1"
_TYPES = {types.float64: 0, types.float32: 1, types.int64: 2}
# By `fastlr_status`:
_BAD_VALUES = {5: "a missing", 6: "an infinite", 7: "a negative"}
_CAUSES = {
    2: "X, y and any weights must not be empty.",
    3: "X, y and any weights must have the same number of rows.",
    4: "ridge must be finite and not negative.",
    8: "No rows are left: each has weight zero.",
    9: "X has fewer rows than columns, and some drown out the rest. Rescale the columns.",
    10: f"X has more than {LARGEST_SYSTEM:,} rows and columns, which is the limit.",
}
_FAULTS_OF_THE_DATA, _NO_MEMORY = (5, 6, 7, 8, 9), 11


class RefusedError(ValueError):
    """Raised with a status and a place. Numba would take seconds to compile the making of text."""

    def __str__(self) -> str:
        status, argument, row, column = self.args
        if status not in _BAD_VALUES:
            return _CAUSES[status]
        place = f"row {row}" + f", column {column}" * bool(column or not argument)
        return f"{('X', 'y', 'weights')[argument]} has {_BAD_VALUES[status]} value in {place}."


def register() -> None:
    binding.add_symbol(_SYMBOL, SOLVE_ADDRESS)
    overload(solve)(_typed_solve)


def _typed_solve(X: Any, y: Any, weights: Any = None, ridge: Any = 0.0) -> Any:
    _require(X, "X", "a matrix or a vector", 2)
    _require(y, "y", "a matrix or a vector", 2)
    if not cgutils.is_nonelike(weights):
        _require(
            weights.type if isinstance(weights, types.Optional) else weights,
            "weights",
            "a vector",
            1,
        )
    if not isinstance(ridge, float | types.Float | types.Integer):
        raise errors.TypingError(f"In compiled code, ridge must be one number, not {ridge}.")

    def for_a_vector(X: Any, y: Any, weights: Any = None, ridge: Any = 0.0) -> Any:
        return _solve(np.empty(X.shape[-1] if X.ndim > 1 else 1), X, y, weights, ridge)

    def for_a_matrix(X: Any, y: Any, weights: Any = None, ridge: Any = 0.0) -> Any:
        return _solve(
            np.empty((X.shape[-1] if X.ndim > 1 else 1, y.shape[1])), X, y, weights, ridge
        )

    return for_a_vector if y.ndim == 1 else for_a_matrix


def _require(given: Any, name: str, shape: str, most_axes: int) -> None:
    real = types.Float, types.Integer, types.Boolean
    if not (
        isinstance(given, types.Array)
        and 1 <= given.ndim <= most_axes
        and isinstance(given.dtype, real)
    ):
        raise errors.TypingError(
            f"In compiled code, {name} must be {shape} of real numbers, not {given}."
        )


def _readable(array: Any) -> Any:
    """In a type that the C interface takes."""


@overload(_readable, strict=False)
def _typed_readable(array: Any) -> Any:
    if isinstance(array, types.Optional):
        return lambda array: _readable(array[:])
    if array.dtype in _TYPES:
        return lambda array: array
    wider = np.float64 if array.dtype == types.uint64 else np.int64
    return lambda array: array.astype(wider)


@register_jitable
def _solve(coef: Any, X: Any, y: Any, weights: Any, ridge: Any) -> Any:
    if weights is None:
        status, place = _call(_readable(X), _readable(y), None, np.float64(ridge), coef)
    else:
        status, place = _call(
            _readable(X), _readable(y), _readable(weights), np.float64(ridge), coef
        )
    if status == 0:
        return coef
    # Numba loses an exception on a worker of `prange`, and with it the rest of that worker's turns.
    holds_gil, is_pythons = _describe_thread()
    if holds_gil or (is_pythons and status not in _FAULTS_OF_THE_DATA):
        if status == _NO_MEMORY:
            raise MemoryError("fastlr could not allocate its working memory.")
        raise RefusedError(status, place[0], place[1], place[2])
    coef.fill(np.nan)
    return coef


@intrinsic
def _describe_thread(typing: Any) -> Any:
    """Whether it holds the GIL, and whether Python knows of it at all."""
    result = types.UniTuple(types.boolean, 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        questions = (
            (cgutils.int32_t, "PyGILState_Check"),
            (cgutils.voidptr_t, "PyGILState_GetThisThreadState"),
        )
        answers = [
            cgutils.is_not_null(builder, _call_by_name(builder, *each)) for each in questions
        ]
        return context.make_tuple(builder, result, answers)

    return result(), generate


def _call_by_name(builder: Any, returned: Any, name: str, *arguments: Any) -> Any:
    kind = ir.FunctionType(returned, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def _call(typing: Any, X: Any, y: Any, weights: Any, ridge: Any, coef: Any) -> Any:
    """`fastlr_solve`, giving its status and the place of any fault."""
    result = types.Tuple([types.int32, types.UniTuple(types.intp, 3)])

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        matrices = [
            _matrix(context, builder, *each)
            for each in zip(signature.args[:3], values[:3], strict=True)
        ]
        out = context.make_array(coef)(context, builder, values[4]).data
        place = cgutils.alloca_once(builder, context.get_value_type(result[1]), zfill=True)
        status = _call_by_name(builder, cgutils.int32_t, _SYMBOL, *matrices, values[3], out, place)
        return context.make_tuple(builder, result, [status, builder.load(place)])

    return result(X, y, weights, ridge, coef), generate


def _matrix(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A pointer to a `fastlr_matrix`, or a null one for None."""
    if kind == types.none:
        return cgutils.voidptr_t(None)
    array = context.make_array(kind)(context, builder, value)
    shape = [*cgutils.unpack_tuple(builder, array.shape), cgutils.intp_t(1)][:2]
    strides = [*cgutils.unpack_tuple(builder, array.strides), cgutils.intp_t(0)][:2]
    fields = [
        builder.bitcast(array.data, cgutils.voidptr_t),
        *shape,
        *strides,
        cgutils.int32_t(_TYPES[kind.dtype]),
    ]
    struct = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))
    return builder.bitcast(struct, cgutils.voidptr_t)
