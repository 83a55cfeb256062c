/* The routes to a solution. */
#ifndef FLR_SOLVERS_H
#define FLR_SOLVERS_H

#include "factor/factor.h"

/* ---- plan.c ---- */

/* Whether so many targets are better solved by a projector than as columns of the gram, given
 * whether the gram's own solution would need refinement. */
bool flr_projector_pays(const flr_design *design, ptrdiff_t targets, bool refined);

/* Whether it has enough targets to be considered at all. */
bool flr_repays_packing(const flr_design *design, ptrdiff_t targets);

/* The most contraction at which float32 sums would serve and still pay; zero if they never do. */
double flr_single_limit(const flr_design *design, const flr_request *request);

/* ---- target_ridges.c ---- */

/* Some targets of a solution, at one ridge. With `ridges`, each has its own, of which that is the
 * least; the solver then narrows the choice to those that it leaves unsolved. */
typedef struct {
    double ridge;
    const double *ridges;
    flr_choice choice;
    flr_solution *solution;
} flr_share;

typedef flr_status flr_share_solver(void *job, flr_share *share);

/* Have every target of every solution of the request solved. */
flr_status flr_solve_shares(flr_context *context, const flr_request *request, ptrdiff_t targets,
                            flr_share_solver *solve, void *job, flr_solution *solutions);

/* ---- columns.c ---- */

/* Through the gram of the terms. This and the next two fill a solution for every ridge. */
flr_status flr_solve_by_columns(flr_context *context, const flr_design *design,
                                const flr_request *request, flr_solution *solutions);

/* The same without the data. Float64 moments may give FLR_NEEDS_PRECISION. */
flr_status flr_solve_moments(flr_context *context, const flr_moments *moments,
                             const flr_request *request, flr_solution *solutions);

/* ---- rows.c ---- */

/* Through the gram of the rows. Unless `thorough`, it gives FLR_NEEDS_PRECISION where the rows may
 * be dependent. If the request has `held_out`, of shape (targets, ridges, rows), that gets the
 * weighted leave-one-out residuals in the basis, where the factor can vouch for them. */
flr_status flr_solve_by_rows(flr_context *context, const flr_design *design, bool thorough,
                             const flr_request *request, flr_solution *solutions);

#endif
