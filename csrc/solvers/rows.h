/* Fewer rows than terms. The solution of least norm is Z' alpha, where the multipliers alpha solve
 * a system with the gram of the rows. */
#ifndef FLR_ROWS_H
#define FLR_ROWS_H

#include "solvers.h"

typedef struct {
    flr_context *context;
    flr_design design, terms; /* with the targets and without */
    flr_basis basis;          /* of the features */
    const flr_request *request;
    flr_solution *solutions;
    flr_vector unit_roots; /* the roots of the weights, scaled to unit norm */
    dd root_norm;
    ptrdiff_t *present, rows, dropped;

    bool as_given;  /* the basis scales no feature, and every gain is one */
    double *gains;  /* per term; zero for a constant */
    int exponent;   /* the user's terms times 2^this are the gained ones */
    double *widths; /* per term: about the norm of its column of Z */
    double widest;  /* of the gained terms */
    flr_rounding rounding;

    /* The gram of the gained rows, centred if there is an intercept, and its latest factor. */
    flr_factored_gram factored;
    flr_vector pull; /* the gram times the unit roots, before centring */
    double lift;     /* the eigenvalue that centring gave them */
    flr_precision precision;
    double latest; /* the penalty of that factor, if it outlasts a share of the targets */

    /* The gram that decides the rank: the same, or else one with every term at unit size. */
    bool thorough; /* dependent rows are to be solved too */
    flr_factored_gram unit;
    flr_relation *dependencies;
    ptrdiff_t rank;
    bool centred;
} flr_rows;

/* Take from a vector over the rows its part along the unit roots, and return that. */
static inline dd flr_remove_mean(const flr_rows *self, flr_vector vector) {
    const flr_kernels *kernels = self->context->kernels;
    dd along = kernels->dot(self->unit_roots, vector, self->terms.rows);
    kernels->add_multiple(dd_negate(along), self->unit_roots, vector, self->terms.rows);
    return along;
}

/* Of the latest factor's system: the root of its least eigenvalue, and that of its largest cell. */
typedef struct {
    double weakest, strongest;
} flr_extremes;

flr_extremes flr_extremes_of(const flr_rows *self);

/* ---- row_rank.c ---- */

/* A step of a ladder on `unit`. For rows as given, only exact dependencies pass. */
flr_status flr_rank_of_rows(flr_rows *self, flr_precision precision);

/* Move to `lost` the part of each vector that dependent rows keep any fit from reaching. */
flr_status flr_split_off_lost(const flr_rows *self, flr_vector vectors, flr_vector lost,
                              ptrdiff_t count);

/* ---- multipliers.c ---- */

/* Solve the targets of a share with the latest factor, and refine them. */
flr_status flr_solve_multipliers(const flr_rows *self, const flr_share *share, double penalty);

/* ---- row_projector.c ---- */

/* The same by a projector, which narrows the choice. Only for rows as given. */
flr_status flr_project_by_rows(const flr_rows *self, flr_share *share);

#endif
