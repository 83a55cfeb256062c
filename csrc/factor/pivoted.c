/* Pivoted Cholesky in double-double, which decides the rank. */
#include "factor.h"

enum { STRIP = 32 };

flr_status flr_start_elimination(flr_context *context, const flr_system *system,
                                 flr_elimination *elimination) {
    ptrdiff_t size = system->size;
    flr_triangle triangle = {size,
                             0,
                             size,
                             FLR_TAKE(context, ptrdiff_t, size),
                             flr_take_vector(context, size * size, true),
                             FLR_DOUBLE_DOUBLE};
    *elimination = (flr_elimination){context, system, triangle, size, FLR_TAKE(context, dd, size)};
    FLR_TRY(context->status);
    for (ptrdiff_t i = 0; i < size; i++) {
        triangle.order[i] = system->columns[i];
        elimination->remaining[i] = flr_system_cell(system, triangle.order[i], triangle.order[i]);
    }
    return FLR_OK;
}

static void exchange(flr_elimination *elimination, ptrdiff_t a, ptrdiff_t b) {
    flr_triangle *triangle = &elimination->triangle;
    ptrdiff_t column = triangle->order[a];
    triangle->order[a] = triangle->order[b];
    triangle->order[b] = column;
    dd held = elimination->remaining[a];
    elimination->remaining[a] = elimination->remaining[b];
    elimination->remaining[b] = held;
    for (ptrdiff_t k = 0; a != b && k < triangle->rank; k++) {
        held = dd_get(triangle->lower, a * triangle->step + k);
        dd_set(triangle->lower, a * triangle->step + k,
               dd_get(triangle->lower, b * triangle->step + k));
        dd_set(triangle->lower, b * triangle->step + k, held);
    }
}

static void extend_strip(void *argument, ptrdiff_t strip, int worker) {
    (void)worker;
    const flr_elimination *elimination = argument;
    const flr_triangle *triangle = &elimination->triangle;
    ptrdiff_t rank = triangle->rank, top = rank + 1 + strip * STRIP;
    flr_vector pivot_row = dd_tail(triangle->lower, rank * triangle->step);
    for (ptrdiff_t i = top; i < flr_min(top + STRIP, elimination->live); i++) {
        flr_vector row = dd_tail(triangle->lower, i * triangle->step);
        dd cell = dd_cell(elimination->system->gram, triangle->order[i], triangle->order[rank]);
        cell = dd_sub(cell, elimination->context->kernels->dot(row, pivot_row, rank));
        cell = dd_div(cell, dd_get(pivot_row, rank));
        dd_set(row, rank, cell);
        elimination->remaining[i] = dd_sub(elimination->remaining[i], dd_mul(cell, cell));
    }
}

flr_status flr_eliminate(flr_elimination *elimination, ptrdiff_t position) {
    flr_context *context = elimination->context;
    flr_triangle *triangle = &elimination->triangle;
    ptrdiff_t rank = triangle->rank, below = elimination->live - rank - 1;
    exchange(elimination, rank, position);
    dd_set(triangle->lower, rank * (triangle->step + 1), dd_sqrt(elimination->remaining[rank]));
    ptrdiff_t strips = flr_ceil_div(below, STRIP);
    int workers = flr_workers(context, strips, 4 * (double)(below * (rank + 32)));
    FLR_TRY(flr_parallel_for(context, strips, workers, extend_strip, elimination));
    triangle->rank++;
    return FLR_OK;
}

/* Columns are taken in this order. */
typedef enum { INDEPENDENT, MAYBE_ROUNDING, ROUNDING, DEPENDENT } dependence;

/* By column of the gram. */
typedef struct {
    flr_elimination elimination;
    double *thresholds;
    dependence *found;
    double *coefficients; /* scratch */
} pivoting;

/* How far a candidate's unexplained part stands above its own rounding, squared. */
static double clearance(const pivoting *self, ptrdiff_t position) {
    double unit = self->thresholds[self->elimination.triangle.order[position]];
    return unit > 0 ? self->elimination.remaining[position].hi / unit / unit : 0;
}

/* The earliest column that is nearly as clear as the best, so that of two alike the later is the
 * redundant one. Returns -1 if no candidate is of the kind asked for. */
static ptrdiff_t choose_pivot(const pivoting *self, dependence kind) {
    const flr_triangle *triangle = &self->elimination.triangle;
    const ptrdiff_t *order = triangle->order;
    double best = 0;
    for (ptrdiff_t i = triangle->rank; i < self->elimination.live; i++)
        if (self->found[order[i]] == kind && clearance(self, i) > best)
            best = clearance(self, i);
    ptrdiff_t chosen = -1;
    for (ptrdiff_t i = triangle->rank; i < self->elimination.live; i++)
        if (self->found[order[i]] == kind && (clearance(self, i) >= best / 16 || best == 0))
            chosen = chosen < 0 || order[i] < order[chosen] ? i : chosen;
    return chosen;
}

static dependence dependence_of(const pivoting *self, ptrdiff_t position) {
    const flr_elimination *elimination = &self->elimination;
    const flr_triangle *triangle = &elimination->triangle;
    ptrdiff_t rank = triangle->rank;
    double own = clearance(self, position);
    if (own > 0x1p40) /* pivoting keeps the other members' shares far below this */
        return INDEPENDENT;
    double unexplained = sqrt(fmax(elimination->remaining[position].hi, 0));
    if (unexplained <= flr_column_threshold(elimination->system, triangle->order[position]).exact)
        return DEPENDENT;
    const double *row = triangle->lower.hi + position * triangle->step;
    memset(self->coefficients, 0, (size_t)(position + 1) * sizeof(double));
    memcpy(self->coefficients, row, (size_t)rank * sizeof(double));
    elimination->context->kernels->backward(triangle->lower, triangle->step, rank,
                                            (flr_vector){self->coefficients, NULL});
    self->coefficients[position] = 1;
    flr_threshold threshold =
        flr_rank_threshold(elimination->system, self->coefficients, triangle->order, position + 1);
    ptrdiff_t skip = elimination->system->centred;
    double spread = hypot(unexplained, flr_norm(row + skip, rank - skip, 1));
    if (unexplained <= threshold.certain)
        return unexplained > threshold.exact && elimination->system->has_targets ? ROUNDING
                                                                                 : DEPENDENT;
    return unexplained <= fmin(threshold.possible, FLR_DOUBTFUL_SHARE * spread) ? MAYBE_ROUNDING
                                                                                : INDEPENDENT;
}

static void set_aside(flr_elimination *elimination, ptrdiff_t position) {
    flr_triangle *triangle = &elimination->triangle;
    exchange(elimination, position, --elimination->live);
    dd_clear(dd_tail(triangle->lower, elimination->live * triangle->step + triangle->rank),
             elimination->live - triangle->rank);
}

flr_status flr_pivoted_cholesky(flr_context *context, const flr_system *system,
                                flr_triangle *triangle, flr_doubts *doubts) {
    pivoting self = {.thresholds = FLR_TAKE(context, double, system->gram->size),
                     .found = FLR_ZEROS(context, dependence, system->gram->size),
                     .coefficients = FLR_TAKE(context, double, system->size)};
    flr_elimination *elimination = &self.elimination;
    FLR_TRY(flr_start_elimination(context, system, elimination));
    for (ptrdiff_t i = 0; i < system->size; i++)
        self.thresholds[system->columns[i]] =
            flr_column_threshold(system, system->columns[i]).certain;
    if (system->centred && !(system->norms[system->columns[0]] > 0))
        return FLR_INDEFINITE;
    if (system->centred)
        FLR_TRY(flr_eliminate(elimination, 0));
    for (dependence kind = INDEPENDENT; elimination->triangle.rank < elimination->live;) {
        ptrdiff_t position = choose_pivot(&self, kind);
        if (position < 0) {
            kind++;
            continue;
        }
        dependence found = dependence_of(&self, position);
        if (found == DEPENDENT) {
            set_aside(elimination, position);
        } else if (found > kind) {
            self.found[elimination->triangle.order[position]] = found;
        } else {
            FLR_TRY(flr_eliminate(elimination, position));
            doubts->possible += kind >= MAYBE_ROUNDING;
            doubts->certain += kind == ROUNDING;
        }
        if (system->size > 256 && flr_stopped(context, 0))
            return context->status;
    }
    *triangle = elimination->triangle;
    return FLR_OK;
}
