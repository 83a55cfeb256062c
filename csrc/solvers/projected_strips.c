/* One task of a projector: from the sums of its targets to their coefficients and verdicts. */
#include "projector.h"

/* The targets of a task, from `first` on in the turn. */
typedef struct {
    ptrdiff_t first, count;
    flr_view sums;
    flr_matrix whitened, outputs;
    flr_strip facts;
} strip;

/* The eigenvalues err by the rounding of the largest, which each entry passes on as it shrinks. */
static void shrink(const flr_projection_job *job, strip *s) {
    const flr_projector *self = job->projector;
    double extra[FLR_STRIP], reach[FLR_STRIP] = {0}, squares[FLR_STRIP] = {0};
    for (ptrdiff_t t = 0; t < s->count; t++)
        extra[t] = flr_ridge_of(job, s->first + t) - self->ridge;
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

static bool is_zero(const flr_projection_job *job, const strip *s, ptrdiff_t t) {
    ptrdiff_t lanes = job->projector->context->kernels->lanes;
    const double *cells = s->sums.cells + t / lanes * s->sums.panel_step + t % lanes;
    bool zero = true;
    for (ptrdiff_t i = 0; i < job->sums.rows - 1; i++)
        zero &= cells[i * s->sums.row_step] == 0;
    return zero;
}

/* The strip starts at column `first` of the `summed`. */
static void read_strip(const flr_projection_job *job, int worker, const flr_target_sums *summed,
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
    /* If it is of no use, the verdicts multiply it by zero. */
    s->facts.along = flr_row(&s->whitened, self->spares_last ? 0 : s->whitened.rows - 1);
    double unit = self->solution->basis.root_scale * self->solution->basis.root_scale;
    for (ptrdiff_t t = 0; (job->ridges || self->ridge > 0) && t < s->count; t++)
        s->facts.ridge[t] = flr_ridge_of(job, s->first + t) * unit;
    for (ptrdiff_t t = 0; t < s->count; t++)
        if (squares[t] == 0)
            s->facts.zero[t] = is_zero(job, s, t);
}

/* Fetching it while the map is at work spares the wait for it afterwards. */
static flr_prefetch room_for_theta(const flr_projection_job *job, const strip *s) {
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

static void multiply_strip(const flr_projection_job *job, strip *s) {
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
static void write_rows(const flr_projection_job *job, const strip *s, const double *from,
                       ptrdiff_t length, double *array) {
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

static void write_strip(const flr_projection_job *job, const strip *s) {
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

static void solve_strip(const flr_projection_job *job, int worker, const flr_target_sums *summed,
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

void flr_solve_strips(void *argument, ptrdiff_t index, int worker) {
    const flr_projection_job *job = argument;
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
