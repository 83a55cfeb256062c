/* Grams from the stored entries of sparse terms. A slab of lines (rows of Z, or its columns for the
 * gram of the rows) is copied into a small compressed matrix. Each task then adds the outer
 * products to its own rows of the result, in the order of the lines, whatever the count of tasks.
 */
#include "passes.h"

enum { SLAB_ENTRIES = 1 << 19, SLAB_LINES = 1 << 17 };

typedef struct {
    dd value;
    ptrdiff_t index;
} entry;

typedef struct {
    const flr_design *design;
    const flr_basis *basis;
    const double *gains;
    flr_gram gram;
    ptrdiff_t first_line, lines, tasks;
    ptrdiff_t *ends; /* per line: its count of entries, then where they end */
    entry *entries;
    flr_vector roots; /* of the slab's rows */
} slab;

bool flr_entries_are_few(const flr_design *design, ptrdiff_t size, ptrdiff_t lines) {
    double per_line = (double)flr_entry_count(design->sources) / (double)(lines + 1) + 2;
    return 12 * per_line * per_line < (double)size * (15 + (double)size / 16);
}

static void count_entry(void *argument, ptrdiff_t row, ptrdiff_t column, dd value) {
    (void)value;
    const slab *self = argument;
    self->ends[self->gains ? column - self->first_line : row]++;
}

static void put(const slab *self, ptrdiff_t line, ptrdiff_t index, ptrdiff_t row, dd cell) {
    dd root = dd_get(self->roots, row);
    self->entries[self->ends[line]++] = (entry){root.hi == 0 ? root : dd_mul(cell, root), index};
}

static void put_entry(void *argument, ptrdiff_t row, ptrdiff_t column, dd value) {
    const slab *self = argument;
    dd cell = flr_centred(value, self->basis->scale[column], self->basis->centre[column]);
    if (self->gains)
        put(self, column - self->first_line, row, row, dd_scale(cell, self->gains[column]));
    else
        put(self, row, column, row, cell);
}

FLR_INLINE void visit_slab(slab *self, flr_visitor *visit) {
    const flr_design *design = self->design;
    flr_range lines = {self->first_line, self->first_line + self->lines};
    flr_range rows = self->gains ? (flr_range){0, design->rows} : lines;
    flr_visit_entries(design->sources,
                      (flr_range){design->first_row + rows.begin, design->first_row + rows.end},
                      self->gains ? lines : (flr_range){0, design->model.terms}, visit, self);
}

/* Shorten the slab to the lines that fit, and point `ends` at the start of each. */
static void lay_out(slab *self) {
    ptrdiff_t dense = self->gains ? 0 : self->design->model.targets + 1, total = 0, line = 0;
    memset(self->ends, 0, (size_t)self->lines * sizeof *self->ends);
    visit_slab(self, count_entry);
    for (; line < self->lines && total + self->ends[line] + dense <= SLAB_ENTRIES; line++) {
        ptrdiff_t count = self->ends[line] + dense;
        self->ends[line] = total;
        total += count;
    }
    self->lines = line;
}

static void put_targets_and_one(const flr_kernels *kernels, slab *self, double *scratch) {
    const flr_design *design = self->design;
    ptrdiff_t one = flr_width(&design->model) - 1;
    for (ptrdiff_t c = design->model.terms; c < one; c++) {
        flr_vector y = flr_fetch_target(kernels, design, c, self->first_line, self->lines, scratch);
        for (ptrdiff_t r = 0; r < self->lines; r++)
            put_entry(self, r, c, dd_get(y, r));
    }
    for (ptrdiff_t r = 0; r < self->lines; r++)
        put(self, r, one, r, dd_from(1));
}

static void add_outer_products(void *argument, ptrdiff_t task, int worker) {
    (void)worker;
    const slab *self = argument;
    for (ptrdiff_t line = 0, begin = 0; line < self->lines; begin = self->ends[line++]) {
        const entry *first = self->entries + begin, *end = self->entries + self->ends[line];
        for (const entry *a = first; a < end; a++) {
            if (a->index % self->tasks != task)
                continue;
            flr_vector row = dd_tail(self->gram.cells, a->index * self->gram.step);
            for (const entry *b = first; b <= a; b++)
                dd_add_to(row, b->index, dd_mul(a->value, b->value));
        }
    }
}

flr_status flr_cross_entries(flr_context *context, const flr_design *design, const double *gains,
                             flr_moments *moments) {
    const flr_kernels *kernels = context->kernels;
    ptrdiff_t lines = gains ? design->model.terms : design->rows;
    slab self = {.design = design, .basis = &moments->basis, .gains = gains, .gram = moments->gram};
    ptrdiff_t most_lines = flr_min(lines, SLAB_LINES);
    self.ends = FLR_TAKE(context, ptrdiff_t, most_lines);
    self.entries = FLR_TAKE(context, entry, SLAB_ENTRIES);
    self.roots = flr_take_vector(context, gains ? design->rows : most_lines, true);
    double *scratch = FLR_TAKE(context, double, 2 * most_lines);
    FLR_TRY(context->status);
    double root_scale = moments->basis.root_scale;
    moments->rows = moments->dropped = 0;
    if (gains)
        kernels->roots(design, root_scale, 0, design->rows, self.roots, &moments->dropped);

    for (ptrdiff_t guess = most_lines; self.first_line < lines; self.first_line += self.lines) {
        self.lines = flr_min(guess, lines - self.first_line);
        lay_out(&self);
        guess = flr_min(2 * self.lines, most_lines);
        if (!gains)
            moments->rows += kernels->roots(design, root_scale, self.first_line, self.lines,
                                            self.roots, &moments->dropped);
        visit_slab(&self, put_entry);
        if (!gains)
            put_targets_and_one(kernels, &self, scratch);
        double count = (double)self.ends[self.lines - 1];
        int workers = flr_workers(context, self.gram.size, 12 * count * count / (double)self.lines);
        self.tasks = workers * (1 + (ptrdiff_t)(count * count / (double)self.lines / 2e7));
        FLR_TRY(flr_parallel_for(context, self.tasks, workers, add_outer_products, &self));
        if (flr_stopped(context, 0))
            return context->status;
    }
    moments->gram.noise = FLR_PRECISE_NOISE * (1 + sqrt((double)lines) / 32);
    return FLR_OK;
}
