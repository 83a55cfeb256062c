/* The pool of threads, when all goes well and when the system says no. */
#include <fenv.h>
#include <float.h>
#include <stdatomic.h>

#include "check.h"
#include "runtime/platform.h"
#include "runtime/runtime.h"

/* Theta, for the caller to free; NULL if the fit fails. */
static double *fit_theta(const planted *truth, double ridge) {
    flr_context context;
    flr_solution solution;
    flr_open(&context, NULL);
    size_t bytes = truth->length * sizeof(double);
    bool failed = fit_one(&context, &truth->table->design, ridge, &solution);
    double *theta = failed ? NULL : memcpy(malloc(bytes), solution.theta, bytes);
    flr_close(&context);
    return theta;
}

static bool repeats(const planted *truth, double ridge, const double *expected) {
    double *theta = fit_theta(truth, ridge);
    bool same = theta && expected && !memcmp(theta, expected, truth->length * sizeof(double));
    free(theta);
    return same;
}

static const problem LONG = {"long", 40000, 7, .targets = 1};

void check_refused_threads(void) {
    planted truth = plant(&LONG);
    flr_set_threads(1);
    double *alone = fit_theta(&truth, 0);
    flr_set_threads(4);
    EACH(quota, 4) {
        thread_quota = quota;
        CHECK(repeats(&truth, 0, alone));
        CHECK(threads_started == quota);
    }
    thread_quota = PTRDIFF_MAX;
    free(alone);
    free_planted(&truth);
}

/* As another library might. */
static void set_mode(bool odd) {
    fesetround(odd ? FE_UPWARD : FE_TONEAREST);
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(odd ? __builtin_ia32_stmxcsr() | 0x8040 : 0x1f80);
#elif defined(__aarch64__)
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    __asm__ volatile("msr fpcr, %0" : : "r"(odd ? mode | 1 << 24 : 0));
#endif
}

/* How many of rounding, the rounding of long doubles and subnormals are not as usual. */
enum { ALL_ODD = 3 };
static int oddities(void) {
    volatile double one = 1, least = DBL_MIN;
    volatile long double over = 1 + 0x1p-60L;
    volatile double sum = one + least, narrowed = (double)over, half = least / 2;
    return (sum != 1) + (narrowed != 1) + (half == 0);
}

enum { WORKERS = 3 };
static atomic_int arrived, odd_workers, oddities_in_callback;

static int look_and_carry_on(void) {
    oddities_in_callback = oddities();
    return 0;
}

/* No task ends until each worker has one, and the caller has been polled from within it. */
static void look_at_mode(void *outer, ptrdiff_t index, int worker) {
    (void)index;
    flr_context inner;
    flr_open_within(&inner, outer, worker);
    for (arrived++; arrived < WORKERS || oddities_in_callback < 0; flr_yield(true))
        flr_stopped(&inner, 0);
    odd_workers += oddities() > 0;
    flr_close(&inner);
    odd_workers += oddities() > 0;
}

static void check_float_mode(void) {
    describe_case("another floating-point mode");
    set_mode(true);
    CHECK(oddities() == ALL_ODD);

    flr_context context;
    flr_open(&context, look_and_carry_on);
    oddities_in_callback = -1;
    flr_parallel_for(&context, WORKERS, WORKERS, look_at_mode, &context);
    CHECK(odd_workers == 0);
    CHECK(oddities_in_callback == ALL_ODD);
    flr_close(&context);
    CHECK(oddities() == ALL_ODD);

    set_mode(false);
    flr_close(&context);
    CHECK(oddities() == 0);
}

void check_thread_counts(void) {
    check_float_mode();
    for (const problem *p = problems; p < problems + problem_count; p++) {
        planted truth = plant(p);
        flr_set_threads(1);
        double *alone = fit_theta(&truth, p->ridge);
        flr_set_threads(5);
        CHECK(repeats(&truth, p->ridge, alone));
        free(alone);
        free_planted(&truth);
    }
}

enum { RIVALS = 3, ROUNDS = 8 };

static struct {
    planted truth;
    double *theta;
    atomic_int agreed, finished;
} contest;

static void compete(void) {
    EACH(round, ROUNDS) {
        flr_set_threads(2 + round % 3);
        contest.agreed += repeats(&contest.truth, 0, contest.theta);
    }
    contest.finished++;
}

void check_rival_callers(void) {
    contest.truth = plant(&LONG);
    contest.theta = fit_theta(&contest.truth, 0);
    contest.agreed = contest.finished = 0;
    int started = 0;
    EACH(i, RIVALS)
        started += flr_start_thread(compete);
    while (contest.finished < started)
        flr_yield(true);
    CHECK(contest.agreed == RIVALS * ROUNDS);
    free(contest.theta);
    free_planted(&contest.truth);
}

static int always(void) {
    return 1;
}

/* One row, repeated more often than any machine could read. */
void check_interruption(void) {
    const ptrdiff_t widths[] = {3, 330};
    EACH(i, COUNT(widths))
        EACH(helpers, 3) {
            describe_case("%d features, %d helpers", (int)widths[i], (int)helpers);
            table *t = new_table(1, widths[i], 1, 100, false);
            flr_design *design = store(t, BY_ROWS, FLR_FLOAT64);
            design->rows = (ptrdiff_t)1 << 45;
            EACH(s, design->block_count) {
                t->blocks[s].rows = design->rows;
                t->blocks[s].values.row_step = 0;
            }
            flr_context context;
            flr_solution solution;
            flr_set_threads(1 + (int)helpers);
            flr_open(&context, always);
            CHECK(fit_one(&context, design, 0, &solution) == FLR_INTERRUPTED);
            flr_close(&context);
            free_table(t);
        }
}
