/* The steps of the solver. docs/accuracy.md explains when each is taken. */
#ifndef FLR_SOLVER_H
#define FLR_SOLVER_H

#include "basis.h"
#include "passes/passes.h"

/* The error of a float64 factor, in the sense of flr_gram's noise. */
#define FLR_PLAIN_NOISE 0x1p-51

/* A float64 factor serves while a solve with it keeps this relative error: enough for standard
 * errors, and for refinement to gain six digits a step. */
#define FLR_PLAIN_CONTRACTION 0x1p-22

/* Bounds the relative error of the coefficients, unless a caller promises less. */
#define FLR_TOLERANCE 6e-13

typedef struct {
    double ridge, tolerance;
    bool rough_condition; /* where the condition is plainly small, a bound on it will do */
} flr_request;

/* Columns of a gram to factor. Arrays are indexed by the gram's columns. */
typedef struct {
    const flr_gram *gram;
    const ptrdiff_t *columns;
    ptrdiff_t size;
    bool centred;           /* columns[0] is the one, and eliminating it centres the rest */
    const double *norms;    /* roots of the diagonal, with the penalty */
    const double *rounding; /* the norm of each column's rounding; NULL for none */
    const dd *penalty;      /* added to the diagonal; NULL for none */
    bool rough_condition;
} flr_system;

static inline dd flr_system_cell(const flr_system *system, ptrdiff_t i, ptrdiff_t j) {
    dd cell = dd_cell(system->gram, i, j);
    return i == j && system->penalty ? dd_add(cell, system->penalty[i]) : cell;
}

/* The rank rule: a combination vanishes when its norm is within the rounding of its members, plus
 * what the gram cannot resolve. This is one member's share, per unit of its coefficient. */
static inline double flr_unit_rounding(const flr_system *system, ptrdiff_t column) {
    double noise = system->gram->cells.lo ? system->gram->noise : FLR_PRECISE_NOISE;
    return (system->rounding ? system->rounding[column] : 0) + sqrt(noise) * system->norms[column];
}

/* ---- cholesky.c, pivoted.c ---- */

/* Blocked and in float64. Columns keep their order, but for those with a pivot too small to trust,
 * which go behind the rank as suspects. */
flr_status flr_cholesky(flr_context *context, const flr_system *system, flr_factor *factor);

/* In double-double, with the rank decided by the rank rule. */
flr_status flr_pivoted_cholesky(flr_context *context, const flr_system *system, flr_factor *factor);

/* A double-double factor that grows by columns of the caller's choice. */
typedef struct {
    flr_context *context;
    const flr_system *system;
    flr_factor factor;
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
    double inflation;         /* the most by which a column's square exceeds its centred square */
    double contraction;       /* bounds the relative error of a solve with the factor */
    bool trusted;             /* a float64 factor is good enough, and hides no dependency */
    double *weakest;          /* by position in the factor: the eigenvector of `smallest` */
} flr_conditioning;

/* Factor in either precision, and estimate. */
flr_status flr_factor_system(flr_context *context, const flr_system *system, bool precise,
                             flr_factor *factor, flr_conditioning *conditioning);

/* ---- refine.c ---- */

typedef struct {
    ptrdiff_t column;
    flr_vector vector; /* over the columns of the gram, -1 at `column` */
    bool is_target;
    double spread;     /* the size of the column, for judging the error of the coefficients */
    double negligible; /* an error of `square` that does not matter, for a target */
    dd square;         /* of the norm of the residual */
    double square_error, error;
    double noise; /* of a pruned dependency: the norm of what may be rounding in it */
    flr_vector
        raw; /* of a target, if set: its vector in raw powers, better than `vector` gives it */
} flr_relation;

/* What refinement works with. */
typedef struct {
    flr_context *context;
    const flr_system *system;
    const flr_factor *factor;
    const flr_conditioning *conditioning;
    const flr_design *design; /* NULL when the data is not at hand */
    const flr_basis *basis;
    double tolerance; /* for the relative error of a target's coefficients */
} flr_solver;

/* The norm up to which a relation counts as a dependency. */
double flr_rounding_of(const flr_system *system, const flr_relation *relation);

/* Relations for these columns, with vectors of zeros. */
flr_relation *flr_new_relations(flr_context *context, const flr_system *system,
                                const ptrdiff_t *columns, ptrdiff_t count);

/* Regress each relation's column on the factored ones. With a float64 factor, gives
 * FLR_NEEDS_PRECISION unless the targets reach the tolerance and the others prove dependent. */
flr_status flr_regress(const flr_solver *solver, flr_relation *relations, ptrdiff_t count);

/* ---- givens.c ---- */

/* Least squares in double-double, a row at a time. Unlike a gram, it bears rows of very different
 * sizes. A row holds the unknowns' columns, then the right-hand sides. */
typedef struct {
    const flr_kernels *kernels;
    ptrdiff_t unknowns, width;
    flr_vector upper, row;
} flr_givens;

flr_givens flr_start_givens(flr_context *context, ptrdiff_t unknowns, ptrdiff_t sides);

/* Add what the caller has written to `row`. */
void flr_add_givens_row(const flr_givens *givens);

/* Leaves the solution for one side in `row`. */
void flr_solve_givens(const flr_givens *givens, ptrdiff_t side);

/* ---- pinv.c ---- */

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

/* The root of the penalty on a coefficient whose column is scaled by 2^exponent. */
dd flr_penalty_root(double ridge, const flr_basis *basis, int exponent);

/* Correct a term's coefficients in theta for a penalty that was held back at this exponent. */
void flr_finish_penalty(flr_solution *solution, double ridge, ptrdiff_t term, int exponent);

/* Solve the targets with a ridge, given the solver and the dependencies without one. */
flr_status flr_solve_ridge(const flr_solver *solver, const flr_model *model, double ridge,
                           const flr_relation *dependencies, flr_relation *targets);

/* ---- indicators.c ---- */

typedef struct {
    struct flr_omission {
        const flr_source *source;
        ptrdiff_t column;
    } *each;
    ptrdiff_t count;
} flr_omissions;

/* In moments of degree one, zero one column of each category that has one for all its levels. */
flr_omissions flr_omit_levels(flr_context *context, const flr_design *design, flr_moments *moments);

/* Fill those columns in again from the rest of the gram, which must have a low half. */
flr_status flr_restore_levels(flr_context *context, flr_omissions omissions, flr_moments *moments);

/* ---- solve.c, fit.c, wide.c, solution.c ---- */

/* Gives FLR_NEEDS_PRECISION only for plain moments. `design` may be NULL. */
flr_status flr_solve_moments(flr_context *context, const flr_moments *moments,
                             const flr_design *design, const flr_request *request,
                             flr_solution *solution);

/* Targets are fitted in turns, so that the products among them never outgrow those with the terms.
 */
static inline ptrdiff_t flr_targets_per_turn(const flr_design *design) {
    return flr_max(32, flr_min(design->model.terms, design->rows));
}

flr_status flr_fit_design(flr_context *context, const flr_design *design,
                          const flr_request *request, flr_solution *solution);

/* Whether sums of degree one, taken in a basis that was chosen from other rows, are sound. */
bool flr_suits_basis(const flr_moments *moments);

/* With fewer rows than terms: through the gram of the rows, in a surveyed basis. */
flr_status flr_solve_wide(flr_context *context, const flr_design *design, const flr_basis *basis,
                          double ridge, flr_solution *solution);

/* A solution with room for its targets, and with no factor. */
flr_status flr_start_solution(flr_context *context, const flr_model *model, const flr_basis *basis,
                              flr_solution *solution);

/* Write the targets' results. Overwrites their vectors. */
flr_status flr_record_targets(flr_context *context, flr_relation *targets, flr_solution *solution);

#endif
