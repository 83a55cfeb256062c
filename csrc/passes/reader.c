/* Cutting the rows into parts and blocks, and reading them. */
#include <stdlib.h>

#include "passes.h"

flr_parts flr_split_rows(const flr_context *context, ptrdiff_t rows, ptrdiff_t block_rows,
                         double row_cycles, ptrdiff_t bytes) {
    /* More parts shorten the wait for the last one, and each costs about a cycle a byte to set up
     * and merge. The square root balances the two. */
    double cycles = (double)rows * row_cycles;
    if (cycles < 6e4)
        return (flr_parts){1, rows, 1};
    double balance = sqrt(cycles / (double)(2000 + bytes));
    ptrdiff_t count = (ptrdiff_t)fmin(balance > 1 ? fmax(balance, 2) : 1, FLR_MOST_PARTS);
    count = flr_max(1, flr_min(count, flr_max(2, FLR_PART_BYTES / (bytes + 1))));
    count = flr_round_up(count, count > 4 ? 8 : count > 1 ? 2 : 1);
    ptrdiff_t part_rows = flr_round_up(flr_ceil_div(rows, count), block_rows);
    count = flr_ceil_div(rows, part_rows);
    return (flr_parts){count, part_rows, flr_workers(context, count, cycles)};
}

bool flr_is_row_major(const flr_design *design) {
    const flr_block *first = flr_block_at(design, flr_stored_variable(design, 0), 0);
    return first->variables > 1 && !flr_is_polynomial(&design->model) &&
           llabs(first->values.column_step) < llabs(first->values.row_step);
}

ptrdiff_t flr_rows_in(ptrdiff_t cells, ptrdiff_t columns, ptrdiff_t least) {
    return flr_min(flr_max(cells / columns / FLR_ROW_GROUP * FLR_ROW_GROUP, least), FLR_MOST_ROWS);
}

void flr_streaming_block(const flr_design *design, ptrdiff_t columns, ptrdiff_t *block_rows,
                         ptrdiff_t *block_columns) {
    *block_columns = flr_min(columns, 1024);
    *block_rows = flr_rows_in(3072, *block_columns, flr_is_row_major(design) ? FLR_ROW_GROUP : 32);
}

/* Whether float64 holds the cells of Z exactly, so that a double-double pass needs no
 * low halves. */
static bool packs_exactly(const flr_design *design, const flr_basis *basis) {
    bool exact = !flr_has_weights(design) && !flr_is_polynomial(&design->model);
    for (ptrdiff_t v = 0; exact && v < design->model.features + design->model.targets; v++)
        exact = basis->centre[v] == 0;
    for (ptrdiff_t s = 0; exact && s < design->block_count; s++)
        exact = !flr_outgrows_double(design->blocks[s].values.type);
    return exact;
}

flr_readers flr_open_readers(flr_context *context, const flr_design *design, const flr_basis *basis,
                             int workers, ptrdiff_t rows, ptrdiff_t columns,
                             flr_precision precision) {
    const flr_kernels *kernels = context->kernels;
    bool precise = precision == FLR_DOUBLE_DOUBLE && !packs_exactly(design, basis);
    bool several_blocks = rows < design->rows;
    rows = flr_round_up(flr_min(rows, design->rows), FLR_ROW_GROUP);
    /* The odd cache line keeps the panels out of each other's cache sets. */
    ptrdiff_t panel_step = rows * kernels->lanes + 8;
    ptrdiff_t cells = flr_ceil_div(columns, kernels->lanes) * panel_step;
    ptrdiff_t scratch = flr_pack_scratch(&design->model, kernels->lanes, rows);
    ptrdiff_t doubles = (cells + rows) * (1 + precise) + scratch;
    ptrdiff_t most_runs = several_blocks ? flr_min(design->variables, 2048) + rows : 0;
    if (workers > 1)
        workers = (int)flr_min(workers, flr_max(2, FLR_READER_BYTES / 8 / doubles));

    flr_readers readers = {FLR_TAKE(context, flr_reader, workers), workers};
    for (int w = 0; w < workers; w++) {
        double *hi = FLR_TAKE(context, double, FLR_GAP + doubles);
        flr_run *runs = FLR_TAKE(context, flr_run, most_runs + FLR_GAP / 2);
        if (context->status)
            break;
        hi += FLR_GAP;
        double *lo = hi + cells + rows + scratch;
        flr_reader *reader = &readers.each[w];
        reader->kernels = kernels;
        reader->packer =
            (flr_packer){.design = design, .basis = basis, .scratch = hi + cells + rows};
        reader->packed = (flr_packed){{hi, precise ? lo : NULL}, 0, 0, panel_step};
        reader->roots = dd_tail(reader->packed.cells, cells);
        reader->runs = runs;
        reader->most_runs = most_runs;
        reader->present = reader->dropped = 0;
    }
    return readers;
}

void flr_turn_to(flr_reader *reader, ptrdiff_t row, ptrdiff_t count) {
    const flr_packer *packer = &reader->packer;
    reader->packed.rows = count;
    if (flr_has_row_weights(packer->design))
        count = reader->kernels->roots(packer->design, packer->basis->root_scale, row, count,
                                       reader->roots, &reader->dropped);
    reader->present += count;
}

void flr_pack_rows(flr_reader *reader, ptrdiff_t row, ptrdiff_t column, ptrdiff_t count) {
    reader->packed.columns = count;
    reader->kernels->pack(&reader->packer, row, column, &reader->packed);
    if (flr_has_row_weights(reader->packer.design))
        reader->kernels->weigh(&reader->packed, reader->roots);
}

void flr_unpack_rows(const flr_reader *reader, flr_vector rows, ptrdiff_t step) {
    const flr_packed *packed = &reader->packed;
    ptrdiff_t lanes = reader->kernels->lanes;
    for (ptrdiff_t c = 0; c < packed->columns; c += lanes) {
        flr_vector panel = dd_tail(packed->cells, c / lanes * packed->panel_step);
        ptrdiff_t count = flr_min(lanes, packed->columns - c);
        for (ptrdiff_t r = 0; r < packed->rows; r++)
            if (count == FLR_ROW_GROUP && !rows.lo)
                memcpy(rows.hi + r * step + c, panel.hi + r * lanes,
                       FLR_ROW_GROUP * sizeof(double));
            else
                for (ptrdiff_t lane = 0; lane < count; lane++)
                    dd_set(rows, r * step + c + lane, dd_get(panel, r * lanes + lane));
    }
}

ptrdiff_t flr_root_weights(const flr_context *context, const flr_design *design, double *roots) {
    ptrdiff_t dropped = 0;
    context->kernels->roots(design, 1, 0, design->rows, (flr_vector){roots, NULL}, &dropped);
    return dropped;
}

flr_status flr_with_roots(flr_context *context, const flr_design *design, flr_design *copy,
                          ptrdiff_t *dropped) {
    *copy = *design;
    if (!flr_has_row_weights(design) || design->roots.hi)
        return FLR_OK;
    flr_vector roots = flr_take_vector(context, design->rows, design->weighted);
    FLR_TRY(context->status);
    context->kernels->roots(design, 1, 0, design->rows, roots, dropped);
    copy->roots = roots;
    return FLR_OK;
}

typedef struct {
    ptrdiff_t count, step;
} axis;

/* List the cache lines of a rectangle, in runs along its denser axis. Returns how many
 * there are. */
static ptrdiff_t list_runs(flr_reader *reader, flr_run **end, const char *corner, axis a, axis b) {
    bool a_is_inner = b.count == 1 || (a.count > 1 && llabs(a.step) < llabs(b.step));
    axis inner = a_is_inner ? a : b, outer = a_is_inner ? b : a;
    if (llabs(inner.step) > 64)
        return 0;
    ptrdiff_t reach = (inner.count - 1) * inner.step, span = llabs(reach);
    uintptr_t start = (uintptr_t)corner + (uintptr_t)flr_min(reach, 0);
    if (llabs(outer.step) <= span + 64) {
        reach = (outer.count - 1) * outer.step;
        start += (uintptr_t)flr_min(reach, 0);
        span += llabs(reach);
        outer.count = 1;
    }
    outer.count = flr_min(outer.count, reader->runs + reader->most_runs - *end);
    for (ptrdiff_t i = 0; i < outer.count; i++, start += (uintptr_t)outer.step)
        *(*end)++ = (flr_run){start & ~(uintptr_t)63, start + (uintptr_t)span + 1};
    return outer.count * (span / 64 + 2);
}

/* Of a range of the stored variables. */
static ptrdiff_t list_variables(flr_reader *reader, flr_run **end, flr_range variables,
                                ptrdiff_t row, ptrdiff_t count) {
    const flr_design *design = reader->packer.design;
    ptrdiff_t lines = 0;
    row += design->first_row;
    for (ptrdiff_t v = variables.begin; count > 0 && !design->order && v < variables.end;) {
        const flr_block *block = flr_block_at(design, v, row);
        const flr_array *values = &block->values;
        ptrdiff_t top = row - block->first_row, left = v - block->first_variable;
        ptrdiff_t width = flr_min(block->variables - left, variables.end - v);
        if (!flr_is_sparse(block) && block->kind != FLR_COMPUTED)
            lines += list_runs(reader, end,
                               values->data + top * values->row_step +
                                   (block->kind == FLR_DENSE) * left * values->column_step,
                               (axis){flr_min(count, block->rows - top), values->row_step},
                               (axis){block->kind == FLR_DENSE ? width : 1, values->column_step});
        v += width;
    }
    return lines;
}

void flr_expect_block(flr_reader *reader, flr_range rows, flr_range targets, ptrdiff_t steps) {
    const flr_design *design = reader->packer.design;
    ptrdiff_t first = design->model.features + design->first_target, lines = 0;
    flr_range wanted[] = {{0, design->model.features},
                          {first + targets.begin, first + targets.end},
                          {design->variables, design->variables + design->weighted}};
    if (design->stored) { /* where variables are scattered, all will do if there is one target */
        wanted[0].end = design->variables * (design->model.targets == 1);
        wanted[1].end = 0;
    }
    flr_run *end = reader->runs;
    for (int i = 0; i < 3; i++)
        lines += list_variables(reader, &end, wanted[i], rows.begin, rows.end - rows.begin);
    reader->packer.prefetch =
        (flr_prefetch){{0, 0}, reader->runs, end, flr_max(1, flr_ceil_div(lines, steps + 1))};
}
