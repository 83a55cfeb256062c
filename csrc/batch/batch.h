/* What groups and windows share. */
#ifndef FLR_BATCH_H
#define FLR_BATCH_H

#include "solvers/solvers.h"

/* Some problems over the rows of one design. Neither end of their rows ever falls. */
typedef struct {
    ptrdiff_t count;
    flr_range *rows;
    int64_t *indexes; /* of their fits */
    bool *solved;
} flr_problems;

flr_problems flr_take_problems(flr_context *context, ptrdiff_t count);

static inline flr_problems flr_some_problems(flr_problems all, ptrdiff_t first, ptrdiff_t end) {
    return (flr_problems){end - first, all.rows + first, all.indexes + first, all.solved + first};
}

static inline bool flr_are_solved(flr_problems problems) {
    return !memchr(problems.solved, false, (size_t)problems.count);
}

static inline ptrdiff_t flr_length(flr_range range) {
    return range.end - range.begin;
}

/* ---- fits.c ---- */

/* Write the outcome of a solve as fit `index`. Rows that give no solution give NaN, and no failure.
 * The design may have a range of the targets, once those before it are stored. */
flr_status flr_store_fit(flr_context *context, const flr_design *design, flr_status outcome,
                         const flr_solution *solution, double ridge, flr_fits *fits,
                         ptrdiff_t index);

/* With all the targets that the design's blocks hold. */
void flr_copy_fit(const flr_design *design, const flr_fits *fits, ptrdiff_t from, ptrdiff_t to);

/* ---- lanes.c: small problems, a vector of them at a time ---- */

static inline bool flr_suits_lanes(const flr_design *design) {
    const flr_model *model = &design->model;
    return !flr_is_polynomial(model) && flr_width(model) <= FLR_WIDEST_IN_LANES &&
           model->features + model->targets == design->variables && !design->roots.hi;
}

/* With scratch memory for problems of up to so many rows. */
flr_lanes flr_start_lanes(flr_context *context, const flr_design *design,
                          const flr_request *request, const flr_fits *fits, ptrdiff_t rows);

/* Fit from their rows those that are short and not yet solved, and mark the ones that a lane serves
 * for. The fits of the others may then hold anything. */
flr_status flr_fit_in_lanes(flr_context *context, const flr_design *design,
                            const flr_request *request, const flr_fits *fits,
                            flr_problems problems);

/* ---- running.c ---- */

typedef enum {
    FLR_IN_LANES,
    /* The same for close fits, whose residuals such sums would lose. Each target first has the
     * core's own fit taken off. That needs a double-double core, and no ridge. */
    FLR_IN_LANES_TILTED,
    FLR_ONE_BY_ONE, /* by the general solver */
} flr_running_way;

/* Solve by running sums what windows they serve for, and mark them. `core` has the rows that all of
 * them share. */
flr_status flr_fit_by_running_sums(flr_context *context, const flr_design *design,
                                   const flr_request *request, flr_fits *fits, flr_problems windows,
                                   const flr_moments *core, flr_running_way way);

/* Whether they lie close enough together for that. */
bool flr_can_run_sums(const flr_model *model, flr_problems windows);

static inline flr_range flr_core_of(flr_problems windows) {
    return (flr_range){windows.rows[windows.count - 1].begin, windows.rows->end};
}

#endif
