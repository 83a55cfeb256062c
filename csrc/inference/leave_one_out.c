/* Exact leave-one-out: a row's residual without it is its residual over one less its leverage.
 *
 * One decomposition of the factor, with left singular vectors u and singular values s, serves every
 * ridge: it takes the share ridge / (s^2 + ridge) out of the fit along each u. Where neither that
 * nor the route by rows can vouch for a residual, the fit is made again without the row. */
#include "inference.h"
#include "solvers/solvers.h"

typedef struct {
    flr_context *context;
    const flr_design *design;
    const double *ridges;
    ptrdiff_t count, targets;
    const flr_solution *solutions;
    double *roots;     /* of the rows' weights */
    double *squares;   /* count x targets, weighted and in the basis */
    double *residuals; /* optional */
} search;

/* Record a weighted residual, given in the basis. */
static void record(const search *self, ptrdiff_t ridge, ptrdiff_t row, ptrdiff_t target,
                   double residual, double *square) {
    const flr_basis *basis = &self->solutions->basis;
    *square += residual * residual;
    if (self->residuals)
        self->residuals[(ridge * self->design->rows + row) * self->targets + target] =
            residual / (self->roots[row] * basis->root_scale) /
            basis->scale[self->design->model.features + target];
}

static flr_status refit_without(const search *self, ptrdiff_t row, ptrdiff_t ridge) {
    flr_context *context = self->context;
    flr_mark mark = flr_set_mark(context);
    double root = self->roots[row], *errors = FLR_TAKE(context, double, self->targets);
    FLR_TRY(context->status);
    flr_design others = *self->design, alone = flr_row_range(self->design, row, 1);
    others.roots.hi = self->roots;
    flr_solution solution;
    self->roots[row] = 0;
    FLR_TRY(flr_fit(context, &others,
                    &(flr_request){&self->ridges[ridge], 1, FLR_TOLERANCE, .lean = true},
                    &solution));
    self->roots[row] = root;
    FLR_TRY(flr_residuals(context, &alone, &solution, errors));
    const flr_basis *basis = &self->solutions->basis;
    for (ptrdiff_t t = 0; t < self->targets; t++)
        record(self, ridge, row, t,
               errors[t] * basis->scale[alone.model.features + t] * (root * basis->root_scale),
               &self->squares[ridge * self->targets + t]);
    flr_release(context, mark);
    return FLR_OK;
}

/* ---- From the gram of the rows ---- */

static flr_status record_held_out(const search *self, const double *held_out) {
    ptrdiff_t rows = self->design->rows;
    for (ptrdiff_t s = 0; s < self->count; s++) {
        for (ptrdiff_t row = 0; row < rows; row++) {
            bool known = true;
            for (ptrdiff_t t = 0; t < self->targets; t++)
                known &= !isnan(held_out[(t * self->count + s) * rows + row]);
            for (ptrdiff_t t = 0; known && t < self->targets; t++)
                record(self, s, row, t, held_out[(t * self->count + s) * rows + row],
                       &self->squares[s * self->targets + t]);
            if (!known && self->roots[row] != 0)
                FLR_TRY(refit_without(self, row, s));
        }
    }
    return FLR_OK;
}

/* ---- From the factor of the columns ---- */

typedef struct {
    const search *search;
    flr_whitener whitener;
    ptrdiff_t size, skip;
    double *values;        /* singular, without the intercept's */
    flr_matrix rotation;   /* rows: the singular vectors along the whitened columns */
    flr_matrix directions; /* rows: the same over the terms and the one */
    flr_matrix shares;     /* size x ridges: what each ridge leaves of the fit along each */
    bool *doubtful;        /* per row: its slack is small at the weakest ridge */
    flr_turn turn;
} spectral_job;

/* Z gives the singular vectors, then the residuals by ridge and target. */
static void hold_out_rows(void *argument, const flr_row_products *products) {
    const spectral_job *job = argument;
    const search *self = job->search;
    const flr_kernels *kernels = self->context->kernels;
    const flr_matrix *values = &products->values;
    ptrdiff_t targets = job->turn.design.model.targets;
    double *spare = values->cells + flr_round_up(values->columns, FLR_ROW_GROUP);
    for (ptrdiff_t r = 0; r < values->rows; r++)
        for (ptrdiff_t j = 0; j < job->size; j++)
            flr_row(values, r)[j] *= flr_row(values, r)[j];
    kernels->multiply_matrices(
        &(flr_product){flr_view_matrix(kernels, values), flr_view_matrix(kernels, &job->shares),
                       flr_view_rows(kernels, spare, values->step), values->rows, job->size,
                       self->count, .update = FLR_SET});
    for (ptrdiff_t r = 0, row = products->first_row; r < values->rows; r++, row++) {
        const double *leverages = spare + r * values->step,
                     *errors = flr_row(values, r) + job->size;
        for (ptrdiff_t s = 0; job->turn.first == 0 && s < self->count; s++)
            job->doubtful[row] |= 1 - leverages[s] < FLR_LEAST_SLACK;
        for (ptrdiff_t s = 0; !job->doubtful[row] && self->roots[row] != 0 && s < self->count; s++)
            for (ptrdiff_t t = 0; t < targets; t++)
                record(self, s, row, job->turn.first + t,
                       errors[s * targets + t] / (leverages[s] - 1),
                       &products->sums[s * targets + t]);
    }
}

static flr_status hold_out_turn(spectral_job *job) {
    const search *self = job->search;
    flr_context *context = self->context;
    const flr_model *model = &job->turn.design.model;
    ptrdiff_t pairs = self->count * model->targets;
    flr_matrix vectors = flr_zero_matrix(context, job->size + pairs, flr_width(model));
    double *squares = FLR_ZEROS(context, double, pairs);
    flr_basis basis;
    FLR_TRY(flr_basis_of_turn(context, &job->turn, &self->solutions->basis, &basis));
    for (ptrdiff_t j = 0; j < job->size; j++) {
        flr_widen_relation(model, flr_row(&job->directions, j), 0,
                           (flr_vector){flr_row(&vectors, j), NULL});
        flr_row(&vectors, j)[model->terms] = 0;
    }
    for (ptrdiff_t i = 0; i < pairs; i++)
        flr_relation_in(&self->solutions[i / model->targets], &job->turn, i % model->targets,
                        &self->solutions->basis, flr_row(&vectors, job->size + i));
    FLR_TRY(
        flr_multiply_rows(context, &job->turn.design, &basis,
                          &(flr_product_pass){vectors.cells, vectors.rows, vectors.step,
                                              hold_out_rows, job, self->count, pairs, squares}));
    for (ptrdiff_t i = 0; i < pairs; i++)
        self->squares[i / model->targets * self->targets + job->turn.first + i % model->targets] +=
            squares[i];
    return FLR_OK;
}

static flr_status decompose(spectral_job *job) {
    const search *self = job->search;
    flr_context *context = self->context;
    const flr_factor *factor = &self->solutions->factor;
    ptrdiff_t size = job->size = factor->triangle.rank, skip = job->skip = factor->model.intercept;
    job->values = FLR_TAKE(context, double, size);
    job->rotation = flr_zero_matrix(context, size, size);
    job->directions = flr_zero_matrix(context, size, factor->model.terms + 1);
    job->shares = flr_zero_matrix(context, size, self->count);
    FLR_TRY(flr_start_whitener(context, self->design, factor, &job->whitener));
    flr_mark mark = flr_set_mark(context);
    double *left = FLR_TAKE(context, double, size *size);
    FLR_TRY(context->status);
    double strongest = 0;
    for (ptrdiff_t s = 0; s < self->count; s++)
        strongest = fmax(strongest, self->ridges[s]);
    FLR_TRY(flr_spectrum_for_ridges(context, factor, strongest, job->values, left));
    for (ptrdiff_t j = 0; j < size; j++) {
        if (j < skip)
            job->rotation.cells[0] = 1;
        else
            memcpy(flr_row(&job->rotation, j) + skip, left + (j - skip) * (size - skip),
                   (size_t)(size - skip) * sizeof(double));
        for (ptrdiff_t s = 0; s < self->count; s++) {
            double ratio =
                j < skip || !self->ridges[s] ? 0 : sqrt(self->ridges[s]) / job->values[j - skip];
            flr_row(&job->shares, j)[s] = 1 / (1 + ratio * ratio);
        }
    }
    flr_release(context, mark);
    return flr_multiply(context, flr_view_matrix(context->kernels, &job->rotation),
                        &job->whitener.whitening, &job->directions);
}

/* targets x size: each target along each singular vector. */
static flr_status project_targets(const spectral_job *job, flr_matrix *projections) {
    const search *self = job->search;
    flr_context *context = self->context;
    *projections = flr_zero_matrix(context, self->targets, job->size);
    flr_mark mark = flr_set_mark(context);
    for (ptrdiff_t t = 0; t < self->targets; t++, flr_release(context, mark)) {
        flr_turn turn = {self->design, flr_target_range(self->design, t, 1), t};
        ptrdiff_t width = flr_width(&turn.design.model);
        double *vector = FLR_ZEROS(context, double, 2 * width);
        flr_basis basis;
        FLR_TRY(flr_basis_of_turn(context, &turn, &self->solutions->basis, &basis));
        double *sums = vector + width;
        vector[width - 2] = 1;
        FLR_TRY(flr_sweep_rows(context, &turn.design, &basis,
                               &(flr_sweep){1, FLR_DOUBLE, vector, .gradients.hi = sums}));
        sums[width - 2] = sums[width - 1];
        for (ptrdiff_t j = 0; j < job->size; j++)
            flr_row(projections, t)[j] =
                flr_dot(context->kernels, flr_row(&job->directions, j), sums, width - 1);
    }
    return FLR_OK;
}

/* A row that the fit would pass through but for the ridge. Its residual and its slack are both sums
 * of what the ridge takes out. Only their ratio matters, so that is taken relative to the most,
 * which also gives the limit at a ridge of zero. Returns whether the slack is known well enough. */
static bool hold_out_lone_row(const spectral_job *job, ptrdiff_t row, ptrdiff_t ridge,
                              const double *left, const flr_matrix *projections, double *pulls) {
    const search *self = job->search;
    const flr_kernels *kernels = self->context->kernels;
    ptrdiff_t count = job->size - job->skip;
    double root = sqrt(self->ridges[ridge]);
    for (ptrdiff_t j = 0; j < count; j++) {
        double ratio = hypot(job->values[count - 1], root) / hypot(job->values[j], root);
        pulls[j] = left[j] * ratio * ratio;
    }
    double slack = flr_dot(kernels, left, pulls, count);
    /* The errors are relative to the heaviest row, and a light one's residual to itself. */
    double lightness = fmin(1, 2 * self->roots[row] * self->solutions->basis.root_scale);
    if (!(slack * lightness > job->whitener.error / FLR_MOST_CONTRACTION))
        return false;
    for (ptrdiff_t t = 0; t < self->targets; t++)
        record(self, ridge, row, t,
               flr_dot(kernels, flr_row(projections, t) + job->skip, pulls, count) / slack,
               &self->squares[ridge * self->targets + t]);
    return true;
}

static flr_status hold_out_doubtful_rows(const spectral_job *job) {
    const search *self = job->search;
    flr_context *context = self->context;
    ptrdiff_t count = 0;
    for (ptrdiff_t row = 0; row < self->design->rows; row++)
        count += job->doubtful[row];
    if (!count)
        return FLR_OK;
    ptrdiff_t *rows = FLR_TAKE(context, ptrdiff_t, count);
    double *slacks = FLR_TAKE(context, double, count),
           *left = FLR_TAKE(context, double, 2 * job->size);
    flr_matrix whitened, projections;
    FLR_TRY(project_targets(job, &projections));
    for (ptrdiff_t row = 0, i = 0; i < count; row++)
        if (job->doubtful[row])
            rows[i++] = row;
    FLR_TRY(flr_small_slacks(&job->whitener, rows, count, slacks, &whitened));
    for (ptrdiff_t i = 0; i < count && !flr_stopped(context, 0); i++) {
        for (ptrdiff_t j = 0; j < job->size; j++)
            left[j] = flr_dot(context->kernels, flr_row(&job->rotation, j), flr_row(&whitened, i),
                              job->size);
        for (ptrdiff_t s = 0; s < self->count; s++)
            if (slacks[i] > 0 || !hold_out_lone_row(job, rows[i], s, left + job->skip, &projections,
                                                    left + job->size))
                FLR_TRY(refit_without(self, rows[i], s));
    }
    return context->status;
}

static flr_status hold_out_by_spectrum(const search *self) {
    spectral_job job = {self, .doubtful = FLR_ZEROS(self->context, bool, self->design->rows),
                        .turn.whole = self->design};
    FLR_TRY(decompose(&job));
    flr_mark mark = flr_set_mark(self->context);
    for (; flr_next_turn(&job.turn); flr_release(self->context, mark))
        FLR_TRY(hold_out_turn(&job));
    return hold_out_doubtful_rows(&job);
}

flr_status flr_leave_one_out(flr_context *context, const flr_design *design, const double *ridges,
                             ptrdiff_t count, flr_solution *solutions, double *errors,
                             double *residuals) {
    ptrdiff_t targets = design->model.targets, rows = design->rows;
    flr_request request = {ridges, count, FLR_TOLERANCE, .one_pass = true};
    if (flr_plan(design, &request, false) == FLR_BY_ROWS) {
        request.held_out = FLR_TAKE(context, double, count * targets * rows);
        FLR_TRY(context->status);
        flr_fill(request.held_out, count * targets * rows, NAN);
    }
    FLR_TRY(flr_fit(context, design, &request, solutions));
    flr_mark mark = flr_set_mark(context);
    search self = {
        context, design,   ridges, count, targets, solutions, FLR_TAKE(context, double, rows),
        errors,  residuals};
    FLR_TRY(context->status);
    flr_root_weights(context, design, self.roots);
    flr_fill(errors, count * targets, 0);
    if (solutions->rows > 1)
        FLR_TRY(request.held_out && !solutions->factor.triangle.size
                    ? record_held_out(&self, request.held_out)
                    : hold_out_by_spectrum(&self));
    double root_weight = flr_norm(self.roots, rows, 1) * solutions->basis.root_scale;
    for (ptrdiff_t i = 0; i < count * targets; i++)
        errors[i] = sqrt(errors[i]) / root_weight /
                    solutions->basis.scale[design->model.features + i % targets];
    flr_release(context, mark);
    return FLR_OK;
}
