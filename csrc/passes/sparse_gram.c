/* Grams block by block. The packed columns meet each other on the tile, and all else is summed in
 * double-double from the walked entries.
 *
 * A slab of lines (rows of Z, or its columns for the gram of the rows) is copied into a small
 * compressed matrix. Each task then adds the outer products to its own rows of the result, in the
 * order of the lines, whatever the count of tasks. */
#include "passes.h"

enum { SLAB_ENTRIES = FLR_SLAB_BYTES / sizeof(flr_entry), SLAB_LINES = SLAB_ENTRIES / 4 };

typedef struct {
    const flr_kernels *kernels;
    const flr_split *split;
    const flr_basis *basis;
    const double *gains;
    flr_gram gram;
    ptrdiff_t first_line, lines, tasks;
    ptrdiff_t *ends; /* per line: its count of entries, then where they end */
    flr_entry *entries;
    flr_vector roots;  /* of the slab's rows */
    ptrdiff_t width;   /* of the packed columns; zero for the gram of the rows */
    flr_vector packed; /* lines x width */
    flr_vector mixed;  /* features x width: the products of walked columns with packed ones */
} slab;

/* In cycles a line: a product of two entries costs 6, and one on the tile a sixteenth. */
bool flr_entries_are_few(const flr_split *split, bool of_rows) {
    const flr_design *design = split->whole;
    double size = (double)(of_rows ? design->rows : flr_width(&design->model));
    double entries = split->entries_a_row, packed = of_rows ? 0 : (double)split->width;
    if (of_rows)
        entries *= size / (double)(design->model.terms - split->packed.model.terms);
    return 12 * (entries + 2) * (entries + 2) + 4 * (entries + 1) * packed <
           size * (15 + size / 16) - packed * (15 + packed / 16);
}

static void count_entry(void *argument, ptrdiff_t row, ptrdiff_t column, dd value) {
    (void)value;
    const slab *self = argument;
    self->ends[self->gains ? column - self->first_line : row]++;
}

static void put_entry(void *argument, ptrdiff_t row, ptrdiff_t column, dd value) {
    const slab *self = argument;
    dd cell = flr_centred(value, self->basis->scale[column], self->basis->centre[column]);
    dd root = dd_get(self->roots, row);
    cell = root.hi == 0 ? root : dd_mul(cell, root);
    if (self->gains)
        self->entries[self->ends[column - self->first_line]++] =
            (flr_entry){dd_scale(cell, self->gains[column]), row};
    else
        self->entries[self->ends[row]++] = (flr_entry){cell, column};
}

FLR_INLINE void visit_slab(slab *self, flr_visitor *visit) {
    const flr_design *design = self->split->whole;
    flr_range lines = {self->first_line, self->first_line + self->lines};
    flr_walk(self->split, self->gains ? (flr_range){0, design->rows} : lines,
             self->gains ? lines : (flr_range){0, design->model.features}, visit, self);
}

/* Shorten the slab to the lines that fit, and point `ends` at the start of each. */
static void lay_out(slab *self, ptrdiff_t room) {
    ptrdiff_t total = 0, line = 0;
    memset(self->ends, 0, (size_t)self->lines * sizeof *self->ends);
    visit_slab(self, count_entry);
    for (; line < self->lines && total + self->ends[line] <= room; line++) {
        ptrdiff_t count = self->ends[line];
        self->ends[line] = total;
        total += count;
    }
    self->lines = line;
}

static void copy_packed_columns(const slab *self, flr_reader *reader) {
    for (ptrdiff_t line = 0; line < self->lines; line += FLR_DOUBLE_DOUBLE_ROWS) {
        ptrdiff_t row = self->first_line + line;
        flr_turn_to(reader, row, flr_min(FLR_DOUBLE_DOUBLE_ROWS, self->lines - line));
        flr_pack_rows(reader, row, 0, self->width);
        flr_unpack_rows(reader, dd_tail(self->packed, line * self->width), self->width);
    }
}

static void add_outer_products(void *argument, ptrdiff_t task, int worker) {
    (void)worker;
    const slab *self = argument;
    for (ptrdiff_t line = 0, begin = 0; line < self->lines; begin = self->ends[line++]) {
        const flr_entry *first = self->entries + begin, *end = self->entries + self->ends[line];
        for (const flr_entry *a = first; a < end; a++) {
            /* Neighbours stay together, because their rows of `mixed` share cache lines. */
            if ((uint32_t)(a->index / FLR_ROW_GROUP) % (uint32_t)self->tasks != task)
                continue;
            flr_vector row = dd_tail(self->gram.cells, a->index * self->gram.step);
            self->kernels->add_entries(a->value, first, a + 1 - first, row);
            if (self->width)
                self->kernels->add_multiple(a->value, dd_tail(self->packed, line * self->width),
                                            dd_tail(self->mixed, a->index * self->width),
                                            self->width);
        }
    }
}

static flr_status add_slabs(flr_context *context, slab *self) {
    const flr_design *design = self->split->whole;
    ptrdiff_t lines = self->gains ? design->model.features : design->rows, dropped = 0;
    ptrdiff_t most_lines = flr_min(
        lines, flr_min(SLAB_LINES, flr_max(1, FLR_SLAB_BYTES / 16 / flr_max(1, self->width))));
    double stored = self->split->entries_a_row * (double)design->rows;
    ptrdiff_t room = flr_max(self->gram.size, (ptrdiff_t)fmin(stored + 1, SLAB_ENTRIES));
    self->ends = FLR_TAKE(context, ptrdiff_t, most_lines);
    self->entries = FLR_TAKE(context, flr_entry, room);
    self->roots = flr_take_vector(context, self->gains ? design->rows : most_lines, true);
    self->packed = flr_take_vector(context, most_lines * self->width, true);
    flr_reader *reader = flr_open_readers(context, &self->split->packed, &self->split->basis, 1,
                                          FLR_DOUBLE_DOUBLE_ROWS, self->width, FLR_DOUBLE_DOUBLE)
                             .each;
    FLR_TRY(context->status);
    double root_scale = self->basis->root_scale;
    if (self->gains)
        self->kernels->roots(design, root_scale, 0, design->rows, self->roots, &dropped);

    for (ptrdiff_t guess = most_lines; self->first_line < lines; self->first_line += self->lines) {
        self->lines = flr_min(guess, lines - self->first_line);
        lay_out(self, room);
        guess = flr_min(2 * self->lines, most_lines);
        if (!self->gains) {
            self->kernels->roots(design, root_scale, self->first_line, self->lines, self->roots,
                                 &dropped);
            copy_packed_columns(self, reader);
        }
        visit_slab(self, put_entry);
        double count = (double)self->ends[self->lines - 1];
        double products = count * (count / (double)self->lines + (double)self->width);
        int workers = flr_workers(context, self->gram.size / FLR_ROW_GROUP, 12 * products);
        self->tasks = workers * (1 + (ptrdiff_t)(products / 2e7)); /* short enough for Ctrl-C */
        FLR_TRY(flr_parallel_for(context, self->tasks, workers, add_outer_products, self));
        if (flr_stopped(context, 0))
            return context->status;
    }
    self->gram.noise = FLR_DOUBLE_DOUBLE_NOISE * (1 + sqrt((double)lines) / 32);
    return FLR_OK;
}

/* Put the products that have a packed column in their places. */
static void place_packed_columns(const slab *self, const flr_gram *among) {
    const flr_split *split = self->split;
    for (ptrdiff_t i = 0; i < split->width; i++) {
        for (ptrdiff_t j = 0; j <= i; j++)
            dd_set_cell(&self->gram, split->columns[i], split->columns[j], dd_cell(among, i, j));
        for (ptrdiff_t b = 0; b < split->walked_count; b++) {
            flr_range features = flr_variables_of(split->walked[b]);
            for (ptrdiff_t v = features.begin; v < features.end; v++)
                dd_set_cell(&self->gram, v, split->columns[i],
                            dd_get(self->mixed, v * split->width + i));
        }
    }
}

flr_status flr_sparse_gram(flr_context *context, const flr_split *split, const double *gains,
                           flr_precision precision, flr_moments *moments) {
    const flr_design *design = split->whole;
    precision = split->width <= FLR_FEW_PACKED ? FLR_DOUBLE_DOUBLE : precision;
    ptrdiff_t size = gains ? design->rows : flr_width(&design->model);
    slab self = {context->kernels,
                 split,
                 &moments->basis,
                 gains,
                 flr_zero_gram(context, size, FLR_DOUBLE_DOUBLE),
                 .width = gains ? 0 : split->width};
    flr_mark mark = flr_set_mark(context);
    self.mixed = flr_zero_vector(context, design->model.features * self.width, true);
    double *packed_gains = gains ? FLR_TAKE(context, double, split->width) : NULL;
    FLR_TRY(context->status);
    flr_mark before_slabs = flr_set_mark(context);
    FLR_TRY(add_slabs(context, &self));
    flr_release(context, before_slabs);

    flr_moments packed = {.basis = split->basis};
    for (ptrdiff_t c = 0; gains && c < split->packed.model.terms; c++)
        packed_gains[c] = gains[split->columns[c]];
    if (!gains || split->packed.model.terms)
        FLR_TRY(flr_packed_gram(context, &split->packed, packed_gains, precision, &packed));
    if (!gains)
        place_packed_columns(&self, &packed.gram);
    else if (packed.gram.size)
        flr_add_gram(context->kernels, &packed.gram, 1, &self.gram);
    flr_release(context, mark);

    moments->rows = packed.rows;
    moments->dropped = packed.dropped;
    moments->gram = self.gram;
    moments->gram.noise = fmax(self.gram.noise, packed.gram.noise);
    moments->gram.precision = precision;
    if (precision == FLR_DOUBLE)
        moments->gram.cells.lo = NULL;
    return FLR_OK;
}
