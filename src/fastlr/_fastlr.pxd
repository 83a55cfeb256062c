# The declarations of csrc/fastlr.h, which has the contracts.
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t

cdef extern from "fastlr.h" nogil:
    ctypedef enum flr_status:
        FLR_OK, FLR_NO_MEMORY, FLR_INTERRUPTED, FLR_MISSING, FLR_INFINITE, FLR_NEGATIVE_WEIGHT
        FLR_NO_ROWS, FLR_SWAMPED, FLR_INDEFINITE, FLR_BAD_THETA

    ctypedef struct flr_fault:
        ptrdiff_t row, variable, count

    ctypedef struct flr_context:
        flr_fault fault
        bint serial

    ctypedef enum flr_type:
        FLR_FLOAT64, FLR_FLOAT32, FLR_FLOAT16, FLR_LONG_DOUBLE, FLR_BOOL, FLR_INT8, FLR_INT32
        FLR_INT64, FLR_UINT8

    ctypedef struct flr_array:
        const char *data
        ptrdiff_t row_step, column_step
        flr_type type

    ctypedef enum flr_layout:
        FLR_DENSE

    ctypedef struct flr_source:
        flr_layout layout
        ptrdiff_t first_row, rows, first_variable, variables, first_level
        flr_array values, mask
        const unsigned char *valid
        ptrdiff_t first_bit, ticks_per_second
        const void *starts
        const void *indices
        bint long_indices

    ctypedef struct flr_model:
        ptrdiff_t features, targets, terms, degree
        const int32_t *factors
        bint intercept

    ctypedef struct flr_design:
        flr_model model
        const flr_source *sources
        const int64_t *order
        ptrdiff_t source_count, first_row, rows, variables, first_target
        bint weighted, drop_missing, exact

    ctypedef struct flr_basis:
        double *scale
        double *centre
        double *epsilon
        double root_scale

    ctypedef struct flr_vector:
        double *hi
        double *lo

    ctypedef struct flr_summary:
        double *low
        double *high
        double *mean
        double *mean_square
        double weight
        ptrdiff_t rows, dropped

    ctypedef struct flr_sweep:
        ptrdiff_t count
        bint precise
        const double *vectors
        flr_vector products, gradients, squares

    ctypedef struct flr_gram:
        flr_vector cells
        ptrdiff_t size, step
        double noise

    ctypedef struct flr_moments:
        flr_model model
        flr_basis basis
        flr_gram gram
        ptrdiff_t rows, dropped

    ctypedef struct flr_factor:
        ptrdiff_t size, rank, step
        ptrdiff_t *order
        flr_vector lower

    ctypedef struct flr_solution:
        flr_model model
        flr_basis basis
        double *relations
        double *theta
        double *residual_norm
        double *total_norm
        double *dependencies
        double *weakest
        ptrdiff_t rank, rows, dropped
        double condition
        flr_factor factor

    ctypedef struct flr_fits:
        double *theta
        double *errors
        double *origin
        double *local
        double *r2
        int64_t *rank
        int64_t *rows
        double condition_limit
        ptrdiff_t ill_conditioned

    void flr_open(flr_context *, int (*)() noexcept nogil)
    void flr_close(flr_context *)
    ptrdiff_t flr_width(const flr_model *)

    flr_status flr_plain_basis(flr_context *, const flr_model *, flr_basis *)
    flr_status flr_survey(flr_context *, const flr_design *, flr_basis *)
    flr_status flr_find_fault(flr_context *, const flr_design *)
    flr_status flr_coefficients(flr_context *, const flr_model *, const flr_basis *,
                                const double *, double *)
    flr_status flr_summarize(flr_context *, const flr_design *, const flr_basis *, flr_summary *)
    flr_status flr_run_sweep(flr_context *, const flr_design *, const flr_basis *, const flr_sweep *)
    flr_status flr_gradient(flr_context *, const flr_design *, const double *, double *, double *)
    flr_status flr_predict(flr_context *, const flr_design *, const flr_solution *, double *)
    flr_status flr_write_terms(flr_context *, const flr_design *, double *)
    flr_status flr_accumulate(flr_context *, const flr_design *, bint, flr_moments *)
    flr_status flr_gather(flr_context *, const flr_design *, flr_moments *)
    flr_status flr_merge(flr_context *, const flr_moments *, const flr_moments *, flr_moments *)
    flr_status flr_errors(flr_context *, const flr_moments *, const flr_basis *, const double *,
                          double *)
    flr_status flr_fit(flr_context *, const flr_design *, double, flr_solution *)
    flr_status flr_solve(flr_context *, const flr_moments *, double, flr_solution *)
    void *flr_keep(flr_solution *)
    flr_status flr_find_members(flr_context *, const flr_solution *, void *)
    flr_status flr_singular_values(flr_context *, const flr_solution *, double *)
    flr_status flr_inverse_roots(flr_context *, const flr_model *, const flr_basis *,
                                 const flr_factor *, double *, double *)
    flr_status flr_fit_groups(flr_context *, const flr_design *, const int64_t *, ptrdiff_t, double,
                              flr_fits *)
    flr_status flr_fit_windows(flr_context *, const flr_design *, const int64_t *, ptrdiff_t,
                               ptrdiff_t, ptrdiff_t, double, flr_fits *)

    void flr_set_threads(int)
    int flr_get_threads()
    int flr_isa_count()
    const char *flr_isa_name(int)
    void flr_set_isa(int)
    const char *flr_current_isa()
    flr_status flr_measure_limits(flr_context *, double *, double *)


cdef extern from "sources.h" nogil:
    ptrdiff_t flr_entry_count(const flr_source *source)
