/* Products of Z with vectors: predictions, costs and gradients, in one read of the data. */
#include "passes.h"

typedef struct {
    flr_context *context;
    const flr_sweep *sweep;
    flr_readers readers;
    flr_parts parts;
    ptrdiff_t width, block_rows, block_columns;
    ptrdiff_t step;     /* a padded vector; the square is kept in the last place */
    double *vectors;    /* count x step */
    flr_vector sums;    /* parts x count x step */
    double *recent;     /* workers x count x step: float64 sums on their way into those */
    flr_vector scratch; /* workers x count x block_rows */
    flr_matrix across;  /* on the tile: the vectors as columns */
    flr_vector by_row;  /* and there, workers x block_rows x the step of that */
    bool direct, tiled, by_columns, as_given;
} sweep_job;

/* Copy a block's products to the sweep's array, or from it. */
static void exchange(const sweep_job *job, flr_vector products, ptrdiff_t row, ptrdiff_t rows) {
    const flr_sweep *sweep = job->sweep;
    for (ptrdiff_t v = 0; v < sweep->count; v++) {
        flr_vector inner = dd_tail(products, v * job->block_rows);
        ptrdiff_t all = job->readers.each->packer.design->rows;
        ptrdiff_t step = flr_product_place(sweep, all, 1, 0);
        flr_vector outer = dd_tail(sweep->products, flr_product_place(sweep, all, row, v));
        if (!sweep->vectors)
            for (ptrdiff_t r = 0; r < rows; r++)
                dd_set(inner, r, dd_get(outer, r * step));
        else if (step == 1 && !outer.lo)
            memcpy(outer.hi, inner.hi, (size_t)rows * sizeof(double));
        else
            for (ptrdiff_t r = 0; r < rows; r++)
                dd_set(outer, r * step, dd_get(inner, r));
    }
}

static void weigh(const flr_reader *reader, double *products) {
    const double *roots = reader->roots.hi;
    for (ptrdiff_t r = 0; flr_has_row_weights(reader->packer.design) && r < reader->packed.rows;
         r++)
        products[r] = roots[r] == 0 ? 0 : products[r] * roots[r];
}

static void multiply_on_tile(const sweep_job *job, flr_reader *reader, ptrdiff_t row,
                             flr_vector products) {
    const flr_kernels *kernels = reader->kernels;
    ptrdiff_t rows = reader->packed.rows, step = job->across.step;
    flr_vector cells =
        dd_tail(job->by_row, (reader - job->readers.each) * (job->block_rows * step + FLR_GAP));
    cells.lo = job->sweep->plain_products ? NULL : cells.lo;
    flr_view by_row = flr_view_vectors(kernels, cells, step);
    dd_clear(cells, rows * step);
    for (ptrdiff_t c = 0; c < job->width; c += job->block_columns) {
        flr_pack_rows(reader, row, c, flr_min(job->block_columns, job->width - c));
        kernels->multiply_matrices(&(flr_product){
            flr_view_packed(kernels, &reader->packed),
            flr_view_rows(kernels, flr_row(&job->across, c), step), by_row, rows,
            reader->packed.columns, job->sweep->count, FLR_ADD, &reader->packer.prefetch});
    }
    kernels->transpose(by_row, flr_view_vectors(kernels, products, job->block_rows), rows,
                       job->sweep->count, NULL);
}

static void multiply(const sweep_job *job, flr_reader *reader, ptrdiff_t row, flr_vector products) {
    const flr_kernels *kernels = reader->kernels;
    if (job->direct) {
        for (ptrdiff_t v = 0; v < job->sweep->count; v++, products.hi += job->block_rows) {
            kernels->multiply_data(&reader->packer, row, reader->packed.rows,
                                   job->vectors + v * job->step, products.hi);
            weigh(reader, products.hi);
        }
        return;
    }
    for (ptrdiff_t c = 0; c < job->width; c += job->block_columns) {
        flr_pack_rows(reader, row, c, flr_min(job->block_columns, job->width - c));
        for (ptrdiff_t v = 0; v < job->sweep->count; v++)
            kernels->multiply(&reader->packed, job->vectors + v * job->step + c,
                              dd_tail(products, v * job->block_rows), &reader->packer.prefetch);
    }
}

static void multiply_transposed(const sweep_job *job, flr_reader *reader, ptrdiff_t row,
                                flr_vector products, flr_vector sums) {
    const flr_kernels *kernels = reader->kernels;
    if (job->direct) {
        for (ptrdiff_t v = 0; v < job->sweep->count; v++, products.hi += job->block_rows) {
            weigh(reader, products.hi);
            kernels->multiply_data_transposed(
                &reader->packer, row, reader->packed.rows, products.hi,
                flr_has_row_weights(reader->packer.design), sums.hi + v * job->step);
        }
        return;
    }
    bool still_packed = job->sweep->vectors && job->width <= job->block_columns;
    for (ptrdiff_t c = 0; c < job->width; c += job->block_columns) {
        if (!still_packed)
            flr_pack_rows(reader, row, c, flr_min(job->block_columns, job->width - c));
        if (job->tiled)
            kernels->multiply_matrices(&(flr_product){
                flr_view_vectors(
                    kernels,
                    (flr_vector){products.hi, job->sweep->plain_products ? NULL : products.lo},
                    job->block_rows),
                flr_view_packed(kernels, &reader->packed),
                flr_view_vectors(kernels, dd_tail(sums, c), job->step), job->sweep->count,
                reader->packed.rows, reader->packed.columns, FLR_ADD, &reader->packer.prefetch});
        for (ptrdiff_t v = 0; !job->tiled && v < job->sweep->count; v++)
            kernels->multiply_transposed(&reader->packed, dd_tail(products, v * job->block_rows),
                                         dd_tail(sums, v * job->step + c),
                                         &reader->packer.prefetch);
    }
}

static void multiply_by_columns(const sweep_job *job, flr_reader *reader, ptrdiff_t row,
                                flr_vector products, flr_vector sums) {
    const flr_kernels *kernels = reader->kernels;
    const flr_model *model = &reader->packer.design->model;
    const flr_sweep *sweep = job->sweep;
    flr_prefetch *prefetch = &reader->packer.prefetch;
    double norms[FLR_WIDEST_BY_COLUMNS];
    flr_column_block block = {reader->packed.cells, reader->packed.rows, job->width, norms};
    flr_range wanted = {0, sweep->of_factors ? model->terms : job->width};
    kernels->pack_columns(&reader->packer, row, 0, flr_roots_of(reader), &block);
    for (ptrdiff_t v = 0; v < sweep->count; v++) {
        flr_vector own = dd_tail(products, v * job->block_rows);
        kernels->multiply_columns(&block, job->vectors + v * job->step, own, prefetch);
        if (sweep->gradients.hi)
            kernels->multiply_columns_transposed(&block, wanted, own, dd_tail(sums, v * job->step),
                                                 prefetch);
        if (sweep->of_factors && model->intercept)
            kernels->multiply_columns_transposed(&block, (flr_range){job->width - 1, job->width},
                                                 own, dd_tail(sums, v * job->step), prefetch);
    }
}

static void sweep_block(const sweep_job *job, flr_reader *reader, ptrdiff_t row,
                        flr_vector products, flr_vector sums) {
    const flr_sweep *sweep = job->sweep;
    if (job->by_columns) {
        multiply_by_columns(job, reader, row, products, sums);
    } else {
        dd_clear(products, sweep->count * job->block_rows);
        if (sweep->vectors)
            (job->tiled ? multiply_on_tile : multiply)(job, reader, row, products);
    }
    if (sweep->products.hi)
        exchange(job, products, row, reader->packed.rows);
    for (ptrdiff_t v = 0; sweep->squares.hi && v < sweep->count; v++) {
        flr_vector own = dd_tail(products, v * job->block_rows);
        dd_add_to(sums, (v + 1) * job->step - 1,
                  reader->kernels->dot(own, own, reader->packed.rows));
    }
    if (!job->by_columns && sweep->gradients.hi)
        multiply_transposed(job, reader, row, products, sums);
}

/* About how often the kernels step through a block. */
static ptrdiff_t count_passes(const sweep_job *job) {
    const flr_sweep *sweep = job->sweep;
    if (job->by_columns)
        return sweep->count;
    return job->tiled ? 2 + sweep->count / 12
                      : !job->direct + sweep->count * (!!sweep->vectors + !!sweep->gradients.hi);
}

static void sweep_part(void *argument, ptrdiff_t part, int worker) {
    const sweep_job *job = argument;
    const flr_sweep *sweep = job->sweep;
    flr_reader *reader = &job->readers.each[worker];
    reader->packer.as_given = job->as_given;
    flr_vector products =
        dd_tail(job->scratch, worker * (sweep->count * job->block_rows + FLR_GAP));
    flr_vector sums = job->sums;
    if (sums.hi) {
        sums = dd_tail(sums, part * (sweep->count * job->step + FLR_GAP));
        dd_clear(sums, sweep->count * job->step);
    }
    ptrdiff_t length = sweep->count * job->step;
    flr_vector recent =
        job->recent ? (flr_vector){job->recent + worker * (length + FLR_GAP), NULL} : sums;
    ptrdiff_t steps = count_passes(job) * flr_ceil_div(job->width, reader->kernels->lanes);
    ptrdiff_t row = part * job->parts.rows;
    ptrdiff_t end = flr_min(row + job->parts.rows, reader->packer.design->rows);
    for (ptrdiff_t work = 0, added = row; row < end;) {
        ptrdiff_t count = flr_min(job->block_rows, end - row), next = row + count;
        if (next < end)
            flr_expect_rows(reader, next, flr_min(count, end - next),
                            steps * count / FLR_ROW_GROUP);
        flr_turn_to(reader, row, count);
        sweep_block(job, reader, row, products, recent);
        row = next;
        if (job->recent && (row == end || row - added + count > FLR_MOST_ROWS)) {
            reader->kernels->add_multiple(dd_from(1), recent, sums, length);
            dd_clear(recent, length);
            added = row;
        }
        if ((work += steps * count) > 1 << 20) {
            if (flr_stopped(job->context, worker))
                return;
            work = 0;
        }
    }
}

static void merge_parts(const sweep_job *job) {
    const flr_sweep *sweep = job->sweep;
    ptrdiff_t length = sweep->count * job->step;
    for (ptrdiff_t part = 1; part < job->parts.count; part++)
        job->context->kernels->add_multiple(
            dd_from(1), dd_tail(job->sums, part * (length + FLR_GAP)), job->sums, length);
    for (ptrdiff_t v = 0; v < sweep->count; v++) {
        if (sweep->gradients.hi)
            dd_copy(dd_tail(sweep->gradients, v * job->width), dd_tail(job->sums, v * job->step),
                    job->width);
        if (sweep->squares.hi)
            dd_set(sweep->squares, v, dd_get(job->sums, (v + 1) * job->step - 1));
    }
}

flr_status flr_sweep_rows(flr_context *context, const flr_design *design, const flr_basis *basis,
                          const flr_sweep *sweep) {
    if (flr_walked_kinds(design))
        return flr_sweep_entries(context, design, basis, sweep);
    flr_mark mark = flr_set_mark(context);
    bool precise = sweep->precision == FLR_DOUBLE_DOUBLE;
    bool summed = sweep->gradients.hi || sweep->squares.hi;
    bool twofold = precise || sweep->gradients.lo;
    sweep_job job = {.context = context, .sweep = sweep, .width = flr_width(&design->model)};
    job.step = flr_round_up(job.width, 8) + 8;
    ptrdiff_t length = sweep->count * job.step;
    flr_streaming_block(design, job.width, &job.block_rows, &job.block_columns);
    job.as_given = flr_keeps_features(&design->model, basis);
    bool few = sweep->count == 1 ||
               (sweep->count < FLR_LEAST_TILED_VECTORS && job.as_given && flr_holds_floats(design));
    job.direct = few && !precise && (sweep->vectors || !design->model.factors);
    job.by_columns = precise && sweep->vectors && job.width <= FLR_WIDEST_BY_COLUMNS;
    job.tiled =
        sweep->count >= FLR_LEAST_TILED_VECTORS && (sweep->tiled || !precise) && !job.by_columns;
    if (job.by_columns) {
        job.block_rows = flr_rows_in(3072, job.width, 64) / 32 * 32;
    } else if (job.tiled) {
        job.block_rows = FLR_DOUBLE_DOUBLE_ROWS;
        if (!sweep->vectors || !sweep->gradients.hi) /* nothing packed is used twice */
            job.block_columns = flr_min(job.block_columns, FLR_BAND);
    } else if (job.direct) {
        bool by_rows = flr_is_row_major(design);
        job.block_rows = by_rows ? flr_rows_in(16384, job.width, FLR_ROW_GROUP)
                                 : flr_rows_in(1 << 18, job.width, 32);
        job.block_columns = 0;
    }
    job.block_rows = flr_min(job.block_rows, flr_round_up(design->rows + 1, FLR_ROW_GROUP));
    job.parts = flr_split_rows(context, design->rows, job.block_rows,
                               (double)((job.width + 2) * (1 + sweep->count) * (precise ? 4 : 1)) /
                                   (job.tiled ? 8 : 2),
                               summed ? length * 8 * (1 + twofold) : 0);
    job.readers = flr_open_readers(context, design, basis, job.parts.workers, job.block_rows,
                                   job.block_columns, sweep->precision);
    if (job.tiled && sweep->vectors) {
        job.across = flr_transpose_of(
            context, &(flr_matrix){(double *)sweep->vectors, sweep->count, job.width, job.width});
        job.by_row = flr_take_vector(
            context, job.readers.count * (job.block_rows * job.across.step + FLR_GAP), precise);
    } else if (sweep->vectors) {
        job.vectors = FLR_ZEROS(context, double, length + (job.parts.count > 1 ? FLR_GAP : 0));
    }
    job.scratch = flr_take_vector(
        context, job.readers.count * (sweep->count * job.block_rows + FLR_GAP), precise);
    if (summed)
        job.sums = flr_take_vector(context, job.parts.count * (length + FLR_GAP), twofold);
    if (twofold && !precise)
        job.recent = FLR_ZEROS(context, double, job.readers.count *(length + FLR_GAP));
    FLR_TRY(context->status);
    for (ptrdiff_t v = 0; job.vectors && v < sweep->count; v++)
        memcpy(job.vectors + v * job.step, sweep->vectors + v * job.width,
               (size_t)job.width * sizeof(double));

    FLR_TRY(flr_parallel_for(context, job.parts.count, job.readers.count, sweep_part, &job));
    if (summed)
        merge_parts(&job);
    flr_release(context, mark);
    return FLR_OK;
}
