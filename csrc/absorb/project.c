/* Projecting the columns of Z on the effects, by iterative refinement: each round sums what is left
 * of a column over the levels, and projects that. So every round measures the error of the last,
 * and no result rests on the iteration's own estimate of it. */
#include "absorb.h"

flr_status flr_start_projection(flr_context *context, const flr_within *within,
                                flr_projection *self) {
    const flr_design *design = within->source;
    bool weighted = flr_has_row_weights(design);
    ptrdiff_t levels = flr_all_levels(within->effects);
    ptrdiff_t batch = flr_min(flr_min(FLR_PROJECTED_TOGETHER, FLR_TURN_BYTES / 8 / (levels + 1)),
                              within->design.variables);
    batch = flr_round_up(flr_max(batch, 1), FLR_QUAD);
    *self = (flr_projection){within, .batch = batch,
                             .weights = weighted ? FLR_TAKE(context, double, design->rows) : NULL,
                             .norms = FLR_ZEROS(context, double, flr_width(&design->model)),
                             .sums = FLR_TAKE(context, double, batch *levels)};
    FLR_TRY(context->status);
    double total = weighted ? 0 : (double)design->rows;
    if (weighted)
        context->kernels->roots(design, within->basis.root_scale, 0, design->rows,
                                (flr_vector){self->weights, NULL}, &(ptrdiff_t){0});
    for (ptrdiff_t r = 0; weighted && r < design->rows; r++) {
        total += self->weights[r] *= self->weights[r];
        self->heaviest = self->weights[r] > self->heaviest ? self->weights[r] : self->heaviest;
    }
    self->norms[flr_width(&design->model) - 1] = sqrt(total);
    return flr_eliminate_largest(context, within->effects, self->weights, &self->eliminated);
}

typedef struct {
    flr_projection *projection;
    const ptrdiff_t *columns;
    ptrdiff_t count, tasks;
    double squares[FLR_PROJECTED_TOGETHER], unweighted[FLR_PROJECTED_TOGETHER];
} round_job;

/* Adds to the square of the column, with its weights and without. */
static void sum_block(const flr_projection *self, ptrdiff_t column, ptrdiff_t row, double *sums,
                      double squares[2]) {
    const flr_effects *effects = self->within->effects;
    ptrdiff_t count = flr_min(FLR_MOST_ROWS, effects->rows - row);
    double values[FLR_MOST_ROWS], scratch[FLR_MOST_ROWS];
    double *weighted = self->weights ? scratch : values;
    flr_read_within(self->within, column, row, count, values, NULL);
    for (ptrdiff_t r = 0; self->weights && r < count; r++) {
        values[r] = self->weights[row + r] == 0 ? 0 : values[r];
        weighted[r] = values[r] * self->weights[row + r];
    }
    squares[0] += flr_dot(self->within->kernels, values, weighted, count);
    if (self->weights)
        squares[1] += flr_dot(self->within->kernels, values, values, count);
    for (ptrdiff_t k = 0; k < effects->count; k++) {
        const int32_t *codes = flr_codes_of(effects, k) + row;
        double *own = sums + effects->starts[k];
        for (ptrdiff_t r = 0; r < count; r++)
            own[codes[r]] += weighted[r];
    }
}

/* A task's columns take each block of rows in turn, while it is in the cache. */
static void sum_over_levels(void *argument, ptrdiff_t task, int worker) {
    round_job *job = argument;
    const flr_projection *self = job->projection;
    const flr_effects *effects = self->within->effects;
    ptrdiff_t levels = flr_all_levels(effects);
    flr_range own = {job->count * task / job->tasks, job->count * (task + 1) / job->tasks};
    double squares[FLR_PROJECTED_TOGETHER][2] = {{0}};
    for (ptrdiff_t row = 0; row < effects->rows; row += FLR_MOST_ROWS) {
        for (ptrdiff_t i = own.begin; i < own.end; i++)
            sum_block(self, job->columns[i], row, self->sums + i * levels, squares[i]);
        if (row % (1 << 16) == 0 && flr_stopped(self->eliminated.context, worker))
            return;
    }
    for (ptrdiff_t i = own.begin; i < own.end; i++) {
        job->squares[i] = squares[i][0];
        job->unweighted[i] = squares[i][1];
    }
}

/* The norm of a column's rounding in float64, which its offset adds to. */
static double rounding_of(const flr_projection *self, ptrdiff_t column) {
    const flr_model *model = &self->within->source->model;
    const flr_basis *basis = self->within->source_basis;
    int32_t buffer;
    const int32_t *factors;
    double size = self->norms[column];
    for (ptrdiff_t k = flr_factors(model, column, &buffer, &factors); k--;)
        if (basis->epsilon[factors[k]] > 0)
            size += fabs(basis->centre[factors[k]]) * self->norms[flr_width(model) - 1];
    return DBL_EPSILON * size;
}

/* The norm of all that cancels in what is left of a column. */
static double gross_norm(const flr_projection *self, const double *values, ptrdiff_t column) {
    double square = self->norms[column] * self->norms[column];
    for (ptrdiff_t level = 0; level < flr_all_levels(self->within->effects); level++)
        square += values[level] * values[level] * self->eliminated.level_weights[level];
    return sqrt(square);
}

/* One effect is projected by its means, which err only by the rounding of their sums. If that is
 * little enough, this gives the norm of what they leave, and otherwise zero. */
static double left_by_means(const flr_projection *self, double moved, double before) {
    const flr_effects *effects = self->within->effects;
    if (effects->count > 1 || self->weights)
        return 0;
    double most = 0, left = sqrt(fmax(0, before * before - moved * moved));
    for (ptrdiff_t level = 0; level < flr_all_levels(effects); level++)
        most = self->eliminated.level_weights[level] > most ? self->eliminated.level_weights[level]
                                                            : most;
    bool exact = most * DBL_EPSILON * moved <= FLR_MEAN_TOLERANCE * left;
    return exact && hypot(before, moved) <= FLR_MILD_CANCELLATION * left ? left : 0;
}

/* Add a round's change to a column's projection, given the norms of that and of what was left of
 * the column before it. Returns whether the column is settled. */
static bool correct(flr_projection *self, ptrdiff_t column, double *change, double moved,
                    double left) {
    const flr_effects *effects = self->within->effects;
    ptrdiff_t levels = flr_all_levels(effects);
    flr_vector values = dd_tail(effects->projections, column * levels);
    uint8_t *state = &effects->states[column];
    bool settled = *state != FLR_UNPROJECTED && moved <= FLR_SETTLED_PROJECTION * left;
    if (*state == FLR_UNPROJECTED) {
        self->norms[column] = left;
        *state = FLR_PROJECTED;
        double after = left_by_means(self, moved, left);
        if ((settled = after > 0)) {
            self->cancellation = fmax(self->cancellation, hypot(left, moved) / after);
            left = after;
        }
    } else if (*state == FLR_PROJECTED) {
        double cancellation = gross_norm(self, values.hi, column) / left;
        if (cancellation <= FLR_MILD_CANCELLATION)
            self->cancellation = fmax(self->cancellation, cancellation);
        else
            *state = FLR_PRECISELY_PROJECTED;
        settled &= cancellation <= FLR_MOST_PLAIN_CANCELLATION;
    }
    values.lo = *state == FLR_PRECISELY_PROJECTED ? values.lo : NULL;
    self->within->kernels->add_multiple(dd_from(1), (flr_vector){change, NULL}, values, levels);
    if (left <= rounding_of(self, column))
        *state = FLR_ALL_ABSORBED;
    return settled || *state == FLR_ALL_ABSORBED;
}

/* One round for up to a batch of columns. Appends to `unsettled` those that need another. */
static flr_status take_round(flr_projection *self, const ptrdiff_t *columns, ptrdiff_t count,
                             ptrdiff_t **unsettled) {
    flr_context *context = self->eliminated.context;
    const flr_effects *effects = self->within->effects;
    ptrdiff_t levels = flr_all_levels(effects);
    double energies[FLR_QUAD], cycles = (double)(count * effects->rows * (2 + 4 * effects->count));
    int workers = flr_workers(context, count, cycles);
    /* Where the levels outgrow the cache, columns would only crowd each other out of it. */
    round_job job = {self, columns, count,
                     .tasks = 8 * FLR_QUAD * levels <= FLR_TURN_BYTES ? workers : count};
    flr_fill(self->sums, flr_round_up(count, FLR_QUAD) * levels, 0);
    FLR_TRY(flr_parallel_for(context, job.tasks, workers, sum_over_levels, &job));
    for (ptrdiff_t lane = 0; lane < count; lane++) {
        if (lane % FLR_QUAD == 0)
            FLR_TRY(flr_project_on_levels(&self->eliminated, job.squares + lane,
                                          self->sums + lane * levels, energies));
        bool drowned = effects->count > 1 && self->heaviest * job.unweighted[lane] >
                                                 FLR_MOST_OUTWEIGHING * job.squares[lane];
        bool settled = correct(self, columns[lane], self->sums + lane * levels,
                               sqrt(energies[lane % FLR_QUAD]), sqrt(job.squares[lane]));
        if (!settled || (drowned && effects->states[columns[lane]] != FLR_ALL_ABSORBED))
            *(*unsettled)++ = columns[lane];
    }
    return FLR_OK;
}

flr_status flr_project_columns(flr_projection *self, flr_precision precision) {
    flr_context *context = self->eliminated.context;
    const flr_effects *effects = self->within->effects;
    ptrdiff_t width = self->within->design.variables;
    ptrdiff_t *columns = FLR_TAKE(context, ptrdiff_t, width), *end = columns;
    FLR_TRY(context->status);
    for (ptrdiff_t c = 0; c < width; c++) {
        if (precision == FLR_DOUBLE_DOUBLE && effects->states[c] == FLR_PROJECTED)
            effects->states[c] = FLR_PRECISELY_PROJECTED;
        if (effects->states[c] != FLR_ALL_ABSORBED)
            *end++ = c;
    }
    for (int round = 0; end > columns; round++) {
        if (round == FLR_MOST_PROJECTIONS)
            return FLR_UNSETTLED_EFFECTS;
        ptrdiff_t count = end - columns;
        end = columns;
        for (ptrdiff_t first = 0; first < count; first += self->batch)
            FLR_TRY(take_round(self, columns + first, flr_min(self->batch, count - first), &end));
    }
    return FLR_OK;
}
