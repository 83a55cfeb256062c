# cython: language_level=3, auto_pickle=False, binding=False
"""The one binding: buffers in, GIL released, status to exception. _fastlr.pyi documents it."""

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_RECORDS_RO, PyBuffer_FillInfo, PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.pythread cimport PyThread_get_thread_ident
from libc.math cimport isinf
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset, strlen

import os
import threading

import numpy as np

from fastlr import _errors
from fastlr._types import Basis, ColumnSummary, ManyFits, Model, Moments

include "_binding/calls.pxi"
include "_binding/values.pxi"
include "_binding/design.pxi"
include "_binding/solution.pxi"


def merge(first, second):
    cdef flr_moments a = view_moments(first), b = view_moments(second), merged
    if first.model != second.model:
        raise ValueError("The moments are of different models.")
    cdef Call call
    begin(&call)
    try:
        with nogil:
            call.status = flr_merge(&call.context, &a, &b, &merged)
        check(&call, None)
        return copy_moments(&merged, first.model)
    finally:
        flr_close(&call.context)


def solve(moments, double ridge):
    cdef flr_moments given = view_moments(moments)
    cdef Solution solution = Solution.__new__(Solution)
    cdef Call call
    begin(&call)
    with nogil:
        call.status = flr_solve(&call.context, &given, ridge, &solution.c)
    return solution.keep(&call, moments.model.factors, None)


def coefficients(model, basis, relations):
    cdef flr_model m = view_model(model)
    cdef flr_basis b = view_basis(basis, &m)
    theta = empty((m.targets, m.terms + 1))
    cdef double *given = doubles(relations, theta.size)
    cdef Call call
    begin(&call)
    call.status = flr_coefficients(&call.context, &m, &b, given, doubles(theta, theta.size))
    end(&call, None)
    return theta


def fit_many(Design design, starts, double ridge, double condition_limit, ptrdiff_t window=0,
             ptrdiff_t min_rows=0):
    cdef ptrdiff_t groups = len(starts) - 1, count = design.c.rows if window else groups
    cdef const int64_t *first = <int64_t *>elements(starts, FLR_INT64, groups + 1)
    cdef flr_model *model = &design.c.model
    theta, errors, local = [empty((count, model.targets, model.terms + 1)) for _ in range(3)]
    origin, r2 = empty((count, model.features)), empty((count, model.targets))
    rank, rows = empty(count, np.int64), empty(count, np.int64)
    cdef flr_fits fits = flr_fits(
        doubles(theta, theta.size), doubles(errors, errors.size), doubles(origin, origin.size),
        doubles(local, local.size), doubles(r2, r2.size), <int64_t *>elements(rank, FLR_INT64, count),
        <int64_t *>elements(rows, FLR_INT64, count), condition_limit, 0)
    cdef Call call
    begin(&call)
    with nogil:
        if window:
            call.status = flr_fit_windows(&call.context, &design.c, first, groups, window, min_rows,
                                          ridge, &fits)
        else:
            call.status = flr_fit_groups(&call.context, &design.c, first, groups, ridge, &fits)
    end(&call, design)
    warn_of_overflow(fits.theta, count * model.targets, model.terms + 1, design)
    return ManyFits(theta, errors, origin, local, r2, rank, rows, fits.ill_conditioned)


def set_threads(int count):
    flr_set_threads(count)


def get_threads():
    return flr_get_threads()


def available_isas():
    return [flr_isa_name(isa).decode() for isa in range(flr_isa_count())]


def set_isa(name):
    flr_set_isa(available_isas().index(name))


def get_isa():
    return flr_current_isa().decode()


def measure_limits():
    cdef double bandwidth = 0, peak = 0
    cdef Call call
    begin(&call)
    with nogil:
        call.status = flr_measure_limits(&call.context, &bandwidth, &peak)
    end(&call, None)
    return bandwidth, peak
