/* The iteration (Hestenes and Stiefel 1952, for conjugate directions), and when to stop.
 *
 * The cost is quadratic, so one product with the Hessian gives a step's change in the gradient and
 * its exact fall in cost. */
#include "descent.h"

/* The updated gradient carries the rounding of its largest past value, so it is measured afresh
 * when it has fallen this far. */
static const double STALE = 1e-7;

/* How far a sum of falls may be off, relative to the cost last measured. */
static const double COST_DRIFT = 1e-6;

/* Below this share of the first gradient, steps say more of rounding than of the Hessian. */
static const double LANCZOS_REACH = 1e-11;

enum { SCRATCH_VECTORS = 5, CELLS_A_REPORT = 1 << 22 };

flr_status flr_append(flr_context *context, flr_list *list, const double *values, ptrdiff_t count) {
    if (list->count + count > list->capacity) {
        list->capacity = 2 * (list->count + count) + 32;
        double *larger = FLR_TAKE(context, double, list->capacity);
        FLR_TRY(context->status);
        list->values = list->count
                           ? memcpy(larger, list->values, (size_t)list->count * sizeof(double))
                           : larger;
    }
    memcpy(list->values + list->count, values, (size_t)count * sizeof(double));
    list->count += count;
    return FLR_OK;
}

flr_status flr_new_run(const flr_quadratic *quadratic, flr_run_state *run) {
    flr_context *context = quadratic->context;
    *run =
        (flr_run_state){quadratic, .point = FLR_ZEROS(context, double, quadratic->length),
                        .gradient = FLR_TAKE(context, double, quadratic->length),
                        .scratch = FLR_TAKE(context, double, SCRATCH_VECTORS * quadratic->length)};
    return context->status;
}

void flr_reset_run(flr_run_state *run, const flr_descent_options *rules) {
    *run = (flr_run_state){
        run->quadratic, *rules,        .point = run->point,    .gradient = run->gradient,
        .steepest = 1,  .flattest = 1, .scratch = run->scratch};
}

static double dot(const flr_run_state *run, const double *a, const double *b) {
    return flr_dot(run->quadratic->context->kernels, a, b, run->quadratic->length);
}

static double norm(const flr_run_state *run, const double *vector) {
    return sqrt(dot(run, vector, vector));
}

static void add(const flr_run_state *run, double factor, const double *a, double *b) {
    flr_axpy(run->quadratic->context->kernels, factor, a, b, run->quadratic->length);
}

static void copy(const flr_run_state *run, double *to, const double *from) {
    memcpy(to, from, (size_t)run->quadratic->length * sizeof(double));
}

/* Take the gradient and the cost afresh. Steps then update them. */
static flr_status measure(flr_run_state *run) {
    const flr_quadratic *quadratic = run->quadratic;
    FLR_TRY(flr_evaluate(quadratic, run->point, run->precision, run->gradient, &run->mean_square));
    run->cost = (run->mean_square + flr_penalty_at(quadratic, run->point)) / 2;
    run->cost_bound = run->cost * (1 + COST_DRIFT);
    run->parts = quadratic->spread + norm(run, run->point);
    /* The gradient is a sum of residuals and shares their size of rounding. Following that down
     * finds the weak directions of a near-perfect fit, which fixed steps could never travel. */
    run->level = fmin(quadratic->spread, run->rules.learning_rate ? INFINITY : sqrt(2 * run->cost));
    return FLR_OK;
}

/* The gradient that the rounding of the point itself can leave. */
static double rounding(const flr_run_state *run) {
    return 16 * DBL_EPSILON * run->steepest * run->parts;
}

/* The gradient that the rounding of dependent columns can leave. */
static double blur(const flr_run_state *run) {
    return norm(run, run->quadratic->blur) * run->parts;
}

static bool has_reached_goal(const flr_run_state *run, double size) {
    return size <= run->gradient_goal || (run->cost_goal && run->cost_bound <= run->cost_goal) ||
           (run->relative_goal && size <= run->relative_goal * sqrt(2 * run->cost_bound));
}

static bool is_down_to_rounding(const flr_run_state *run, double size) {
    double spread = run->quadratic->spread, floor = 4 * DBL_EPSILON * spread;
    return run->precision == FLR_DOUBLE &&
           (size <= 4 * DBL_EPSILON * run->level * sqrt(run->steepest) ||
            (run->level < spread && run->cost_bound <= floor * floor));
}

static flr_status report(flr_run_state *run) {
    bool wanted = !run->rules.report || run->rules.report(run->rules.listener, run->unreported);
    run->work = 0;
    run->unreported = 0;
    if (flr_stopped(run->quadratic->context, 0))
        return run->quadratic->context->status;
    return wanted ? FLR_OK : FLR_INTERRUPTED;
}

/* Moves are summed apart from the point, which would round the small ones away. */
typedef struct {
    double *moved, *direction, *product, *scaled;
    double last_square, last_length, peak;
    bool ended, flat, arrived;
    /* Where the gradient was least: */
    double least, *best;
    ptrdiff_t best_steps;
} round_state;

static void end_round(flr_run_state *run, round_state *round, flr_stop stop) {
    run->stop = stop;
    round->ended = true;
}

static flr_status refresh_gradient(flr_run_state *run, round_state *round, double size) {
    run->moved += norm(run, round->moved);
    add(run, 1, round->moved, run->point);
    flr_fill(round->moved, run->quadratic->length, 0);
    copy(run, round->product, run->gradient);
    FLR_TRY(measure(run));
    add(run, -1, run->gradient, round->product);
    if (norm(run, round->product) > size / 100)
        round->last_square = INFINITY; /* the old direction is no guide to this gradient */
    round->least = INFINITY;
    round->peak = 0;
    return FLR_OK;
}

/* Conjugate steps grow huge as they turn towards a flat direction, so those are taken back. */
static void return_to_best(flr_run_state *run, round_state *round) {
    copy(run, round->moved, round->best);
    run->remaining = round->least;
    run->falls.count = round->best_steps;
    run->path.count = flr_min(run->path.count, (round->best_steps + 1) * run->quadratic->length);
    run->lanczos.count = flr_min(run->lanczos.count, 2 * round->best_steps);
}

static flr_status record_step(flr_run_state *run, round_state *round, double fall, double length,
                              double turn) {
    const flr_quadratic *quadratic = run->quadratic;
    flr_context *context = quadratic->context;
    FLR_TRY(flr_append(context, &run->falls, &fall, 1));
    if (run->keeps_lanczos && run->remaining > LANCZOS_REACH * run->first_size) {
        double cells[] = {1 / length + turn / round->last_length, sqrt(turn) / round->last_length};
        FLR_TRY(flr_append(context, &run->lanczos, cells, 2));
    }
    if (run->rules.keep_path || run->point_goal) {
        copy(run, round->product, run->point);
        add(run, 1, round->moved, round->product);
        round->arrived = run->point_goal && norm(run, round->product) <= run->point_goal;
    }
    if (run->rules.keep_path)
        FLR_TRY(flr_append(context, &run->path, round->product, quadratic->length));
    run->unreported++;
    run->work +=
        100 + (double)quadratic->length *
                  (double)(quadratic->gram.size ? quadratic->length : quadratic->design.rows);
    return run->work > CELLS_A_REPORT ? report(run) : FLR_OK;
}

static flr_status take_step(flr_run_state *run, round_state *round, double square) {
    const flr_quadratic *quadratic = run->quadratic;
    double rate = run->rules.learning_rate, turn = rate ? 0 : square / round->last_square,
           curvature;
    flr_turn_direction(quadratic, run->gradient, turn, round->direction, round->scaled);
    FLR_TRY(flr_curve(quadratic, round->direction, round->product, &curvature));
    double slope = rate ? square : dot(run, run->gradient, round->direction);
    double length = rate ? rate : slope / curvature,
           fall = length * (slope - length * curvature / 2);
    if (!isfinite(curvature)) {
        end_round(run, round, rate ? FLR_STOP_DIVERGED : FLR_STOP_STALLED);
    } else if (flr_is_flat(quadratic, round->direction, curvature) &&
               (!rate || run->remaining < blur(run) / 2)) {
        end_round(run, round, FLR_STOP_ROUNDING);
        round->flat = true;
        if (!rate && !quadratic->least_penalty)
            return_to_best(run, round);
    } else if (fall < 0) {
        end_round(run, round, FLR_STOP_DIVERGED);
    }
    if (round->ended)
        return FLR_OK;

    add(run, -length, round->direction, round->moved);
    add(run, -length, round->product, run->gradient);
    double extent = dot(run, round->direction, round->direction);
    run->steepest = fmax(run->steepest, curvature / (extent ? extent : 1));
    run->flattest = extent ? fmin(run->flattest, curvature / extent) : run->flattest;
    run->cost_bound -= fall;
    FLR_TRY(record_step(run, round, fall, length, turn));
    round->last_square = square;
    round->last_length = length;
    double unit = quadratic->basis.scale[quadratic->design.model.features];
    if (fall < run->rules.cost_tol * unit * unit)
        end_round(run, round, FLR_STOP_COST_TOL);
    return FLR_OK;
}

/* Step until a rule fires, or until the way on is flat. */
static flr_status step_on(flr_run_state *run, round_state *round) {
    ptrdiff_t length = run->quadratic->length;
    double *scratch = run->scratch;
    *round = (round_state){scratch,
                           scratch + length,
                           scratch + 2 * length,
                           scratch + 3 * length,
                           .last_square = INFINITY,
                           .last_length = 1,
                           .least = INFINITY,
                           .best = scratch + 4 * length};
    flr_fill(round->moved, length, 0);
    run->moved = 0;
    while (!round->ended) {
        double size = norm(run, run->gradient);
        /* A past gradient's rounding may matter, and be more than measuring would bring. */
        if (size < STALE * round->peak &&
            round->peak > fmax(sqrt(STALE) * run->level, 64 * rounding(run))) {
            FLR_TRY(refresh_gradient(run, round, size));
            size = norm(run, run->gradient);
        }
        run->remaining = size;
        round->peak = fmax(round->peak, size);
        if (size < round->least && !run->quadratic->least_penalty) {
            round->least = size;
            round->best_steps = run->falls.count;
            copy(run, round->best, round->moved);
        }
        double square = flr_scaled_square(run->quadratic, run->gradient, round->scaled);
        run->distance = size <= run->distance_goal
                            ? flr_distance_by_ridge(run->quadratic, run->gradient)
                            : INFINITY;
        round->arrived |= run->distance <= run->distance_goal;
        round->arrived |= has_reached_goal(run, size);
        if (round->arrived || is_down_to_rounding(run, size))
            end_round(run, round, FLR_STOP_ROUNDING);
        else if (0 < square && sqrt(square) <= run->tol_goal && isfinite(run->tol_goal))
            end_round(run, round, FLR_STOP_TOL);
        else if (run->falls.count >= run->rules.max_iter)
            end_round(run, round, FLR_STOP_MAX_ITER);
        else
            FLR_TRY(take_step(run, round, square));
    }
    run->moved += norm(run, round->moved);
    add(run, 1, round->moved, run->point);
    return FLR_OK;
}

flr_status flr_take_round(flr_run_state *run) {
    FLR_TRY(measure(run));
    FLR_TRY(step_on(run, &(round_state){0}));
    run->precision = FLR_DOUBLE;
    return measure(run);
}

flr_status flr_take_steps(flr_run_state *run) {
    FLR_TRY(measure(run));
    if (!isfinite(run->cost))
        return FLR_FAR_START;
    run->tol_goal =
        run->rules.tol * sqrt(flr_scaled_square(run->quadratic, run->gradient, run->scratch));
    run->first_size = norm(run, run->gradient);
    if (run->rules.keep_path)
        FLR_TRY(
            flr_append(run->quadratic->context, &run->path, run->point, run->quadratic->length));
    for (;;) {
        round_state round;
        double before = norm(run, run->gradient);
        FLR_TRY(step_on(run, &round));
        if (run->point_goal && round.arrived)
            break;
        FLR_TRY(measure(run));
        double size = norm(run, run->gradient);
        if (run->stop != FLR_STOP_ROUNDING || has_reached_goal(run, size) ||
            flr_distance_by_ridge(run->quadratic, run->gradient) <= run->distance_goal ||
            size <= rounding(run) + (round.flat ? blur(run) : 0))
            break;
        if (!(size < before / 2)) {
            /* Steps that should have removed the gradient did not, so it is all rounding. */
            run->stop = round.flat ? FLR_STOP_STALLED : FLR_STOP_ROUNDING;
            break;
        }
    }
    return report(run);
}
