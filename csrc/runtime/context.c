/* Scratch memory, interruption and the floating-point mode of a call. Small requests come from the
 * context itself, so that a small fit never calls malloc. Larger ones come from a region that one
 * call at a time borrows, because fresh pages from the system would cost more than the work on
 * them. */
#include <stdlib.h>
#include <string.h>

#include "platform.h"
#include "runtime.h"

/* Sanitizers guard only what malloc gave, and must be told of the padding after a request. */
#ifdef FLR_SANITIZED
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#endif

enum { CACHE_LINE = 64, HUGE_BYTES = 4 << 20 };
static const double POLL_SECONDS = 0.05;

struct flr_allocation {
    struct flr_allocation *previous;
};

#ifndef FLR_SANITIZED
static _Alignas(CACHE_LINE) char region[FLR_REGION_BYTES];
#endif
static bool region_is_lent;

void flr_open(flr_context *context, int (*interrupted)(void)) {
    context->status = FLR_OK;
    context->interrupted = interrupted;
    context->next_poll = 0;
    context->callers_mode = flr_swap_float_mode(FLR_DEFAULT_MODE);
    context->serial = false;
    context->outer = NULL;
    context->worker = 0;
    context->kernels = flr_current_kernels();
    context->heap = NULL;
    context->used = context->borrowed = 0;
}

void flr_open_within(flr_context *context, flr_context *outer, int worker) {
    flr_open(context, NULL);
    context->serial = true;
    context->outer = outer;
    context->worker = worker;
    context->kernels = outer->kernels;
}

/* A second time does nothing. */
static void restore_mode(flr_context *context) {
    if (context->callers_mode != FLR_DEFAULT_MODE)
        flr_swap_float_mode(context->callers_mode);
    context->callers_mode = FLR_DEFAULT_MODE;
}

void flr_close(flr_context *context) {
    flr_release(context, (flr_mark){0});
    restore_mode(context);
}

void flr_release(flr_context *context, flr_mark mark) {
    while (context->heap != mark.heap) {
        struct flr_allocation *last = context->heap;
        context->heap = last->previous;
        free(last);
    }
    if (context->borrowed && !mark.borrowed)
        __atomic_store_n(&region_is_lent, false, __ATOMIC_RELEASE);
    context->used = mark.used;
    context->borrowed = mark.borrowed;
}

static char *align(char *memory) {
    return memory + -(uintptr_t)memory % CACHE_LINE;
}

static void *take(flr_context *context, ptrdiff_t count, size_t size, bool zeroed) {
    size_t bytes;
    if (__builtin_mul_overflow((size_t)count, size, &bytes) || bytes > PTRDIFF_MAX) {
        context->status = FLR_NO_MEMORY;
        return NULL;
    }
#ifndef FLR_SANITIZED
    char *start = align(context->small + context->used);
    size_t used = (size_t)(start - context->small) + bytes;
    if (used + CACHE_LINE <= sizeof context->small) {
        context->used = used;
        return zeroed ? memset(start, 0, bytes) : start;
    }
    size_t borrowed = context->borrowed + (bytes / CACHE_LINE + 1) * CACHE_LINE;
    if (bytes <= sizeof region / 2 && borrowed <= sizeof region &&
        (context->borrowed || !__atomic_exchange_n(&region_is_lent, true, __ATOMIC_ACQUIRE))) {
        start = region + context->borrowed;
        context->borrowed = borrowed;
        return zeroed ? memset(start, 0, bytes) : start;
    }
#endif
    size_t total = sizeof(struct flr_allocation) + CACHE_LINE + bytes;
    struct flr_allocation *block = zeroed ? calloc(total, 1) : malloc(total);
    if (!block) {
        context->status = FLR_NO_MEMORY;
        return NULL;
    }
    if (total >= HUGE_BYTES)
        flr_advise_huge(block, total);
    block->previous = context->heap;
    context->heap = block;
    char *memory = align((char *)(block + 1));
    ASAN_POISON_MEMORY_REGION(memory + bytes, (size_t)((char *)block + total - (memory + bytes)));
    return memory;
}

void *flr_take(flr_context *context, ptrdiff_t count, size_t size) {
    return take(context, count, size, false);
}

void *flr_take_zeros(flr_context *context, ptrdiff_t count, size_t size) {
    return take(context, count, size, true);
}

/* The callback is the caller's code: it runs in the caller's mode, and may change that. */
static bool ask_caller(flr_context *context) {
    restore_mode(context);
    bool interrupted = context->interrupted();
    context->callers_mode = flr_swap_float_mode(FLR_DEFAULT_MODE);
    return interrupted;
}

bool flr_stopped(flr_context *context, int worker) {
    if (context->outer && flr_stopped(context->outer, context->worker))
        context->status = FLR_INTERRUPTED;
    if (__atomic_load_n(&context->status, __ATOMIC_RELAXED))
        return true;
    if (worker || !context->interrupted)
        return false;
    double now = flr_seconds();
    if (now < context->next_poll)
        return false;
    bool first_poll = context->next_poll == 0;
    context->next_poll = now + POLL_SECONDS;
    if (first_poll || !ask_caller(context))
        return false;
    __atomic_store_n(&context->status, FLR_INTERRUPTED, __ATOMIC_RELAXED);
    return true;
}
