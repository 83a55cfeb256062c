/* The summary of walked features, from their stored entries and a count of the rest. */
#include "passes.h"

/* All that an entry touches, in one cache line. */
typedef struct {
    double scale, centre, low, high, sum, square, share;
    ptrdiff_t rows;
} tally;

typedef struct {
    flr_context *context;
    const flr_split *split;
    const flr_basis *basis;
    flr_parts parts;
    ptrdiff_t features, block_rows;
    tally *tallies;  /* parts x (features + 1); the last is that of a column of ones */
    double *scratch; /* workers x block_rows */
} summary_job;

typedef struct {
    tally *tallies;
    const double *shares;
} block_state;

FLR_INLINE void fold(tally *column, double cell, double share) {
    column->low = cell < column->low ? cell : column->low;
    column->high = cell > column->high ? cell : column->high;
    column->sum += share * cell;
    column->square += share * cell * cell;
    column->share += share;
    column->rows++;
}

FLR_INLINE void fold_entry(void *argument, ptrdiff_t row, ptrdiff_t column, dd value) {
    const block_state *state = argument;
    tally *own = &state->tallies[column];
    double share = state->shares[row];
    if (share != 0)
        fold(own, flr_centred(value, own->scale, own->centre).hi, share);
}

static void summarize_block(const summary_job *job, tally *tallies, flr_range rows,
                            double *shares) {
    const flr_design *design = job->split->whole;
    ptrdiff_t count = rows.end - rows.begin, dropped = 0;
    double share = 1 / (double)design->rows;
    block_state state = {tallies, shares};
    job->context->kernels->roots(design, job->basis->root_scale, rows.begin, count,
                                 (flr_vector){shares, NULL}, &dropped);
    for (ptrdiff_t r = 0; r < count; r++) {
        shares[r] = shares[r] * shares[r] * share + (shares[r] > 0 ? DBL_MIN : 0);
        fold_entry(&state, r, job->features, dd_from(1));
    }
    flr_walk(job->split, rows, (flr_range){0, job->features}, fold_entry, &state);
}

static void summarize_part(void *argument, ptrdiff_t part, int worker) {
    const summary_job *job = argument;
    tally *tallies = job->tallies + part * (job->features + 1);
    for (ptrdiff_t c = 0; c <= job->features; c++)
        tallies[c] = (tally){.scale = c < job->features ? job->basis->scale[c] : 1,
                             .centre = c < job->features ? job->basis->centre[c] : 0,
                             .low = INFINITY,
                             .high = -INFINITY};
    ptrdiff_t end = flr_min((part + 1) * job->parts.rows, job->split->whole->rows);
    for (ptrdiff_t row = part * job->parts.rows; row < end && !flr_stopped(job->context, worker);
         row += job->block_rows)
        summarize_block(job, tallies, (flr_range){row, flr_min(row + job->block_rows, end)},
                        job->scratch + worker * job->block_rows);
}

static tally merged(const summary_job *job, ptrdiff_t column) {
    tally total = job->tallies[column];
    for (ptrdiff_t part = 1; part < job->parts.count; part++) {
        const tally *own = &job->tallies[part * (job->features + 1) + column];
        total.low = own->low < total.low ? own->low : total.low;
        total.high = own->high > total.high ? own->high : total.high;
        total.sum += own->sum;
        total.square += own->square;
        total.share += own->share;
        total.rows += own->rows;
    }
    return total;
}

flr_status flr_summarize_entries(flr_context *context, const flr_split *split,
                                 const flr_basis *basis, flr_summary *summary) {
    summary_job job = {context, split, basis, .features = split->whole->model.features};
    job.parts = flr_split_entries(context, split, 12, job.features * (ptrdiff_t)sizeof(tally),
                                  sizeof(double), &job.block_rows);
    job.tallies = FLR_TAKE(context, tally, job.parts.count * (job.features + 1));
    job.scratch = FLR_TAKE(context, double, job.parts.workers *job.block_rows);
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, job.parts.count, job.parts.workers, summarize_part, &job));

    tally all = merged(&job, job.features);
    for (ptrdiff_t c = 0; c < job.features; c++) {
        tally column = merged(&job, c);
        if (column.rows < all.rows)
            fold(&column, -column.centre, fmax(0, all.share - column.share));
        summary->low[c] = column.low;
        summary->high[c] = column.high;
        summary->mean[c] = column.sum;
        summary->mean_square[c] = column.square;
    }
    return FLR_OK;
}
