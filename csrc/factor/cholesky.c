/* Blocked Cholesky in float64, on the tile kernel. Scaling the columns would not change its
 * rounding, so only the test of a pivot looks at their norms. */
#include "factor.h"

enum { BLOCK = FLR_CHOLESKY_BLOCK, STRIP = FLR_STRIP };

typedef struct {
    const flr_kernels *kernels;
    const flr_system *system;
    flr_gram work;    /* the factor so far; beyond it, minus what is left to factor */
    ptrdiff_t first;  /* of the block's columns */
    flr_packed below; /* the block's columns below the diagonal, transposed */
    flr_gram rest;    /* the part of `work` that they update */
    ptrdiff_t side;
    double *upper; /* room for a block */
    double *signs; /* minus ones */
    flr_range run; /* of the system: columns that follow each other in the gram too */
} cholesky_job;

static void load_strip(void *argument, ptrdiff_t strip, int worker) {
    (void)worker;
    const cholesky_job *job = argument;
    const flr_system *system = job->system;
    for (ptrdiff_t i = strip * STRIP; i < flr_min((strip + 1) * STRIP, system->size); i++) {
        double *row = job->work.cells.hi + i * job->work.step;
        ptrdiff_t own = system->columns[i], step = system->gram->step;
        const double *cells = system->gram->cells.hi;
        bool in_run = job->run.begin <= i && i < job->run.end;
        for (ptrdiff_t j = 0; j < (in_run ? job->run.begin : i); j++) {
            ptrdiff_t other = system->columns[j];
            row[j] = -cells[other < own ? own * step + other : other * step + own];
        }
        for (ptrdiff_t j = job->run.begin; in_run && j < i; j++)
            row[j] = -cells[own * (step + 1) + j - i];
        row[i] = -flr_system_cell(system, own, own).hi;
    }
}

/* Gives a suspect a zero on the diagonal and below it. The kernel works on the transpose. */
static void factor_diagonal(const cholesky_job *job, ptrdiff_t count) {
    const flr_kernels *kernels = job->kernels;
    const flr_system *system = job->system;
    ptrdiff_t step = job->work.step;
    double *corner = job->work.cells.hi + job->first * (step + 1), floors[BLOCK];
    for (ptrdiff_t j = 0; j < count; j++) {
        double norm = system->norms[system->columns[job->first + j]];
        floors[j] = (system->rough_factor ? FLR_ROUGH_PIVOT : FLR_SMALLEST_PIVOT) * norm * norm;
    }
    ptrdiff_t padded = flr_round_up(count, FLR_ROW_GROUP);
    flr_view lower = flr_view_rows(kernels, corner, step),
             upper = flr_view_rows(kernels, job->upper, padded);
    kernels->transpose(lower, upper, padded, padded, job->signs);
    kernels->factor_upper(job->upper, padded, count, floors);
    kernels->transpose(upper, lower, padded, padded, NULL);
}

static void solve_strip(void *argument, ptrdiff_t strip, int worker) {
    (void)worker;
    const cholesky_job *job = argument;
    const flr_kernels *kernels = job->kernels;
    ptrdiff_t lanes = kernels->lanes, step = job->work.step, top = strip * STRIP;
    flr_packed packed = job->below;
    packed.cells = dd_tail(packed.cells, top / lanes * packed.panel_step);
    packed.columns = flr_min(STRIP, packed.columns - top);
    double *rows = job->work.cells.hi + (job->first + BLOCK + top) * step + job->first;
    flr_view stored = flr_view_rows(kernels, rows, step),
             turned = flr_view_packed(kernels, &packed);
    ptrdiff_t padded = flr_round_up(packed.columns, lanes);
    kernels->transpose(stored, turned, padded, BLOCK, job->signs);
    kernels->solve_rows(turned, BLOCK, padded, job->work.cells.hi + job->first * (step + 1), step,
                        1);
    kernels->transpose(turned, stored, BLOCK, padded, NULL);
}

static void update_cell(void *argument, ptrdiff_t index, int worker) {
    (void)worker;
    const cholesky_job *job = argument;
    flr_range rows, columns;
    flr_cell_ranges(index, job->side, job->rest.size, &rows, &columns);
    job->kernels->cross(&job->below, rows, columns, &job->rest, &(flr_prefetch){0});
}

static flr_status update_rest(flr_context *context, cholesky_job *job) {
    ptrdiff_t done = job->first + BLOCK, size = job->work.size - done, cells;
    job->below.columns = size;
    job->rest = (flr_gram){dd_tail(job->work.cells, done * (job->work.step + 1)), size,
                           job->work.step, FLR_DOUBLE, 0};
    int workers = flr_workers(context, size, (double)(size * (size + 2 * BLOCK)) * BLOCK / 16);
    job->side = flr_cell_side(job->kernels->tile_columns, size, workers, &cells);
    FLR_TRY(flr_parallel_for(context, flr_ceil_div(size, STRIP), workers, solve_strip, job));
    return flr_parallel_for(context, cells, workers, update_cell, job);
}

/* Close the gaps that the suspects leave. `kept` is scratch. */
static void set_suspects_aside(const flr_system *system, flr_triangle *triangle, ptrdiff_t *kept) {
    double *lower = triangle->lower.hi;
    ptrdiff_t rank = 0, step = triangle->step;
    for (ptrdiff_t i = 0; i < triangle->size; i++)
        if (lower[i * (step + 1)] > 0)
            kept[rank++] = i;
    for (ptrdiff_t i = 0, suspects = 0; i < triangle->size; i++)
        if (lower[i * (step + 1)] == 0)
            triangle->order[rank + suspects++] = system->columns[i];
    for (ptrdiff_t i = 0; i < rank; i++) {
        triangle->order[i] = system->columns[kept[i]];
        for (ptrdiff_t j = 0; kept[i] != i && j <= i; j++)
            lower[i * step + j] = lower[kept[i] * step + kept[j]];
    }
    triangle->rank = rank;
}

flr_status flr_cholesky(flr_context *context, const flr_system *system, flr_triangle *triangle) {
    ptrdiff_t size = system->size, lanes = context->kernels->lanes;
    cholesky_job job = {.kernels = context->kernels, .system = system};
    ptrdiff_t first_term = system->centred ? 1 : 0;
    job.run = (flr_range){first_term, first_term + 1};
    while (job.run.end < size &&
           system->columns[job.run.end] == system->columns[job.run.end - 1] + 1)
        job.run.end++;
    job.work = flr_zero_gram(context, flr_round_up(size, FLR_ROW_GROUP), FLR_DOUBLE);
    job.work.size = size;
    *triangle = (flr_triangle){
        size, 0, job.work.step, FLR_TAKE(context, ptrdiff_t, size), job.work.cells, FLR_DOUBLE};
    flr_mark mark = flr_set_mark(context);
    ptrdiff_t *kept = FLR_TAKE(context, ptrdiff_t, size);
    ptrdiff_t side = flr_min(BLOCK, flr_round_up(size, FLR_ROW_GROUP));
    job.upper = FLR_TAKE(context, double, side *side);
    double signs[BLOCK];
    flr_fill(signs, side, -1);
    job.signs = signs;
    if (size > BLOCK) {
        job.below = (flr_packed){.rows = BLOCK, .panel_step = BLOCK * lanes + 8};
        job.below.cells.hi = FLR_TAKE(context, double, size / lanes * job.below.panel_step);
    }
    FLR_TRY(context->status);
    ptrdiff_t strips = flr_ceil_div(size, STRIP);
    FLR_TRY(flr_parallel_for(context, strips, flr_workers(context, strips, (double)(size * size)),
                             load_strip, &job));
    for (; job.first < size; job.first += BLOCK) {
        factor_diagonal(&job, flr_min(BLOCK, size - job.first));
        if (job.first + BLOCK < size)
            FLR_TRY(update_rest(context, &job));
    }
    set_suspects_aside(system, triangle, kept);
    flr_release(context, mark);
    return FLR_OK;
}
