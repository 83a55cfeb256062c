/* One pool of threads for the process. It starts lazily, sleeps when idle and resets after fork. */
#include <stdatomic.h>

#include "platform.h"
#include "runtime.h"

/* Waking a thread takes tens of microseconds, so an idle one stays ready for the next step. */
static const double SPIN_SECONDS = 2e-4;
static const double CYCLES_PER_WORKER = 3e4;

static atomic_int thread_limit = 1;

static struct {
    atomic_bool busy;
    int started;
    atomic_int seats; /* helpers that may still join; the value taken is the worker's number */
    atomic_int finished;
    atomic_ptrdiff_t next;

    flr_context *context;
    ptrdiff_t tasks;
    flr_task *task;
    void *job;
} pool;

void flr_set_threads(int count) {
    thread_limit = count < 1 ? 1 : count;
}

int flr_get_threads(void) {
    return thread_limit;
}

int flr_workers(const flr_context *context, ptrdiff_t tasks, double cycles) {
    if (context->serial || cycles < 2 * CYCLES_PER_WORKER)
        return 1;
    ptrdiff_t workers = flr_max(1, flr_min(tasks, thread_limit));
    double worthwhile = cycles / CYCLES_PER_WORKER;
    return (int)(worthwhile < (double)workers ? worthwhile : (double)workers);
}

static void run_tasks(int worker) {
    for (ptrdiff_t i; (i = pool.next++) < pool.tasks && !flr_stopped(pool.context, worker);)
        pool.task(pool.job, i, worker);
}

static bool has_seats(void) {
    return pool.seats > 0;
}

static void help(void) {
    flr_swap_float_mode(FLR_DEFAULT_MODE);
    for (;;) {
        for (double end = flr_seconds() + SPIN_SECONDS; !has_seats() && flr_seconds() < end;)
            flr_yield(false);
        if (!has_seats())
            flr_sleep_until(has_seats);
        int seat = pool.seats;
        if (seat > 0 && atomic_compare_exchange_strong(&pool.seats, &seat, seat - 1)) {
            run_tasks(seat);
            pool.finished++;
        }
    }
}

static void forget_threads(void) {
    pool.started = 0;
    pool.seats = 0;
    pool.busy = false;
}

__attribute__((constructor)) static void watch_forks(void) {
    flr_reset_after_fork(forget_threads);
}

flr_status flr_parallel_for(flr_context *context, ptrdiff_t tasks, int workers, flr_task *task,
                            void *job) {
    if (workers <= 1 || atomic_exchange(&pool.busy, true)) {
        for (ptrdiff_t i = 0; i < tasks && !(i && flr_stopped(context, 0)); i++)
            task(job, i, 0);
        return context->status;
    }
    while (pool.started < workers - 1 && flr_start_thread(help))
        pool.started++;
    pool.context = context;
    pool.tasks = tasks;
    pool.task = task;
    pool.job = job;
    pool.next = 0;
    pool.finished = 0;
    pool.seats = workers - 1;
    flr_wake_sleepers();

    run_tasks(0);

    /* Wait only for those who came: a thread that is slow to wake costs nothing. */
    int joined = workers - 1 - atomic_exchange(&pool.seats, 0);
    for (double patience = flr_seconds() + 10 * SPIN_SECONDS; pool.finished < joined;) {
        flr_stopped(context, 0);
        flr_yield(flr_seconds() > patience);
    }
    pool.busy = false;
    return context->status;
}
