/* Checks of the C core that need no Python, so that they also run on emulated processors.
 * The data are integers, which gives every check an exact reference. */
#ifndef CHECK_H
#define CHECK_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core.h"

#define COUNT(array) ((ptrdiff_t)(sizeof(array) / sizeof *(array)))
#define EACH(index, count) for (ptrdiff_t index = 0; index < (count); index++)

/* ---- main.c ---- */

/* Record a failure, under the case last described, and carry on. Gives the condition back. */
#define CHECK(condition) ((condition) || (fail(#condition, __FILE__, __LINE__), false))
void fail(const char *condition, const char *file, int line);
void describe_case(const char *format, ...);

/* ---- tables.c ---- */

typedef enum { BY_ROWS, BY_COLUMNS, REVERSED_UNALIGNED, SPARSE_ROWS, SPARSE_COLUMNS, FORMS } form;

/* `cells` has a row of features, targets and a weight for each row. The design views a copy. */
typedef struct {
    ptrdiff_t rows, features, targets;
    double *cells;
    flr_design design;
    flr_block blocks[3];
    void *allocations[8];
    int allocation_count;
} table;

static inline double *cell(const table *t, ptrdiff_t row, ptrdiff_t variable) {
    return &t->cells[row * (t->features + t->targets + 1) + variable];
}

static inline double *weight(const table *t, ptrdiff_t row) {
    return cell(t, row, t->features + t->targets);
}

/* Seeded, and from -most to most. */
double random_integer(int64_t most);

/* Random cells. Weights are 0, 1, 4 or 9 if `weighted`, and otherwise 1. */
table *new_table(ptrdiff_t rows, ptrdiff_t features, ptrdiff_t targets, int64_t most,
                 bool weighted);

/* Store the features in this form and type, in blocks with no byte to spare. Call it once. */
flr_design *store(table *t, form form, flr_type type);
flr_design features_of(const table *t);
void free_table(table *t);

/* ---- problems.c ---- */

/* One problem for each of the solver's ways. */
typedef struct {
    const char *name;
    ptrdiff_t rows, features, targets;
    double condition; /* roughly; the first two features then differ by one part in this many */
    enum { ANY, PLAIN, PRECISE } factor;
    bool exact, duplicate, cubic, weighted;
    double ridge;
    form form;
} problem;

extern const problem problems[];
extern const ptrdiff_t problem_count;

typedef struct {
    table *table;
    ptrdiff_t length; /* of theta, which is targets x (1 + terms) */
    double *theta;    /* the exact solution without the ridge */
    double rss;       /* of each target */
} planted;

planted plant(const problem *p);
void free_planted(planted *p);

/* ---- solver.c ---- */

static inline flr_status fit_one(flr_context *context, const flr_design *design, double ridge,
                                 flr_solution *solution) {
    return flr_fit(context, design, &(flr_request){&ridge, 1, .tolerance = FLR_TOLERANCE},
                   solution);
}

/* The same from the moments of two parts of the rows. It is slow beyond a few features. */
enum { FEW_FEATURES = 50 };
flr_status fit_by_merging(flr_context *context, const flr_design *design, double ridge,
                          flr_solution *solution);

/* ---- faults.c: stand-ins for the system's allocator and threads ---- */

extern _Atomic ptrdiff_t live_blocks;
extern _Atomic ptrdiff_t allocations, doomed_allocation; /* it fails when the count reaches it */
extern _Atomic ptrdiff_t threads_started, thread_quota;

/* ---- memory.c ---- */

/* Fail the first allocation of a call, then the second, and so on until it needs no more. Returns
 * how many failed. */
ptrdiff_t fail_in_turn(const char *name, flr_status (*call)(flr_context *, const void *),
                       const void *argument);

/* ---- The checks ---- */

void check_grams(void), check_types(void), check_sweeps(void), check_bad_cells(void);
void check_fits(void), check_merged_fits(void), check_covariances(void);
void check_descents(void), check_leave_one_out(void);
void check_refused_threads(void), check_thread_counts(void), check_rival_callers(void);
void check_interruption(void), check_many_fits(void);
void check_failed_allocations(void), check_many_without_memory(void);

#endif
