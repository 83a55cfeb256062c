/* Many targets against the terms, in double-double. The arithmetic dwarfs packing, so each task
 * packs both for itself: a strip of the targets, over a part of the rows. */
#include "targets.h"

enum { STRIP = 4 * FLR_STRIP, DEPTH = FLR_DOUBLE_DOUBLE_ROWS };

typedef struct {
    flr_context *context;
    flr_target_sums *sums;
    const flr_matrix *v; /* NULL for the products */
    const uint8_t *verdicts;
    flr_readers terms, targets;
    ptrdiff_t part_rows;
} exact_job;

static void take_block(const exact_job *job, flr_reader *z, flr_reader *y, ptrdiff_t first,
                       flr_vector out) {
    const flr_kernels *kernels = z->kernels;
    ptrdiff_t step = job->sums->step;
    if (!job->v) {
        kernels->cross_pair(&z->packed, &y->packed, out, step, &y->packer.prefetch);
        kernels->add_squares(&y->packed, dd_tail(out, z->packed.columns * step));
        return;
    }
    flr_view residuals = flr_view_packed(kernels, &y->packed);
    kernels->multiply_matrices(
        &(flr_product){flr_view_packed(kernels, &z->packed),
                       flr_view_rows(kernels, job->v->cells + first, job->v->step), residuals,
                       y->packed.rows, job->v->rows, y->packed.columns, .update = FLR_ADD});
    kernels->fold_squares(residuals, y->packed.rows, y->packed.columns, NULL, out.hi, NULL);
}

static void take_strip(void *argument, ptrdiff_t task, int worker) {
    const exact_job *job = argument;
    const flr_target_sums *sums = job->sums;
    flr_reader *z = &job->terms.each[worker], *y = &job->targets.each[worker];
    ptrdiff_t part = task % sums->parts, first = task / sums->parts * STRIP;
    ptrdiff_t count = flr_min(STRIP, sums->targets.model.targets - first);
    ptrdiff_t width = flr_width(&z->packer.design->model), lanes = z->kernels->lanes;
    ptrdiff_t end = flr_min((part + 1) * job->part_rows, sums->targets.rows);
    if (job->verdicts && !memchr(job->verdicts + first, FLR_NEEDS_RESIDUAL, (size_t)count))
        return;
    for (ptrdiff_t row = part * job->part_rows; row < end && !flr_stopped(job->context, worker);
         row += DEPTH) {
        flr_turn_to(z, row, flr_min(DEPTH, end - row));
        flr_pack_rows(z, row, 0, width);
        flr_turn_to(y, row, z->packed.rows);
        flr_pack_rows(y, row, first, count);
        ptrdiff_t tiles = flr_ceil_div(width, lanes) * flr_ceil_div(count, lanes);
        if (!job->v)
            flr_expect_block(y, (flr_range){row + DEPTH, flr_min(row + 2 * DEPTH, end)},
                             (flr_range){first, first + count}, tiles * DEPTH / FLR_ROW_GROUP);
        take_block(job, z, y, first, dd_tail(sums->cells, part * sums->rows * sums->step + first));
    }
}

/* Even data that packs exactly may need room for low halves. */
static void give_lows(flr_context *context, flr_readers readers, ptrdiff_t columns) {
    for (flr_reader *reader = readers.each;
         !context->status && reader < readers.each + readers.count; reader++)
        if (!reader->packed.cells.lo)
            reader->packed.cells.lo =
                FLR_TAKE(context, double,
                         flr_ceil_div(columns, reader->kernels->lanes) * reader->packed.panel_step);
}

static flr_status run(exact_job job, const flr_design *terms, const flr_basis *basis) {
    flr_context *context = job.context;
    flr_target_sums *sums = job.sums;
    ptrdiff_t count = sums->targets.model.targets, width = flr_width(&terms->model);
    ptrdiff_t strips = flr_ceil_div(count, STRIP);
    sums->rows = job.v ? 1 : width + 1;
    sums->step = flr_padded_step(count);
    double row_cycles = (double)(width + 4) * (double)count / 3;
    flr_parts parts =
        flr_split_rows(context, terms->rows, DEPTH, row_cycles / (double)(strips * strips),
                       sums->rows * sums->step * 16);
    sums->parts = parts.count;
    job.part_rows = parts.rows;
    sums->cells = flr_zero_vector(context, sums->parts * sums->rows * sums->step, !job.v);

    flr_mark mark = flr_set_mark(context);
    int workers = flr_workers(context, strips * parts.count, row_cycles * (double)terms->rows);
    job.terms = flr_open_readers(context, terms, basis, workers, DEPTH, width, FLR_DOUBLE_DOUBLE);
    job.targets = flr_open_readers(context, &sums->targets, &sums->basis, job.terms.count, DEPTH,
                                   STRIP, FLR_DOUBLE_DOUBLE);
    FLR_TRY(context->status);
    if (job.v || job.terms.each->packed.cells.lo)
        give_lows(context, job.targets, STRIP);
    if (!job.v && job.targets.each->packed.cells.lo)
        give_lows(context, job.terms, width);
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, strips * parts.count, job.targets.count, take_strip, &job));
    flr_release(context, mark);
    return FLR_OK;
}

flr_status flr_cross_targets_exactly(flr_context *context, const flr_design *terms,
                                     const flr_basis *basis, flr_target_sums *sums) {
    return run((exact_job){context, .sums = sums}, terms, basis);
}

flr_status flr_square_residuals_exactly(flr_context *context, const flr_design *terms,
                                        const flr_basis *basis, const flr_matrix *v,
                                        const uint8_t *verdicts, flr_target_sums *sums) {
    return run((exact_job){context, sums, v, .verdicts = verdicts}, terms, basis);
}
