#include "projector.h"

typedef enum { SETTLED, NEEDS_RESIDUAL, UNSETTLED } verdict;

typedef struct {
    flr_projector *projector;
    flr_banded whiten, map;
    bool folded; /* the map acts on the sums, and all that is left of u is its last entry */
    double map_gain;
    const double *ridges, *spectrum;
    double *reaches; /* with those: the most that each entry of u adds to a scaled coefficient */

    flr_choice turn;
    flr_target_sums sums;
    uint8_t *verdicts;
    bool *wanted;
    double *doubts; /* per target: the error of its residual's norm, were that measured */
    flr_matrix scratch;
    flr_readers readers; /* of the targets, if there are no slabs */
} projection;

/* What a task knows of its targets, in squares. */
typedef struct {
    flr_view sums;
    flr_matrix whitened, outputs;
    double *squares, *along; /* the last rows of the first two */
    double explained[FLR_STRIP], scaled[FLR_STRIP], largest[FLR_STRIP], plain[FLR_STRIP];
    double shortfall[FLR_STRIP];
    double shrinking[FLR_STRIP], drift[FLR_STRIP]; /* errors from that, in theta and in u */
} strip;

double flr_map_gain(const flr_projector *self) {
    double gain = 0;
    for (ptrdiff_t c = 0; c < self->design->model.terms; c++) {
        const double *row = flr_row(&self->map, 1 + c);
        gain = fmax(gain,
                    sqrt(flr_dot(self->context->kernels, row, row, self->size)) * self->widths[c]);
    }
    return gain;
}

flr_status flr_orthonormalize(flr_projector *self, flr_gram *gram) {
    flr_context *context = self->context;
    flr_factored_gram factored = {*gram, .system.size = self->size};
    FLR_TRY(flr_factor_gram(context, &factored, FLR_DOUBLE));
    flr_matrix inverse = flr_zero_matrix(context, self->size + 1, self->size + 1),
               whiten = self->whiten, turned;
    FLR_TRY(context->status);
    FLR_TRY(
        flr_invert_triangle(context, &factored.triangle,
                            &(flr_matrix){inverse.cells, self->size, self->size, inverse.step}));
    flr_row(&inverse, self->size)[self->size] = 1;
    FLR_TRY(flr_product_of(context, &inverse, &whiten, &self->whiten));
    flr_matrix transposed = flr_transpose_of(context, &inverse);
    FLR_TRY(context->status);
    FLR_TRY(flr_product_of(context, &self->map, &transposed, &turned));
    self->map = turned;
    return FLR_OK;
}

/* ---- One strip of targets ---- */

static double ridge_of(const projection *job, ptrdiff_t i) {
    return job->ridges ? job->ridges[flr_chosen(job->turn, i)] : job->projector->ridge;
}

/* The eigenvalues err by the rounding of the largest, which each entry passes on as it shrinks. */
static void shrink(const projection *job, ptrdiff_t first, strip *s) {
    const flr_projector *self = job->projector;
    double extra[FLR_STRIP], reach[FLR_STRIP] = {0}, squares[FLR_STRIP] = {0};
    ptrdiff_t count = s->whitened.columns;
    for (ptrdiff_t t = 0; t < count; t++)
        extra[t] = ridge_of(job, first + t) - self->ridge;
    for (ptrdiff_t i = 0; i < self->size; i++) {
        double *row = flr_row(&s->whitened, i);
        for (ptrdiff_t t = 0; t < count; t++) {
            double share = 1 / (1 + extra[t] * job->spectrum[i]), own = share * job->reaches[i];
            s->explained[t] += share * row[t] * row[t];
            row[t] *= share;
            squares[t] += row[t] * row[t];
            reach[t] = own > reach[t] ? own : reach[t];
        }
    }
    for (ptrdiff_t t = 0; t < count; t++) {
        double error = FLR_FLOAT64_NOISE * job->spectrum[0] * extra[t] * sqrt(squares[t]);
        s->shrinking[t] = 2 * error * reach[t];
        s->drift[t] = error / (1 + extra[t] * job->spectrum[self->size - 1]);
    }
}

static void multiply_strip(const projection *job, ptrdiff_t first, strip *s) {
    const flr_projector *self = job->projector;
    const flr_kernels *kernels = self->context->kernels;
    ptrdiff_t terms = self->design->model.terms, count = s->outputs.columns;
    flr_view whitened = flr_view_matrix(kernels, &s->whitened);
    flr_view coefficients = flr_view_rows(kernels, flr_row(&s->outputs, 1), FLR_STRIP);
    flr_view shortfalls =
        flr_view_rows(kernels, flr_row(&s->outputs, s->outputs.rows - self->shortfalls), FLR_STRIP);
    flr_multiply_banded(kernels, &job->whiten, s->sums, whitened, count);
    if (job->spectrum)
        shrink(job, first, s);
    flr_multiply_banded(kernels, &job->map, job->folded ? s->sums : whitened,
                        flr_view_matrix(kernels, &s->outputs), count);
    if (!job->spectrum)
        kernels->fold_squares(job->folded ? coefficients : whitened, job->folded ? terms : self->size, count, NULL, s->explained, NULL);
    kernels->fold_squares(coefficients, terms, count, self->widths, s->scaled, s->largest);
    if (self->shortfalls)
        kernels->fold_squares(shortfalls, self->shortfalls, count, NULL, s->shortfall, NULL);
    if (self->penalized)
        kernels->fold_squares(coefficients, terms, count, NULL, s->plain, NULL);
}

/* The square of the error of u, for target t of the strip. */
static double error_square(const projection *job, const strip *s, ptrdiff_t t) {
    const flr_error_model *model = &job->projector->errors;
    double of_target = model->of_target * job->sums.noise;
    return of_target * of_target * s->squares[t] +
           model->of_coefficients * model->of_coefficients * s->scaled[t] +
           model->of_whitened * model->of_whitened * s->explained[t] +
           model->of_residual * model->of_residual * fabs(s->squares[t] - s->explained[t]);
}

/* Its square alone may have underflowed. */
static bool is_zero(const projection *job, const strip *s, ptrdiff_t t) {
    ptrdiff_t lanes = job->projector->context->kernels->lanes;
    const double *cells = s->sums.cells + t / lanes * s->sums.panel_step + t % lanes;
    bool zero = s->squares[t] == 0;
    for (ptrdiff_t i = 0; i < job->sums.rows - 1; i++)
        zero &= cells[i * s->sums.row_step] == 0;
    return zero;
}

static bool has_its_digits(const projection *job, const strip *s, ptrdiff_t t) {
    const flr_projector *self = job->projector;
    double square = s->squares[t],
           spread = square - self->design->model.intercept * s->along[t] * s->along[t];
    double error =
        error_square(job, s, t) * job->map_gain * job->map_gain + s->shrinking[t] * s->shrinking[t];
    bool in_range = square < 0x1p600 && (square > 0x1p-600 || is_zero(job, s, t));
    return in_range && error <= self->request->tolerance * self->request->tolerance *
                                    (spread > s->largest[t] ? spread : s->largest[t]);
}

/* Write the norms of target t of the strip, which is target i of the turn, and judge
 * their errors. */
static verdict find_norms(const projection *job, const strip *s, ptrdiff_t t, ptrdiff_t i) {
    const flr_projector *self = job->projector;
    flr_solution *solution = self->solution;
    double square = s->squares[t], total = square - solution->centred * s->along[t] * s->along[t];
    double ridge = ridge_of(job, i) * solution->basis.root_scale * solution->basis.root_scale;
    double residual = self->interpolates ? 0 : square - s->explained[t];
    double doubt =
        self->interpolates ? 0 : 3 * FLR_FLOAT64_NOISE * square + self->square_noise * s->scaled[t];
    double error = ridge > 0 ? sqrt(error_square(job, s, t)) + s->drift[t] : 0;
    if (ridge > 0 && self->penalized) {
        residual -= ridge * s->plain[t];
        doubt += 2 * error * sqrt(job->spectrum ? s->explained[t] : ridge * s->plain[t]);
    } else if (ridge >
               0) { /* where the rows are met but for the ridge, the shortfalls are in its units */
        double unit = self->interpolates ? ridge : 1, shortfall = unit * sqrt(s->shortfall[t]);
        residual += shortfall * shortfall;
        doubt += 2 * shortfall * unit * self->shortfall_gain * error;
    }
    if (2 * FLR_FLOAT64_NOISE * square > FLR_SQUARE_TOLERANCE * total)
        return UNSETTLED;
    ptrdiff_t target = flr_chosen(job->turn, i);
    solution->total_norm[target] = sqrt(total);
    if (doubt <= FLR_SQUARE_TOLERANCE * residual) {
        solution->residual_norm[target] = sqrt(residual);
        return SETTLED;
    }
    job->doubts[2 * i] = FLR_FLOAT64_NOISE * sqrt(square + s->scaled[t]);
    job->doubts[2 * i + 1] = ridge > 0 ? error : sqrt(error_square(job, s, t));
    return self->shortfalls ? UNSETTLED : NEEDS_RESIDUAL;
}

/* Write rows of the outputs to an array that has them as a row for each target. */
static void write_rows(const projection *job, ptrdiff_t first, const strip *s, ptrdiff_t row,
                       ptrdiff_t length, double *array) {
    const flr_kernels *kernels = job->projector->context->kernels;
    const double *from = flr_row(&s->outputs, row);
    if (!job->turn.picks && length >= FLR_ROW_GROUP) {
        flr_matrix own = {array + flr_chosen(job->turn, first) * length, s->outputs.columns, length,
                          length};
        flr_transpose_into(kernels, &own, from, FLR_STRIP);
        return;
    }
    for (ptrdiff_t c = 0; c < length; c++)
        for (ptrdiff_t t = 0; t < s->outputs.columns; t++)
            array[flr_chosen(job->turn, first + t) * length + c] = from[c * FLR_STRIP + t];
}

static void write_strip(const projection *job, ptrdiff_t first, const strip *s) {
    flr_solution *solution = job->projector->solution;
    const flr_model *model = &solution->model;
    ptrdiff_t length = model->terms + 1, rows = flr_relation_rows(model);
    for (ptrdiff_t t = 0; t < s->outputs.columns; t++) {
        ptrdiff_t v = model->features + flr_chosen(job->turn, first + t);
        solution->basis.scale[v] = 1;
        solution->basis.centre[v] = job->sums.basis.centre[first + t];
        solution->basis.epsilon[v] = DBL_EPSILON;
        s->outputs.cells[t] += solution->basis.centre[v];
    }
    write_rows(job, first, s, 0, length, solution->theta);
    if (rows > 1 || !solution->relations) {
        write_rows(job, first, s, length, rows,
                   rows > 1 ? solution->relations : solution->constants);
        return;
    }
    for (ptrdiff_t t = 0; t < s->outputs.columns; t++)
        flr_derive_relation(solution, flr_chosen(job->turn, first + t),
                            flr_row(&s->outputs, length)[t]);
}

static void solve_strip(void *argument, ptrdiff_t index, int worker) {
    const projection *job = argument;
    const flr_projector *self = job->projector;
    const flr_kernels *kernels = self->context->kernels;
    ptrdiff_t first = index * FLR_STRIP, count = flr_min(FLR_STRIP, job->turn.count - first);
    ptrdiff_t length = job->sums.rows - 1, padded = flr_round_up(length, FLR_ROW_GROUP);
    flr_matrix sums = {flr_row(&job->scratch, worker), length + 1, count, FLR_STRIP};
    strip s = {.whitened = {flr_row(&sums, padded + 1), job->whiten.matrix.rows, count, FLR_STRIP}};
    s.outputs = (flr_matrix){flr_row(&s.whitened, s.whitened.rows), self->map.rows, count, FLR_STRIP};
    s.squares = flr_row(&sums, self->slabs ? length : padded);
    s.along = flr_row(&s.whitened, s.whitened.rows - 1);
    if (self->slabs) {
        s.sums = flr_view_matrix(kernels, &sums);
        flr_total_sums(kernels, &job->sums, first, &sums);
    } else {
        flr_packed targets = {{sums.cells, NULL}, length, count, padded * kernels->lanes};
        s.sums = flr_view_packed(kernels, &targets);
        flr_copy_targets(&job->readers.each[worker], first, &targets, s.squares);
    }
    multiply_strip(job, first, &s);
    bool any = false;
    for (ptrdiff_t t = 0, i = first; t < count; t++, i++) {
        job->verdicts[i] = !has_its_digits(job, &s, t)        ? UNSETTLED
                           : self->request->coefficients_only ? SETTLED
                                                              : find_norms(job, &s, t, i);
        any |= job->wanted[i] = job->verdicts[i] == NEEDS_RESIDUAL;
    }
    write_strip(job, first, &s);
    if (any) /* the coefficients on the columns of A take the place of the sums */
        kernels->multiply_matrices(
            &(flr_product){flr_transposed(flr_view_matrix(kernels, &self->whiten)),
                           flr_view_matrix(kernels, &s.whitened),
                           flr_view_rows(kernels, job->sums.cells.hi + first, job->sums.step),
                           self->whiten.columns, self->size, count, FLR_SET});
}

/* ---- One turn ---- */

/* A close fit leaves too little for the sums to show. Its rounding errors spread over the rows, and
 * without a ridge the error of the fit is at right angles to it. */
static flr_status measure_residuals(projection *job) {
    const flr_projector *self = job->projector;
    const flr_target_sums *sums = &job->sums;
    FLR_TRY(flr_square_residuals(self->slabs, sums, job->wanted));
    double spreading = sqrt(fmin((double)self->solution->rows, FLR_AVERAGING_ROWS));
    for (ptrdiff_t i = 0; i < job->turn.count; i++) {
        if (!job->wanted[i])
            continue;
        double square = 0, rounding = job->doubts[2 * i], error = job->doubts[2 * i + 1];
        for (ptrdiff_t part = 0; part < sums->parts; part++)
            square += sums->cells.hi[((part + 1) * sums->rows - 1) * sums->step + i];
        ptrdiff_t target = flr_chosen(job->turn, i);
        double norm = self->solution->residual_norm[target] = sqrt(square);
        double doubt = 2 * norm * (rounding / spreading + (ridge_of(job, i) > 0 ? error : 0)) +
                       (rounding + error) * (rounding + error);
        bool vanishes =
            norm + rounding <= FLR_VANISHING_RESIDUAL * self->solution->total_norm[target];
        job->verdicts[i] = vanishes || doubt <= FLR_SQUARE_TOLERANCE * square ? SETTLED : UNSETTLED;
    }
    return FLR_OK;
}

static flr_status prepare(projection *job, const flr_gram *gram, ptrdiff_t targets) {
    flr_projector *self = job->projector;
    flr_context *context = self->context;
    if (self->finish)
        FLR_TRY(self->finish(self, gram));
    job->map_gain = flr_map_gain(self);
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
    /* Where the fit is exact, u has the norm of the coefficients and is not needed for itself. */
    flr_matrix whiten = self->whiten, map = self->map;
    job->folded = self->interpolates && !self->shortfalls && targets > FLR_FOLDED_SHARE * map.rows;
    if (job->folded) {
        FLR_TRY(flr_product_of(context, &self->map, &whiten, &map));
        whiten = (flr_matrix){flr_row(&whiten, self->size), 1, whiten.columns, whiten.step};
    }
    FLR_TRY(flr_find_bands(context, whiten, &job->whiten));
    return flr_find_bands(context, map, &job->map);
}

static flr_status sum_turn(projection *job, flr_gram *gram) {
    const flr_projector *self = job->projector;
    flr_design chosen;
    FLR_TRY(flr_choose_targets(self->context, self->design, job->turn, &chosen));
    FLR_TRY(flr_start_target_sums(self->context, &chosen, self->solution->basis.root_scale,
                                  &job->sums));
    return self->slabs ? flr_cross_targets(self->slabs, &job->sums, gram) : FLR_OK;
}

static flr_status solve_turn(projection *job) {
    const flr_projector *self = job->projector;
    flr_context *context = self->context;
    ptrdiff_t count = job->turn.count, strips = flr_ceil_div(count, FLR_STRIP);
    ptrdiff_t rows = job->sums.rows + FLR_ROW_GROUP + self->size + 1 + self->map.rows;
    double cycles = (double)count * (40 + (double)rows * (2 + (double)self->size / 32));
    int workers = flr_workers(
        context, flr_min(strips, flr_max(2, FLR_READER_BYTES / 8 / FLR_STRIP / rows)), cycles);
    if (!self->slabs) {
        job->readers = flr_open_strip_readers(context, &job->sums, workers);
        workers = job->readers.count;
    }
    job->scratch = flr_zero_matrix(context, workers, rows * FLR_STRIP + FLR_GAP);
    job->verdicts = FLR_TAKE(context, uint8_t, count);
    job->wanted = FLR_TAKE(context, bool, count);
    job->doubts = FLR_TAKE(context, double, 2 * count);
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, strips, workers, solve_strip, job));
    return memchr(job->wanted, true, (size_t)count) ? measure_residuals(job) : FLR_OK;
}

flr_status flr_project(flr_projector *self, const double *ridges, flr_choice *choice) {
    flr_context *context = self->context;
    projection job = {self, .ridges = ridges};
    ptrdiff_t *unsettled = FLR_TAKE(context, ptrdiff_t, choice->count), left = 0;
    ptrdiff_t size = flr_targets_a_turn(self->slabs);
    flr_gram gram = self->finish ? flr_zero_gram(context, self->size, FLR_DOUBLE) : (flr_gram){0};
    FLR_TRY(context->status);
    for (ptrdiff_t first = 0; first < choice->count; first += size) {
        flr_mark mark = flr_set_mark(context);
        job.turn = flr_part_of(*choice, first, size);
        FLR_TRY(sum_turn(&job, !first && self->finish ? &gram : NULL));
        if (!first) { /* what this makes must stay, and so must all before it */
            FLR_TRY(prepare(&job, &gram, choice->count));
            mark = flr_set_mark(context);
        }
        FLR_TRY(solve_turn(&job));
        for (ptrdiff_t i = 0; i < job.turn.count; i++)
            if (job.verdicts[i] != SETTLED)
                unsettled[left++] = flr_chosen(job.turn, i);
        flr_release(context, mark);
    }
    *choice = (flr_choice){unsettled, 0, left};
    return FLR_OK;
}
