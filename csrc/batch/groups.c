/* A fit per group. Small groups share the threads out; a large one takes them all in turn. */
#include "batch.h"

typedef struct {
    const flr_design *design;
    const int64_t *starts;
    ptrdiff_t count, per_task, large_rows;
    flr_request request;
    flr_fits *fits;
} groups_job;

static flr_status fit_groups(flr_context *context, const groups_job *job, flr_range groups,
                             bool large) {
    flr_mark mark = flr_set_mark(context);
    for (ptrdiff_t g = groups.begin; g < groups.end; g++) {
        flr_design rows =
            flr_row_range(job->design, job->starts[g], job->starts[g + 1] - job->starts[g]);
        if ((rows.rows > job->large_rows) != large)
            continue;
        flr_solution solution;
        flr_status outcome =
            rows.rows ? flr_fit(context, &rows, &job->request, &solution) : FLR_NO_ROWS;
        FLR_TRY(
            flr_store_fit(context, &rows, outcome, &solution, *job->request.ridges, job->fits, g));
        flr_release(context, mark);
        if ((g % 16 == 0 || rows.rows * flr_width(&rows.model) > 4096) && flr_stopped(context, 0))
            break;
    }
    return context->status;
}

static flr_status fit_small_groups(flr_context *context, void *argument, ptrdiff_t task) {
    const groups_job *job = argument;
    ptrdiff_t first = task * job->per_task;
    return fit_groups(context, job, (flr_range){first, flr_min(first + job->per_task, job->count)},
                      false);
}

flr_status flr_fit_groups(flr_context *context, const flr_design *design, const int64_t *starts,
                          ptrdiff_t count, double ridge, flr_fits *fits) {
    ptrdiff_t width = flr_width(&design->model);
    groups_job job = {design,
                      starts,
                      count,
                      flr_max(1, flr_ceil_div(count, FLR_MOST_PARTS)),
                      flr_max(design->rows / 64, 20000000 / (width * width)),
                      {&ridge, 1, FLR_TOLERANCE, .lean = true, .rough_condition = true},
                      fits};
    double cycles = 1e4 * (double)count + (double)design->rows * (double)width;
    ptrdiff_t tasks = flr_ceil_div(count, job.per_task);
    FLR_TRY(
        flr_for_each(context, tasks, flr_workers(context, tasks, cycles), fit_small_groups, &job));
    return fit_groups(context, &job, (flr_range){0, count}, true);
}
