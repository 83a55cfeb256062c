/* What groups and windows share. */
#ifndef FLR_MANY_H
#define FLR_MANY_H

#include "solver/solver.h"

/* Write the outcome of a solve as fit `index`. Rows that give no solution give NaN, and no failure.
 * The design may have a range of the targets, once those before it are stored. */
flr_status flr_store_fit(flr_context *context, const flr_design *design, flr_status outcome,
                         const flr_solution *solution, double ridge, flr_fits *fits,
                         ptrdiff_t index);

/* Run each task on one thread, with a context of its own. Returns the first failure. */
typedef flr_status flr_serial_task(flr_context *context, void *job, ptrdiff_t index);
flr_status flr_for_each(flr_context *context, ptrdiff_t tasks, double cycles, flr_serial_task *task,
                        void *job);

#endif
