/* What groups and windows share. */
#ifndef FLR_BATCH_H
#define FLR_BATCH_H

#include "solvers/solvers.h"

/* Write the outcome of a solve as fit `index`. Rows that give no solution give NaN, and no failure.
 * The design may have a range of the targets, once those before it are stored. */
flr_status flr_store_fit(flr_context *context, const flr_design *design, flr_status outcome,
                         const flr_solution *solution, double ridge, flr_fits *fits,
                         ptrdiff_t index);

#endif
