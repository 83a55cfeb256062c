/* Parallel tasks with contexts of their own. */
#include "runtime.h"

typedef struct {
    flr_context *context;
    flr_serial_task *task;
    void *job;
} each_job;

static void run_one(void *argument, ptrdiff_t index, int worker) {
    const each_job *each = argument;
    flr_context own;
    flr_open_within(&own, each->context, worker);
    flr_status status = each->task(&own, each->job, index);
    flr_close(&own);
    if (status)
        __atomic_compare_exchange_n(&each->context->status, &(int){FLR_OK}, (int)status, false,
                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

flr_status flr_for_each(flr_context *context, ptrdiff_t tasks, int workers, flr_serial_task *task,
                        void *job) {
    return flr_parallel_for(context, tasks, workers, run_one, &(each_job){context, task, job});
}

flr_status flr_take_turns(flr_context *context, ptrdiff_t turns, double cycles,
                          flr_serial_task *task, void *job) {
    if (turns > 1 && cycles < FLR_SHARED_TURN_CYCLES)
        return flr_for_each(context, turns, flr_workers(context, turns, cycles * (double)turns),
                            task, job);
    for (ptrdiff_t turn = 0; turn < turns && !flr_stopped(context, 0); turn++)
        FLR_TRY(task(context, job, turn));
    return context->status;
}
