/* The range and the first two moments of each column of Z. */
#include "passes.h"

typedef struct {
    flr_context *context;
    flr_readers readers;
    flr_parts parts;
    ptrdiff_t columns, step, block_rows, block_columns;
    double *arrays; /* parts x 4 x step */
    bool direct;    /* no range is wanted, and the rows count as they are stored */
} summary_job;

static flr_summary view(double *arrays, ptrdiff_t step) {
    return (flr_summary){.low = arrays,
                         .high = arrays + step,
                         .mean = arrays + 2 * step,
                         .mean_square = arrays + 3 * step};
}

static flr_summary empty(double *arrays, ptrdiff_t step) {
    flr_summary summary = view(arrays, step);
    for (ptrdiff_t c = 0; c < step; c++) {
        summary.low[c] = INFINITY;
        summary.high[c] = -INFINITY;
        summary.mean[c] = summary.mean_square[c] = 0;
    }
    return summary;
}

/* Shares of the weight add up to at most one, so the sums cannot overflow before the values do. */
static void summarize_part(void *argument, ptrdiff_t part, int worker) {
    const summary_job *job = argument;
    flr_reader *reader = &job->readers.each[worker];
    const flr_design *design = reader->packer.design;
    double *arrays = job->arrays + part * (4 * job->step + FLR_GAP), shares[FLR_MOST_ROWS];
    double share = 1 / (double)design->rows;
    empty(arrays, job->step);
    ptrdiff_t end = flr_min((part + 1) * job->parts.rows, design->rows);
    for (ptrdiff_t row = part * job->parts.rows, cells = 0; row < end;) {
        ptrdiff_t count = flr_min(job->block_rows, end - row), next = row + count;
        if (next < end)
            flr_expect_rows(reader, next, flr_min(count, end - next),
                            job->columns * count / (FLR_ROW_GROUP * reader->kernels->lanes));
        flr_turn_to(reader, row, count);
        for (ptrdiff_t r = 0; r < count; r++) {
            double root = flr_has_row_weights(design) ? reader->roots.hi[r] : 1;
            shares[r] = root * root * share + (root > 0 ? DBL_MIN : 0);
        }
        for (ptrdiff_t c = 0, done; c < job->columns; c += done) {
            flr_summary own = view(arrays + c, job->step);
            done = job->direct ? reader->kernels->sum_data(&reader->packer, row, count, c,
                                                           job->columns - c, share, &own)
                               : 0;
            if (done)
                continue;
            done = reader->packed.columns = flr_min(job->block_columns, job->columns - c);
            reader->kernels->pack(&reader->packer, row, c, &reader->packed);
            reader->kernels->summarize(&reader->packed, shares, &own);
        }
        row = next;
        if ((cells += count * job->columns) > 1 << 20) {
            if (flr_stopped(job->context, worker))
                return;
            cells = 0;
        }
    }
}

/* Column c of the design goes to `places[c]` of the summary, or without places to c. */
static flr_status summarize_packed(flr_context *context, const flr_design *design,
                                   const flr_basis *basis, const ptrdiff_t *places, bool direct,
                                   flr_summary *summary) {
    summary_job job = {.context = context, .columns = flr_width(&design->model), .direct = direct};
    job.step = flr_round_up(job.columns, 8);
    flr_streaming_block(design, job.columns, &job.block_rows, &job.block_columns);
    if (direct && !flr_is_row_major(design)) {
        job.block_rows = FLR_MOST_ROWS;
        job.block_columns = flr_min(job.block_columns, FLR_STRIP);
    }
    job.parts = flr_split_rows(context, design->rows, job.block_rows,
                               (double)job.columns / (direct ? 2 : 1) + 2, 4 * 8 * job.step);
    job.readers = flr_open_readers(context, design, basis, job.parts.workers, job.block_rows,
                                   job.block_columns, FLR_DOUBLE);
    job.arrays = FLR_TAKE(context, double, job.parts.count * (4 * job.step + FLR_GAP));
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, job.parts.count, job.readers.count, summarize_part, &job));

    flr_summary all = view(job.arrays, job.step);
    for (ptrdiff_t part = 1; part < job.parts.count; part++) {
        flr_summary own = view(job.arrays + part * (4 * job.step + FLR_GAP), job.step);
        for (ptrdiff_t c = 0; c < job.columns; c++) {
            all.low[c] = own.low[c] < all.low[c] ? own.low[c] : all.low[c];
            all.high[c] = own.high[c] > all.high[c] ? own.high[c] : all.high[c];
            all.mean[c] += own.mean[c];
            all.mean_square[c] += own.mean_square[c];
        }
    }
    for (ptrdiff_t c = 0; c < job.columns; c++) {
        ptrdiff_t place = places ? places[c] : c;
        summary->low[place] = all.low[c];
        summary->high[place] = all.high[c];
        summary->mean[place] = all.mean[c];
        summary->mean_square[place] = all.mean_square[c];
    }
    for (int w = 0; w < job.readers.count; w++) {
        summary->rows += job.readers.each[w].present;
        summary->dropped += job.readers.each[w].dropped;
    }
    return FLR_OK;
}

static flr_status summarize(flr_context *context, const flr_design *design, const flr_basis *basis,
                            bool direct, flr_summary *summary) {
    ptrdiff_t width = flr_width(&design->model), one = width - 1;
    double *arrays = FLR_TAKE(context, double, 4 * width);
    FLR_TRY(context->status);
    *summary = view(arrays, width);
    flr_mark mark = flr_set_mark(context);
    if (flr_walked_kinds(design)) {
        flr_split split;
        FLR_TRY(flr_split_design(context, design, basis, &split));
        FLR_TRY(flr_summarize_entries(context, &split, basis, summary));
        FLR_TRY(
            summarize_packed(context, &split.packed, &split.basis, split.columns, false, summary));
    } else {
        FLR_TRY(summarize_packed(context, design, basis, NULL, direct, summary));
    }
    flr_release(context, mark);

    double total = summary->mean[one], inverse = total == 0 ? 0 : 1 / total;
    summary->weight = total * (double)design->rows;
    for (ptrdiff_t c = 0; c < width; c++) {
        summary->mean[c] *= inverse;
        summary->mean_square[c] *= inverse;
    }
    return FLR_OK;
}

flr_status flr_summarize(flr_context *context, const flr_design *design, const flr_basis *basis,
                         flr_summary *summary) {
    return summarize(context, design, basis, false, summary);
}

flr_status flr_average_as_given(flr_context *context, const flr_design *design, flr_basis *basis,
                                flr_summary *summary) {
    FLR_TRY(flr_plain_basis(context, &design->model, basis));
    return summarize(context, design, basis, !flr_has_row_weights(design), summary);
}
