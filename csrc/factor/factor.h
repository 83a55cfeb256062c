/* The factor while its moments are at hand: how it is made, and how it solves. docs/accuracy.md
 * explains when each step is taken. */
#ifndef FLR_FACTOR_H
#define FLR_FACTOR_H

#include "moments/moments.h"

/* ---- system.c ---- */

/* The norm of the rounding in each column of the data. Any of the three may be NULL, for none. */
typedef struct {
    const double *float64; /* a bound, for what is stored in float64 or computed */
    const double *narrow;  /* a bound, for what is stored in float32 or float16 */
    const double *typical; /* what that second part is expected to be */
} flr_rounding;

/* Columns of a gram to factor. Arrays are indexed by the gram's columns. */
typedef struct {
    const flr_gram *gram;
    const ptrdiff_t *columns;
    ptrdiff_t size;
    bool centred;        /* columns[0] is the one, and eliminating it centres the rest */
    const double *norms; /* roots of the diagonal, with the penalty */
    flr_rounding rounding;
    flr_vector penalty;   /* added to the diagonal, if it has cells */
    bool allows_suspects; /* which the caller proves dependent by flr_regress */
    bool has_targets;     /* that can speak for a column within a narrow type's rounding */
    bool own_units;       /* errors count in the units of the gram, and not of its norms */
    bool rough_factor; /* a float64 factor need only prove the rank, and make refinement converge */
} flr_system;

static inline dd flr_system_cell(const flr_system *system, ptrdiff_t i, ptrdiff_t j) {
    dd cell = dd_cell(system->gram, i, j);
    return i == j && system->penalty.hi ? dd_add(cell, dd_get(system->penalty, i)) : cell;
}

static inline double flr_most_contraction(const flr_system *system) {
    return system->rough_factor ? FLR_ROUGH_CONTRACTION : FLR_MOST_CONTRACTION;
}

/* The terms of these moments, after the one if there is an intercept. The norms are as in a
 * request. */
flr_status flr_system_of_terms(flr_context *context, const flr_moments *moments,
                               const double *gross_norms, flr_system *system);

/* The rank rule. A combination of columns vanishes when its norm is within `exact`. Within
 * `certain` it is no more than the rounding of a narrow type, whose errors are independent and so
 * add in quadrature. Within `possible` it may be. */
typedef struct {
    double exact, certain, possible;
} flr_threshold;

/* For coefficient i on column columns[i] or, without `columns`, on column i. */
flr_threshold flr_rank_threshold(const flr_system *system, const double *coefficients,
                                 const ptrdiff_t *columns, ptrdiff_t count);

static inline flr_threshold flr_column_threshold(const flr_system *system, ptrdiff_t column) {
    return flr_rank_threshold(system, &(double){1}, &column, 1);
}

/* ---- cholesky.c, pivoted.c ---- */

/* Blocked and in float64. Columns keep their order, but for those with a pivot too small to trust,
 * which go behind the rank as suspects. */
flr_status flr_cholesky(flr_context *context, const flr_system *system, flr_triangle *triangle);

/* The last columns within a rank: how many may be rounding, and how many of those look just like
 * it. */
typedef struct {
    ptrdiff_t possible, certain;
} flr_doubts;

/* In double-double, with the rank decided by the rank rule. Rows past it hold their coordinates. */
flr_status flr_pivoted_cholesky(flr_context *context, const flr_system *system,
                                flr_triangle *triangle, flr_doubts *doubts);

/* A double-double factor that grows by columns of the caller's choice. */
typedef struct {
    flr_context *context;
    const flr_system *system;
    flr_triangle triangle;
    ptrdiff_t live; /* positions from the rank up to here are still candidates */
    dd *remaining;  /* per position: the square of the norm that the factor does not explain */
} flr_elimination;

flr_status flr_start_elimination(flr_context *context, const flr_system *system,
                                 flr_elimination *elimination);

/* Exchange the candidate at `position` with the one at the rank, and factor it. */
flr_status flr_eliminate(flr_elimination *elimination, ptrdiff_t position);

/* ---- condition.c ---- */

/* Of the factored columns, centred if the system is, and scaled to unit norm. */
typedef struct {
    double largest, smallest; /* eigenvalues of their gram */
    double least;             /* a lower bound on the least eigenvalue before scaling */
    double inflation;         /* the most by which a column's square exceeds its centred square */
    double contraction;       /* bounds the relative error of a solve with the factor */
    bool trusted;             /* a float64 factor is good enough, and hides no dependency */
    flr_doubts doubts;        /* as flr_pivoted_cholesky gives it */
    double *weakest;          /* by position in the factor: the eigenvector of `smallest` */
} flr_conditioning;

flr_status flr_estimate_condition(flr_context *context, const flr_system *system,
                                  const flr_triangle *triangle, flr_conditioning *conditioning);

/* Factor in either precision, and estimate. */
flr_status flr_factor_system(flr_context *context, const flr_system *system,
                             flr_precision precision, flr_triangle *triangle,
                             flr_conditioning *conditioning);

/* A gram of something other than terms, such as rows or scores, with its factor. */
typedef struct {
    flr_gram gram;
    flr_system system;
    flr_triangle triangle;
    flr_conditioning conditioning;
} flr_factored_gram;

/* A step of a ladder, once the gram and the system's columns, rounding and penalty are set. Without
 * columns it takes the first `size`. A float64 factor must be trusted and, unless the system
 * allows suspects, of full rank. */
flr_status flr_factor_gram(flr_context *context, flr_factored_gram *factored,
                           flr_precision precision);

/* ---- refine.c ---- */

typedef struct {
    ptrdiff_t column;
    flr_vector vector; /* over the columns of the gram, -1 at `column` */
    bool is_target;
    double spread;     /* the size of the column, for judging the error of the coefficients */
    double tolerance;  /* for the relative error of the coefficients of a target */
    double negligible; /* an error of `square` that does not matter, for a target */
    dd square;         /* of the norm of the residual */
    dd penalty;        /* that the system puts on the vector */
    double square_error, error;
    double noise; /* of a pruned dependency: the norm of what may be rounding in it */
    /* Of a target, if set: its vector in raw powers, better than `vector` gives it. */
    flr_vector raw;
} flr_relation;

/* What refinement works with. */
typedef struct flr_solver {
    flr_context *context;
    const flr_system *system;
    const flr_triangle *triangle;
    const flr_conditioning *conditioning;
    const flr_design *design; /* NULL when the data is not at hand */
    const flr_basis *basis;
    /* For a gram that is not of the design's columns: its product with a float64 vector, and the
     * vector's square by it, from the data and in double-double. */
    flr_status (*multiply)(const void *source, const double *vector, flr_vector product,
                           dd *square);
    const void *source;
    bool prefers_projector; /* to refining most of the targets */
} flr_solver;

static inline flr_threshold flr_relation_threshold(const flr_system *system,
                                                   const flr_relation *relation) {
    return flr_rank_threshold(system, relation->vector.hi, NULL, system->gram->size);
}

/* Relations for these columns, with vectors of zeros. */
flr_relation *flr_new_relations(flr_context *context, const flr_system *system,
                                const ptrdiff_t *columns, ptrdiff_t count);

/* The largest coefficient, and the sum of all their squares, in units of the columns' norms. */
double flr_size_in_norms(const flr_solver *solver, const flr_relation *relation, double *squares);

bool flr_is_settled(const flr_solver *solver, const flr_relation *relation);

/* Regress each relation's column on the factored ones. With a float64 factor, gives
 * FLR_NEEDS_PRECISION unless the targets reach the tolerance and the others prove dependent. */
flr_status flr_regress(const flr_solver *solver, flr_relation *relations, ptrdiff_t count);

/* Take the square of a relation's residual afresh: from the data, or else from the gram, which
 * gives FLR_NEEDS_PRECISION if it is float64. */
flr_status flr_measure_square(const flr_solver *solver, flr_relation *relation);

/* ---- pass_choice.c ---- */

/* How much of a pass of refinement is in double-double. */
typedef enum { FLR_NONE_PRECISE, FLR_GRADIENT_PRECISE, FLR_ALL_PRECISE } flr_pass_kind;

flr_pass_kind flr_choose_pass(const flr_solver *solver, flr_relation *const *relations,
                              ptrdiff_t count);

/* Add the errors of what is only float64, given the square of the residual. */
void flr_add_pass_errors(const flr_solver *solver, flr_pass_kind kind, double square,
                         flr_relation *target);

/* Whether a pass with so many vectors costs more than double-double sums would. */
bool flr_outweighs_better_sums(const flr_design *design, flr_pass_kind kind, ptrdiff_t count);

/* ---- single.c ---- */

/* The first rows, from which float32 sums are judged. */
static inline ptrdiff_t flr_head_rows(const flr_design *design) {
    return flr_round_up(design->model.terms + design->model.terms / 4, FLR_MOST_ROWS);
}

/* Float32 moments of dense terms of degree one. Gives FLR_NEEDS_PRECISION for bad cells, and if the
 * first rows show that their contraction would pass `limit`. */
flr_status flr_take_single_moments(flr_context *context, const flr_design *design, double limit,
                                   flr_moments *moments);

/* Add the error of such sums to the contraction, which is trusted only up to `limit`. */
flr_status flr_measure_contraction(const flr_solver *solver, double limit,
                                   flr_conditioning *conditioning);

/* ---- prune.c, least_norm.c ---- */

/* Remove from a dependency the members that only its noise has put there. */
flr_status flr_prune(const flr_solver *solver, flr_relation *dependency, ptrdiff_t rows);

/* Add dependencies to each of `vectors` so as to give it the least norm. The norm is over the
 * system's columns: with a model, that of the raw coefficients in the user's units, as
 * the ridge weighs them if there is one. */
flr_status flr_least_norm(const flr_solver *solver, const flr_model *model, double ridge,
                          const flr_relation *dependencies, flr_relation *vectors, ptrdiff_t count);

/* ---- echelon.c ---- */

/* Bring `images`, the dependencies in raw powers, to reduced echelon form, and `vectors`, a copy of
 * them in the basis, along with them. */
flr_status flr_reduce_dependencies(const flr_solver *solver, const flr_model *model,
                                   const flr_expansion *to_raw, const flr_relation *dependencies,
                                   flr_vector images, flr_vector vectors);

/* ---- ridge.c ---- */

/* The penalty would leave float64 on a column that is scaled by more than 2^this. It is held back
 * to that of such a column, so each factor of two beyond makes the coefficient four times too
 * large. */
int flr_heaviest_exponent(double ridge, const flr_basis *basis);

/* The penalty on a coefficient whose column is scaled by 2^exponent, and its root. */
double flr_penalty_on(double ridge, const flr_basis *basis, int exponent);
dd flr_penalty_root(double ridge, const flr_basis *basis, int exponent);

/* Correct a term's coefficients in theta for a penalty that was held back at this exponent. */
void flr_finish_penalty(flr_solution *solution, double ridge, ptrdiff_t term, int exponent);

/* The gram factored again with the penalty on its diagonal. It points into itself. */
typedef struct {
    flr_system system;
    flr_triangle triangle;
    flr_conditioning conditioning;
    flr_solver solver;
} flr_penalized;

/* Not for a polynomial. Gives FLR_NEEDS_PRECISION if that factor cannot be refined with. */
flr_status flr_penalize(const flr_solver *solver, const flr_model *model, double ridge,
                        flr_penalized *penalized);

/* Solve the targets with a ridge, given the solver and the dependencies without one. */
flr_status flr_solve_ridge(const flr_solver *solver, const flr_model *model, double ridge,
                           const flr_relation *dependencies, flr_relation *targets);

/* ---- factor.c ---- */

/* A factor with all that it needs to solve. It points into itself, and so cannot be copied. */
typedef struct {
    const flr_moments *moments;
    const flr_request *request;
    flr_system system;
    flr_triangle triangle;
    flr_conditioning conditioning;
    flr_solver solver;
    flr_relation *dependencies;
    double *constant; /* as in flr_solution */
    flr_factor factor;
} flr_factorization;

/* Only standard errors outlive a lean fit's factor, and a ridge has none. */
static inline bool flr_needs_no_factor(const flr_request *request) {
    return request->lean && (request->by_target || request->coefficients_only ||
                             (request->count == 1 && request->ridges[0] > 0));
}

/* Factor, and find the rank and the dependencies. `design` is NULL when the data is gone. This and
 * the next give FLR_NEEDS_PRECISION only for a float64 factor. */
flr_status flr_factor_moments(flr_context *context, const flr_moments *moments,
                              const flr_design *design, const flr_request *request,
                              flr_precision precision, flr_factorization *factorization);

/* Whether every target is met exactly, as by a square system. */
static inline bool flr_is_saturated(const flr_factorization *factorization, double ridge) {
    return ridge == 0 && factorization->triangle.rank == factorization->moments->rows;
}

/* Fill in what a solution owes to the factor alone. */
void flr_describe_factor(const flr_factorization *factorization, flr_solution *solution);

/* The fit of the moments' targets, of least norm. */
flr_status flr_factor_solve(const flr_factorization *factorization, double ridge,
                            flr_solution *solution);

/* ---- solution.c ---- */

/* A solution with room for its targets, and with no factor. */
flr_status flr_start_solution(flr_context *context, const flr_model *model, const flr_basis *basis,
                              flr_solution *solution);

/* The same for each ridge of a request, whose targets are solved a few at a time. Each has a basis
 * of its own, with that of these features. It may borrow the request's theta. */
flr_status flr_start_solutions(flr_context *context, const flr_model *model,
                               const flr_basis *features, const flr_request *request,
                               flr_solution *solutions);

/* Copy the solution of the chosen targets, with their basis, to its places in the whole. */
void flr_place_targets(const flr_solution *part, flr_choice choice, flr_solution *whole);

/* Of a target's relation, whether or not the solution borrows its theta. */
static inline double flr_relation_cell(const flr_solution *solution, ptrdiff_t target,
                                       ptrdiff_t column) {
    ptrdiff_t terms = solution->model.terms, at = target * (terms + 1) + column;
    const double *scale = solution->basis.scale;
    return solution->relations ? solution->relations[at]
           : column == terms   ? solution->constants[target]
                               : solution->theta[at + 1] * scale[terms + target] / scale[column];
}

/* For a model that is not a polynomial, from the target's theta and its coefficient of one. */
void flr_derive_relation(flr_solution *solution, ptrdiff_t target, double constant);

/* Write the targets' results. Overwrites their vectors. */
flr_status flr_record_targets(flr_context *context, flr_relation *targets, flr_solution *solution);

/* ---- inverse.c, spectrum.c: what a factor gives without its moments ---- */

/* W, of shape (rank, terms + 1), with Z W' the whitened columns. Dependent terms get zeros. */
flr_status flr_factor_whitening(flr_context *context, const flr_factor *factor,
                                flr_matrix *whitening);

/* The same over the raw powers, scaled but not centred: W'W is the inverse of their gram. */
flr_status flr_factor_inverse_root(flr_context *context, const flr_factor *factor,
                                   flr_matrix *root);

/* As flr_factor_spectrum, but values far above the root of `ridge` may be anything as large. */
flr_status flr_spectrum_for_ridges(flr_context *context, const flr_factor *factor, double ridge,
                                   double *values, double *left);

/* The condition number of the columns at unit norm, in the Frobenius norm. */
double flr_whitening_gain(const flr_kernels *kernels, const flr_factor *factor,
                          const flr_matrix *whitening);

/* From that, a bound on how far the whitened columns are from orthonormal. */
static inline double flr_whitening_error(const flr_factor *factor, double gain) {
    return 16 * DBL_EPSILON * (factor->triangle.precision == FLR_DOUBLE ? gain * gain : gain);
}

/* C, of shape (terms + 1, rank), with C C' = Z'Z: each column of Z along the whitened ones. */
flr_status flr_factor_coordinates(flr_context *context, const flr_factor *factor,
                                  flr_matrix *coordinates);

/* Turn Z'u, over the terms and the one, into the coefficients of u's regression on them. */
flr_status flr_factor_regress(flr_context *context, const flr_factor *factor, double *vector);

#endif
