/* Told to bind its threads, an OpenMP runtime divides the process's processors into places, and
 * pins the main thread to the first. libgomp does so as it loads. Linux keeps no other record of
 * what the process had, and new threads inherit the pinning. */
#define _GNU_SOURCE
#include "core.h"
#include "platform.h"

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RUNTIMES = 16 }; /* each wheel brings its own */

typedef struct {
    const char *paths[MOST_RUNTIMES];
    int count;
} runtimes;

static int note_runtime(struct dl_phdr_info *library, size_t size, void *list) {
    (void)size;
    runtimes *found = list;
    const char *path = library->dlpi_name;
    if (strstr(path, "/libgomp") || strstr(path, "/libomp") || strstr(path, "/libiomp"))
        found->paths[found->count++] = path;
    return found->count == MOST_RUNTIMES;
}

/* Add the runtime's places to `all`, if the first of them is `own`. */
static void add_places(void *runtime, const cpu_set_t *own, cpu_set_t *all) {
    int (*places)(void) = dlsym(runtime, "omp_get_num_places");
    int (*size)(int) = dlsym(runtime, "omp_get_place_num_procs");
    void (*list)(int, int *) = dlsym(runtime, "omp_get_place_proc_ids");
    cpu_set_t seen;
    CPU_ZERO(&seen);
    for (int place = 0; places && size && list && place < places(); place++) {
        int processors[CPU_SETSIZE], count = size(place);
        if (count > CPU_SETSIZE)
            return;
        list(place, processors);
        for (int i = 0; i < count; i++)
            CPU_SET(processors[i], &seen);
        if (place == 0 && !CPU_EQUAL(&seen, own))
            return;
    }
    CPU_OR(all, all, &seen);
}

/* Asking starts a runtime up, so none is asked unless the environment calls for binding. */
static int find_places(cpu_set_t *all) {
    bool binding = getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
                   getenv("KMP_AFFINITY");
    cpu_set_t own;
    if (!binding || sched_getaffinity(0, sizeof own, &own))
        return 0;
    runtimes found = {0};
    dl_iterate_phdr(note_runtime, &found);
    CPU_ZERO(all);
    for (int i = 0; i < found.count; i++) {
        void *runtime = dlopen(found.paths[i], RTLD_LAZY | RTLD_NOLOAD);
        if (runtime) {
            add_places(runtime, &own, all);
            dlclose(runtime);
        }
    }
    return CPU_COUNT(all);
}

int flr_unpinned_processors(void) {
    cpu_set_t all;
    return find_places(&all);
}

void flr_unpin(pthread_t thread) {
    cpu_set_t all;
    if (find_places(&all))
        pthread_setaffinity_np(thread, sizeof all, &all);
}
#else
int flr_unpinned_processors(void) {
    return 0;
}
#endif
