# The declarations of csrc/core.h, which has the contracts.
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint8_t

cdef extern from "core.h" nogil:
    ctypedef bint c_bool "bool"

    enum:
        FLR_LARGEST_SYSTEM, FLR_MOST_DEGREE, FLR_NARROW_TERMS, FLR_MOST_CONJUGATE_STEPS
        FLR_MOST_FIXED_STEPS, FLR_CHEAP_ITERATION, FLR_SWAMPED_RANK

    # ---- Context ----

    ctypedef enum flr_status:
        FLR_OK, FLR_NO_MEMORY, FLR_INTERRUPTED, FLR_MISSING, FLR_INFINITE, FLR_NEGATIVE_WEIGHT
        FLR_NO_ROWS, FLR_SWAMPED, FLR_INDEFINITE, FLR_ASYMMETRIC, FLR_FAR_START, FLR_BAD_THETA
        FLR_NO_MINIMUM, FLR_TOO_MANY_TERMS, FLR_UNSETTLED_EFFECTS

    ctypedef struct flr_fault:
        ptrdiff_t row, variable, count

    ctypedef struct flr_context:
        int status
        flr_fault fault
        bint serial

    void flr_open(flr_context *context, int (*interrupted)() noexcept nogil)
    void flr_close(flr_context *context)

    # ---- Designs ----

    ctypedef enum flr_type:
        FLR_FLOAT64, FLR_FLOAT32, FLR_FLOAT16, FLR_LONG_DOUBLE, FLR_BOOL, FLR_INT8, FLR_INT32
        FLR_INT64, FLR_UINT8

    ctypedef struct flr_array:
        const char *data
        ptrdiff_t row_step, column_step
        flr_type type

    ctypedef struct flr_vector:
        double *hi
        double *lo

    ctypedef enum flr_kind:
        FLR_DENSE

    ctypedef struct flr_block:
        flr_kind kind
        ptrdiff_t first_row, rows, first_variable, variables
        flr_array values, mask
        const uint8_t *valid
        ptrdiff_t first_bit, first_level, ticks_per_second
        const void *starts
        const void *indices
        bint long_indices

    ctypedef struct flr_model:
        ptrdiff_t features, targets, terms, degree
        const int32_t *factors
        bint intercept

    ctypedef struct flr_design:
        flr_model model
        const flr_block *blocks
        ptrdiff_t block_count
        unsigned sparse_kinds
        ptrdiff_t first_row, rows
        const int64_t *order
        ptrdiff_t variables
        flr_vector roots
        bint weighted, drop_missing, exact

    ctypedef struct flr_basis:
        double *scale
        double *centre
        double *epsilon
        double root_scale

    void flr_index_blocks(flr_design *)
    ptrdiff_t flr_width(const flr_model *)
    flr_status flr_survey(flr_context *, const flr_design *, flr_basis *)
    flr_status flr_find_fault(flr_context *, const flr_design *)

    # ---- Passes over the data ----

    ptrdiff_t flr_root_weights(const flr_context *, const flr_design *, double *)
    flr_status flr_cross_products(flr_context *, const flr_design *, double *, double *)
    flr_status flr_gradient(flr_context *, const flr_design *, const double *, double *, double *)
    flr_status flr_write_terms(flr_context *, const flr_design *, double *)

    # ---- Moments ----

    ctypedef enum flr_precision:
        FLR_DOUBLE, FLR_DOUBLE_DOUBLE

    ctypedef struct flr_gram:
        flr_vector cells
        ptrdiff_t size, step
        flr_precision precision
        double noise

    ctypedef struct flr_moments:
        flr_model model
        flr_basis basis
        flr_gram gram
        ptrdiff_t rows, dropped
        flr_vector sides

    void flr_write_symmetric(const double *, ptrdiff_t, ptrdiff_t, double *)
    flr_status flr_stream_moments(flr_context *, const flr_design *, double, flr_moments *)
    flr_status flr_merge(flr_context *, const flr_moments *, const flr_moments *, flr_moments *)
    double flr_target_deviations(const flr_moments *, double *)

    # ---- The factor ----

    ctypedef struct flr_triangle:
        ptrdiff_t size, rank, step
        ptrdiff_t *order
        flr_vector lower
        flr_precision precision

    ctypedef struct flr_factor:
        flr_model model
        flr_basis basis
        flr_triangle triangle
        double *dependencies
        double *weakest
        double condition, faint_ridge

    ctypedef c_bool flr_fast_svd(const double *, ptrdiff_t, ptrdiff_t, c_bool, double *,
                                 double *) except 0

    flr_status flr_factor_root(flr_context *, const flr_factor *, double *)
    flr_status flr_factor_spectrum(flr_context *, const flr_factor *, double *, double *)
    flr_status flr_svd(flr_context *, const double *, ptrdiff_t, ptrdiff_t, double *, double *)
    void flr_set_fast_svd(flr_fast_svd *)
    flr_status flr_find_members(flr_context *, const flr_factor *, void *)

    # ---- Solving ----

    ctypedef struct flr_solution:
        flr_model model
        flr_basis basis
        double *relations
        double *theta
        double *residual_norm
        double *total_norm
        bint centred
        double *constant
        ptrdiff_t rank, rows, dropped, absorbed
        flr_factor factor
        double *constants
        bint finite

    ctypedef struct flr_request:
        const double *ridges
        ptrdiff_t count
        double tolerance
        bint by_target, lean, coefficients_only
        double *room

    ptrdiff_t flr_room(const flr_model *)

    const double FLR_TOLERANCE, FLR_LASSO_TOLERANCE

    ctypedef enum flr_route:
        FLR_BY_COLUMNS

    ctypedef struct flr_normal_equation:
        const double *gram
        const double *sides
        ptrdiff_t size, targets
        double epsilon
        double *theta
        bint lossy

    void flr_restore_relations(flr_solution *, double *)
    void flr_keep(flr_solution *, const flr_solution *, char *)
    size_t flr_kept_size(const flr_solution *, const flr_solution *)
    flr_route flr_plan(const flr_design *, const flr_request *, bint)
    flr_status flr_fit(flr_context *, const flr_design *, const flr_request *, flr_solution *)
    flr_status flr_solve(flr_context *, const flr_moments *, const double *, ptrdiff_t,
                         flr_solution *)
    flr_status flr_leave_one_out(flr_context *, const flr_design *, const double *, ptrdiff_t,
                                 flr_solution *, double *, double *)
    flr_status flr_solve_gram(flr_context *, flr_normal_equation *)

    # ---- The lasso and bounds ----

    ctypedef struct flr_penalty:
        const double *scales
        const double *lows
        const double *highs

    ctypedef struct flr_lasso_request:
        flr_penalty penalty
        const double *lassos
        const double *ridges
        ptrdiff_t count, kept
        bint by_target
        double *thetas
        flr_solution *solution
        double *entries
        double *errors
        const flr_moments *held_moments
        const flr_design *held_rows
        double held_root
        c_bool (*report)(void *, ptrdiff_t) except 0 nogil
        void *listener

    bint flr_screening_pays(const flr_design *, ptrdiff_t, double)
    flr_status flr_fit_lasso(flr_context *, const flr_design *, const flr_lasso_request *)
    flr_status flr_solve_lasso(flr_context *, const flr_moments *, const flr_lasso_request *)

    # ---- Absorbed effects ----

    ctypedef struct flr_effects:
        ptrdiff_t count, rows
        const int64_t *starts
        const int32_t *codes
        c_bool *alone
        flr_vector projections
        uint8_t *states

    ctypedef struct flr_effect_counts:
        int64_t *singletons
        int64_t *components

    flr_status flr_survey_effects(flr_context *, const flr_design *, const flr_effects *,
                                  const flr_effect_counts *)
    flr_status flr_find_nesting(flr_context *, const flr_effects *, const c_bool *, const int64_t *,
                                c_bool *)
    flr_status flr_fit_absorbed(flr_context *, const flr_design *, const flr_effects *,
                                const flr_request *, flr_solution *, double *, double *)

    # ---- Descent ----

    ctypedef enum flr_feature_scaling:
        FLR_UNSCALED

    ctypedef struct flr_descent_options:
        double ridge, learning_rate, tol, cost_tol
        flr_feature_scaling scaling
        ptrdiff_t max_iter
        const double *ridges
        const double *starts
        bint keep_path, on_gram, verify, least_norm, in_place_of_direct
        c_bool (*report)(void *, ptrdiff_t) except 0 nogil
        void *listener

    ctypedef struct flr_trajectory:
        int stop
        ptrdiff_t steps
        double *costs
        double *path

    ctypedef struct flr_descent:
        flr_solution solution
        flr_trajectory *trajectories
        double *means
        double *scales
        double stable_rate

    bint flr_gram_pays(const flr_design *, ptrdiff_t)
    ptrdiff_t flr_step_budget(const flr_design *)
    flr_status flr_descend(flr_context *, const flr_design *, const flr_descent_options *,
                           flr_descent *)

    # ---- Many fits ----

    ctypedef struct flr_fits:
        double *theta
        double *stderrs
        double *origin
        double *local
        double *r2
        int64_t *rank
        int64_t *rows
        double condition_limit
        ptrdiff_t ill_conditioned, least_rows
        c_bool overflowed

    ctypedef struct flr_window:
        unsigned long long length
        ptrdiff_t least_span
        const int64_t *ticks
        const double *times
        double span

    flr_status flr_code_keys(flr_context *, const char *, ptrdiff_t, ptrdiff_t, int64_t *, int64_t *,
                             ptrdiff_t *)
    void flr_sort_by_code(const int64_t *, const int64_t *, ptrdiff_t, int64_t *, int64_t *)
    flr_status flr_fit_groups(flr_context *, const flr_design *, const int64_t *, ptrdiff_t, double,
                              double, const flr_penalty *, flr_fits *)
    flr_status flr_fit_windows(flr_context *, const flr_design *, const int64_t *, ptrdiff_t,
                               flr_window, double, flr_fits *)

    # ---- Inference ----

    ctypedef enum flr_sandwich_kind:
        FLR_HC0

    ctypedef struct flr_sandwich:
        ptrdiff_t clusters
        double *roots
        double *blind
        ptrdiff_t blind_count
        bint clipped

    ctypedef struct flr_clustering:
        const int64_t *labels
        ptrdiff_t count

    ctypedef struct flr_sandwich_request:
        flr_sandwich_kind kind
        const flr_clustering *clusterings
        ptrdiff_t ways, absorbed
        const int64_t *ticks
        int64_t lags
        const flr_effects *effects

    ctypedef enum flr_estimability:
        FLR_UNIDENTIFIED, FLR_BLIND

    flr_status flr_predict(flr_context *, const flr_design *, const flr_solution *, double *)
    flr_status flr_predict_by_fit(flr_context *, const flr_design *, const flr_fits *, ptrdiff_t,
                                  const int64_t *, double *)
    flr_status flr_score(flr_context *, const flr_design *, const flr_solution *, bint, double *,
                         double *)
    flr_status flr_score_moments(flr_context *, const flr_moments *, const flr_solution *, double *)
    flr_status flr_residuals(flr_context *, const flr_design *, const flr_solution *, double *)
    flr_status flr_leverages(flr_context *, const flr_design *, const flr_solution *, double *)
    flr_status flr_variance_inflation(flr_context *, const flr_solution *, double *)
    flr_status flr_test_restrictions(flr_context *, const flr_solution *, const flr_sandwich *,
                                     const double *, ptrdiff_t, const double *, double *)
    double flr_r_squared(double, double)
    flr_status flr_estimate_sandwich(flr_context *, const flr_design *, const flr_solution *,
                                     const flr_sandwich_request *, flr_sandwich *)
    flr_status flr_standard_errors(flr_context *, const flr_solution *, const flr_sandwich *,
                                   double *, uint8_t *)
    flr_status flr_covariance(flr_context *, const flr_solution *, const flr_sandwich *, double *)
    flr_status flr_prediction_errors(flr_context *, const flr_design *, const flr_solution *,
                                     const flr_sandwich *, bint, double *)
    flr_status flr_f_statistic(flr_context *, const flr_solution *, const flr_sandwich *, double *)

    # ---- The machine ----

    void flr_set_threads(int)
    int flr_get_threads()
    int flr_unpinned_processors()
    int flr_isa_count()
    const char *flr_isa_name(int)
    void flr_set_isa(int)
    const char *flr_current_isa()
    flr_status flr_measure_limits(flr_context *, double *, double *)

    const void *flr_public_api()
    size_t flr_public_solve()
