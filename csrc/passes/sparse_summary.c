/* The summary of sparse terms, from their stored entries and a count of the rest. */
#include "passes.h"

/* All that an entry touches, in one cache line. */
typedef struct {
    double scale, centre, low, high, sum, square, share;
    ptrdiff_t rows;
} tally;

typedef struct {
    flr_context *context;
    const flr_design *design;
    const flr_basis *basis;
    flr_parts parts;
    ptrdiff_t width, block_rows;
    tally *tallies;     /* parts x width */
    ptrdiff_t *dropped; /* per part */
    double *scratch;    /* workers x 3 x block_rows */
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

static void summarize_block(const summary_job *job, ptrdiff_t part, ptrdiff_t row, ptrdiff_t count,
                            double *shares) {
    const flr_design *design = job->design;
    const flr_kernels *kernels = job->context->kernels;
    ptrdiff_t terms = design->model.terms, one = job->width - 1, first = design->first_row + row;
    ptrdiff_t dropped = 0;
    double share = 1 / (double)design->rows;
    block_state state = {job->tallies + part * job->width, shares};
    kernels->roots(design, job->basis->root_scale, row, count, (flr_vector){shares, NULL},
                   &dropped);
    job->dropped[part] += dropped;
    for (ptrdiff_t r = 0; r < count; r++) {
        shares[r] = shares[r] * shares[r] * share + (shares[r] > 0 ? DBL_MIN : 0);
        fold_entry(&state, r, one, dd_from(1));
    }
    flr_visit_entries(design->sources, (flr_range){first, first + count}, (flr_range){0, terms},
                      fold_entry, &state);
    for (ptrdiff_t c = terms; c < one; c++) {
        flr_vector y = flr_fetch_target(kernels, design, c, row, count, shares + count);
        for (ptrdiff_t r = 0; r < count; r++)
            fold_entry(&state, r, c, dd_get(y, r));
    }
}

static void summarize_part(void *argument, ptrdiff_t part, int worker) {
    const summary_job *job = argument;
    for (ptrdiff_t c = 0, one = job->width - 1; c <= one; c++)
        job->tallies[part * job->width + c] = (tally){.scale = c < one ? job->basis->scale[c] : 1,
                                                      .centre = c < one ? job->basis->centre[c] : 0,
                                                      .low = INFINITY,
                                                      .high = -INFINITY};
    ptrdiff_t end = flr_min((part + 1) * job->parts.rows, job->design->rows);
    for (ptrdiff_t row = part * job->parts.rows; row < end && !flr_stopped(job->context, worker);
         row += job->block_rows)
        summarize_block(job, part, row, flr_min(job->block_rows, end - row),
                        job->scratch + worker * 3 * job->block_rows);
}

static tally merged(const summary_job *job, ptrdiff_t column) {
    tally total = job->tallies[column];
    for (ptrdiff_t part = 1; part < job->parts.count; part++) {
        const tally *own = &job->tallies[part * job->width + column];
        total.low = own->low < total.low ? own->low : total.low;
        total.high = own->high > total.high ? own->high : total.high;
        total.sum += own->sum;
        total.square += own->square;
        total.share += own->share;
        total.rows += own->rows;
    }
    return total;
}

flr_status flr_summarize_entries(flr_context *context, const flr_design *design,
                                 const flr_basis *basis, flr_summary *summary) {
    summary_job job = {.context = context, .design = design, .basis = basis};
    job.width = flr_width(&design->model);
    job.parts = flr_split_entries(context, design, 12, job.width * (ptrdiff_t)sizeof(tally),
                                  3 * sizeof(double), &job.block_rows);
    job.tallies = FLR_TAKE(context, tally, job.parts.count * job.width);
    job.dropped = FLR_ZEROS(context, ptrdiff_t, job.parts.count);
    job.scratch = FLR_TAKE(context, double, job.parts.workers * 3 * job.block_rows);
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, job.parts.count, job.parts.workers, summarize_part, &job));

    tally all = merged(&job, job.width - 1);
    summary->rows = all.rows;
    for (ptrdiff_t part = 0; part < job.parts.count; part++)
        summary->dropped += job.dropped[part];
    for (ptrdiff_t c = 0; c < job.width; c++) {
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
