/* The C core of fastlr: every contract that the binding may use.
 *
 * All computation is on the matrix Z of a design seen in a basis. Z has one row per row of data,
 * scaled by the square root of its weight, and the columns
 *
 *     [ terms ... | targets ... | one ]
 *
 * Z is never stored. A "relation" is a vector v over these columns with Zv close to zero: the fit
 * of a target, or the dependency of a redundant term, has -1 in that column's place. */
#ifndef FASTLR_H
#define FASTLR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ---- Context ------------------------------------------------------------------------------- */

typedef enum {
    FLR_OK,
    FLR_NO_MEMORY,
    FLR_INTERRUPTED,
    FLR_MISSING,         /* the fault gives the first such cell, and the count of such rows */
    FLR_INFINITE,        /* likewise */
    FLR_NEGATIVE_WEIGHT, /* likewise */
    FLR_NO_ROWS,         /* every row is dropped or has weight zero */
    FLR_SWAMPED,         /* with fewer rows than terms, the largest terms drown out the rest */
    FLR_INDEFINITE,      /* moments that no data can have given */
    FLR_BAD_THETA,       /* the fault gives its first row that is not finite */
    FLR_NEEDS_PRECISION, /* internal: this step cannot vouch for its result */
} flr_status;

typedef struct {
    ptrdiff_t row, variable, count;
} flr_fault;

/* The state of one call: its scratch memory, its interruption and its fault. Results that a
 * function allocates live in the scratch memory, until flr_close. */
typedef struct flr_context {
    int status; /* FLR_NO_MEMORY or FLR_INTERRUPTED, once either has happened */
    flr_fault fault;
    int (*interrupted)(void);
    double next_poll;
    uint64_t callers_mode;     /* of floating point, which is IEEE 754's default until flr_close */
    bool serial;               /* use the calling thread alone */
    struct flr_context *outer; /* set when this is a task of a larger call, on one thread */
    int worker;
    const struct flr_kernels *kernels;
    struct flr_allocation *heap;
    size_t used;
    char small[49152];
} flr_context;

/* `interrupted` may be NULL. It is polled a few times a second, on the calling thread only. */
void flr_open(flr_context *context, int (*interrupted)(void));
void flr_close(flr_context *context);

/* ---- Designs ------------------------------------------------------------------------------- */

typedef enum {
    FLR_FLOAT64,
    FLR_FLOAT32,
    FLR_FLOAT16,
    FLR_LONG_DOUBLE,
    FLR_BOOL,
    FLR_INT8,
    FLR_INT16,
    FLR_INT32,
    FLR_INT64,
    FLR_UINT8,
    FLR_UINT16,
    FLR_UINT32,
    FLR_UINT64,
} flr_type;

/* Steps are in bytes, of any sign and alignment. */
typedef struct {
    const char *data;
    ptrdiff_t row_step, column_step;
    flr_type type;
} flr_array;

typedef enum {
    FLR_DENSE,
    FLR_LEVELS, /* one column of codes; variable c says whether the code is first_level + c */
    FLR_CSR,    /* indices sorted, in range and without duplicates */
    FLR_CSC,
    FLR_TICKS, /* one column of int64_t, read as seconds; INT64_MIN is missing, as in NumPy */
} flr_layout;

/* A rectangle of the user's data. NaN, a set mask and a negative code all mean "missing". */
typedef struct {
    flr_layout layout;
    ptrdiff_t first_row, rows, first_variable, variables;
    flr_array values;
    flr_array mask;       /* booleans; no data when nothing is masked */
    const uint8_t *valid; /* if set, Arrow's bitmap for one column: a clear bit is missing */
    ptrdiff_t first_bit, first_level, ticks_per_second;
    const void *starts, *indices;
    bool long_indices; /* int64_t rather than int32_t */
} flr_source;

/* The columns of Z. Variables are the features, then the targets. */
typedef struct {
    ptrdiff_t features, targets, terms, degree;
    /* terms x degree: the features that each term multiplies, ascending and padded with -1. Terms
     * are sorted by degree, then by factors, and start with every feature alone. NULL at degree 1.
     */
    const int32_t *factors;
    bool intercept;
} flr_model;

/* A view of the user's memory. The sources tile the variables, then the weights if there are any,
 * and are sorted by variable, then by row. A sparse source holds all the features. */
typedef struct {
    flr_model model;
    const flr_source *sources;
    ptrdiff_t source_count;
    ptrdiff_t first_row, rows;
    const int64_t *order; /* if set, row i is order[first_row + i] */
    ptrdiff_t variables;  /* of the sources; the model may use a range of their targets */
    ptrdiff_t first_target;
    bool weighted, drop_missing;
    bool exact; /* values of a narrower type count as float64, so their rounding hides no rank */
} flr_design;

/* A variable x enters Z as x * scale - centre, where scale is a power of two. Without an intercept
 * the first factor of each term is not centred, so that the terms span the raw powers. */
typedef struct {
    double *scale, *centre; /* per variable */
    double *epsilon;        /* per variable: the relative rounding of its stored values */
    double root_scale;      /* the power of two that multiplies the square roots of the weights */
} flr_basis;

static inline ptrdiff_t flr_width(const flr_model *model) {
    return model->terms + model->targets + 1;
}

/* The basis in which Z holds the data as given. */
flr_status flr_plain_basis(flr_context *context, const flr_model *model, flr_basis *basis);

/* A basis in which every variable is centred and of moderate size. Refuses bad cells. */
flr_status flr_survey(flr_context *context, const flr_design *design, flr_basis *basis);

/* Report the first bad cell of a row that is present, or FLR_OK. */
flr_status flr_find_fault(flr_context *context, const flr_design *design);

/* Turn `count` relations in `basis`, one per target, into coefficients in the user's units:
 * `theta` is count x (1 + terms), intercept first. */
flr_status flr_coefficients(flr_context *context, const flr_model *model, const flr_basis *basis,
                            const double *relations, double *theta);

/* ---- Passes over the data ------------------------------------------------------------------ */

/* Numbers hi + lo. Where lo is NULL they are plain float64. */
typedef struct {
    double *hi, *lo;
} flr_vector;

/* Per column of Z, over the rows that are present. Values are taken before weighting. */
typedef struct {
    double *low, *high, *mean, *mean_square;
    double weight; /* in the basis */
    ptrdiff_t rows, dropped;
} flr_summary;

flr_status flr_summarize(flr_context *context, const flr_design *design, const flr_basis *basis,
                         flr_summary *summary);

/* Products of Z with `count` vectors in one read of the data. */
typedef struct {
    ptrdiff_t count;
    bool precise;          /* work in double-double, whether or not the results have a lo */
    const double *vectors; /* count x width; if NULL, `products` is an input */
    flr_vector products;   /* rows x count: Z v; optional */
    flr_vector gradients;  /* count x width: Z' (Z v); optional */
    flr_vector squares;    /* count: |Z v|^2; optional */
} flr_sweep;

/* Bad cells are not refused: they make the results non-finite. */
flr_status flr_run_sweep(flr_context *context, const flr_design *design, const flr_basis *basis,
                         const flr_sweep *sweep);

/* The lower triangle of a symmetric matrix. */
typedef struct {
    flr_vector cells;
    ptrdiff_t size, step;
    double noise; /* a cell's error, relative to the root of its two diagonal cells */
} flr_gram;

/* Z'Z, with the count of the rows in it and of those dropped. */
typedef struct {
    flr_model model;
    flr_basis basis;
    flr_gram gram;
    ptrdiff_t rows, dropped;
} flr_moments;

/* Fill the gram and the counts of `moments` in its basis. Bad cells make the diagonal non-finite.
 */
flr_status flr_accumulate(flr_context *context, const flr_design *design, bool precise,
                          flr_moments *moments);

/* Double-double moments that are good enough to merge and solve with no second look at the data.
 * A source of levels that starts at level 0 must have a variable for every code in it. */
flr_status flr_gather(flr_context *context, const flr_design *design, flr_moments *moments);

/* The moments of the rows of both, which must be gathered with one model. */
flr_status flr_merge(flr_context *context, const flr_moments *first, const flr_moments *second,
                     flr_moments *merged);

/* The weighted mean square error over `moments`, per target, of relations given in `basis`. */
flr_status flr_errors(flr_context *context, const flr_moments *moments, const flr_basis *basis,
                      const double *relations, double *errors);

/* ---- Solving ------------------------------------------------------------------------------- */

/* L L' = the gram of the columns order[0 .. rank); order[rank .. size) are combinations of them. */
typedef struct {
    ptrdiff_t size, rank, step;
    ptrdiff_t *order;
    flr_vector lower;
} flr_factor;

typedef struct {
    flr_model model;
    flr_basis basis;
    double *relations;     /* targets x (terms + 1): coefficients of the terms and of one */
    double *theta;         /* targets x (1 + terms): in the user's units, intercept first */
    double *residual_norm; /* per target: |Z v|, in the basis, where it cannot overflow */
    double *total_norm;    /* the same for the target less its mean, if there is an intercept */
    ptrdiff_t rank, rows, dropped;
    double condition; /* infinite when the rank is short */

    /* Before any ridge, and empty when the problem was solved through its rows. In these, column
     * `terms` is the one. */
    flr_factor factor;
    double *dependencies; /* (size - rank) x (terms + 1): relations, with no needless member */
    double *weakest;      /* terms: the unit-scaled combination that comes closest to vanishing */
} flr_solution;

/* The least-squares fit, in as much precision as the data needs. */
flr_status flr_fit(flr_context *context, const flr_design *design, double ridge,
                   flr_solution *solution);

/* The same from double-double moments alone. */
flr_status flr_solve(flr_context *context, const flr_moments *moments, double ridge,
                     flr_solution *solution);

/* Move the arrays of `solution` out of the scratch memory, into one block that the caller frees.
 * Returns NULL when there is no memory. */
void *flr_keep(flr_solution *solution);

/* Roots W of the inverse gram, W'W, each rank x (terms + 1): `in_basis` over the terms and the one
 * of Z, and `in_units` over theta, for the user's weights. Dependent terms get zeros. */
flr_status flr_inverse_roots(flr_context *context, const flr_model *model, const flr_basis *basis,
                             const flr_factor *factor, double *in_basis, double *in_units);

/* The singular values of the independent features, centred if there is an intercept, in the user's
 * units and in falling order. Their error is relative to the largest. For a few terms of degree
 * one: the time is that of many factorisations. */
flr_status flr_singular_values(flr_context *context, const flr_solution *solution, double *values);

/* For each dependency, a row laid out like theta: whether it involves that raw coefficient. */
flr_status flr_find_members(flr_context *context, const flr_solution *solution, bool *members);

/* Classical standard errors, laid out like theta. NaN where the data does not identify a
 * coefficient, and throughout if there is no factor or no residual degree of freedom. */
flr_status flr_standard_errors(flr_context *context, const flr_solution *solution, double *errors);

/* ---- Many fits ----------------------------------------------------------------------------- */

/* Arrays of the caller, with one entry per fit. A fit with no rows is NaN, of rank zero. */
typedef struct {
    double *theta, *errors; /* targets x (1 + terms), intercept first */
    double *origin;         /* features */
    double *local;          /* theta for the features less the origin, where terms do not cancel */
    double *r2;             /* targets */
    int64_t *rank, *rows;
    double condition_limit;
    ptrdiff_t ill_conditioned; /* counts the fits of full rank whose condition is above the limit */
} flr_fits;

/* Group g has the rows from starts[g] up to starts[g + 1]. The design must have no bad cells,
 * and use all its targets. */
flr_status flr_fit_groups(flr_context *context, const flr_design *design, const int64_t *starts,
                          ptrdiff_t count, double ridge, flr_fits *fits);

/* The same for series, with a fit per row, in the sources' order: that of the `window` rows of its
 * series that end there. It has no rows until there are `min_rows` positions. */
flr_status flr_fit_windows(flr_context *context, const flr_design *design, const int64_t *starts,
                           ptrdiff_t series, ptrdiff_t window, ptrdiff_t min_rows, double ridge,
                           flr_fits *fits);

/* ---- Evaluating ---------------------------------------------------------------------------- */

/* The cost of each target and its gradient; either may be NULL. `theta` and `gradients` hold a row
 * per target, with the intercept first if the model has one. Refuses bad cells. */
flr_status flr_gradient(flr_context *context, const flr_design *design, const double *theta,
                        double *costs, double *gradients);

/* rows x targets, for a design without targets. Where missing rows are dropped, they give NaN. */
flr_status flr_predict(flr_context *context, const flr_design *design, const flr_solution *solution,
                       double *predictions);

/* The raw terms as a matrix, rows x terms. */
flr_status flr_write_terms(flr_context *context, const flr_design *design, double *terms);

/* ---- The machine --------------------------------------------------------------------------- */

/* Exported, because threadpoolctl calls them. */
__attribute__((visibility("default"))) void flr_set_threads(int count);
__attribute__((visibility("default"))) int flr_get_threads(void);

/* Instruction sets that this machine can run are numbered from 0, the baseline. */
int flr_isa_count(void);
const char *flr_isa_name(int isa);
void flr_set_isa(int isa);
const char *flr_current_isa(void);

/* Measure the read bandwidth in bytes, and the peak rate in operations, per second. */
flr_status flr_measure_limits(flr_context *context, double *bandwidth, double *peak);

#endif
