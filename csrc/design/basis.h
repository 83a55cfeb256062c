/* Changes of basis: between two centres, and back to the user's units. */
#ifndef FLR_BASIS_H
#define FLR_BASIS_H

#include "dd.h"
#include "design/blocks.h"

static inline uint64_t flr_bits(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

/* floor(log2(x)) for a normal x > 0. */
static inline int flr_exponent(double x) {
    return (int)(flr_bits(x) >> 52) - 1023;
}

/* Whether so many powers of two all lie within about 2^-bound and 2^bound, itself a power of two.
 */
static inline bool flr_are_moderate(const double *scales, ptrdiff_t count, uint64_t bound) {
    uint64_t outside = 0; /* in integers, so that compilers vectorize the loop */
    for (ptrdiff_t i = 0; i < count; i++)
        outside |= (flr_bits(scales[i]) >> 52) - (1023 - bound);
    return outside < 2 * bound;
}

static inline bool flr_are_finite(const double *values, ptrdiff_t count) {
    uint64_t carries = 0; /* out of an exponent of all ones */
    for (ptrdiff_t i = 0; i < count; i++)
        carries |= (flr_bits(values[i]) << 1 >> 53) + 1;
    return carries < 2048;
}

/* 2^exponent, with the exponent held within the bound. */
static inline double flr_power_of_two(int exponent, int bound) {
    exponent = exponent < -bound ? -bound : exponent > bound ? bound : exponent;
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

static inline double flr_ldexp(double x, int exponent) {
    return -1000 < exponent && exponent < 1000 ? x * flr_power_of_two(exponent, 1000)
                                               : ldexp(x, exponent);
}

/* The power of two that brings `size` into [1, 2), as far as its reciprocal stays normal. */
static inline double flr_unit_scale(double size) {
    return size == 0 ? 1 : flr_power_of_two(-flr_exponent(size), 1020);
}

static inline bool flr_is_polynomial(const flr_model *model) {
    return model->factors;
}

static inline bool flr_is_narrow(double epsilon) {
    return epsilon > DBL_EPSILON;
}

/* The standard deviation of the errors of rounding values with this mean and deviation to a type:
 * their spacing over the root of 12. */
double flr_typical_rounding(double epsilon, double mean, double deviation);

/* The variables that a term or target column of Z multiplies. `buffer` may be used to hold one. */
static inline ptrdiff_t flr_factors(const flr_model *model, ptrdiff_t column, int32_t *buffer,
                                    const int32_t **factors) {
    if (!model->factors || column >= model->terms) {
        *buffer = (int32_t)(column + model->features - model->terms);
        *factors = buffer;
        return 1;
    }
    *factors = model->factors + column * model->degree;
    ptrdiff_t count = 1;
    while (count < model->degree && (*factors)[count] >= 0)
        count++;
    return count;
}

/* log2 of the factor by which the basis scales a term or target. It may be beyond float64. */
static inline int flr_column_exponent(const flr_model *model, const flr_basis *basis,
                                      ptrdiff_t column) {
    int32_t buffer;
    const int32_t *factors;
    int exponent = 0;
    for (ptrdiff_t k = flr_factors(model, column, &buffer, &factors); k--;)
        exponent += flr_exponent(basis->scale[factors[k]]);
    return exponent;
}

/* How the columns of Z in variables u + delta expand in those of u: a list of steps, each saying
 * that column `high` holds `factor` times column `low`. */
typedef struct {
    struct flr_expansion_step {
        ptrdiff_t high, low;
        dd factor;
    } *steps;
    ptrdiff_t count;
} flr_expansion;

flr_expansion flr_expand(flr_context *context, const flr_model *model, const dd *deltas);

/* The expansion of a basis in the variables that it scales but does not centre. */
flr_expansion flr_expand_to_raw(flr_context *context, const flr_model *model,
                                const flr_basis *basis);

/* The other way: that of those variables in the basis. */
flr_expansion flr_expand_from_raw(flr_context *context, const flr_model *model,
                                  const flr_basis *basis);

/* Coefficients of the columns in u + delta become those of the columns in u. */
void flr_expand_coefficients(const flr_expansion *expansion, flr_vector vector);

/* Values of the columns in u become those of the columns in u + delta. */
void flr_expand_values(const flr_expansion *expansion, flr_vector vector);

/* Write a vector over the columns of Z as theta: intercept first, in the user's units, and divided
 * by 2^exponent. Overwrites the vector. */
void flr_to_units(const flr_model *model, const flr_basis *basis, const flr_expansion *to_raw,
                  flr_vector vector, int exponent, double *theta);

/* Spread a solution's relation, which covers the terms and the one, over the columns of Z. */
void flr_widen_relation(const flr_model *model, const double *relation, ptrdiff_t target,
                        flr_vector vector);

/* The other way. */
static inline void flr_narrow_relation(const flr_model *model, const double *vector,
                                       double *relation) {
    memcpy(relation, vector, (size_t)model->terms * sizeof(double));
    relation[model->terms] = vector[flr_width(model) - 1];
}

static inline void flr_copy_variable(const flr_basis *to, ptrdiff_t place, const flr_basis *from,
                                     ptrdiff_t variable) {
    to->scale[place] = from->scale[variable];
    to->centre[place] = from->centre[variable];
    to->epsilon[place] = from->epsilon[variable];
}

static inline void flr_copy_features(flr_basis *to, const flr_basis *from, const flr_model *model) {
    size_t bytes = (size_t)model->features * sizeof(double);
    memcpy(to->scale, from->scale, bytes);
    memcpy(to->centre, from->centre, bytes);
    memcpy(to->epsilon, from->epsilon, bytes);
    to->root_scale = from->root_scale;
}

/* Whether the basis neither scales nor centres any feature. */
bool flr_keeps_features(const flr_model *model, const flr_basis *basis);

/* The basis of a model whose targets are those of `whole` from `first` on. */
flr_status flr_basis_of_targets(flr_context *context, const flr_model *model,
                                const flr_basis *whole, ptrdiff_t first, flr_basis *basis);

#endif
