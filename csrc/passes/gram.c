/* Grams. A narrow one is summed over parts of the rows, each with a copy of the result. A wide one
 * is summed over slabs of packed rows that all workers share, each with its own cells of the
 * result, so that memory does not grow with the workers. */
#include "passes.h"

flr_gram flr_zero_gram(flr_context *context, ptrdiff_t size, flr_precision precision) {
    ptrdiff_t step = flr_padded_step(size);
    return (flr_gram){flr_zero_vector(context, size * step, precision == FLR_DOUBLE_DOUBLE), size,
                      step, precision, 0};
}

/* A block's own error, and that of adding up `blocks` of them. Rounding errors of plain sums are
 * taken to pile up, as they do when rows repeat. */
static double noise(flr_precision precision, ptrdiff_t blocks) {
    return precision == FLR_SINGLE   ? FLR_FLOAT32_NOISE
           : precision == FLR_DOUBLE ? FLR_FLOAT64_NOISE * (1 + (double)blocks / 128)
                                     : FLR_DOUBLE_DOUBLE_NOISE * (1 + sqrt((double)blocks) / 32);
}

static double row_cycles(ptrdiff_t size, bool precise) {
    return (double)size * (1 + (double)size / 16) * (precise ? 5 : 1);
}

static void count_rows(flr_readers readers, flr_moments *moments) {
    moments->rows = moments->dropped = 0;
    for (int w = 0; w < readers.count; w++) {
        moments->rows += readers.each[w].present;
        moments->dropped += readers.each[w].dropped;
    }
}

static void pack_terms(flr_reader *reader, const double *gains, ptrdiff_t term, ptrdiff_t row,
                       flr_packed into) {
    const flr_kernels *kernels = reader->kernels;
    ptrdiff_t lanes = kernels->lanes, padded = flr_round_up(into.rows, FLR_ROW_GROUP);
    for (ptrdiff_t c = 0; padded > into.rows && c < into.columns; c += lanes)
        dd_clear(dd_tail(into.cells, c / lanes * into.panel_step + into.rows * lanes),
                 (padded - into.rows) * lanes);
    if (kernels->pack_across(&reader->packer, row, term, gains + term, &into))
        return;
    flr_turn_to(reader, row, into.columns);
    flr_pack_rows(reader, row, term, into.rows);
    kernels->transpose(flr_view_packed(kernels, &reader->packed), flr_view_packed(kernels, &into),
                       flr_round_up(into.columns, lanes), into.rows, gains + term);
}

/* ---- By parts of the lines: the rows, or the terms for the gram of the rows ---- */

typedef struct {
    flr_context *context;
    flr_readers readers;
    flr_parts parts;
    ptrdiff_t block_rows;
    flr_gram total;    /* also the first part's sums */
    flr_vector others; /* the other parts' sums */
    const double *gains;
    flr_matrix across; /* with those, a packed block for each reader */
} parts_job;

static flr_gram part_sums(const parts_job *job, ptrdiff_t part) {
    flr_gram sums = job->total;
    if (part)
        sums.cells = dd_tail(job->others, (part - 1) * (sums.size * sums.step + FLR_GAP) + FLR_GAP);
    return sums;
}

static void sum_part(void *argument, ptrdiff_t part, int worker) {
    const parts_job *job = argument;
    flr_reader *reader = &job->readers.each[worker];
    const flr_kernels *kernels = reader->kernels;
    flr_gram sums = part_sums(job, part);
    if (part)
        dd_clear(sums.cells, sums.size * sums.step);
    ptrdiff_t panels = flr_ceil_div(sums.size, kernels->lanes), below = panels - 2;
    ptrdiff_t tiles = sums.cells.lo
                          ? panels * (panels + 1) / 2
                          : panels + below * (below * kernels->lanes + kernels->tile_columns) /
                                         (2 * kernels->tile_columns) * (below > 0);
    ptrdiff_t row = part * job->parts.rows, length = job->block_rows;
    ptrdiff_t end = flr_min(row + job->parts.rows, reader->packer.design->rows);
    for (ptrdiff_t blocks = 1; row < end; blocks++, row += length) {
        ptrdiff_t next = row + length;
        flr_turn_to(reader, row, flr_min(length, end - row));
        if (sums.cells.lo)
            flr_pack_rows(reader, row, 0, sums.size);
        if (next < end)
            flr_expect_rows(reader, next, flr_min(length, end - next),
                            tiles * length / FLR_ROW_GROUP);
        flr_range all = {0, sums.size};
        if (sums.cells.lo)
            kernels->cross(&reader->packed, all, all, &sums, &reader->packer.prefetch);
        else
            kernels->sum_rows(&reader->packer, row, flr_roots_of(reader), &reader->packed, &sums);
        if (blocks % 256 == 0 && flr_stopped(job->context, worker))
            return;
    }
    if (!sums.cells.lo)
        kernels->finish_sums(&sums);
}

static void sum_part_of_terms(void *argument, ptrdiff_t part, int worker) {
    const parts_job *job = argument;
    flr_reader *reader = &job->readers.each[worker];
    flr_gram sums = part_sums(job, part);
    if (part)
        dd_clear(sums.cells, sums.size * sums.step);
    flr_packed block = {{flr_row(&job->across, worker), NULL},
                        .columns = sums.size,
                        job->block_rows * reader->kernels->lanes + 8};
    flr_range all = {0, sums.size};
    ptrdiff_t end = flr_min((part + 1) * job->parts.rows, reader->packer.design->model.terms);
    for (ptrdiff_t term = part * job->parts.rows, blocks = 1; term < end;
         term += block.rows, blocks++) {
        block.rows = flr_min(job->block_rows, end - term);
        pack_terms(reader, job->gains, term, 0, block);
        reader->kernels->cross(&block, all, all, &sums, &(flr_prefetch){0});
        if (blocks % 256 == 0 && flr_stopped(job->context, worker))
            return;
    }
}

/* Compensated, so that the count of parts adds no error. */
static void merge_row(void *argument, ptrdiff_t i, int worker) {
    (void)worker;
    const parts_job *job = argument;
    double carries[FLR_WIDEST_IN_PARTS] = {0};
    flr_vector total = dd_tail(job->total.cells, i * job->total.step);
    total.lo = total.lo ? total.lo : carries;
    for (ptrdiff_t part = 1; part < job->parts.count; part++)
        job->context->kernels->add_multiple(
            dd_from(1), dd_tail(part_sums(job, part).cells, i * job->total.step), total, i + 1);
}

static flr_status sum_by_parts(flr_context *context, const flr_design *design, const double *gains,
                               flr_moments *moments) {
    flr_gram *gram = &moments->gram;
    bool precise = gram->precision == FLR_DOUBLE_DOUBLE;
    ptrdiff_t cells = gram->size * gram->step;
    parts_job job = {.context = context, .total = *gram, .gains = gains};
    /* Each column that lies apart takes a search and a stream of its own in every block. */
    bool long_blocks = !gains && (gram->size <= FLR_NARROW_GRAM || !flr_is_row_major(design));
    job.block_rows = precise       ? FLR_DOUBLE_DOUBLE_ROWS
                     : long_blocks ? FLR_MOST_ROWS
                                   : context->kernels->depth;
    job.parts = flr_split_rows(context, gains ? design->model.terms : design->rows, job.block_rows,
                               row_cycles(gram->size, precise), cells * 8 * (1 + precise));
    job.readers = flr_open_readers(context, design, &moments->basis, job.parts.workers,
                                   gains ? gram->size : job.block_rows,
                                   gains ? job.block_rows : gram->size, gram->precision);
    if (gains)
        job.across = flr_worker_rows(context, job.readers.count,
                                     gram->step * (job.block_rows + FLR_ROW_GROUP));
    job.others = flr_take_vector(context, (job.parts.count - 1) * (cells + FLR_GAP), precise);
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, job.parts.count, job.readers.count,
                             gains ? sum_part_of_terms : sum_part, &job));
    count_rows(job.readers, moments);
    gram->noise = noise(gram->precision, job.parts.rows / job.block_rows);
    if (job.parts.count == 1)
        return FLR_OK;
    int workers = flr_workers(context, gram->size, (double)(job.parts.count * cells));
    return flr_parallel_for(context, gram->size, workers, merge_row, &job);
}

/* ---- By cells of the result ---- */

typedef struct {
    flr_context *context;
    flr_readers readers;
    const double *gains;
    flr_gram gram;
    ptrdiff_t lines, depth, panel_columns, panel_step, block_step, chunks, side;
    flr_vector slab;
    ptrdiff_t first_line, blocks;
} slab_job;

static flr_packed slab_block(const slab_job *job, ptrdiff_t layer, ptrdiff_t column) {
    ptrdiff_t at = layer * job->block_step + column / job->panel_columns * job->panel_step;
    return (flr_packed){dd_tail(job->slab, at),
                        flr_min(job->depth, job->lines - job->first_line - layer * job->depth),
                        job->gram.size - column, job->panel_step};
}

static void pack_rows(flr_reader *reader, bool single, ptrdiff_t row, ptrdiff_t column,
                      flr_packed into) {
    ptrdiff_t present = reader->present, dropped = reader->dropped;
    if (!single)
        reader->packed = into;
    flr_turn_to(reader, row, into.rows);
    flr_pack_rows(reader, row, column, into.columns);
    if (single)
        reader->kernels->round_to_single(&reader->packed, &into);
    if (column) { /* the first chunk counts the rows */
        reader->present = present;
        reader->dropped = dropped;
    }
}

static ptrdiff_t chunk_size(const slab_job *job) {
    return job->gains ? 64 : FLR_CHUNK_COLUMNS;
}

static void fill_chunk(void *argument, ptrdiff_t index, int worker) {
    const slab_job *job = argument;
    ptrdiff_t layer = index / job->chunks, column = index % job->chunks * chunk_size(job);
    ptrdiff_t line = job->first_line + layer * job->depth;
    flr_packed into = slab_block(job, layer, column);
    into.columns = flr_min(into.columns, chunk_size(job));
    if (job->gains)
        pack_terms(&job->readers.each[worker], job->gains, line, column, into);
    else
        pack_rows(&job->readers.each[worker], job->gram.precision == FLR_SINGLE, line, column,
                  into);
}

void flr_cell_ranges(ptrdiff_t index, ptrdiff_t side, ptrdiff_t size, flr_range *rows,
                     flr_range *columns) {
    /* The full cells come first, and the cheaper ones on the diagonal last. */
    ptrdiff_t sides = flr_ceil_div(size, side), full = sides * (sides - 1) / 2, i = 1, j = index;
    if (index >= full)
        i = j = index - full;
    else
        for (; j >= i; i++)
            j -= i;
    *rows = (flr_range){i * side, flr_min(size, (i + 1) * side)};
    *columns = (flr_range){j * side, flr_min(size, (j + 1) * side)};
}

ptrdiff_t flr_cell_side(ptrdiff_t tile_columns, ptrdiff_t size, int workers, ptrdiff_t *cells) {
    /* Each side is a multiple of a tile's width, so the tiles do not depend on the workers. */
    for (ptrdiff_t side = flr_widest_cell();; side -= tile_columns) {
        ptrdiff_t sides = flr_ceil_div(size, side);
        *cells = sides * (sides + 1) / 2;
        if (*cells >= 8 * (workers - 1) || side < 24 + tile_columns)
            return side;
    }
}

static void sum_cell(void *argument, ptrdiff_t index, int worker) {
    (void)worker;
    const slab_job *job = argument;
    flr_range rows, columns;
    flr_cell_ranges(index, job->side, job->gram.size, &rows, &columns);
    flr_prefetch none = {0};
    for (ptrdiff_t b = 0; b < job->blocks; b++) {
        flr_packed packed = slab_block(job, b, 0);
        job->context->kernels->cross(&packed, rows, columns, &job->gram, &none);
    }
}

static flr_status sum_by_cells(flr_context *context, const flr_design *design, const double *gains,
                               flr_moments *moments) {
    const flr_kernels *kernels = context->kernels;
    bool precise = moments->gram.precision == FLR_DOUBLE_DOUBLE;
    bool single = moments->gram.precision == FLR_SINGLE;
    ptrdiff_t size = moments->gram.size, cells;
    slab_job job = {.context = context, .gains = gains, .gram = moments->gram};
    job.lines = gains ? design->model.terms : design->rows;
    job.depth =
        precise ? FLR_DOUBLE_DOUBLE_ROWS
                : flr_tile_depth(kernels->tile_columns, single ? FLR_SINGLE_ROWS : kernels->depth);
    job.panel_step = job.depth * kernels->lanes + 8;
    job.panel_columns = kernels->lanes << single;
    job.block_step = flr_ceil_div(size, job.panel_columns) * job.panel_step;
    job.chunks = flr_ceil_div(size, chunk_size(&job));
    ptrdiff_t blocks = flr_ceil_div(job.lines, job.depth);
    ptrdiff_t per_slab =
        flr_min(blocks, flr_max(1, FLR_SLAB_BYTES / 8 / (1 + precise) / job.block_step));
    int workers = flr_workers(context, size, (double)job.lines * row_cycles(size, precise));
    job.side = flr_cell_side(kernels->tile_columns << single, size, workers, &cells);
    job.readers = flr_open_readers(context, design, &moments->basis, workers,
                                   gains ? chunk_size(&job) : job.depth,
                                   gains    ? job.depth
                                   : single ? chunk_size(&job)
                                            : 0,
                                   job.gram.precision);
    FLR_TRY(context->status);
    job.slab =
        flr_take_vector(context, per_slab * job.block_step, job.readers.each->packed.cells.lo);
    FLR_TRY(context->status);

    for (ptrdiff_t done = 0; done < blocks; done += per_slab) {
        job.first_line = done * job.depth;
        job.blocks = flr_min(per_slab, blocks - done);
        FLR_TRY(flr_parallel_for(context, job.blocks * job.chunks, job.readers.count, fill_chunk,
                                 &job));
        FLR_TRY(flr_parallel_for(context, cells, workers, sum_cell, &job));
    }
    count_rows(job.readers, moments);
    moments->gram.noise = noise(job.gram.precision, blocks);
    return FLR_OK;
}

/* ---- The choice ---- */

flr_status flr_packed_gram(flr_context *context, const flr_design *design, const double *gains,
                           flr_precision precision, flr_moments *moments) {
    ptrdiff_t size = gains ? design->rows : flr_width(&design->model);
    moments->gram = flr_zero_gram(context, size, precision);
    FLR_TRY(context->status);
    flr_mark mark = flr_set_mark(context);
    bool by_cells = gains ? size > FLR_BAND || precision != FLR_DOUBLE
                          : size > FLR_WIDEST_IN_PARTS || precision == FLR_SINGLE;
    FLR_TRY(by_cells ? sum_by_cells(context, design, gains, moments)
                     : sum_by_parts(context, design, gains, moments));
    flr_release(context, mark);
    return FLR_OK;
}

static flr_status sum_gram(flr_context *context, const flr_design *design, const double *gains,
                           flr_precision precision, flr_moments *moments) {
    moments->model = design->model;
    moments->sides = (flr_vector){0};
    if (flr_walked_kinds(design)) {
        flr_split split;
        FLR_TRY(flr_split_design(context, design, &moments->basis, &split));
        if (flr_entries_are_few(&split, gains))
            return flr_sparse_gram(context, &split, gains, precision, moments);
    }
    return flr_packed_gram(context, design, gains, precision, moments);
}

flr_status flr_sum_moments(flr_context *context, const flr_design *design, flr_precision precision,
                           flr_moments *moments) {
    return sum_gram(context, design, NULL, precision, moments);
}

flr_status flr_gram_of_rows(flr_context *context, const flr_design *design, const flr_basis *basis,
                            const double *gains, flr_precision precision, flr_gram *gram) {
    flr_moments moments = {.basis = *basis};
    FLR_TRY(sum_gram(context, design, gains, precision, &moments));
    *gram = moments.gram;
    return FLR_OK;
}

void flr_add_gram(const flr_kernels *kernels, const flr_gram *part, double sign, flr_gram *total) {
    for (ptrdiff_t i = 0; i < total->size; i++)
        kernels->add_multiple(dd_from(sign), dd_tail(part->cells, i * part->step),
                              dd_tail(total->cells, i * total->step), i + 1);
    total->noise = fmax(total->noise, part->noise);
}

void flr_gram_multiply(const flr_kernels *kernels, const flr_gram *gram, flr_vector vector,
                       flr_vector product) {
    for (ptrdiff_t i = 0; i < gram->size; i++) {
        flr_vector row = dd_tail(gram->cells, i * gram->step);
        dd_set(product, i, kernels->dot(row, vector, i + 1));
        if (vector.hi[i] != 0)
            kernels->add_multiple(dd_get(vector, i), row, product, i);
    }
}
