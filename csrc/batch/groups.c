/* A fit per group. Small groups share the threads out; a large one takes them all in turn. */
#include "batch.h"

typedef struct {
    const flr_design *design;
    const int64_t *starts;
    ptrdiff_t count, per_task, large_rows;
    flr_request request;
    flr_fits *fits;
} groups_job;

static flr_design rows_of(const groups_job *job, ptrdiff_t group) {
    return flr_row_range(job->design, job->starts[group],
                         job->starts[group + 1] - job->starts[group]);
}

static bool is_time_to_poll(const flr_design *rows, ptrdiff_t group) {
    return group % 64 == 63 || rows->rows * flr_width(&rows->model) > 4096;
}

/* Mark the small groups that a lane serves for. */
static flr_status fit_in_lanes(flr_context *context, const groups_job *job, flr_range groups,
                               bool *solved) {
    flr_queue queue;
    FLR_TRY(flr_start_queue(context, job->design, &job->request, job->fits, &queue));
    flr_mark mark = flr_set_mark(context);
    for (ptrdiff_t g = groups.begin; g < groups.end; g++) {
        flr_design rows = rows_of(job, g);
        if (rows.rows <= rows.model.terms + rows.model.intercept ||
            rows.rows > FLR_LONGEST_IN_LANES)
            continue;
        flr_moments moments;
        flr_status status = flr_take_moments(context, &rows, FLR_DOUBLE, &moments);
        if (status == FLR_OK)
            flr_enqueue(&queue, &moments, g, &solved[g - groups.begin]);
        flr_release(context, mark);
        if (context->status || (is_time_to_poll(&rows, g) && flr_stopped(context, 0)))
            return context->status;
    }
    flr_flush(&queue);
    return FLR_OK;
}

static flr_status fit_group(flr_context *context, const groups_job *job, ptrdiff_t group) {
    flr_mark mark = flr_set_mark(context);
    flr_design rows = rows_of(job, group);
    flr_solution solution;
    flr_status outcome =
        rows.rows ? flr_fit(context, &rows, &job->request, &solution) : FLR_NO_ROWS;
    FLR_TRY(
        flr_store_fit(context, &rows, outcome, &solution, *job->request.ridges, job->fits, group));
    flr_release(context, mark);
    return is_time_to_poll(&rows, group) && flr_stopped(context, 0) ? context->status : FLR_OK;
}

static flr_status fit_small_groups(flr_context *context, void *argument, ptrdiff_t task) {
    const groups_job *job = argument;
    flr_range groups = {task * job->per_task, flr_min((task + 1) * job->per_task, job->count)};
    bool *solved = FLR_ZEROS(context, bool, job->per_task);
    FLR_TRY(context->status);
    if (flr_suits_lanes(job->design))
        FLR_TRY(fit_in_lanes(context, job, groups, solved));
    for (ptrdiff_t g = groups.begin; g < groups.end; g++)
        if (!solved[g - groups.begin] && rows_of(job, g).rows <= job->large_rows)
            FLR_TRY(fit_group(context, job, g));
    return FLR_OK;
}

flr_status flr_fit_groups(flr_context *context, const flr_design *design, const int64_t *starts,
                          ptrdiff_t count, double ridge, flr_fits *fits) {
    ptrdiff_t width = flr_width(&design->model);
    /* Short groups come in whole vectors. */
    ptrdiff_t least = flr_suits_lanes(design) && design->rows <= count * FLR_LONGEST_IN_LANES
                          ? FLR_MOST_LANES
                          : 1;
    groups_job job = {design,
                      starts,
                      count,
                      flr_round_up(flr_max(1, flr_ceil_div(count, FLR_MOST_PARTS)), least),
                      flr_max(design->rows / 64, 20000000 / (width * width)),
                      {&ridge, 1, FLR_TOLERANCE, .lean = true},
                      fits};
    double cycles = 1e4 * (double)count + (double)design->rows * (double)width;
    ptrdiff_t tasks = flr_ceil_div(count, job.per_task);
    FLR_TRY(
        flr_for_each(context, tasks, flr_workers(context, tasks, cycles), fit_small_groups, &job));
    for (ptrdiff_t g = 0; g < count; g++)
        if (rows_of(&job, g).rows > job.large_rows)
            FLR_TRY(fit_group(context, &job, g));
    return FLR_OK;
}
