/* The C core of fastlr: every contract that the binding may use.
 *
 * All computation is on the matrix Z of a design seen in a basis. Z has one row per row of data,
 * scaled by the square root of its weight, and the columns
 *
 *     [ terms ... | targets ... | one ]
 *
 * Z is never stored. A "relation" is a vector v over these columns with Zv close to zero: the fit
 * of a target, or the dependency of a redundant term, has -1 in that column's place. */
#ifndef FLR_CORE_H
#define FLR_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tuning.h"

/* ---- Context ------------------------------------------------------------------------------- */

typedef enum {
    FLR_OK,
    FLR_NO_MEMORY,
    FLR_INTERRUPTED,
    FLR_MISSING,           /* the fault gives the first such cell, and the count of such rows */
    FLR_INFINITE,          /* likewise */
    FLR_NEGATIVE_WEIGHT,   /* likewise */
    FLR_NO_ROWS,           /* every row is dropped or has weight zero */
    FLR_SWAMPED,           /* with fewer rows than terms, the largest terms drown out the rest */
    FLR_INDEFINITE,        /* moments that no data can have given; the fault may give a cell */
    FLR_ASYMMETRIC,        /* likewise */
    FLR_FAR_START,         /* descent's cost overflows where it starts */
    FLR_BAD_THETA,         /* the fault gives its first row that is not finite */
    FLR_NO_MINIMUM,        /* no point of a lasso could be shown to meet the conditions for one */
    FLR_TOO_MANY_TERMS,    /* a lasso needs more than FLR_LARGEST_SYSTEM at once */
    FLR_UNSETTLED_EFFECTS, /* the projection on absorbed effects did not converge */
    FLR_NEEDS_PRECISION,   /* internal: this step cannot vouch for its result */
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
    size_t used, borrowed;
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

/* Numbers hi + lo. Where lo is NULL they are plain float64. */
typedef struct {
    double *hi, *lo;
} flr_vector;

typedef enum {
    FLR_DENSE,
    FLR_CATEGORICAL, /* one column of codes; variable c says whether it is first_level + c */
    FLR_CSR,         /* indices sorted, in range and without duplicates */
    FLR_CSC,
    FLR_TICKS,    /* one column of int64_t, read as seconds; INT64_MIN is missing, as in NumPy */
    FLR_COMPUTED, /* within the core: with the type FLR_LONG_DOUBLE, it has remainders too */
} flr_kind;

/* A rectangle of the user's data. NaN, a set mask and a negative code all mean "missing". Sparse
 * and categorical blocks hold features, for all the rows. */
typedef struct {
    flr_kind kind;
    ptrdiff_t first_row, rows, first_variable, variables;
    flr_array values;
    flr_array mask;       /* booleans; no data when nothing is masked */
    const uint8_t *valid; /* if set, Arrow's bitmap for one column: a clear bit is missing */
    ptrdiff_t first_bit, first_level, ticks_per_second;
    const void *starts, *indices;
    bool long_indices; /* int64_t rather than int32_t */
    /* Write the values of a computed column, or what they round away, from this row on. */
    void (*compute)(const void *source, ptrdiff_t column, ptrdiff_t row, const int64_t *order,
                    ptrdiff_t count, bool remainders, double *out);
    const void *source;
} flr_block;

/* The columns of Z. Variables are the features, then the targets. */
typedef struct {
    ptrdiff_t features, targets, terms, degree;
    /* terms x degree: the features that each term multiplies, ascending and padded with -1. Terms
     * are sorted by degree, then by factors, and start with every feature alone. NULL at
     * degree 1. */
    const int32_t *factors;
    bool intercept;
} flr_model;

/* A view of the user's memory. The blocks, of any kinds, tile the variables, then the weights if
 * there are any. They are sorted by variable, then by row. */
typedef struct {
    flr_model model;
    const flr_block *blocks;
    ptrdiff_t block_count;
    unsigned sparse_kinds; /* set by flr_index_blocks */
    ptrdiff_t first_row, rows;
    const int64_t *order; /* if set, row i is order[first_row + i] */
    ptrdiff_t variables;  /* of the blocks; the model may use a range of their targets */
    ptrdiff_t first_target;
    const ptrdiff_t *stored; /* if set, where in the blocks each variable of the model is */
    flr_vector roots;        /* if set, each row's root of its weight, in place of the weights */
    bool weighted, drop_missing;
    bool exact; /* values of a narrower type count as float64, so their rounding hides no rank */
} flr_design;

/* Note which kinds of block are worth walking by their entries. Call it once they are all set. */
void flr_index_blocks(flr_design *design);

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

/* ---- Passes over the data ------------------------------------------------------------------ */

/* The steps of the ladder in moments/ladder.c, from the cheapest up. Only a gram can be single: its
 * products are float32, and its cells float64. */
typedef enum { FLR_SINGLE = -1, FLR_DOUBLE, FLR_DOUBLE_DOUBLE } flr_precision;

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
    flr_precision precision; /* of the work, whether or not the results have a lo */
    const double *vectors;   /* count x width; if NULL, `products` is an input */
    flr_vector products;     /* rows x count: Z v; optional */
    flr_vector gradients; /* count x width: Z' (Z v); optional. With a lo, long sums lose nothing */
    flr_vector squares;   /* count: |Z v|^2; optional */
    bool by_vector;       /* the products are count x rows instead */
    bool of_factors;      /* gradients are wanted only for the terms and any intercept */
    bool plain_products;  /* Z v may be float64, whatever the precision */
    bool tiled; /* many vectors may go to the tile, whose double-double is 8 bits coarser */
} flr_sweep;

/* Bad cells are not refused: they make the results non-finite. */
flr_status flr_sweep_rows(flr_context *context, const flr_design *design, const flr_basis *basis,
                          const flr_sweep *sweep);

/* The root of each row's weight: zero if it is absent. Returns the count of dropped rows. */
ptrdiff_t flr_root_weights(const flr_context *context, const flr_design *design, double *roots);

/* X'WX, terms x terms, and X'Wy, terms x targets, for the data as given. Refuses bad cells. */
flr_status flr_cross_products(flr_context *context, const flr_design *design, double *gram,
                              double *sides);

/* The cost of each target and its gradient; either may be NULL. `theta` and `gradients` hold a row
 * per target, with the intercept first if the model has one. Refuses bad cells. */
flr_status flr_gradient(flr_context *context, const flr_design *design, const double *theta,
                        double *costs, double *gradients);

/* The raw terms as a matrix, rows x terms. */
flr_status flr_write_terms(flr_context *context, const flr_design *design, double *terms);

/* ---- Moments ------------------------------------------------------------------------------- */

/* The lower triangle of a symmetric matrix. */
typedef struct {
    flr_vector cells;
    ptrdiff_t size, step;
    flr_precision precision;
    double noise; /* a cell's error, relative to the root of its two diagonal cells */
} flr_gram;

/* Copy one half of a gram's cells to a whole symmetric matrix of `size` of its columns. */
void flr_write_symmetric(const double *lower, ptrdiff_t step, ptrdiff_t size, double *matrix);

/* Z'Z, with the count of the rows in it and of those dropped. Mergeable moments may keep their
 * targets apart, so that nothing grows with the square of their number: `gram` is then over the
 * terms and the one. */
typedef struct {
    flr_model model;
    flr_basis basis;
    flr_gram gram;
    ptrdiff_t rows, dropped;
    flr_vector
        sides; /* if so, targets x (terms + 2): products with the terms, the one and itself */
} flr_moments;

/* Fill the gram and the counts of `moments` in its basis, in this precision or a higher one that
 * costs no more. Bad cells make the diagonal non-finite. */
flr_status flr_sum_moments(flr_context *context, const flr_design *design, flr_precision precision,
                           flr_moments *moments);

/* Double-double moments that are good enough to merge, and to solve to this tolerance with no
 * second look at the data. A categorical block that starts at level 0 must have a variable for
 * every code in it. */
flr_status flr_mergeable_moments(flr_context *context, const flr_design *design, double tolerance,
                                 flr_moments *moments);

/* The same, with the targets apart if they are many. */
flr_status flr_stream_moments(flr_context *context, const flr_design *design, double tolerance,
                              flr_moments *moments);

/* The moments of the rows of both, which must be mergeable and of one model. */
flr_status flr_merge(flr_context *context, const flr_moments *first, const flr_moments *second,
                     flr_moments *merged);

/* The weighted standard deviation of each target. Returns the root of the total weight. */
double flr_target_deviations(const flr_moments *moments, double *deviations);

/* ---- The factor ---------------------------------------------------------------------------- */

/* L L' = the gram of the columns order[0 .. rank); order[rank .. size) are combinations of them. */
typedef struct {
    ptrdiff_t size, rank, step;
    ptrdiff_t *order;
    flr_vector lower;
    flr_precision precision;
} flr_triangle;

/* The Cholesky factor of the terms, and of the one if there is an intercept, before any ridge.
 * Z L'^-1 has orthonormal columns, the "whitened" ones, of which any intercept is the first. */
typedef struct {
    flr_model model; /* without targets, so that the one is column `terms` */
    flr_basis basis;
    flr_triangle triangle; /* of size zero after a fit through the rows or by iteration */
    double *dependencies;  /* (size - rank) x (terms + 1): relations, with no needless member */
    double *weakest;       /* terms: the unit-scaled combination that comes closest to vanishing */
    double condition;      /* infinite when the rank is short */
    double faint_ridge;    /* below this, what the dependencies leave of their columns may matter */
} flr_factor;

/* R, of shape (rank less any intercept, terms), with R'R the gram of the raw terms in the user's
 * units, centred if there is an intercept. */
flr_status flr_factor_root(flr_context *context, const flr_factor *factor, double *root);

/* The singular values of that root in falling order, each to its own relative accuracy. Unless it
 * is NULL, row i of the square matrix `left` gets the left singular vector of value i. */
flr_status flr_factor_spectrum(flr_context *context, const flr_factor *factor, double *values,
                               double *left);

/* The same for any row-major matrix with no more rows than columns, and independent rows. */
flr_status flr_svd(flr_context *context, const double *matrix, ptrdiff_t rows, ptrdiff_t columns,
                   double *values, double *left);

/* An SVD with the arguments of flr_svd, whose errors may be relative to the largest value. flr_svd
 * tries it first on large matrices. With `squared`, it gives the eigenvalues of the matrix times
 * its transpose, for any shape. It returns false if it was interrupted. */
typedef bool flr_fast_svd(const double *matrix, ptrdiff_t rows, ptrdiff_t columns, bool squared,
                          double *values, double *left);
void flr_set_fast_svd(flr_fast_svd *svd);

/* For each dependency, a row laid out like theta: whether it involves that raw coefficient. */
flr_status flr_find_members(flr_context *context, const flr_factor *factor, bool *members);

/* ---- Solving ------------------------------------------------------------------------------- */

typedef struct {
    flr_model model;
    flr_basis basis;
    double *relations;     /* targets x (terms + 1): coefficients of the terms and of one */
    double *theta;         /* targets x (1 + terms): in the user's units, intercept first */
    double *residual_norm; /* per target: |Z v|, in the basis, where it cannot overflow */
    double *total_norm;    /* the same for the target alone, less its mean if `centred` */
    bool centred;          /* there is an intercept, or the terms span a constant */
    double *constant;      /* terms: in that second case, coefficients that give it, if known */
    ptrdiff_t rank, rows, dropped;
    ptrdiff_t absorbed; /* the rank of any absorbed effects, beyond the intercept */
    flr_factor factor;
    /* One in borrowed room has no relations, only the coefficient of one in each. */
    double *constants;
    bool finite; /* theta is known to be */
} flr_solution;

/* Give such a solution its relations, in the caller's memory. */
void flr_restore_relations(flr_solution *solution, double *relations);

/* Move the arrays of `solution` out of the scratch memory, into flr_kept_size bytes of the caller.
 * With `sibling`, a kept solution at another ridge, it shares that one's factor. */
void flr_keep(flr_solution *solution, const flr_solution *sibling, char *memory);
size_t flr_kept_size(const flr_solution *solution, const flr_solution *sibling);

/* What a caller wants of a fit. */
typedef struct {
    const double *ridges; /* there is a solution for each */
    ptrdiff_t count;
    double tolerance; /* for the relative error of the coefficients */
    bool by_target;   /* there is one solution instead, and a ridge for each target */
    /* Take any route that loses no standard errors, even if it leaves the solution no factor. */
    bool lean;
    bool coefficients_only; /* the norms of the solution may be anything */
    double *room;           /* that a solution may borrow: flr_room doubles, with theta first */

    /* For callers within the core: */
    bool keep_doubtful; /* take no column for rounding on the evidence of the targets */
    ptrdiff_t
        other_targets;   /* in other turns, each of which may find such a column a use by chance */
    bool one_pass;       /* sum well enough at once, since every ridge would need refinement */
    double single_limit; /* the most contraction at which float32 sums serve, and pay */
    double *held_out;    /* see flr_solve_by_rows */
    const double *gross_norms; /* per term, if effects were taken out of it: its norm before */
} flr_request;

/* Theta; the two norms and the constant of each target; and the basis. */
static inline ptrdiff_t flr_room(const flr_model *model) {
    return model->targets * (model->terms + 1 + 3) + 3 * (model->features + model->targets);
}

typedef enum { FLR_BY_COLUMNS, FLR_BY_ROWS, FLR_BY_ITERATION } flr_route;

/* The cheapest way to solve: by the gram of the columns, by that of the rows or, if allowed, by
 * iteration. */
flr_route flr_plan(const flr_design *design, const flr_request *request, bool may_iterate);

/* The least-squares fit at each ridge, in as much precision as the data needs. All share one
 * factor.
 */
flr_status flr_fit(flr_context *context, const flr_design *design, const flr_request *request,
                   flr_solution *solutions);

/* The same from mergeable moments alone. */
flr_status flr_solve(flr_context *context, const flr_moments *moments, const double *ridges,
                     ptrdiff_t count, flr_solution *solutions);

/* The same as flr_fit, and how each fit would have predicted each row without it. `errors`, count x
 * targets, gets the weighted root mean square of those residuals. Unless it is NULL, `residuals`,
 * count x rows x targets, gets them unweighted, for the rows that are present. */
flr_status flr_leave_one_out(flr_context *context, const flr_design *design, const double *ridges,
                             ptrdiff_t count, flr_solution *solutions, double *errors,
                             double *residuals);

/* A normal equation that the user summed. All three matrices are row-major. */
typedef struct {
    const double *gram, *sides;
    ptrdiff_t size, targets;
    double epsilon; /* the relative rounding of their type */
    double *theta;  /* gets the solution of least norm, in the shape of `sides` */
    bool lossy;     /* gets whether rounding the gram has cost the solution most of its digits */
} flr_normal_equation;

flr_status flr_solve_gram(flr_context *context, flr_normal_equation *equation);

/* ---- The lasso and bounds ------------------------------------------------------------------ */

/* Per term, in the user's units. */
typedef struct {
    const double *scales;       /* of the lasso and the ridge; NULL for ones */
    const double *lows, *highs; /* NULL for no bounds */
} flr_penalty;

/* The minima of |r|^2 / 2 + the sum of scale (lasso |c| + ridge c^2 / 2), within the bounds, for
 * each target on its own. Each result is optional. */
typedef struct {
    flr_penalty penalty;
    const double *lassos, *ridges; /* quickest if the lassos fall, and the ridges are equal */
    ptrdiff_t count;
    bool by_target; /* there is a ridge for each target instead */

    double *thetas; /* count x targets x (1 + terms) */
    /* That of step `kept`. It has no factor, and its rank is the most coefficients that a target
     * has neither at zero nor at a bound. */
    flr_solution *solution;
    ptrdiff_t kept;
    double *entries; /* per target, given one infinite lasso: the least that has the same minimum */

    /* count x targets: the weighted root mean square of the residuals of other rows. They are given
     * by their moments, or else with the root of their total weight. */
    double *errors;
    const flr_moments *held_moments;
    const flr_design *held_rows;
    double held_root;

    /* Told how many minima are found, if set. It returns false to interrupt. */
    bool (*report)(void *listener, ptrdiff_t minima);
    void *listener;
} flr_lasso_request;

/* Whether so many strengths, down to this lasso, are better found without the whole gram. */
bool flr_screening_pays(const flr_design *design, ptrdiff_t count, double least_lasso);

flr_status flr_fit_lasso(flr_context *context, const flr_design *design,
                         const flr_lasso_request *request);

/* The same from mergeable moments alone. */
flr_status flr_solve_lasso(flr_context *context, const flr_moments *moments,
                           const flr_lasso_request *request);

/* ---- Absorbed effects ---------------------------------------------------------------------- */

typedef enum {
    FLR_UNPROJECTED,
    FLR_PROJECTED,
    FLR_PRECISELY_PROJECTED, /* with a low half */
    FLR_ALL_ABSORBED,        /* what is left of it is rounding, and reads as zeros */
} flr_projected;

/* For a whole design with an intercept. The caller provides the last three, as zeros. */
typedef struct {
    ptrdiff_t count, rows;
    const int64_t *starts;  /* of each effect's levels among all of them, and then their count */
    const int32_t *codes;   /* count x rows: each row's level, which even an absent row must have */
    bool *alone;            /* per row: it is a singleton, and so fitted exactly */
    flr_vector projections; /* (terms + targets) x levels, in the basis of the solution */
    uint8_t *states;        /* an flr_projected for each of those */
} flr_effects;

/* Arrays of the caller, as zeros. */
typedef struct {
    int64_t *singletons; /* per effect: the rows that it was the first to leave alone */
    /* count x count: the sets of levels that the other rows connect, for each pair of effects. The
     * diagonal has the levels that those rows use. */
    int64_t *components;
} flr_effect_counts;

/* Find the rows that are alone in a level, or become so once others are left out. The weights must
 * have no bad cells. */
flr_status flr_survey_effects(flr_context *context, const flr_design *design,
                              const flr_effects *effects, const flr_effect_counts *counts);

/* Mark each effect whose levels all lie within one cluster, in the rows that are used. */
flr_status flr_find_nesting(flr_context *context, const flr_effects *effects, const bool *used,
                            const int64_t *labels, bool *nested);

/* Once they are surveyed: the fit of what the effects leave of Z. `values`, targets x levels, gets
 * what each level adds to its predictions, or NaN if it has no row. All effects but the first have
 * a weighted mean of zero. `scores` gets each target's R^2 with the effects. Refuses bad cells. */
flr_status flr_fit_absorbed(flr_context *context, const flr_design *design,
                            const flr_effects *effects, const flr_request *request,
                            flr_solution *solution, double *values, double *scores);

/* ---- Descent ------------------------------------------------------------------------------- */

typedef enum { FLR_UNSCALED, FLR_BY_DEVIATION, FLR_BY_RANGE } flr_feature_scaling;

/* From good to worst. */
typedef enum {
    FLR_STOP_ROUNDING,
    FLR_STOP_TOL,
    FLR_STOP_COST_TOL,
    FLR_STOP_MAX_ITER,
    FLR_STOP_STALLED,
    FLR_STOP_DIVERGED,
} flr_stop;

/* The options of gradient_descent. A rate or a tolerance of zero is none. */
typedef struct {
    double ridge, learning_rate, tol, cost_tol;
    const double *ridges; /* if set, one for each target, of which `ridge` is the largest */
    flr_feature_scaling scaling;
    ptrdiff_t max_iter;
    const double *starts; /* like a solution's theta; NULL for zeros */
    bool keep_path;
    bool on_gram;            /* take the steps on the moments rather than on the data */
    bool verify;             /* a stop by rounding with wrong coefficients counts as stalled */
    bool least_norm;         /* of all the solutions, find that one */
    bool in_place_of_direct; /* to the digits of flr_fit, which the caller falls back on */
    /* Told of the steps taken now and then, if set. It returns false to interrupt. */
    bool (*report)(void *listener, ptrdiff_t steps);
    void *listener;
} flr_descent_options;

typedef struct {
    flr_stop stop;
    ptrdiff_t steps;
    double *costs; /* steps + 1 */
    double *path;  /* (steps + 1) x (1 + terms), if it was kept */
} flr_trajectory;

typedef struct {
    flr_solution solution;        /* its condition is infinite if it is known not to be unique */
    flr_trajectory *trajectories; /* per target */
    double *means, *scales;       /* per term: what scaling subtracted, and divided by */
    double stable_rate;           /* if a target diverged; zero if no rate is stable */
} flr_descent;

/* Whether so many steps on the data take longer than summing the gram and stepping on that. */
bool flr_gram_pays(const flr_design *design, ptrdiff_t steps);

/* How many steps of descent take as long as the direct route would. */
ptrdiff_t flr_step_budget(const flr_design *design);

flr_status flr_descend(flr_context *context, const flr_design *design,
                       const flr_descent_options *options, flr_descent *descent);

/* ---- Many fits ----------------------------------------------------------------------------- */

enum { FLR_SWAMPED_RANK = -1 };

/* Arrays of the caller, with one entry per fit. A fit with no rows is NaN, of rank zero. One that
 * flr_fit would refuse as swamped is NaN too, with the rank above. Groups may do without
 * `stderrs`, and then get only theta and their rows, and a rank that tells only of swamping. */
typedef struct {
    double *theta, *stderrs; /* targets x (1 + terms), intercept first */
    double *origin;          /* features */
    double *local;           /* theta for the features less the origin, where terms do not cancel */
    double *r2;              /* targets */
    int64_t *rank, *rows;
    double condition_limit;    /* no less than the 2e4 or so that a float64 factor reaches */
    ptrdiff_t ill_conditioned; /* counts the fits of full rank whose condition is above the limit */
    ptrdiff_t least_rows;      /* a window with fewer present has no fit */
    bool overflowed;           /* some theta is infinite */
} flr_fits;

/* Number the `count` distinct keys, of `width` bytes each, as they first appear. `codes` gets each
 * row's number, and `firsts` each number's first row. */
flr_status flr_code_keys(flr_context *context, const char *keys, ptrdiff_t width, ptrdiff_t rows,
                         int64_t *codes, int64_t *firsts, ptrdiff_t *count);

/* Sort `count` rows by their codes, and otherwise keep them as `given` has them, or else in turn.
 * `places` starts as the place of each code's first row. */
void flr_sort_by_code(const int64_t *codes, const int64_t *given, ptrdiff_t count, int64_t *places,
                      int64_t *order);

/* Group g has the rows from starts[g] up to starts[g + 1]. The design must use all its
 * targets. Refuses bad cells. With a `penalty`, each fit is that of flr_fit_lasso. */
flr_status flr_fit_groups(flr_context *context, const flr_design *design, const int64_t *starts,
                          ptrdiff_t count, double ridge, double lasso, const flr_penalty *penalty,
                          flr_fits *fits);

/* A row's window reaches back over `length` positions. Given `ticks` or `times`, one for each row
 * in the design's order and never falling within a series, it holds the rows in (t - length, t] or
 * (t - span, t] instead. It has no fit unless it spans `least_span` positions. */
typedef struct {
    uint64_t length;
    ptrdiff_t least_span;
    const int64_t *ticks;
    const double *times;
    double span;
} flr_window;

/* The same for series, with a fit per row, in the blocks' order: that of the window of its series
 * that ends there. The design must have no bad cells. */
flr_status flr_fit_windows(flr_context *context, const flr_design *design, const int64_t *starts,
                           ptrdiff_t series, flr_window window, double ridge, flr_fits *fits);

/* ---- Inference ----------------------------------------------------------------------------- */

/* rows x targets, for a design without targets. Where missing rows are dropped, they give NaN. */
flr_status flr_predict(flr_context *context, const flr_design *design, const flr_solution *solution,
                       double *predictions);

/* The same, with row i predicted by fit which[i]. The design must have no bad cells. */
flr_status flr_predict_by_fit(flr_context *context, const flr_design *design, const flr_fits *fits,
                              ptrdiff_t targets, const int64_t *which, double *predictions);

/* Per target, over the rows of `design`: the weighted root mean square of its residuals, and that
 * of the target itself, about its mean if `centred`. */
flr_status flr_score(flr_context *context, const flr_design *design, const flr_solution *solution,
                     bool centred, double *errors, double *spreads);

/* The first of those, over the rows that `moments` holds. */
flr_status flr_score_moments(flr_context *context, const flr_moments *moments,
                             const flr_solution *solution, double *errors);

/* NaN for a target that does not vary. */
double flr_r_squared(double residual_norm, double total_norm);

/* rows x targets: each target less its prediction. Likewise NaN. */
flr_status flr_residuals(flr_context *context, const flr_design *design,
                         const flr_solution *solution, double *residuals);

/* These two need a factor. A leverage is with the design's weights, and it has no targets. */
flr_status flr_leverages(flr_context *context, const flr_design *design,
                         const flr_solution *solution, double *leverages);
flr_status flr_variance_inflation(flr_context *context, const flr_solution *solution,
                                  double *inflations);

typedef enum { FLR_HC0, FLR_HC1, FLR_HC2, FLR_HC3, FLR_CLUSTERED, FLR_HAC } flr_sandwich_kind;

typedef struct {
    const int64_t *labels; /* per row, from 0 to `count` */
    ptrdiff_t count;
} flr_clustering;

typedef struct {
    flr_sandwich_kind kind;
    /* 2^ways - 1 of them: number i - 1 is the intersection of the ways whose bits are set in i. For
     * FLR_HAC there is one way, the periods in order. */
    const flr_clustering *clusterings;
    ptrdiff_t ways;
    const int64_t *ticks; /* the time of each period, from 0 to 2^62 */
    int64_t lags;
    const flr_effects *effects; /* as the fit left them, if it had any */
    ptrdiff_t absorbed; /* their part of the solution's `absorbed` that counts as parameters */
} flr_sandwich_request;

/* A robust covariance of the estimates along the r whitened columns, in the solution's basis. */
typedef struct {
    ptrdiff_t clusters; /* or periods, that have a row in use: the least of any way, or zero */
    double *roots;      /* targets x r x r: R, with R'R the covariance */
    double *blind;      /* blind_count x r: directions whose variance the residuals cannot show */
    ptrdiff_t blind_count;
    bool clipped; /* it had negative eigenvalues */
} flr_sandwich;

/* The caller provides the roots, as zeros. */
flr_status flr_estimate_sandwich(flr_context *context, const flr_design *design,
                                 const flr_solution *solution, const flr_sandwich_request *request,
                                 flr_sandwich *sandwich);

/* Why a coefficient has no standard error. */
typedef enum { FLR_ESTIMATED, FLR_UNIDENTIFIED, FLR_BLIND } flr_estimability;

/* In the next five, the covariance is the classical one if `sandwich` is NULL. All is NaN if there
 * is no factor or no residual degree of freedom. */

/* Laid out like theta. Unless it is NULL, `reasons` gets an flr_estimability for each column. */
flr_status flr_standard_errors(flr_context *context, const flr_solution *solution,
                               const flr_sandwich *sandwich, double *stderrs, uint8_t *reasons);

/* targets x (1 + terms) x (1 + terms) */
flr_status flr_covariance(flr_context *context, const flr_solution *solution,
                          const flr_sandwich *sandwich, double *covariances);

/* rows x targets: the standard errors of the means at new rows or, with `noisy`, of new
 * observations with the design's weights. NaN for a row that the data says nothing of. */
flr_status flr_prediction_errors(flr_context *context, const flr_design *design,
                                 const flr_solution *solution, const flr_sandwich *sandwich,
                                 bool noisy, double *stderrs);

/* Per target: F, or with a sandwich Wald's statistic over its degrees of freedom, for the
 * hypothesis that the target is constant if the solution is centred, and otherwise zero. */
flr_status flr_f_statistic(flr_context *context, const flr_solution *solution,
                           const flr_sandwich *sandwich, double *statistics);

/* The same for `count` independent restrictions, each a row laid out like theta, which the
 * estimates miss by `misses`, targets x count. NaN if their covariance is singular. */
flr_status flr_test_restrictions(flr_context *context, const flr_solution *solution,
                                 const flr_sandwich *sandwich, const double *restrictions,
                                 ptrdiff_t count, const double *misses, double *statistics);

/* ---- For compiled callers ------------------------------------------------------------------ */

/* The table of include/fastlr.h, and the address of its one function. */
const void *flr_public_api(void);
uintptr_t flr_public_solve(void);

/* ---- The machine --------------------------------------------------------------------------- */

/* Exported, because threadpoolctl calls them. */
__attribute__((visibility("default"))) void flr_set_threads(int count);
__attribute__((visibility("default"))) int flr_get_threads(void);

/* If OpenMP has pinned the calling thread, how many processors all its places hold; otherwise 0. */
int flr_unpinned_processors(void);

/* Instruction sets that this machine can run are numbered from 0, the baseline. */
int flr_isa_count(void);
const char *flr_isa_name(int isa);
void flr_set_isa(int isa);
const char *flr_current_isa(void);

/* Measure the read bandwidth in bytes, and the peak rate in operations, per second. */
flr_status flr_measure_limits(flr_context *context, double *bandwidth, double *peak);

#endif
