/* Fits from moments alone, with no second look at the rows. */
#include "solvers.h"

flr_status flr_stream_moments(flr_context *context, const flr_design *design,
                              flr_moments *moments) {
    bool many = design->model.targets > flr_targets_a_gram(&design->model);
    return (many ? flr_sum_sides : flr_mergeable_moments)(context, design, moments);
}

typedef struct {
    const flr_moments *moments;
    flr_request request;
    flr_solution *solutions;
    bool ranks_differ;
} sides_job;

/* `parts` gets a solution at each ridge, which also goes to its place in the whole. */
static flr_status solve_targets(flr_context *context, sides_job *job, ptrdiff_t turn,
                                flr_solution **parts) {
    const flr_model *model = &job->moments->model;
    ptrdiff_t size = flr_targets_a_gram(model);
    flr_choice choice = flr_part_of((flr_choice){NULL, 0, model->targets}, turn * size, size);
    flr_moments moments;
    *parts = FLR_TAKE(context, flr_solution, job->request.count);
    FLR_TRY(flr_moments_of_targets(context, job->moments, choice.first, choice.count, &moments));
    flr_request request = job->request;
    request.other_targets = model->targets - choice.count;
    FLR_TRY(flr_solve_moments(context, &moments, &request, *parts));
    for (ptrdiff_t i = 0; i < job->request.count; i++)
        flr_place_targets(*parts + i, choice, &job->solutions[i]);
    return FLR_OK;
}

static flr_status solve_later_turn(flr_context *context, void *argument, ptrdiff_t index) {
    sides_job *job = argument;
    flr_mark mark = flr_set_mark(context);
    flr_solution *parts;
    FLR_TRY(solve_targets(context, job, 1 + index, &parts));
    if (parts->rank != job->solutions->rank)
        __atomic_store_n(&job->ranks_differ, true, __ATOMIC_RELAXED);
    flr_release(context, mark);
    return FLR_OK;
}

/* The first turn's factor serves for them all. */
static flr_status solve_sides(flr_context *context, sides_job *job) {
    const flr_model *model = &job->moments->model;
    flr_solution *parts;
    FLR_TRY(
        flr_start_solutions(context, model, &job->moments->basis, &job->request, job->solutions));
    FLR_TRY(solve_targets(context, job, 0, &parts));
    for (ptrdiff_t i = 0; i < job->request.count; i++) {
        flr_solution *whole = &job->solutions[i];
        whole->centred = parts[i].centred;
        whole->constant = parts[i].constant;
        whole->rank = parts[i].rank;
        whole->rows = parts[i].rows;
        whole->dropped = parts[i].dropped;
        whole->factor = parts[i].factor;
    }
    ptrdiff_t size = flr_targets_a_gram(model);
    double cycles = pow((double)(model->terms + size), 3) * (double)job->request.count;
    return flr_take_turns(context, flr_ceil_div(model->targets, size) - 1, cycles, solve_later_turn,
                          job);
}

flr_status flr_solve(flr_context *context, const flr_moments *moments, const double *ridges,
                     ptrdiff_t count, flr_solution *solutions) {
    sides_job job = {moments, {ridges, count, .tolerance = FLR_TOLERANCE}, .solutions = solutions};
    if (!moments->sides.hi)
        return flr_solve_moments(context, moments, &job.request, solutions);
    FLR_TRY(solve_sides(context, &job));
    job.request.keep_doubtful = true; /* if some target has a use for a doubtful column */
    return job.ranks_differ ? solve_sides(context, &job) : FLR_OK;
}
