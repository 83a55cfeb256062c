#include "projector.h"

double flr_map_gain(const flr_projector *self) {
    double most = 0;
    for (ptrdiff_t c = 0; c < self->design->model.terms; c++) {
        const double *row = flr_row(&self->map, 1 + c); /* which ends in zeros */
        double square = flr_dot(self->context->kernels, row, row, self->map.step) *
                        self->widths[c] * self->widths[c];
        most = square > most ? square : most;
    }
    return sqrt(most);
}

/* The inverse of the factor of I + E is I less the lower half of E, to within the square of E. */
static bool invert_nearly(const flr_kernels *kernels, const flr_gram *gram,
                          const flr_matrix *inverse) {
    double square = 0;
    for (ptrdiff_t i = 0; i < inverse->rows; i++) {
        const double *row = gram->cells.hi + i * gram->step;
        square += 2 * flr_dot(kernels, row, row, i) + (row[i] - 1) * (row[i] - 1);
    }
    if (!(square < DBL_EPSILON / 16))
        return false;
    for (ptrdiff_t i = 0; i < inverse->rows; i++) {
        const double *row = gram->cells.hi + i * gram->step;
        flr_axpy(kernels, -1, row, flr_row(inverse, i), i);
        flr_row(inverse, i)[i] = 1 - (row[i] - 1) / 2;
    }
    return true;
}

flr_status flr_orthonormalize(flr_projector *self, flr_gram *gram, bool in_whiten) {
    flr_context *context = self->context;
    flr_matrix inverse = flr_zero_matrix(context, self->size + 1, self->size + 1),
               corner = {inverse.cells, self->size, self->size, inverse.step};
    FLR_TRY(context->status);
    if (!invert_nearly(context->kernels, gram, &corner)) {
        flr_mark mark = flr_set_mark(context);
        flr_factored_gram factored = {*gram, .system.size = self->size};
        FLR_TRY(flr_factor_gram(context, &factored, FLR_DOUBLE));
        FLR_TRY(flr_invert_triangle(context, &factored.triangle, &corner));
        flr_release(context, mark);
    }
    flr_row(&inverse, self->size)[self->size] = 1;
    if (self->whiten.cells)
        FLR_TRY(flr_product_of(context, &inverse, &self->whiten, &self->whiten));
    else
        self->whiten = inverse;
    flr_matrix transposed = flr_transpose_of(context, &inverse);
    FLR_TRY(context->status);
    return in_whiten ? flr_product_of(context, &transposed, &self->whiten, &self->whiten)
                     : flr_product_of(context, &self->map, &transposed, &self->map);
}

/* ---- One turn ---- */

static bool needs_residuals(const flr_projection_job *job) {
    return !job->projector->sides &&
           memchr(job->verdicts, FLR_NEEDS_RESIDUAL, (size_t)job->turn.count);
}

/* The rounding errors of a residual spread over the rows, and without a ridge the error of the fit
 * is at right angles to it. */
static void judge_residuals(flr_projection_job *job, const flr_target_sums *sums, bool exact) {
    flr_solution *solution = job->projector->solution;
    double spreading = sqrt(fmin((double)solution->rows, FLR_AVERAGING_ROWS));
    for (ptrdiff_t i = 0; i < job->turn.count; i++) {
        if (job->verdicts[i] != FLR_NEEDS_RESIDUAL)
            continue;
        double square = 0, rounding = job->roundings[i], error = job->errors[i];
        for (ptrdiff_t part = 0; part < sums->parts; part++)
            square += sums->cells.hi[((part + 1) * sums->rows - 1) * sums->step + i];
        ptrdiff_t target = flr_chosen(job->turn, i);
        double norm = solution->residual_norm[target] = sqrt(square);
        double first_order =
            (exact ? 0 : rounding / spreading) + (flr_ridge_of(job, i) > 0 ? error : 0);
        double doubt = 2 * norm * first_order + (rounding + error) * (rounding + error);
        bool vanishes = norm + rounding <= FLR_VANISHING_RESIDUAL * solution->total_norm[target];
        if (vanishes || doubt <= FLR_SQUARE_TOLERANCE * square)
            job->verdicts[i] = FLR_SETTLED;
    }
}

static flr_status measure_exactly(flr_projection_job *job) {
    const flr_projector *self = job->projector;
    const flr_solution *solution = self->solution;
    ptrdiff_t terms = solution->model.terms;
    flr_matrix relations = flr_zero_matrix(self->context, terms + 1, job->turn.count);
    FLR_TRY(self->context->status);
    for (ptrdiff_t i = 0; i < job->turn.count; i++)
        for (ptrdiff_t c = 0; job->verdicts[i] == FLR_NEEDS_RESIDUAL && c <= terms; c++)
            flr_row(&relations, c)[i] = -flr_relation_cell(solution, flr_chosen(job->turn, i), c);
    flr_target_sums sums = job->sums;
    FLR_TRY(flr_square_residuals_exactly(self->context, &self->slabs->terms, self->slabs->basis,
                                         &relations, job->verdicts, &sums));
    judge_residuals(job, &sums, true);
    return FLR_OK;
}

/* A close fit leaves too little for the sums to show, and a closer one too little for float64. */
static flr_status measure_residuals(flr_projection_job *job) {
    FLR_TRY(flr_square_residuals(job->projector->slabs, &job->sums, job->verdicts));
    judge_residuals(job, &job->sums, false);
    return needs_residuals(job) ? measure_exactly(job) : FLR_OK;
}

static flr_status prepare(flr_projection_job *job, const flr_gram *gram, ptrdiff_t targets) {
    flr_projector *self = job->projector;
    flr_context *context = self->context;
    if (self->finish)
        FLR_TRY(self->finish(self, gram));
    job->rules = self->rules;
    job->rules.tolerance = self->request->tolerance;
    job->rules.map_gain = flr_map_gain(self);
    job->rules.has_shortfalls = self->shortfalls;
    job->rules.shrinks = job->ridges;
    job->rules.intercept = self->design->model.intercept;
    job->rules.centred = self->solution->centred;
    job->rules.coefficients_only = self->request->coefficients_only;
    if (job->ridges) {
        double *spectrum;
        FLR_TRY(flr_diagonalize_penalty(self, &spectrum));
        job->spectrum = spectrum;
        job->reaches = FLR_ZEROS(context, double, self->size);
        FLR_TRY(context->status);
        for (ptrdiff_t c = 0; c < self->design->model.terms; c++)
            for (ptrdiff_t i = 0; i < self->size; i++) {
                double reach = fabs(flr_row(&self->map, 1 + c)[i]) * self->widths[c];
                job->reaches[i] = reach > job->reaches[i] ? reach : job->reaches[i];
            }
    }
    /* Through the rows, the outputs give the norm of u, which is then not needed for itself. */
    flr_matrix whiten = self->whiten, map = self->map;
    job->folded = !self->slabs && !job->ridges && targets > FLR_FOLDED_SHARE * map.rows;
    if (self->spares_last)
        whiten = (flr_matrix){whiten.cells, self->size, self->slabs->columns, whiten.step};
    if (job->folded) {
        FLR_TRY(flr_product_of(context, &self->map, &whiten, &map));
        whiten = (flr_matrix){flr_row(&whiten, self->size), 1, whiten.columns, whiten.step};
    }
    FLR_TRY(flr_find_bands(context, whiten, &job->whiten));
    /* With more targets than rows, it is less work to whiten the rows. */
    if (self->slabs && !self->sides && flr_is_packed_once(self->slabs) &&
        targets > self->design->rows) {
        FLR_TRY(flr_turn_slabs(self->slabs, &job->whiten));
        job->whiten.bands = NULL;
    }
    return flr_find_bands(context, map, &job->map);
}

/* The gram of A, where that takes no pass over the data of its own. */
static flr_status square_columns(const flr_projector *self, flr_gram *gram) {
    if (self->sides)
        return flr_whiten_gram(self->context, self->sides, self->slabs->whitening, gram);
    flr_mark mark = flr_set_mark(self->context);
    flr_target_sums none;
    FLR_TRY(flr_start_target_sums(self->context, &self->slabs->terms, 1, &none));
    FLR_TRY(flr_shape_target_sums(self->slabs, &none, true));
    FLR_TRY(flr_cross_targets(self->slabs, &none, gram));
    flr_release(self->context, mark);
    return FLR_OK;
}

static flr_status sum_turn(flr_projection_job *job, flr_gram *gram) {
    const flr_projector *self = job->projector;
    job->waiting.strips = 0;
    if (self->sides) {
        job->sums =
            (flr_target_sums){.basis.centre = FLR_TAKE(self->context, double, job->turn.count),
                              .rows = self->slabs->columns + 1,
                              .noise = FLR_FLOAT64_NOISE};
        return self->context->status;
    }
    flr_design chosen;
    FLR_TRY(flr_choose_targets(self->context, self->design, job->turn, &chosen));
    FLR_TRY(flr_start_target_sums(self->context, &chosen, self->solution->basis.root_scale,
                                  &job->sums));
    if (!self->slabs)
        return FLR_OK;
    FLR_TRY(flr_shape_target_sums(self->slabs, &job->sums, gram));
    return !gram && flr_sums_can_wait(self->slabs, &job->sums)
               ? flr_open_strips(self->slabs, &job->sums, &job->waiting)
               : flr_cross_targets(self->slabs, &job->sums, gram);
}

static flr_status solve_turn(flr_projection_job *job) {
    const flr_projector *self = job->projector;
    flr_context *context = self->context;
    ptrdiff_t count = job->turn.count;
    ptrdiff_t rows = job->sums.rows + FLR_ROW_GROUP + self->size + 1 + self->map.rows;
    double cycles = (double)count * (16 + (double)rows * (2 + (double)self->size / 32));
    bool thin =
        !job->waiting.strips && count < 4 * FLR_STRIP && flr_workers(context, 2, cycles) > 1;
    job->width = thin ? FLR_STRIP / 2 : FLR_STRIP;
    ptrdiff_t strips = job->waiting.strips ? job->waiting.strips : flr_ceil_div(count, job->width);
    int workers = (int)flr_min(strips, flr_workers_with_room(8 * FLR_STRIP * rows));
    workers = job->waiting.strips ? (int)flr_min(workers, job->waiting.readers.count)
                                  : flr_workers(context, workers, cycles);
    if (!self->slabs) {
        job->readers = flr_open_strip_readers(context, &job->sums, workers);
        workers = job->readers.count;
    }
    job->scratch = flr_worker_rows(context, workers, rows * FLR_STRIP);
    job->verdicts = FLR_TAKE(context, uint8_t, count);
    job->roundings = FLR_TAKE(context, double, count);
    job->errors = FLR_TAKE(context, double, count);
    job->rules.errors.of_target = self->rules.errors.of_target * job->sums.noise;
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, strips, workers, flr_solve_strips, job));
    return needs_residuals(job) ? measure_residuals(job) : FLR_OK;
}

flr_status flr_project(flr_projector *self, const double *ridges, flr_choice *choice) {
    flr_context *context = self->context;
    flr_projection_job job = {self, .ridges = ridges};
    ptrdiff_t *unsettled = FLR_TAKE(context, ptrdiff_t, choice->count), left = 0;
    ptrdiff_t size = flr_targets_a_turn(self->sides ? NULL : self->slabs);
    flr_gram gram = self->finish ? flr_zero_gram(context, self->size, FLR_DOUBLE) : (flr_gram){0};
    FLR_TRY(context->status);
    /* Rows that are packed again for each pass share the first with their own gram. */
    bool ready = !self->finish || self->sides || flr_is_packed_once(self->slabs);
    if (ready && self->finish)
        FLR_TRY(square_columns(self, &gram));
    if (ready)
        FLR_TRY(prepare(&job, &gram, choice->count));
    for (ptrdiff_t first = 0; first < choice->count; first += size, ready = true) {
        flr_mark mark = flr_set_mark(context);
        job.turn = flr_part_of(*choice, first, size);
        FLR_TRY(sum_turn(&job, ready ? NULL : &gram));
        if (!ready) { /* what this makes must stay, and so must all before it */
            FLR_TRY(prepare(&job, &gram, choice->count));
            mark = flr_set_mark(context);
        }
        FLR_TRY(solve_turn(&job));
        for (ptrdiff_t i = 0; i < job.turn.count; i++)
            if (job.verdicts[i] != FLR_SETTLED)
                unsettled[left++] = flr_chosen(job.turn, i);
        flr_release(context, mark);
    }
    *choice = (flr_choice){unsettled, 0, left};
    return FLR_OK;
}
