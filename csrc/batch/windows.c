/* A fit per window. No row is ever subtracted, so none outside a window leaves a trace in it.
 *
 * The windows that end in a short run of rows share a core of rows. Each is the core plus a suffix
 * of the rows before it and a prefix of those after, which running float64 sums give in the core's
 * basis. Where the solver will not vouch for such sums, the run is halved, and each half merges
 * more rows into its double-double core, down to single windows. */
#include "batch.h"

enum { LEAST_TASKS = 32 };

/* A task: the windows of one series that end in some of its rows. */
typedef struct {
    flr_context *context;
    flr_design series;
    flr_window window;
    const flr_request *request;
    flr_fits *fits;
    flr_queue *queue; /* NULL if the model does not suit lanes */
} roller;

static ptrdiff_t start_of(const roller *self, ptrdiff_t end) {
    return flr_max(0, end + 1 - self->window.length);
}

/* The rows that all the windows with these ends contain. */
static flr_range core_of(const roller *self, flr_range ends) {
    return (flr_range){start_of(self, ends.end - 1), ends.begin + 1};
}

static ptrdiff_t index_of(const roller *self, ptrdiff_t end) {
    ptrdiff_t row = self->series.first_row + end;
    return self->series.order ? (ptrdiff_t)self->series.order[row] : row;
}

static flr_status store(const roller *self, ptrdiff_t end, flr_status outcome,
                        const flr_solution *solution) {
    if (outcome == FLR_OK && solution->rows < self->window.least_rows)
        outcome = FLR_NO_ROWS;
    return flr_store_fit(self->context, &self->series, outcome, solution, self->request->ridges[0],
                         self->fits, index_of(self, end));
}

/* Merge some rows into `moments`, which may have none. */
static flr_status add_rows(const roller *self, ptrdiff_t begin, ptrdiff_t end,
                           flr_moments *moments) {
    flr_design rows = flr_row_range(&self->series, begin, end - begin);
    flr_moments added, before = *moments;
    flr_status status =
        end > begin ? flr_mergeable_moments(self->context, &rows, &added) : FLR_NO_ROWS;
    if (status)
        return status == FLR_NO_ROWS ? FLR_OK : status;
    *moments = added;
    return before.rows ? flr_merge(self->context, &before, &added, moments) : FLR_OK;
}

/* ---- By running sums ---- */

/* sums = previous + z z', for row r of the reader's block. Returns whether the row is present. */
static bool add_row(const flr_reader *reader, ptrdiff_t r, const double *previous, double *sums,
                    double *z) {
    const flr_packed *packed = &reader->packed;
    ptrdiff_t width = packed->columns, lanes = reader->kernels->lanes;
    const double *panel = packed->cells.hi + r * lanes;
    for (ptrdiff_t c = 0; c < width; panel += packed->panel_step)
        for (ptrdiff_t lane = 0; lane < lanes && c < width; lane++)
            z[c++] = panel[lane];
    for (ptrdiff_t i = 0; i < width; i++)
        for (ptrdiff_t j = 0; j <= i; j++)
            sums[i * width + j] = previous[i * width + j] + z[i] * z[j];
    return z[width - 1] != 0;
}

static void read_rows(flr_reader *reader, ptrdiff_t begin, ptrdiff_t end) {
    flr_turn_to(reader, begin, end - begin);
    if (end > begin)
        flr_pack_rows(reader, begin, 0, flr_width(&reader->packer.design->model));
}

static flr_status solve_sums(const roller *self, ptrdiff_t end, const flr_moments *window,
                             bool *solved) {
    flr_mark mark = flr_set_mark(self->context);
    flr_solution solution;
    flr_status status = flr_suits_basis(window)
                            ? flr_solve_moments(self->context, window, self->request, &solution)
                            : FLR_NEEDS_PRECISION;
    *solved = status != FLR_NEEDS_PRECISION;
    if (*solved)
        FLR_TRY(store(self, end, status, &solution));
    flr_release(self->context, mark);
    return FLR_OK;
}

/* Solve the windows that float64 sums serve for, and mark them. Without a queue, each that is not
 * yet marked goes to the general solver. */
static flr_status run_sums(const roller *self, flr_range ends, const flr_moments *core,
                           flr_queue *queue, bool *solved) {
    flr_context *context = self->context;
    flr_mark mark = flr_set_mark(context);
    ptrdiff_t width = core->gram.size, cells = width * width, first = start_of(self, ends.begin);
    flr_range shared = core_of(self, ends);
    ptrdiff_t before = shared.begin - first;
    flr_reader *reader = flr_open_readers(context, &self->series, &core->basis, 1,
                                          ends.end - ends.begin, width, FLR_DOUBLE)
                             .each;
    double *suffixes = FLR_ZEROS(context, double, (before + 1) * cells);
    ptrdiff_t *suffix_rows = FLR_ZEROS(context, ptrdiff_t, before + 1);
    double *prefix = FLR_ZEROS(context, double, 2 * cells + width);
    FLR_TRY(context->status);
    double *sums = prefix + cells, *z = sums + cells;

    for (ptrdiff_t i = 0; i < width; i++)
        for (ptrdiff_t j = 0; j <= i; j++)
            suffixes[before * cells + i * width + j] = dd_cell(&core->gram, i, j).hi;
    read_rows(reader, first, shared.begin);
    for (ptrdiff_t r = before; r--;)
        suffix_rows[r] = suffix_rows[r + 1] +
                         add_row(reader, r, suffixes + (r + 1) * cells, suffixes + r * cells, z);

    read_rows(reader, shared.end, ends.end);
    flr_moments window = *core;
    window.gram = (flr_gram){{sums, NULL}, width, width, FLR_DOUBLE, FLR_RUNNING_NOISE};
    for (ptrdiff_t end = ends.begin, rows = core->rows; end < ends.end; end++) {
        if (end >= shared.end)
            rows += add_row(reader, end - shared.end, prefix, prefix, z);
        ptrdiff_t r = start_of(self, end) - first;
        for (ptrdiff_t cell = 0; cell < cells; cell++)
            sums[cell] = suffixes[r * cells + cell] + prefix[cell];
        window.rows = rows + suffix_rows[r];
        bool *own = &solved[end - ends.begin];
        if (queue && window.rows >= self->window.least_rows)
            flr_enqueue(queue, &window, index_of(self, end), own);
        else if (!queue && !*own)
            FLR_TRY(solve_sums(self, end, &window, own));
    }
    if (queue)
        flr_flush(queue);
    flr_release(context, mark);
    return FLR_OK;
}

/* ---- By halving ---- */

static ptrdiff_t longest_run(const flr_model *model) {
    ptrdiff_t width = flr_width(model);
    return flr_max(1, flr_min(FLR_MOST_ROWS, FLR_RUN_BYTES / 8 / (width * width)));
}

static flr_status solve_window(const roller *self, ptrdiff_t end, const flr_moments *moments) {
    ptrdiff_t start = start_of(self, end);
    flr_design rows = flr_row_range(&self->series, start, end + 1 - start);
    flr_mark mark = flr_set_mark(self->context);
    flr_solution solution;
    flr_status outcome = !moments ? flr_fit(self->context, &rows, self->request, &solution)
                         : moments->rows
                             ? flr_solve_moments(self->context, moments, self->request, &solution)
                             : FLR_NO_ROWS;
    FLR_TRY(store(self, end, outcome, &solution));
    flr_release(self->context, mark);
    return FLR_OK;
}

/* Each from its own rows, unless `solved` marks it. */
static flr_status fit_afresh(const roller *self, flr_range ends, const bool *solved) {
    for (ptrdiff_t end = ends.begin; end < ends.end && !flr_stopped(self->context, 0); end++)
        if (!solved || !solved[end - ends.begin])
            FLR_TRY(solve_window(self, end, NULL));
    return self->context->status;
}

/* Solve the windows with these ends, given the moments of `known` rows within their core. `solved`
 * marks those that running sums have served, once they have been tried. */
static flr_status roll(const roller *self, flr_range ends, flr_moments core, flr_range known,
                       bool *solved) {
    flr_context *context = self->context;
    ptrdiff_t count = ends.end - ends.begin;
    if (solved && !memchr(solved, false, (size_t)count))
        return FLR_OK;
    if (flr_stopped(context, 0))
        return context->status;
    ptrdiff_t longest = flr_min(self->window.length, ends.end);
    if (longest < self->series.model.terms) /* so few rows are less work than their gram */
        return fit_afresh(self, ends, solved);
    flr_mark mark = flr_set_mark(context);
    flr_range shared = core_of(self, ends);
    FLR_TRY(add_rows(self, shared.begin, known.begin, &core));
    FLR_TRY(add_rows(self, known.end, shared.end, &core));

    bool marks[FLR_MOST_ROWS] = {false};
    if (!solved && count <= longest_run(&self->series.model) && (core.rows || count == 1)) {
        solved = marks;
        if (core.rows && self->queue)
            FLR_TRY(run_sums(self, ends, &core, self->queue, solved));
        if (core.rows && !flr_is_polynomial(&core.model) && memchr(solved, false, (size_t)count))
            FLR_TRY(run_sums(self, ends, &core, NULL, solved));
    }
    if (solved && longest <= FLR_SHORT_WINDOW) {
        FLR_TRY(fit_afresh(self, ends, solved));
    } else if (solved && count == 1) {
        FLR_TRY(*solved ? FLR_OK : solve_window(self, ends.begin, &core));
    } else {
        ptrdiff_t middle = ends.begin + count / 2;
        FLR_TRY(roll(self, (flr_range){ends.begin, middle}, core, shared, solved));
        FLR_TRY(roll(self, (flr_range){middle, ends.end}, core, shared,
                     solved ? solved + count / 2 : NULL));
    }
    flr_release(context, mark);
    return FLR_OK;
}

/* ---- Sharing the windows out ---- */

typedef struct {
    const flr_design *design;
    const int64_t *starts;
    ptrdiff_t series, task_rows;
    flr_window window;
    flr_request request;
    flr_fits *fits;
} windows_job;

static flr_status roll_series(const roller *self, flr_range ends) {
    for (; ends.begin < flr_min(ends.end, self->window.least_span - 1); ends.begin++)
        FLR_TRY(store(self, ends.begin, FLR_NO_ROWS, NULL));
    /* A quarter of a window is left for the core, so that its centre is typical of the rest. */
    ptrdiff_t run = self->window.length - self->window.length / 4;
    for (ptrdiff_t end = ends.begin; end < ends.end; end += run) {
        flr_range none = {end + 1, end + 1};
        FLR_TRY(roll(self, (flr_range){end, flr_min(end + run, ends.end)}, (flr_moments){0}, none,
                     NULL));
    }
    return FLR_OK;
}

static flr_status roll_task(flr_context *context, void *argument, ptrdiff_t task) {
    const windows_job *job = argument;
    ptrdiff_t begin = task * job->task_rows, end = begin + job->task_rows, s = 0;
    for (ptrdiff_t beyond = job->series; beyond - s > 1;) {
        ptrdiff_t middle = (s + beyond) / 2;
        *(job->starts[middle] <= begin ? &s : &beyond) = middle;
    }
    flr_queue room, *queue = flr_suits_lanes(job->design) ? &room : NULL;
    if (queue)
        FLR_TRY(flr_start_queue(context, job->design, &job->request, job->fits, queue));
    for (; s < job->series && job->starts[s] < end; s++) {
        ptrdiff_t start = job->starts[s], rows = job->starts[s + 1] - start;
        roller self = {context,     flr_row_range(job->design, start, rows),
                       job->window, &job->request,
                       job->fits,   queue};
        FLR_TRY(
            roll_series(&self, (flr_range){flr_max(0, begin - start), flr_min(rows, end - start)}));
    }
    return FLR_OK;
}

flr_status flr_fit_windows(flr_context *context, const flr_design *design, const int64_t *starts,
                           ptrdiff_t series, flr_window window, double ridge, flr_fits *fits) {
    /* Each task reads one whole window before its first result, so tasks grow with the window. */
    ptrdiff_t task_rows =
        flr_max(design->rows / FLR_MOST_PARTS,
                flr_max(FLR_MOST_ROWS, flr_min(window.length, design->rows) / LEAST_TASKS));
    ptrdiff_t tasks = flr_ceil_div(design->rows, task_rows);
    flr_turn turn = {.whole = design};
    windows_job job = {&turn.design, starts, series,
                       task_rows,    window, {&ridge, 1, FLR_WINDOW_TOLERANCE, .lean = true},
                       fits};
    while (flr_next_turn(&turn))
        FLR_TRY(flr_for_each(context, tasks,
                             flr_workers(context, tasks, 4e3 * (double)design->rows), roll_task,
                             &job));
    return FLR_OK;
}
