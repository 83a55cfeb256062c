#include "targets.h"

/* ---- Slabs ---- */

flr_status flr_open_slabs(flr_context *context, const flr_design *design, const flr_basis *basis,
                          const flr_banded *whitening, flr_precision precision, flr_slabs *slabs) {
    const flr_kernels *kernels = context->kernels;
    ptrdiff_t width = design->model.terms + 1;
    *slabs =
        (flr_slabs){context,
                    flr_terms_alone(design),
                    basis,
                    whitening,
                    precision,
                    .columns = whitening ? whitening->matrix.rows : width,
                    .depth = flr_min(design->rows <= kernels->depth
                                         ? kernels->depth
                                         : flr_tile_depth(kernels->tile_columns, kernels->depth),
                                     flr_round_up(design->rows, FLR_ROW_GROUP)),
                    .loaded = -1};
    slabs->panel_step = slabs->depth * kernels->lanes + 8;
    slabs->layer_step =
        flr_round_up(slabs->columns, FLR_ROW_GROUP) / kernels->lanes * slabs->panel_step;
    if (!design->rows) /* a stream */
        return FLR_OK;
    slabs->layers = flr_min(flr_ceil_div(design->rows, slabs->depth),
                            flr_max(FLR_CHUNK_LAYERS, FLR_SLAB_BYTES / 8 / slabs->layer_step));
    double cycles = (double)design->rows * (double)width * (whitening ? 1 + (double)width / 8 : 1);
    slabs->readers =
        flr_open_readers(context, &slabs->terms, basis, flr_workers(context, slabs->layers, cycles),
                         slabs->depth, whitening ? width : 0, precision);
    slabs->cells = FLR_TAKE(context, double, slabs->layers * slabs->layer_step);
    if (whitening)
        slabs->transposed = flr_transpose_of(context, &whitening->matrix);
    if (precision == FLR_DOUBLE_DOUBLE)
        slabs->lows = FLR_TAKE(context, double, slabs->readers.count * slabs->layer_step);
    return context->status;
}

static ptrdiff_t count_layers(const flr_slabs *slabs) {
    return flr_ceil_div(slabs->terms.rows, slabs->depth);
}

static ptrdiff_t layers_loaded(const flr_slabs *slabs) {
    return flr_min(slabs->layers, count_layers(slabs) - slabs->loaded * slabs->layers);
}

static flr_range rows_of_layer(const flr_slabs *slabs, ptrdiff_t layer) {
    ptrdiff_t row = (slabs->loaded * slabs->layers + layer) * slabs->depth;
    return (flr_range){row, flr_min(row + slabs->depth, slabs->terms.rows)};
}

/* Some rows of the loaded slab, all in one layer, from a column on. */
static flr_packed block_of(const flr_slabs *slabs, flr_range rows, ptrdiff_t column) {
    ptrdiff_t lanes = slabs->context->kernels->lanes;
    ptrdiff_t layer = rows.begin / slabs->depth % slabs->layers;
    double *cells = slabs->cells + layer * slabs->layer_step + column / lanes * slabs->panel_step +
                    rows.begin % slabs->depth * lanes;
    return (flr_packed){
        {cells, NULL}, rows.end - rows.begin, slabs->columns - column, slabs->panel_step};
}

static void fill_layer(void *argument, ptrdiff_t layer, int worker) {
    const flr_slabs *slabs = argument;
    flr_reader *reader = &slabs->readers.each[worker];
    flr_range rows = rows_of_layer(slabs, layer);
    flr_packed into = block_of(slabs, rows, 0);
    if (!slabs->whitening)
        reader->packed = into;
    flr_turn_to(reader, rows.begin, into.rows);
    flr_pack_rows(reader, rows.begin, 0, slabs->terms.model.terms + 1);
    if (!slabs->whitening)
        return;
    into.cells.lo = slabs->lows ? slabs->lows + worker * slabs->layer_step : NULL;
    dd_clear(into.cells, slabs->layer_step);
    flr_multiply_by_banded(reader->kernels, flr_view_packed(reader->kernels, &reader->packed),
                           slabs->whitening, &slabs->transposed,
                           flr_view_packed(reader->kernels, &into), into.rows);
}

static flr_status load_slab(flr_slabs *slabs, ptrdiff_t slab) {
    if (slabs->loaded == slab)
        return FLR_OK;
    slabs->loaded = slab;
    return flr_parallel_for(slabs->context, layers_loaded(slabs), slabs->readers.count, fill_layer,
                            slabs);
}

/* ---- Turns ---- */

ptrdiff_t flr_targets_a_turn(const flr_slabs *slabs) {
    ptrdiff_t length = FLR_ROW_GROUP + (slabs ? slabs->columns : 0); /* kept of each target */
    bool packed_once = !slabs || slabs->layers == count_layers(slabs);
    ptrdiff_t count = packed_once ? flr_max(FLR_TURN_BYTES / 8 / length, FLR_WIDEST_STRIP)
                                  : flr_max(FLR_SLAB_BYTES / 8 / length, 4 * length);
    return flr_round_up(count, 2 * FLR_STRIP);
}

/* A task takes a strip of the targets over one part of the rows of a slab. */
typedef struct {
    flr_context *context;
    const flr_slabs *slabs;
    const flr_target_sums *sums;
    flr_target_sums own; /* for A'A, if it has cells */
    const uint8_t *verdicts;
    flr_readers readers;
    ptrdiff_t strip, strips, own_strips, block_rows;
    double *scratch; /* a strip of the sums for each reader */
    ptrdiff_t sample_row;
} strips_job;

static flr_status start_strips(flr_context *context, const flr_slabs *slabs,
                               const flr_target_sums *sums, ptrdiff_t length, strips_job *job) {
    ptrdiff_t count = sums->targets.model.targets,
              depth = slabs ? slabs->depth : FLR_DOUBLE_DOUBLE_ROWS;
    /* The sums of a strip stay in the cache. Where that allows, long runs of a row read faster. */
    ptrdiff_t strip = flr_min(FLR_STRIP_CELLS / length, flr_min(FLR_WIDEST_STRIP, count / 4));
    *job = (strips_job){context, slabs, sums, .strip = flr_max(strip / FLR_STRIP, 2) * FLR_STRIP};
    job->strips = flr_ceil_div(count, job->strip);
    job->block_rows = flr_is_row_major(&sums->targets)
                          ? flr_min(depth, flr_rows_in(FLR_STRIP_CELLS, job->strip, 32))
                          : depth;
    double cycles =
        (double)sums->targets.rows * (double)count * (1 + (slabs ? (double)length / 16 : 0)) +
        4 * (double)(count * length);
    job->readers = flr_open_readers(context, &sums->targets, &sums->basis,
                                    flr_workers(context, FLR_MOST_PARTS, cycles), job->block_rows,
                                    flr_min(job->strip, count), FLR_DOUBLE);
    return context->status;
}

static flr_range targets_of(const strips_job *job, ptrdiff_t strip, ptrdiff_t count) {
    return (flr_range){strip * job->strip, flr_min((strip + 1) * job->strip, count)};
}

static void read_block(flr_reader *reader, flr_range rows, flr_range targets) {
    flr_turn_to(reader, rows.begin, rows.end - rows.begin);
    flr_pack_rows(reader, rows.begin, targets.begin, targets.end - targets.begin);
}

/* A constant target gets its own value, exactly. */
static void centre_strip(void *argument, ptrdiff_t strip, int worker) {
    const strips_job *job = argument;
    const flr_design *design = &job->sums->targets;
    flr_reader *reader = &job->readers.each[worker];
    flr_range targets = targets_of(job, strip, design->model.targets);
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
    strips_job job;
    FLR_TRY(start_strips(context, NULL, sums, 1, &job));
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

static flr_range layers_of(const strips_job *job, ptrdiff_t part) {
    ptrdiff_t layers = layers_loaded(job->slabs), parts = job->sums->parts;
    return (flr_range){layers * part / parts, layers * (part + 1) / parts};
}

/* Add a layer's products with a strip of the targets to `out` or, if `subtract` is set, the squares
 * of what those coefficients leave of them. */
static void take_layer(const strips_job *job, flr_reader *reader, ptrdiff_t layer,
                       flr_range targets, const double *subtract, double *out, ptrdiff_t step) {
    const flr_kernels *kernels = reader->kernels;
    flr_range all = rows_of_layer(job->slabs, layer);
    ptrdiff_t count = targets.end - targets.begin, columns = job->slabs->columns;
    ptrdiff_t tiles =
        flr_ceil_div(columns, kernels->lanes) * flr_ceil_div(count, kernels->tile_columns);
    for (ptrdiff_t row = all.begin; row < all.end; row += job->block_rows) {
        flr_range rows = {row, flr_min(row + job->block_rows, all.end)};
        flr_range next = {rows.end, flr_min(rows.end + job->block_rows, job->sums->targets.rows)};
        flr_packed a = block_of(job->slabs, rows, 0);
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
            kernels->multiply_matrices(&(flr_product){flr_view_packed(kernels, &a),
                                                      flr_view_rows(kernels, subtract, step), y,
                                                      a.rows, columns, count, FLR_SUBTRACT});
        else
            kernels->cross_pair(&a, &reader->packed, (flr_vector){out + done, NULL}, step,
                                &reader->packer.prefetch);
        kernels->fold_squares(y, a.rows, count - done, NULL, out + columns * step + done, NULL);
    }
}

/* The lower triangle of A'A, and a little more. */
static void square_layer(const strips_job *job, ptrdiff_t layer, flr_range columns, double *out,
                         ptrdiff_t step) {
    flr_packed a = block_of(job->slabs, rows_of_layer(job->slabs, layer), columns.begin), b = a;
    b.columns = columns.end - columns.begin;
    job->context->kernels->cross_pair(&a, &b, (flr_vector){out + columns.begin * step, NULL}, step,
                                      &(flr_prefetch){0});
}

/* Long sums go through scratch, a chunk of layers at a time, and are then added
 * in double-double. */
static void cross_strip(void *argument, ptrdiff_t task, int worker) {
    const strips_job *job = argument;
    ptrdiff_t part = task % job->sums->parts, strip = task / job->sums->parts;
    bool own = strip >= job->strips;
    const flr_target_sums *sums = own ? &job->own : job->sums;
    flr_range columns = own ? targets_of(job, strip - job->strips, job->slabs->columns)
                            : targets_of(job, strip, sums->targets.model.targets);
    flr_range layers = layers_of(job, part);
    flr_vector total = sums_of(sums, part, 0, columns.begin);
    ptrdiff_t step = total.lo ? job->strip : sums->step,
              count = flr_round_up(columns.end - columns.begin, FLR_ROW_GROUP);
    double *out = total.lo ? job->scratch + worker * sums->rows * step : total.hi;
    for (ptrdiff_t i = 0; job->slabs->loaded == 0 && i < sums->rows; i++)
        dd_clear(dd_tail(total, i * sums->step), count);
    for (ptrdiff_t first = layers.begin; first < layers.end; first += FLR_CHUNK_LAYERS) {
        if (total.lo)
            memset(out, 0, (size_t)(sums->rows * step) * sizeof(double));
        for (ptrdiff_t layer = first; layer < flr_min(first + FLR_CHUNK_LAYERS, layers.end);
             layer++)
            if (own)
                square_layer(job, layer, columns, out, step);
            else
                take_layer(job, &job->readers.each[worker], layer, columns, NULL, out, step);
        for (ptrdiff_t i = 0; total.lo && i < sums->rows; i++)
            job->context->kernels->add_multiple(dd_from(1), (flr_vector){out + i * step, NULL},
                                                dd_tail(total, i * sums->step), count);
    }
}

static flr_status run_slabs(flr_slabs *slabs, strips_job *job, flr_task *task) {
    for (ptrdiff_t slab = 0; slab * slabs->layers < count_layers(slabs); slab++) {
        FLR_TRY(load_slab(slabs, slab));
        FLR_TRY(flr_parallel_for(slabs->context, (job->strips + job->own_strips) * job->sums->parts,
                                 job->readers.count, task, job));
    }
    return FLR_OK;
}

flr_status flr_cross_targets(flr_slabs *slabs, flr_target_sums *sums, flr_gram *gram) {
    flr_context *context = slabs->context;
    ptrdiff_t count = sums->targets.model.targets, layers = count_layers(slabs);
    sums->rows = slabs->columns + 1;
    sums->step = flr_padded_step(count);
    ptrdiff_t cells = sums->rows * flr_max(sums->step, gram ? sums->rows : 0);
    sums->parts = flr_min(flr_ceil_div(4 * FLR_WIDEST_STRIP, 2 * count + FLR_STRIP),
                          FLR_SLAB_BYTES / 8 / cells);
    sums->parts = flr_max(1, flr_min(sums->parts, slabs->layers / 4));
    /* The errors of separate chunks are taken to be independent, as far as there are sixteen. */
    bool chunked = layers > 2 * FLR_CHUNK_LAYERS * sums->parts;
    double chunks = chunked ? (double)layers / FLR_CHUNK_LAYERS : (double)sums->parts;
    sums->noise =
        FLR_FLOAT64_NOISE * (slabs->pile_up > 1 ? slabs->pile_up : 1 / sqrt(fmin(chunks, 16)));
    sums->cells = flr_take_vector(context, sums->parts * sums->rows * sums->step, chunked);

    flr_mark mark = flr_set_mark(context);
    strips_job job;
    FLR_TRY(start_strips(context, slabs, sums, sums->rows, &job));
    job.scratch =
        FLR_TAKE(context, double, chunked ? job.readers.count * sums->rows * job.strip : 0);
    if (gram) {
        job.own = *sums;
        job.own.step = flr_padded_step(slabs->columns);
        job.own.cells = flr_take_vector(context, sums->parts * sums->rows * job.own.step, chunked);
        job.own_strips = flr_ceil_div(slabs->columns, job.strip);
    }
    FLR_TRY(context->status);
    FLR_TRY(run_slabs(slabs, &job, cross_strip));
    if (gram)
        flr_total_sums(context->kernels, &job.own, 0,
                       &(flr_matrix){gram->cells.hi, gram->size, gram->size, gram->step});
    flr_release(context, mark);
    return FLR_OK;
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
    const strips_job *job = argument;
    const flr_target_sums *sums = job->sums;
    ptrdiff_t part = task % sums->parts;
    flr_range targets = targets_of(job, task / sums->parts, sums->targets.model.targets);
    ptrdiff_t count = targets.end - targets.begin;
    if (!memchr(job->verdicts + targets.begin, FLR_NEEDS_RESIDUAL, (size_t)count))
        return;
    if (job->slabs->loaded == 0)
        dd_clear(sums_of(sums, part, sums->rows - 1, targets.begin),
                 flr_round_up(count, FLR_ROW_GROUP));
    flr_range layers = layers_of(job, part);
    for (ptrdiff_t layer = layers.begin; layer < layers.end; layer++)
        take_layer(job, &job->readers.each[worker], layer, targets,
                   sums_of(sums, 0, 0, targets.begin).hi, sums_of(sums, part, 0, targets.begin).hi,
                   sums->step);
}

flr_status flr_square_residuals(flr_slabs *slabs, const flr_target_sums *sums,
                                const uint8_t *verdicts) {
    flr_mark mark = flr_set_mark(slabs->context);
    strips_job job;
    FLR_TRY(start_strips(slabs->context, slabs, sums, sums->rows, &job));
    job.verdicts = verdicts;
    FLR_TRY(run_slabs(slabs, &job, subtract_strip));
    flr_release(slabs->context, mark);
    return FLR_OK;
}
