/* Run the groups of checks named on the command line, or all. The kernels are checked on every
 * instruction set that the processor has, and the rest on the best. */
#include <stdarg.h>
#include <stdio.h>

#include "check.h"
#include "runtime/platform.h"

enum { MOST_REPORTS = 5 };

static char current_case[200];
static int failures;

void describe_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current_case, sizeof current_case, format, arguments);
    va_end(arguments);
}

void fail(const char *condition, const char *file, int line) {
    if (failures++ < MOST_REPORTS)
        printf("%s:%d: %s [%s]\n", file, line, condition, current_case);
}

static const struct {
    const char *group, *name;
    void (*run)(void);
} checks[] = {
    {"threads", "refused threads", check_refused_threads}, /* first: it needs a fresh pool */
    {"threads", "thread counts", check_thread_counts},
    {"threads", "rival callers", check_rival_callers},
    {"threads", "interruption", check_interruption},
    {"threads", "groups and windows", check_many_fits},
    {"memory", "one fit", check_failed_allocations},
    {"memory", "groups and windows", check_many_without_memory},
    {"kernels", "grams", check_grams},
    {"kernels", "sweeps", check_sweeps},
    {"kernels", "types", check_types},
    {"kernels", "bad cells", check_bad_cells},
    {"kernels", "fits", check_fits},
    {"kernels", "merged fits", check_merged_fits},
    {"kernels", "covariances", check_covariances},
    {"kernels", "descents", check_descents},
    {"kernels", "leave one out", check_leave_one_out},
};

static bool passes(ptrdiff_t check, int isa) {
    ptrdiff_t blocks_before = live_blocks;
    double start = flr_seconds();
    failures = 0;
    flr_set_isa(isa);
    flr_set_threads(2);
    checks[check].run();
    CHECK(live_blocks == blocks_before);
    printf("%-6s %-8s %-8s %-20s %5.1f s\n", failures ? "FAILED" : "ok", flr_current_isa(),
           checks[check].group, checks[check].name, flr_seconds() - start);
    return !failures;
}

int main(int count, char **arguments) {
    setvbuf(stdout, NULL, _IONBF, 0);
    int passed = 0, total = 0, best = flr_isa_count() - 1;
    EACH(i, COUNT(checks)) {
        bool wanted = count == 1;
        EACH(a, count - 1)
            wanted |= !strcmp(arguments[a + 1], checks[i].group);
        for (int isa = strcmp(checks[i].group, "kernels") ? best : 0; wanted && isa <= best;
             isa++) {
            passed += passes(i, isa);
            total++;
        }
    }
    printf("%d passed, %d failed\n", passed, total - passed);
    return !total || passed < total;
}
