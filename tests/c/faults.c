/* The linker sends calls of each function f here, to __wrap_f; __real_f is the original. */
#include "check.h"

_Atomic ptrdiff_t live_blocks, allocations, doomed_allocation;
_Atomic ptrdiff_t threads_started, thread_quota = PTRDIFF_MAX;

void *__real_malloc(size_t size), *__real_calloc(size_t count, size_t size);
void __real_free(void *block);
bool __real_flr_start_thread(void (*run)(void));

static bool must_fail(void) {
    return ++allocations == doomed_allocation;
}

static void *counted(void *block) {
    live_blocks += block != NULL;
    return block;
}

/* Fresh memory is often zero, which would hide a missing initialisation. These bytes are NaNs. */
void *__wrap_malloc(size_t size) {
    void *block = must_fail() ? NULL : __real_malloc(size);
    return block ? counted(memset(block, 0xff, size)) : NULL;
}

void *__wrap_calloc(size_t count, size_t size) {
    return must_fail() ? NULL : counted(__real_calloc(count, size));
}

void __wrap_free(void *block) {
    live_blocks -= block != NULL;
    __real_free(block);
}

bool __wrap_flr_start_thread(void (*run)(void)) {
    bool started = threads_started < thread_quota && __real_flr_start_thread(run);
    threads_started += started;
    return started;
}
