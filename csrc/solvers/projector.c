#include "projector.h"

typedef struct {
    flr_projector *projector;
    flr_standards rules;
    flr_banded whiten, map; /* the first has no bands if u is the sums */
    bool folded; /* the map acts on the sums, and all that is left of u is its last entry */
    const double *ridges, *spectrum;
    double *reaches; /* with those: the most that each entry of u adds to a scaled coefficient */

    flr_choice turn;
    ptrdiff_t width; /* of a strip */
    flr_target_sums sums;
    uint8_t *verdicts;
    double *roundings, *errors; /* of a residual that needs measuring, and of its fit */
    flr_matrix scratch;
    flr_readers readers; /* of the targets, if there are no slabs */
    flr_strips waiting;  /* the sums, if they are yet to be taken */
} projection;

/* The targets of a task, from `first` on in the turn. */
typedef struct {
    ptrdiff_t first, count;
    flr_view sums;
    flr_matrix whitened, outputs;
    flr_strip facts;
} strip;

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

/* ---- One strip of targets ---- */

static double ridge_of(const projection *job, ptrdiff_t i) {
    return job->ridges ? job->ridges[flr_chosen(job->turn, i)] : job->projector->ridge;
}

/* The eigenvalues err by the rounding of the largest, which each entry passes on as it shrinks. */
static void shrink(const projection *job, strip *s) {
    const flr_projector *self = job->projector;
    double extra[FLR_STRIP], reach[FLR_STRIP] = {0}, squares[FLR_STRIP] = {0};
    for (ptrdiff_t t = 0; t < s->count; t++)
        extra[t] = ridge_of(job, s->first + t) - self->ridge;
    for (ptrdiff_t i = 0; i < self->size; i++) {
        double *row = flr_row(&s->whitened, i);
        for (ptrdiff_t t = 0; t < s->count; t++) {
            double share = 1 / (1 + extra[t] * job->spectrum[i]), own = share * job->reaches[i];
            s->facts.explained[t] += share * row[t] * row[t];
            row[t] *= share;
            squares[t] += row[t] * row[t];
            reach[t] = own > reach[t] ? own : reach[t];
        }
    }
    for (ptrdiff_t t = 0; t < s->count; t++) {
        double error = FLR_FLOAT64_NOISE * job->spectrum[0] * extra[t] * sqrt(squares[t]);
        s->facts.shrinking[t] = 2 * error * reach[t];
        s->facts.drift[t] = error / (1 + extra[t] * job->spectrum[self->size - 1]);
    }
}

static bool is_zero(const projection *job, const strip *s, ptrdiff_t t) {
    ptrdiff_t lanes = job->projector->context->kernels->lanes;
    const double *cells = s->sums.cells + t / lanes * s->sums.panel_step + t % lanes;
    bool zero = true;
    for (ptrdiff_t i = 0; i < job->sums.rows - 1; i++)
        zero &= cells[i * s->sums.row_step] == 0;
    return zero;
}

/* The strip starts at column `first` of the `summed`. */
static void read_strip(const projection *job, int worker, const flr_target_sums *summed,
                       ptrdiff_t first, strip *s) {
    const flr_projector *self = job->projector;
    const flr_kernels *kernels = self->context->kernels;
    ptrdiff_t length = job->sums.rows - 1, padded = flr_round_up(length, FLR_ROW_GROUP);
    flr_matrix sums = {flr_row(&job->scratch, worker), length + 1, s->count, FLR_STRIP};
    s->whitened =
        (flr_matrix){flr_row(&sums, padded + 1), job->whiten.matrix.rows, s->count, FLR_STRIP};
    s->outputs =
        (flr_matrix){flr_row(&s->whitened, s->whitened.rows), self->map.rows, s->count, FLR_STRIP};
    double *squares = flr_row(&sums, self->slabs ? length : padded);
    if (job->waiting.strips && length <= FLR_FINELY_BANDED) { /* few enough to be read in place */
        sums = (flr_matrix){summed->cells.hi + first, length + 1, s->count, summed->step};
        squares = flr_row(&sums, length);
    } else if (self->slabs) {
        if (s->count < FLR_STRIP)
            flr_fill(sums.cells, sums.rows * FLR_STRIP, 0);
        if (self->sides)
            flr_read_sides(kernels, self->sides, flr_part_of(job->turn, s->first, s->count),
                           self->slabs->whitening, &sums, job->sums.basis.centre + s->first);
        else
            flr_total_sums(kernels, summed, first, &sums);
    }
    s->sums = flr_view_matrix(kernels, &sums);
    if (!self->slabs) {
        flr_packed targets = {{sums.cells, NULL}, length, s->count, padded * kernels->lanes};
        s->sums = flr_view_packed(kernels, &targets);
        flr_copy_targets(&job->readers.each[worker], s->first, &targets, squares);
    }
    if (!job->whiten.bands)
        s->whitened = (flr_matrix){sums.cells, length, s->count, sums.step};
    s->facts.squares = squares;
    s->facts.along = flr_row(&s->whitened, self->spares_last ? 0 : s->whitened.rows - 1);
    double unit = self->solution->basis.root_scale * self->solution->basis.root_scale;
    for (ptrdiff_t t = 0; (job->ridges || self->ridge > 0) && t < s->count; t++)
        s->facts.ridge[t] = ridge_of(job, s->first + t) * unit;
    for (ptrdiff_t t = 0; t < s->count; t++)
        if (squares[t] == 0)
            s->facts.zero[t] = is_zero(job, s, t);
}

/* Fetching it while the map is at work spares the wait for it afterwards. */
static flr_prefetch room_for_theta(const projection *job, const strip *s) {
    const flr_projector *self = job->projector;
    const flr_kernels *kernels = self->context->kernels;
    ptrdiff_t length = self->design->model.terms + 1, depth = job->map.matrix.columns;
    const double *theta = self->solution->theta + flr_chosen(job->turn, s->first) * length;
    ptrdiff_t lines =
        flr_ceil_div(kernels->lanes * kernels->lanes * kernels->tile_columns, 8 * depth);
    return (flr_prefetch){
        {(uintptr_t)theta, (uintptr_t)(theta + (job->turn.picks ? 0 : s->count * length))},
        .rate = self->slabs ? 2 * lines : lines};
}

static void multiply_strip(const projection *job, strip *s) {
    const flr_projector *self = job->projector;
    const flr_kernels *kernels = self->context->kernels;
    flr_strip *facts = &s->facts;
    ptrdiff_t terms = self->design->model.terms;
    flr_view whitened = flr_view_matrix(kernels, &s->whitened),
             outputs = flr_view_matrix(kernels, &s->outputs);
    if (job->whiten.bands)
        flr_multiply_banded(
            kernels, &job->whiten,
            &(flr_product){.b = s->sums, whitened, .depth = job->sums.rows - 1, s->count});
    if (job->spectrum)
        shrink(job, s);
    flr_prefetch room = room_for_theta(job, s);
    flr_multiply_banded(kernels, &job->map,
                        &(flr_product){.b = job->folded ? s->sums : whitened,
                                       outputs,
                                       .depth = job->folded ? job->sums.rows - 1 : s->whitened.rows,
                                       s->count,
                                       .prefetch = &room});
    kernels->fold_squares(flr_view_below(outputs, 1), terms, s->count, self->widths, facts->scaled,
                          facts->largest);
    if (self->shortfalls)
        kernels->fold_squares(flr_view_below(outputs, s->outputs.rows - self->shortfalls),
                              self->shortfalls, s->count, NULL, facts->shortfall, NULL);
    if (job->rules.penalized || !self->slabs)
        kernels->fold_squares(flr_view_below(outputs, 1), terms, s->count, NULL, facts->plain,
                              NULL);
    if (job->spectrum)
        return;
    if (self->slabs)
        kernels->fold_squares(whitened, self->size, s->count, NULL, facts->explained, NULL);
    for (ptrdiff_t t = 0; !self->slabs && t < s->count; t++)
        facts->explained[t] = facts->plain[t] + facts->ridge[t] * facts->shortfall[t];
}

/* Write rows of values, FLR_STRIP apart, to an array that has them as a row for each target. */
static void write_rows(const projection *job, const strip *s, const double *from, ptrdiff_t length,
                       double *array) {
    double *own = array + flr_chosen(job->turn, s->first) * length;
    if (job->turn.picks)
        for (ptrdiff_t t = 0; t < s->count; t++)
            for (ptrdiff_t c = 0; c < length; c++)
                array[flr_chosen(job->turn, s->first + t) * length + c] = from[c * FLR_STRIP + t];
    else if (length == 1)
        memcpy(own, from, (size_t)s->count * sizeof(double));
    else
        flr_transpose_into(job->projector->context->kernels,
                           &(flr_matrix){own, s->count, length, length}, from, FLR_STRIP);
}

static void write_strip(const projection *job, const strip *s) {
    flr_solution *solution = job->projector->solution;
    const flr_model *model = &solution->model;
    ptrdiff_t length = model->terms + 1, rows = flr_relation_rows(model);
    const double *centres = job->sums.basis.centre + s->first,
                 *relations = flr_row(&s->outputs, length);
    double ones[FLR_STRIP], epsilons[FLR_STRIP];
    flr_fill(ones, FLR_STRIP, 1);
    flr_fill(epsilons, FLR_STRIP, DBL_EPSILON);
    for (ptrdiff_t t = 0; t < s->count; t++)
        s->outputs.cells[t] += centres[t];
    write_rows(job, s, ones, 1, solution->basis.scale + model->features);
    write_rows(job, s, centres, 1, solution->basis.centre + model->features);
    write_rows(job, s, epsilons, 1, solution->basis.epsilon + model->features);
    write_rows(job, s, s->facts.total_norm, 1, solution->total_norm);
    write_rows(job, s, s->facts.residual_norm, 1, solution->residual_norm);
    write_rows(job, s, s->outputs.cells, length, solution->theta);
    if (rows > 1 || !solution->relations)
        write_rows(job, s, relations, rows, rows > 1 ? solution->relations : solution->constants);
    else
        for (ptrdiff_t t = 0; t < s->count; t++)
            flr_derive_relation(solution, flr_chosen(job->turn, s->first + t), relations[t]);
}

static void solve_strip(const projection *job, int worker, const flr_target_sums *summed,
                        ptrdiff_t start, ptrdiff_t first) {
    const flr_projector *self = job->projector;
    const flr_kernels *kernels = self->context->kernels;
    strip s = {first, .count = flr_min(job->width, job->turn.count - first)};
    read_strip(job, worker, summed, first - start, &s);
    multiply_strip(job, &s);
    kernels->judge_strip(&job->rules, &s.facts, s.count);
    write_strip(job, &s);
    uint8_t *verdicts = job->verdicts + s.first;
    for (ptrdiff_t t = 0; t < s.count; t++)
        verdicts[t] = (uint8_t)s.facts.verdict[t];
    if (self->sides || !memchr(verdicts, FLR_NEEDS_RESIDUAL, (size_t)s.count))
        return;
    for (ptrdiff_t t = 0; t < s.count; t++) {
        job->roundings[s.first + t] =
            FLR_FLOAT64_NOISE * sqrt(s.facts.squares[t] + s.facts.scaled[t]);
        job->errors[s.first + t] = s.facts.error[t];
    }
    /* The coefficients on the columns of A take the place of the sums. */
    double *coefficients = job->sums.cells.hi + s.first;
    if (job->whiten.bands)
        kernels->multiply_matrices(
            &(flr_product){flr_transposed(flr_view_matrix(kernels, &self->whiten)),
                           flr_view_matrix(kernels, &s.whitened),
                           flr_view_rows(kernels, coefficients, job->sums.step), job->sums.rows - 1,
                           self->size, s.count, .update = FLR_SET});
    for (ptrdiff_t i = 0; !job->whiten.bands && i < job->sums.rows - 1; i++)
        for (ptrdiff_t t = 0; t < flr_round_up(s.count, FLR_ROW_GROUP); t++)
            coefficients[i * job->sums.step + t] = i < self->size ? flr_row(&s.whitened, i)[t] : 0;
}

static void solve_strips(void *argument, ptrdiff_t index, int worker) {
    const projection *job = argument;
    if (!job->waiting.strips) {
        solve_strip(job, worker, &job->sums, 0, index * job->width);
        return;
    }
    flr_target_sums own = flr_sum_strip(&job->waiting, index, worker);
    ptrdiff_t start = index * job->waiting.strip,
              end = flr_min(start + job->waiting.strip, job->turn.count);
    for (ptrdiff_t first = start; first < end; first += FLR_STRIP)
        solve_strip(job, worker, &own, start, first);
}

/* ---- One turn ---- */

static bool needs_residuals(const projection *job) {
    return !job->projector->sides &&
           memchr(job->verdicts, FLR_NEEDS_RESIDUAL, (size_t)job->turn.count);
}

/* The rounding errors of a residual spread over the rows, and without a ridge the error of the fit
 * is at right angles to it. */
static void judge_residuals(projection *job, const flr_target_sums *sums, bool exact) {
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
            (exact ? 0 : rounding / spreading) + (ridge_of(job, i) > 0 ? error : 0);
        double doubt = 2 * norm * first_order + (rounding + error) * (rounding + error);
        bool vanishes = norm + rounding <= FLR_VANISHING_RESIDUAL * solution->total_norm[target];
        if (vanishes || doubt <= FLR_SQUARE_TOLERANCE * square)
            job->verdicts[i] = FLR_SETTLED;
    }
}

static flr_status measure_exactly(projection *job) {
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
static flr_status measure_residuals(projection *job) {
    FLR_TRY(flr_square_residuals(job->projector->slabs, &job->sums, job->verdicts));
    judge_residuals(job, &job->sums, false);
    return needs_residuals(job) ? measure_exactly(job) : FLR_OK;
}

static flr_status prepare(projection *job, const flr_gram *gram, ptrdiff_t targets) {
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

static flr_status sum_turn(projection *job, flr_gram *gram) {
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

static flr_status solve_turn(projection *job) {
    const flr_projector *self = job->projector;
    flr_context *context = self->context;
    ptrdiff_t count = job->turn.count;
    ptrdiff_t rows = job->sums.rows + FLR_ROW_GROUP + self->size + 1 + self->map.rows;
    double cycles = (double)count * (16 + (double)rows * (2 + (double)self->size / 32));
    bool thin =
        !job->waiting.strips && count < 4 * FLR_STRIP && flr_workers(context, 2, cycles) > 1;
    job->width = thin ? FLR_STRIP / 2 : FLR_STRIP;
    ptrdiff_t strips = job->waiting.strips ? job->waiting.strips : flr_ceil_div(count, job->width);
    int workers = (int)flr_min(strips, flr_max(2, FLR_READER_BYTES / 8 / FLR_STRIP / rows));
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
    FLR_TRY(flr_parallel_for(context, strips, workers, solve_strips, job));
    return needs_residuals(job) ? measure_residuals(job) : FLR_OK;
}

flr_status flr_project(flr_projector *self, const double *ridges, flr_choice *choice) {
    flr_context *context = self->context;
    projection job = {self, .ridges = ridges};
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
