/* Many targets. The fit is linear in the target, so precision is bought once, in two matrices:
 *
 *     sums = A'y,    u = whiten sums,    outputs = map u.
 *
 * Each target then costs a few float64 products, and gets its own bound on their error. */
#ifndef FLR_PROJECTOR_H
#define FLR_PROJECTOR_H

#include "passes/targets.h"
#include "solvers.h"

typedef struct flr_projector flr_projector;
struct flr_projector {
    flr_context *context;
    const flr_design *design; /* if its rows have weights, it has their roots */
    const flr_request *request;
    flr_solution *solution;
    double ridge;     /* that the matrices are made for */
    flr_slabs *slabs; /* NULL where A is the identity */
    /* For a stream, whose design is only a model: the moments that hold Z'y. The slabs then give
     * only the shape of A and its whitening. */
    const flr_moments *sides;

    /* u has `size` entries whose squares add up to what the penalized fit explains. A last one is
     * the target's part along the roots of the weights. */
    ptrdiff_t size;
    bool spares_last;  /* it is of no use or, with an intercept, the same as the first */
    flr_matrix whiten; /* without cells, the identity until it is finished */
    /* Its rows give theta; then a relation, or only its constant unless the model is a polynomial;
     * then any `shortfalls`, whose squares add to the residual's. */
    flr_matrix map;
    ptrdiff_t shortfalls;
    double *widths; /* per term: the norm of its column in the user's units, centred or not */

    /* Its maker sets the errors, of which that of the target is still to be multiplied by the noise
     * of the sums; the square's noise; the shortfalls' gain; and how to read u. */
    flr_standards rules;

    /* If set, the matrices are not yet final. This finishes them, given the gram of A. */
    flr_status (*finish)(flr_projector *self, const flr_gram *gram);
    void *source; /* for that */
};

static inline ptrdiff_t flr_relation_rows(const flr_model *model) {
    return flr_is_polynomial(model) ? model->terms + 1 : 1;
}

/* The most by which the map magnifies an error of u, in any coefficient times its term's width. */
double flr_map_gain(const flr_projector *self);

/* Given the gram of the whitened columns as they came out, make them orthonormal. With `in_whiten`
 * the map stays as it is, which leaves u no meaning of its own. */
flr_status flr_orthonormalize(flr_projector *self, flr_gram *gram, bool in_whiten);

/* Solve the chosen targets, and narrow the choice to those whose bound does not meet the promise.
 * With `ridges`, one for each target of the design, none may be below the projector's. */
flr_status flr_project(flr_projector *self, const double *ridges, flr_choice *choice);

/* ---- projected_strips.c ---- */

/* A projector at work on a turn of targets. */
typedef struct {
    flr_projector *projector;
    flr_standards rules;
    flr_banded whiten, map; /* the first has no bands if u is the sums */
    bool folded; /* the map acts on the sums, and all that is left of u is its last entry */
    const double *ridges, *spectrum;
    double *reaches; /* with those: the most that each entry of u adds to a scaled coefficient */

    flr_choice turn;
    ptrdiff_t width; /* of a strip */
    flr_target_sums sums;
    uint8_t *verdicts;
    double *roundings, *errors; /* of a residual that needs measuring, and of its fit */
    flr_matrix scratch;
    flr_readers readers; /* of the targets, if there are no slabs */
    flr_strips waiting;  /* the sums, if they are yet to be taken */
} flr_projection_job;

static inline double flr_ridge_of(const flr_projection_job *job, ptrdiff_t i) {
    return job->ridges ? job->ridges[flr_chosen(job->turn, i)] : job->projector->ridge;
}

/* A task on such a job: one strip, or those whose sums are waiting together. */
flr_task flr_solve_strips;

/* ---- column_projector.c ---- */

/* Fill in all from `slabs` on, if that is possible. With `shrinks`, targets will have ridges of
 * their own. Gives FLR_NEEDS_PRECISION for a better gram. */
flr_status flr_start_column_projector(const flr_factorization *factorization, flr_projector *self,
                                      bool shrinks, bool *possible);

/* ---- target_ridges.c ---- */

/* Rotate u so that the penalty is diagonal in it: a ridge above the projector's by d then shrinks
 * entry i by 1 + d * spectrum[i]. */
flr_status flr_diagonalize_penalty(flr_projector *self, double **spectrum);

#endif
