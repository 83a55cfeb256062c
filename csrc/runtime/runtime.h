/* Scratch memory, threads and the choice of kernels. */
#ifndef FLR_RUNTIME_H
#define FLR_RUNTIME_H

#include "core.h"

#define FLR_TRY(call)                                                                              \
    do {                                                                                           \
        flr_status failure_ = (flr_status)(call);                                                  \
        if (failure_ != FLR_OK)                                                                    \
            return failure_;                                                                       \
    } while (0)

static inline ptrdiff_t flr_min(ptrdiff_t a, ptrdiff_t b) {
    return a < b ? a : b;
}

static inline ptrdiff_t flr_max(ptrdiff_t a, ptrdiff_t b) {
    return a > b ? a : b;
}

static inline ptrdiff_t flr_ceil_div(ptrdiff_t a, ptrdiff_t b) {
    return (a + b - 1) / b;
}

static inline ptrdiff_t flr_round_up(ptrdiff_t a, ptrdiff_t multiple) {
    return flr_ceil_div(a, multiple) * multiple;
}

/* A context for one task of `outer`. It starts no threads, and stops when `outer` does. */
void flr_open_within(flr_context *context, flr_context *outer, int worker);

/* Scratch memory, aligned to a cache line. A failure returns NULL and stays in context->status, so
 * one check serves several requests. Not for use inside a parallel task. */
void *flr_take(flr_context *context, ptrdiff_t count, size_t size);
void *flr_take_zeros(flr_context *context, ptrdiff_t count, size_t size);
#define FLR_TAKE(context, type, count) ((type *)flr_take(context, count, sizeof(type)))
#define FLR_ZEROS(context, type, count) ((type *)flr_take_zeros(context, count, sizeof(type)))

static inline flr_vector flr_take_vector(flr_context *context, ptrdiff_t count, bool precise) {
    return (flr_vector){FLR_TAKE(context, double, count),
                        precise ? FLR_TAKE(context, double, count) : NULL};
}

static inline flr_vector flr_zero_vector(flr_context *context, ptrdiff_t count, bool precise) {
    return (flr_vector){FLR_ZEROS(context, double, count),
                        precise ? FLR_ZEROS(context, double, count) : NULL};
}

/* flr_release gives back all that was taken since the mark. */
typedef struct {
    struct flr_allocation *heap;
    size_t used, borrowed;
} flr_mark;

static inline flr_mark flr_set_mark(const flr_context *context) {
    return (flr_mark){context->heap, context->used, context->borrowed};
}

void flr_release(flr_context *context, flr_mark mark);

/* Doubles to leave unused between memory that different workers write. A cache line is not enough:
 * processors fetch well past the end of an array, and so take the neighbour's lines away. */
enum { FLR_GAP = 256 };

/* Whether to give up. Worker 0 is the calling thread, which alone polls for an interruption. */
bool flr_stopped(flr_context *context, int worker);

/* How many workers are worth waking for `tasks` that take about `cycles` in all. */
int flr_workers(const flr_context *context, ptrdiff_t tasks, double cycles);

/* Run task(job, index, worker) for every index below `tasks`, with worker below `workers`. Tasks
 * start in order; those not yet started are skipped once the context has stopped. */
typedef void flr_task(void *job, ptrdiff_t index, int worker);
flr_status flr_parallel_for(flr_context *context, ptrdiff_t tasks, int workers, flr_task *task,
                            void *job);

/* The same for tasks that need scratch memory or can fail: each gets a context of its own, on one
 * thread, which knows its worker. Returns the first failure. */
typedef flr_status flr_serial_task(flr_context *context, void *job, ptrdiff_t index);
flr_status flr_for_each(flr_context *context, ptrdiff_t tasks, int workers, flr_serial_task *task,
                        void *job);

/* Tasks of so many cycles each. Small ones share the threads out, and a large one takes
 * them all. */
flr_status flr_take_turns(flr_context *context, ptrdiff_t turns, double cycles,
                          flr_serial_task *task, void *job);

const struct flr_kernels *flr_current_kernels(void);

/* The bytes of one core's first-level data cache, and of its second level. */
extern ptrdiff_t flr_cache_bytes[2];

/* Up to `most` rows of a tile's wide operand, which must leave room in the first level for the
 * other to pass through. */
static inline ptrdiff_t flr_tile_depth(ptrdiff_t tile_columns, ptrdiff_t most) {
    return flr_min(most, flr_max(flr_cache_bytes[0] * 9 / 16 / (8 * tile_columns) / 32, 2) * 32);
}

/* The side of a square of a gram that stays in the second level, with its operands. */
static inline ptrdiff_t flr_widest_cell(void) {
    return flr_cache_bytes[1] >= 2 << 20 ? 2 * FLR_BAND : FLR_BAND;
}

/* Set this thread's floating-point mode and return the last. Other libraries change it, but the
 * core needs the default: round to nearest, keep subnormals, and never trap. */
typedef uint64_t flr_float_mode;
enum { FLR_DEFAULT_MODE = 0 };
flr_float_mode flr_swap_float_mode(flr_float_mode wanted);

#endif
