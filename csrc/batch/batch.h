/* What groups and windows share. */
#ifndef FLR_BATCH_H
#define FLR_BATCH_H

#include "solvers/solvers.h"

/* Write the outcome of a solve as fit `index`. Rows that give no solution give NaN, and no failure.
 * The design may have a range of the targets, once those before it are stored. */
flr_status flr_store_fit(flr_context *context, const flr_design *design, flr_status outcome,
                         const flr_solution *solution, double ridge, flr_fits *fits,
                         ptrdiff_t index);

/* ---- lanes.c: small problems wait until each lane of a vector has one ---- */

typedef struct {
    const flr_kernels *kernels;
    flr_fits *fits;
    flr_lanes lanes;
    ptrdiff_t count;
    struct {
        ptrdiff_t index;
        bool *solved;
    } waiting[FLR_MOST_LANES];
} flr_queue;

static inline bool flr_suits_lanes(const flr_design *design) {
    const flr_model *model = &design->model;
    return !flr_is_polynomial(model) && flr_width(model) <= FLR_WIDEST_IN_LANES &&
           model->features + model->targets == design->variables;
}

flr_status flr_start_queue(flr_context *context, const flr_design *design,
                           const flr_request *request, flr_fits *fits, flr_queue *queue);

/* By the next flush, `solved` says whether fit `index` was stored from these float64 moments. */
void flr_enqueue(flr_queue *queue, const flr_moments *moments, ptrdiff_t index, bool *solved);
void flr_flush(flr_queue *queue);

#endif
