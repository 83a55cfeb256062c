/* The routes to a solution. */
#ifndef FLR_SOLVERS_H
#define FLR_SOLVERS_H

#include "factor/factor.h"

/* Each of these fills a solution for every ridge of the request. */

/* ---- plan.c ---- */

/* By the direct route that the plan picks, with the targets in turns. */
flr_status flr_fit_design(flr_context *context, const flr_design *design,
                          const flr_request *request, flr_solution *solutions);

/* ---- columns.c ---- */

/* Through the gram of the terms, in this basis or, if it is NULL, in one of its own choice. */
flr_status flr_solve_by_columns(flr_context *context, const flr_design *design,
                                const flr_basis *basis, const flr_request *request,
                                flr_solution *solutions);

/* The same without the data. Float64 moments may give FLR_NEEDS_PRECISION. */
flr_status flr_solve_moments(flr_context *context, const flr_moments *moments,
                             const flr_request *request, flr_solution *solutions);

/* ---- rows.c ---- */

/* Through the gram of the rows, in a surveyed basis. If the request has `held_out`, of shape (all
 * the targets, ridges, rows), that gets the weighted leave-one-out residuals in the basis, where
 * the factor can vouch for them. */
flr_status flr_solve_by_rows(flr_context *context, const flr_design *design, const flr_basis *basis,
                             const flr_request *request, flr_solution *solutions);

#endif
