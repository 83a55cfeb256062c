#include "targets.h"

/* ---- Turns ---- */

ptrdiff_t flr_targets_a_turn(const flr_slabs *slabs) {
    ptrdiff_t length = FLR_ROW_GROUP + (slabs ? slabs->columns : 0); /* kept of each target */
    bool packed_once = !slabs || flr_is_packed_once(slabs);
    ptrdiff_t count = packed_once ? flr_max(FLR_TURN_BYTES / 8 / length, FLR_WIDEST_STRIP)
                                  : flr_max(FLR_SLAB_BYTES / 8 / length, 4 * length);
    return flr_round_up(count, 2 * FLR_STRIP);
}

/* Over so many columns of the sums. The tasks also work on a triangle of this `side` for each. */
static flr_status start_strips(flr_context *context, const flr_slabs *slabs,
                               const flr_target_sums *sums, ptrdiff_t columns, ptrdiff_t side,
                               flr_strips *job) {
    ptrdiff_t count = sums->targets.model.targets, length = slabs ? sums->rows : 1,
              depth = slabs ? slabs->depth : FLR_DOUBLE_DOUBLE_ROWS;
    bool fleeting = slabs && slabs->fleeting;
    /* The sums of a strip stay in the cache. Where that allows, long runs of a row read faster. */
    ptrdiff_t strip = flr_min(FLR_STRIP_CELLS / 2 / length, flr_min(FLR_WIDEST_STRIP, count / 4));
    strip = fleeting
                ? flr_round_up(columns, FLR_ROW_GROUP)
                : flr_max(strip / FLR_STRIP, count < 8 * FLR_STRIP && sums->parts < 2 ? 1 : 2) *
                      FLR_STRIP;
    *job =
        (flr_strips){context, slabs, sums, .columns = columns, strip, flr_ceil_div(columns, strip)};
    job->block_rows = flr_is_row_major(&sums->targets)
                          ? flr_min(depth, flr_rows_in(FLR_STRIP_CELLS, strip, 32))
                          : depth;
    double cycles = (double)columns * ((double)sums->targets.rows * (1 + (double)length / 16) +
                                       (double)(4 * length + side * side / 16));
    ptrdiff_t most = flr_workers_with_room(8 * strip * (length + job->block_rows));
    int workers =
        fleeting ? (int)flr_min(most, slabs->readers.count) : flr_workers(context, most, cycles);
    job->readers = flr_open_readers(context, &sums->targets, &sums->basis, workers, job->block_rows,
                                    flr_min(strip, count), FLR_DOUBLE);
    return context->status;
}

static flr_range columns_of(const flr_strips *job, ptrdiff_t strip) {
    return (flr_range){strip * job->strip, flr_min((strip + 1) * job->strip, job->columns)};
}

static void read_block(flr_reader *reader, flr_range rows, flr_range targets) {
    flr_turn_to(reader, rows.begin, rows.end - rows.begin);
    flr_pack_rows(reader, rows.begin, targets.begin, targets.end - targets.begin);
}

/* A constant target gets its own value, exactly. */
static void centre_strip(void *argument, ptrdiff_t strip, int worker) {
    const flr_strips *job = argument;
    const flr_design *design = &job->sums->targets;
    flr_reader *reader = &job->readers.each[worker];
    flr_range targets = columns_of(job, strip);
    double shares[FLR_SAMPLED_ROWS], total = 0, arrays[4][FLR_WIDEST_STRIP];
    flr_turn_to(reader, job->sample_row, flr_min(FLR_SAMPLED_ROWS, design->rows - job->sample_row));
    for (ptrdiff_t r = 0; r < reader->packed.rows; r++)
        total += shares[r] = !design->roots.hi || reader->roots.hi[r] != 0;
    reader->packed.columns = targets.end - targets.begin;
    reader->kernels->pack(&reader->packer, job->sample_row, targets.begin, &reader->packed);
    for (int i = 0; i < 4; i++)
        flr_fill(arrays[i], job->strip, i == 0 ? INFINITY : i == 1 ? -INFINITY : 0);
    reader->kernels->summarize(
        &reader->packed, shares,
        &(flr_summary){arrays[0], arrays[1], arrays[2], .mean_square = arrays[3]});
    for (ptrdiff_t c = 0; c < reader->packed.columns; c++)
        job->sums->basis.centre[targets.begin + c] =
            arrays[0][c] < arrays[1][c] ? arrays[2][c] / total : arrays[0][c];
}

flr_status flr_start_target_sums(flr_context *context, const flr_design *design, double root_scale,
                                 flr_target_sums *sums) {
    *sums = (flr_target_sums){flr_targets_alone(design), .rows = design->rows + 1,
                              .noise = FLR_FLOAT64_NOISE};
    FLR_TRY(flr_plain_basis(context, &sums->targets.model, &sums->basis));
    sums->basis.root_scale = root_scale;
    if (!design->model.intercept)
        return FLR_OK;
    flr_mark mark = flr_set_mark(context);
    flr_strips job;
    FLR_TRY(start_strips(context, NULL, sums, design->model.targets, 0, &job));
    job.sample_row = design->rows / 2;
    while (design->roots.hi && design->roots.hi[job.sample_row] == 0)
        job.sample_row = (job.sample_row + 1) % design->rows;
    FLR_TRY(flr_parallel_for(context, job.strips, job.readers.count, centre_strip, &job));
    flr_release(context, mark);
    return FLR_OK;
}

/* ---- Sums ---- */

static flr_vector sums_of(const flr_target_sums *sums, ptrdiff_t part, ptrdiff_t row,
                          ptrdiff_t column) {
    return dd_tail(sums->cells, (part * sums->rows + row) * sums->step + column);
}

static flr_range layers_of(const flr_strips *job, ptrdiff_t part) {
    ptrdiff_t layers = flr_layers_loaded(job->slabs), parts = job->sums->parts;
    return (flr_range){layers * part / parts, layers * (part + 1) / parts};
}

/* Add a layer's products with a strip of the targets to `out` or, if `subtract` is set, the squares
 * of what those coefficients leave of them. */
static void take_layer(const flr_strips *job, flr_reader *reader, flr_layer layer,
                       flr_range targets, const double *subtract, double *out, ptrdiff_t step) {
    const flr_kernels *kernels = reader->kernels;
    flr_range all = {layer.row, layer.row + layer.block.rows};
    ptrdiff_t count = targets.end - targets.begin, columns = job->slabs->columns;
    ptrdiff_t tiles =
        flr_ceil_div(columns, kernels->lanes) * flr_ceil_div(count, kernels->tile_columns);
    for (ptrdiff_t row = all.begin; row < all.end; row += job->block_rows) {
        flr_range rows = {row, flr_min(row + job->block_rows, all.end)};
        flr_range next = {rows.end, flr_min(rows.end + job->block_rows, job->sums->targets.rows)};
        flr_packed a = layer.block;
        a.cells.hi += (row - all.begin) * kernels->lanes;
        a.rows = rows.end - row;
        ptrdiff_t done = 0;
        if (!subtract)
            flr_expect_block(reader, next, targets, tiles * a.rows / FLR_ROW_GROUP);
        if (!subtract && columns <= FLR_WIDEST_RIDING &&
            !flr_has_row_weights(&job->sums->targets)) {
            reader->packed.columns = count;
            done = kernels->cross_data(&reader->packer, row, targets.begin, &a, &reader->packed,
                                       out, step);
        }
        if (done == count)
            continue;
        read_block(reader, rows, (flr_range){targets.begin + done, targets.end});
        flr_view y = flr_view_packed(kernels, &reader->packed);
        if (subtract)
            kernels->multiply_matrices(
                &(flr_product){flr_view_packed(kernels, &a), flr_view_rows(kernels, subtract, step),
                               y, a.rows, columns, count, .update = FLR_SUBTRACT});
        else
            kernels->cross_pair(&a, &reader->packed, (flr_vector){out + done, NULL}, step,
                                &reader->packer.prefetch);
        kernels->fold_squares(y, a.rows, count - done, NULL, out + columns * step + done, NULL);
    }
}

/* Some columns of the lower triangle of A'A. */
static void square_layer(const flr_kernels *kernels, flr_packed a, flr_range columns, double *out,
                         ptrdiff_t step) {
    a.cells.hi += columns.begin / kernels->lanes * a.panel_step;
    a.columns -= columns.begin;
    kernels->cross(&a, (flr_range){0, a.columns}, (flr_range){0, columns.end - columns.begin},
                   &(flr_gram){{out + columns.begin * step, NULL}, a.columns, step, FLR_DOUBLE, 0},
                   &(flr_prefetch){0});
}

/* In the sums, the columns of A'A follow those of the targets. */
static ptrdiff_t start_of_gram(const flr_target_sums *sums) {
    return flr_round_up(sums->targets.model.targets, FLR_ROW_GROUP);
}

static void sum_layers(const flr_strips *job, int worker, flr_range layers, flr_range columns,
                       double *out, ptrdiff_t step) {
    ptrdiff_t gram = start_of_gram(job->sums);
    flr_range targets = {columns.begin, flr_min(columns.end, job->sums->targets.model.targets)};
    flr_range own = {flr_max(columns.begin - gram, 0), columns.end - gram};
    for (ptrdiff_t index = layers.begin; index < layers.end; index++) {
        flr_layer layer = flr_read_layer(job->slabs, index, worker);
        if (own.begin < own.end)
            square_layer(job->context->kernels, layer.block, own,
                         out + (gram + own.begin - columns.begin), step);
        if (targets.begin < targets.end)
            take_layer(job, &job->readers.each[worker], layer, targets, NULL, out, step);
    }
}

/* Long sums go through scratch, a chunk of layers at a time, and are then added in double-double.
 */
static void cross_strip(void *argument, ptrdiff_t task, int worker) {
    const flr_strips *job = argument;
    const flr_target_sums *sums = job->sums;
    ptrdiff_t part = task % sums->parts;
    flr_range columns = columns_of(job, task / sums->parts), layers = layers_of(job, part);
    flr_vector total = sums_of(sums, part, 0, columns.begin);
    ptrdiff_t count = flr_round_up(columns.end - columns.begin, FLR_ROW_GROUP);
    for (ptrdiff_t i = 0; job->slabs->loaded == 0 && i < sums->rows; i++)
        dd_clear(dd_tail(total, i * sums->step), count);
    if (!total.lo) {
        sum_layers(job, worker, layers, columns, total.hi, sums->step);
        return;
    }
    flr_vector chunk = {flr_row(&job->scratch, worker), NULL};
    for (ptrdiff_t first = layers.begin; first < layers.end && !flr_stopped(job->context, worker);
         first += FLR_CHUNK_LAYERS) {
        dd_clear(chunk, sums->rows * count);
        sum_layers(job, worker, (flr_range){first, flr_min(first + FLR_CHUNK_LAYERS, layers.end)},
                   columns, chunk.hi, count);
        for (ptrdiff_t i = 0; i < sums->rows; i++)
            job->context->kernels->add_multiple(dd_from(1), dd_tail(chunk, i * count),
                                                dd_tail(total, i * sums->step), count);
    }
}

static flr_status run_slabs(flr_slabs *slabs, flr_strips *job, flr_task *task) {
    for (ptrdiff_t slab = 0; slab * slabs->layers < flr_count_layers(slabs); slab++) {
        FLR_TRY(flr_load_slab(slabs, slab));
        FLR_TRY(flr_parallel_for(slabs->context, job->strips * job->sums->parts, job->readers.count,
                                 task, job));
    }
    return FLR_OK;
}

static ptrdiff_t count_parts(const flr_slabs *slabs, const flr_target_sums *sums) {
    ptrdiff_t count = sums->targets.model.targets, bytes = 8 * sums->rows * sums->step;
    if (slabs->fleeting)
        return flr_min(flr_split_rows(slabs->context, slabs->terms.rows, slabs->depth,
                                      flr_row_cycles(slabs, count), 2 * bytes)
                           .count,
                       2 * flr_max(1, FLR_SLAB_BYTES / 2 / bytes));
    ptrdiff_t parts =
        flr_min(flr_ceil_div(4 * FLR_WIDEST_STRIP, 2 * count + FLR_STRIP), FLR_SLAB_BYTES / bytes);
    return flr_max(1, flr_min(parts, slabs->layers / 3) / 2 * 2);
}

flr_status flr_shape_target_sums(const flr_slabs *slabs, flr_target_sums *sums, bool with_gram) {
    sums->rows = slabs->columns + 1;
    sums->step = flr_padded_step(start_of_gram(sums) + (with_gram ? slabs->columns : 0));
    sums->parts = count_parts(slabs, sums);
    /* The errors of separate chunks are taken to be independent, as far as there are sixteen. */
    double layers = (double)flr_count_layers(slabs), parts = (double)sums->parts;
    bool chunked = layers > FLR_PLAIN_LAYERS * parts;
    double chunks = chunked ? layers / FLR_CHUNK_LAYERS : parts;
    double length = chunked ? 1 : fmax(1, sqrt(layers / parts / (2 * FLR_CHUNK_LAYERS)));
    sums->noise = FLR_FLOAT64_NOISE * length *
                  (slabs->pile_up > 1 ? slabs->pile_up : 1 / sqrt(fmin(chunks, 16)));
    sums->cells = flr_take_vector(slabs->context, sums->parts * sums->rows * sums->step, chunked);
    return slabs->context->status;
}

flr_status flr_cross_targets(flr_slabs *slabs, const flr_target_sums *sums, flr_gram *gram) {
    flr_context *context = slabs->context;
    flr_mark mark = flr_set_mark(context);
    flr_strips job;
    FLR_TRY(start_strips(context, slabs, sums,
                         gram ? start_of_gram(sums) + slabs->columns : sums->targets.model.targets,
                         0, &job));
    job.scratch =
        flr_worker_rows(context, job.readers.count, sums->cells.lo ? sums->rows * job.strip : 0);
    FLR_TRY(context->status);
    FLR_TRY(run_slabs(slabs, &job, cross_strip));
    if (gram)
        flr_total_sums(context->kernels, sums, start_of_gram(sums),
                       &(flr_matrix){gram->cells.hi, gram->size, gram->size, gram->step});
    flr_release(context, mark);
    return FLR_OK;
}

flr_status flr_open_strips(flr_slabs *slabs, const flr_target_sums *sums, flr_strips *strips) {
    FLR_TRY(flr_load_slab(slabs, 0));
    FLR_TRY(start_strips(slabs->context, slabs, sums, sums->targets.model.targets, slabs->columns,
                         strips));
    strips->scratch = flr_worker_rows(slabs->context, strips->readers.count,
                                      sums->rows * flr_padded_step(strips->strip));
    return slabs->context->status;
}

flr_target_sums flr_sum_strip(const flr_strips *strips, ptrdiff_t strip, int worker) {
    flr_target_sums own = *strips->sums;
    flr_range targets = columns_of(strips, strip);
    own.step = flr_padded_step(targets.end - targets.begin);
    own.cells.hi = flr_row(&strips->scratch, worker);
    dd_clear(own.cells, own.rows * own.step);
    sum_layers(strips, worker, (flr_range){0, strips->slabs->layers}, targets, own.cells.hi,
               own.step);
    return own;
}

flr_readers flr_open_strip_readers(flr_context *context, const flr_target_sums *sums, int workers) {
    return flr_open_readers(context, &sums->targets, &sums->basis, workers, FLR_MOST_ROWS, 0,
                            FLR_DOUBLE);
}

void flr_copy_targets(flr_reader *reader, ptrdiff_t first, const flr_packed *into,
                      double *squares) {
    reader->packed.panel_step = into->panel_step;
    for (ptrdiff_t row = 0; row < into->rows; row += FLR_MOST_ROWS) {
        reader->packed.cells.hi = into->cells.hi + row * reader->kernels->lanes;
        read_block(reader, (flr_range){row, flr_min(row + FLR_MOST_ROWS, into->rows)},
                   (flr_range){first, first + into->columns});
    }
    flr_fill(squares, FLR_STRIP, 0);
    reader->kernels->fold_squares(flr_view_packed(reader->kernels, into), into->rows, into->columns,
                                  NULL, squares, NULL);
}

void flr_total_sums(const flr_kernels *kernels, const flr_target_sums *sums, ptrdiff_t first,
                    const flr_matrix *into) {
    for (ptrdiff_t i = 0; i < into->rows; i++) {
        memcpy(flr_row(into, i), sums_of(sums, 0, i, first).hi,
               (size_t)into->columns * sizeof(double));
        for (ptrdiff_t c = 0; sums->parts > 1 && c < into->columns; c += FLR_STRIP) {
            double carries[FLR_STRIP] = {0};
            for (ptrdiff_t part = 1; part < sums->parts; part++)
                kernels->add_multiple(dd_from(1), sums_of(sums, part, i, first + c),
                                      (flr_vector){flr_row(into, i) + c, carries},
                                      flr_min(FLR_STRIP, into->columns - c));
        }
    }
}

/* ---- Residuals ---- */

static void subtract_strip(void *argument, ptrdiff_t task, int worker) {
    const flr_strips *job = argument;
    const flr_target_sums *sums = job->sums;
    ptrdiff_t part = task % sums->parts;
    flr_range targets = columns_of(job, task / sums->parts);
    ptrdiff_t count = targets.end - targets.begin;
    if (!memchr(job->verdicts + targets.begin, FLR_NEEDS_RESIDUAL, (size_t)count))
        return;
    if (job->slabs->loaded == 0)
        dd_clear(sums_of(sums, part, sums->rows - 1, targets.begin),
                 flr_round_up(count, FLR_ROW_GROUP));
    flr_range layers = layers_of(job, part);
    for (ptrdiff_t layer = layers.begin; layer < layers.end && !flr_stopped(job->context, worker);
         layer++)
        take_layer(job, &job->readers.each[worker], flr_read_layer(job->slabs, layer, worker),
                   targets, sums_of(sums, 0, 0, targets.begin).hi,
                   sums_of(sums, part, 0, targets.begin).hi, sums->step);
}

flr_status flr_square_residuals(flr_slabs *slabs, const flr_target_sums *sums,
                                const uint8_t *verdicts) {
    flr_mark mark = flr_set_mark(slabs->context);
    flr_strips job;
    FLR_TRY(start_strips(slabs->context, slabs, sums, sums->targets.model.targets, 0, &job));
    job.verdicts = verdicts;
    FLR_TRY(run_slabs(slabs, &job, subtract_strip));
    flr_release(slabs->context, mark);
    return FLR_OK;
}
