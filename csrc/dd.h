/* Double-double arithmetic: about 32 digits from pairs of float64. Needs contraction off. */
#ifndef FLR_DD_H
#define FLR_DD_H

#include <math.h>
#include <string.h>

#include "core.h"

typedef struct {
    double hi, lo;
} dd;

static inline dd dd_from(double a) {
    return (dd){a, 0};
}

/* a + b, exactly. */
static inline dd dd_sum(double a, double b) {
    double sum = a + b, b_part = sum - a;
    return (dd){sum, (a - (sum - b_part)) + (b - b_part)};
}

/* The same, given |a| >= |b|. */
static inline dd dd_ordered_sum(double a, double b) {
    double sum = a + b;
    return (dd){sum, b - (sum - a)};
}

static inline dd dd_negate(dd a) {
    return (dd){-a.hi, -a.lo};
}

static inline dd dd_add(dd a, dd b) {
    dd sum = dd_sum(a.hi, b.hi);
    return dd_ordered_sum(sum.hi, sum.lo + (a.lo + b.lo));
}

static inline dd dd_sub(dd a, dd b) {
    return dd_add(a, dd_negate(b));
}

static inline dd dd_mul(dd a, dd b) {
    double product = a.hi * b.hi;
    return dd_ordered_sum(product, fma(a.hi, b.hi, -product) + (a.hi * b.lo + a.lo * b.hi));
}

/* a * b + c */
static inline dd dd_mul_add(dd a, dd b, dd c) {
    return dd_add(dd_mul(a, b), c);
}

static inline dd dd_div(dd a, dd b) {
    double quotient = a.hi / b.hi;
    return dd_ordered_sum(quotient, dd_mul_add(b, dd_from(-quotient), a).hi / b.hi);
}

/* Zero for anything that is not positive. */
static inline dd dd_sqrt(dd a) {
    if (a.hi <= 0)
        return dd_from(0);
    double root = sqrt(a.hi);
    return dd_ordered_sum(root, (fma(-root, root, a.hi) + a.lo) / (2 * root));
}

static inline dd dd_scale(dd a, double power_of_two) {
    return (dd){a.hi * power_of_two, a.lo * power_of_two};
}

static inline dd dd_ldexp(dd a, int exponent) {
    return exponent ? (dd){ldexp(a.hi, exponent), ldexp(a.lo, exponent)} : a;
}

static inline dd dd_get(flr_vector vector, ptrdiff_t i) {
    return (dd){vector.hi[i], vector.lo ? vector.lo[i] : 0};
}

static inline void dd_set(flr_vector vector, ptrdiff_t i, dd value) {
    vector.hi[i] = value.hi;
    if (vector.lo)
        vector.lo[i] = value.lo;
}

static inline void dd_add_to(flr_vector vector, ptrdiff_t i, dd value) {
    if (vector.lo)
        dd_set(vector, i, dd_add(dd_get(vector, i), value));
    else /* where an overflow stays infinite, rather than turning NaN */
        vector.hi[i] += value.hi;
}

/* The rest of `vector`, from element `first` on. */
static inline flr_vector dd_tail(flr_vector vector, ptrdiff_t first) {
    return (flr_vector){vector.hi + first, vector.lo ? vector.lo + first : NULL};
}

static inline void dd_clear(flr_vector vector, ptrdiff_t count) {
    memset(vector.hi, 0, (size_t)count * sizeof(double));
    if (vector.lo)
        memset(vector.lo, 0, (size_t)count * sizeof(double));
}

static inline void dd_copy(flr_vector to, flr_vector from, ptrdiff_t count) {
    memcpy(to.hi, from.hi, (size_t)count * sizeof(double));
    if (to.lo && from.lo)
        memcpy(to.lo, from.lo, (size_t)count * sizeof(double));
    else if (to.lo)
        memset(to.lo, 0, (size_t)count * sizeof(double));
}

static inline dd dd_cell(const flr_gram *gram, ptrdiff_t i, ptrdiff_t j) {
    return dd_get(gram->cells, i > j ? i * gram->step + j : j * gram->step + i);
}

static inline void dd_set_cell(const flr_gram *gram, ptrdiff_t i, ptrdiff_t j, dd value) {
    dd_set(gram->cells, i > j ? i * gram->step + j : j * gram->step + i, value);
}

#endif
