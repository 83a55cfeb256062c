/* The machine's limits, for the benchmark to compare with. */
#include <math.h>
#include <string.h>

#include "kernels/kernels.h"
#include "platform.h"
#include "runtime.h"

enum { PARTS = 128, PART_LENGTH = 1 << 19, SPINS = 1 << 18, REPEATS = 8 };

typedef struct {
    const flr_kernels *kernels;
    double *memory;
    double results[PARTS];
} probe;

static void fill_part(void *job, ptrdiff_t part, int worker) {
    (void)worker;
    memset(((probe *)job)->memory + part * PART_LENGTH, 1, PART_LENGTH * sizeof(double));
}

static void read_part(void *job, ptrdiff_t part, int worker) {
    (void)worker;
    probe *self = job;
    self->results[part] = self->kernels->read_all(self->memory + part * PART_LENGTH, PART_LENGTH);
}

static void spin_part(void *job, ptrdiff_t part, int worker) {
    (void)worker;
    probe *self = job;
    self->results[part] = self->kernels->spin(SPINS);
}

static flr_status best_time(flr_context *context, flr_task *task, probe *job, double *seconds) {
    *seconds = INFINITY;
    for (int i = 0; i < REPEATS; i++) {
        double start = flr_seconds();
        FLR_TRY(flr_parallel_for(context, PARTS, flr_get_threads(), task, job));
        *seconds = fmin(*seconds, flr_seconds() - start);
    }
    return FLR_OK;
}

flr_status flr_measure_limits(flr_context *context, double *bandwidth, double *peak) {
    probe job = {.kernels = context->kernels,
                 .memory = FLR_TAKE(context, double, PARTS *PART_LENGTH)};
    FLR_TRY(context->status);
    FLR_TRY(flr_parallel_for(context, PARTS, flr_get_threads(), fill_part, &job));
    double seconds;
    FLR_TRY(best_time(context, read_part, &job, &seconds));
    *bandwidth = (double)PARTS * PART_LENGTH * sizeof(double) / seconds;
    FLR_TRY(best_time(context, spin_part, &job, &seconds));
    *peak =
        2.0 * PARTS * SPINS * (double)(job.kernels->lanes * job.kernels->tile_columns) / seconds;
    return FLR_OK;
}
