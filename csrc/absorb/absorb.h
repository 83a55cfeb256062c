/* Absorbed effects. Each column of Z is projected on the indicators of the effects, and the fit is
 * that of what is left of them (Frisch, Waugh and Lovell). Only the projections are stored, a value
 * for each level: the rest is computed whenever it is read. */
#ifndef FLR_ABSORB_H
#define FLR_ABSORB_H

#include "solvers/solvers.h"

static inline const int32_t *flr_codes_of(const flr_effects *effects, ptrdiff_t effect) {
    return effects->codes + effect * effects->rows;
}

static inline ptrdiff_t flr_level_count(const flr_effects *effects, ptrdiff_t effect) {
    return effects->starts[effect + 1] - effects->starts[effect];
}

static inline ptrdiff_t flr_all_levels(const flr_effects *effects) {
    return effects->starts[effects->count];
}

/* ---- levels.c ---- */

/* Join the levels of two effects that share a row whose weight is not zero; NULL weighs all as one.
 * `parents` is over the first one's levels and then the second's, and gets each one's root. */
void flr_connect_levels(const flr_effects *effects, ptrdiff_t first, ptrdiff_t second,
                        const double *weights, int32_t *parents);

/* ---- elimination.c: the normal equation of the effects alone ---- */

/* A value for each of the columns that are projected together. */
enum { FLR_QUAD = 4 };
typedef struct {
    double of[FLR_QUAD];
} flr_quad;

/* The largest effect is eliminated exactly, by its means. Its levels are "groups", and those of the
 * other effects, numbered in turn, are "nodes". */
typedef struct {
    flr_context *context;
    const flr_effects *effects;
    ptrdiff_t largest, groups, nodes, others;
    ptrdiff_t *starts;   /* of each group's rows, which are sorted by group */
    int32_t *neighbours; /* rows x others: their nodes */
    double *weights;     /* of those rows; NULL for ones */
    double *level_weights, *inverse_diagonal;
    struct flr_laplacian *laplacians; /* per other effect, once the diagonal has proved too poor */
    bool *
        moves; /* per group: its rows differ in their nodes, or else it adds nothing to a product */
    flr_parts parts;
    flr_quad *part_sums, *vectors; /* scratch for a product, and for the iteration */
} flr_eliminated;

flr_status flr_eliminate_largest(flr_context *context, const flr_effects *effects,
                                 const double *weights, flr_eliminated *self);

/* The first node of the i-th of the other effects, or with i = others their count. */
static inline ptrdiff_t flr_first_node(const flr_eliminated *self, ptrdiff_t i) {
    return i < self->largest ? self->effects->starts[i]
                             : self->effects->starts[i + 1] - self->groups;
}

/* Given values of the nodes, give each group the value that makes its weighted rows add up to its
 * cell of `totals`, which is zero if that is NULL. `sums` gets what the rows then add up to for
 * each node, or else `means` gets the groups' values. That and `totals` hold columns that are as
 * long as all the levels. */
flr_status flr_spread_nodes(const flr_eliminated *self, const flr_quad *values,
                            const double *totals, double *means, flr_quad *sums);

/* ---- laplacian.c ---- */

/* Between the nodes of one effect, the eliminated equation is the Laplacian of a graph. This is an
 * approximate Cholesky factor of it, whose columns are in the order of elimination. */
typedef struct flr_laplacian {
    ptrdiff_t size;
    struct flr_laplacian_column {
        int32_t node, count;
        double inverse_pivot;
        struct flr_link {
            int32_t node;
            double weight;
        } *links;
    } *columns;
} flr_laplacian;

flr_status flr_factor_laplacian(const flr_eliminated *eliminated, ptrdiff_t other,
                                flr_laplacian *factor);

/* In place, over that effect's nodes. */
void flr_solve_laplacian(const flr_laplacian *factor, flr_quad *values);

/* ---- conjugate.c ---- */

/* Turn the weighted sums of FLR_QUAD columns over each level into their projections, given their
 * squares. `energies` gets the projections' squares. It may leave a preconditioner in the scratch
 * memory, for later calls. */
flr_status flr_project_on_levels(flr_eliminated *self, const double squares[FLR_QUAD], double *sums,
                                 double energies[FLR_QUAD]);

/* ---- within.c ---- */

/* The columns of Z, less their projections. It points into itself. */
typedef struct {
    const flr_kernels *kernels;
    const flr_design *source;
    const flr_basis *source_basis;
    const flr_effects *effects;
    flr_block block;
    flr_design design; /* of degree one, and without the singletons */
    flr_basis basis;   /* which changes only the weights */
    bool in_units;     /* the design has the user's units, and not those of the source's basis */
} flr_within;

flr_status flr_start_within(flr_context *context, const flr_design *design, const flr_basis *basis,
                            const flr_effects *effects, flr_within *within);

/* Part of one column, before weighting. `lows` may be NULL. */
void flr_read_within(const flr_within *within, ptrdiff_t column, ptrdiff_t row, ptrdiff_t count,
                     double *highs, double *lows);

/* A solution with absorbed effects as that of the design within them, without the one. */
flr_solution flr_solution_within(const flr_within *within, const flr_solution *solution);

/* ---- project.c ---- */

typedef struct {
    const flr_within *within;
    flr_eliminated eliminated;
    double *weights;     /* per row, in the basis and with the singletons; NULL for ones */
    double *norms;       /* per column of Z, before anything is taken from it */
    ptrdiff_t batch;     /* columns that are summed in one pass */
    double *sums;        /* scratch for those */
    double cancellation; /* the most by which a float64 column's parts outweigh it */
    double heaviest;     /* of the weights */
} flr_projection;

flr_status flr_start_projection(flr_context *context, const flr_within *within,
                                flr_projection *projection);

/* Project every column until what is left of it suits sums of this precision. */
flr_status flr_project_columns(flr_projection *projection, flr_precision precision);

#endif
