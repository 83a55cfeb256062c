/* Gradient descent, with steps of a fixed rate or along conjugate directions. */
#ifndef FLR_DESCENT_H
#define FLR_DESCENT_H

#include "solvers/solvers.h"

/* ---- columns.c: what descent must know of the columns before its first step ---- */

typedef struct {
    const flr_design *design;
    flr_basis basis;
    flr_summary summary;
    flr_gram gram;      /* of size zero unless the steps are taken on it */
    double *deviations; /* per column of Z */
    double *spreads;    /* the same with an intercept, and otherwise the root mean squares */
    double *roundings;  /* per term: the root mean square by which storing may have moved it */
} flr_columns;

/* The terms of a polynomial are the raw powers, unless `centred_powers`. */
flr_status flr_describe_columns(flr_context *context, const flr_design *design,
                                flr_feature_scaling scaling, bool centred_powers, bool with_gram,
                                flr_columns *columns);

/* What a scaling subtracts from a term of Z, and what it then divides by. */
void flr_scale_term(const flr_columns *columns, flr_feature_scaling scaling, ptrdiff_t term,
                    double *shift, double *divisor);

/* ---- quadratic.c: the cost of one target ----
 *
 * A point holds a coordinate for each term, then one for the intercept. Terms are centred and
 * scaled to give the Hessian a unit diagonal, so that sizes mean the same whatever the user's
 * units. A feature scaling only decides which way is downhill. */

/* In place of a target's number: to descend towards zero, or towards a column of ones. */
enum { FLR_AIM_AT_ZERO = -1, FLR_AIM_AT_ONE = -2 };

typedef struct {
    flr_context *context;
    const flr_columns *columns;
    ptrdiff_t length; /* of a point */
    double *norms, *inverse_norms, *means;
    double *gains; /* the reciprocals of the norms, or zero where a term has no say in the fit */
    bool penalized;
    double *penalties, *penalty_roots; /* zero without a ridge */
    /* If the ridge alone keeps every direction well curved: the least penalty, and the reciprocals
     * of their roots. Otherwise zero. */
    double least_penalty, *softness;
    bool *crushed; /* by a penalty that leaves nothing of the coefficient */
    double *blur;  /* how far each slope is uncertain, by the rounding of the data */
    /* If `scaled`, a step s on the scaled features moves a point by stretch * s, and if it `leans`
     * its intercept by lean . s as well. */
    bool scaled, leans;
    double *stretch, *lean;

    ptrdiff_t aim;
    flr_design design; /* with one target */
    flr_basis basis;
    flr_gram gram;
    double spread;         /* of the target */
    double *vector, *sums; /* scratch, over the columns of that design */
} flr_quadratic;

flr_status flr_start_quadratic(flr_context *context, const flr_columns *columns, double ridge,
                               flr_quadratic *quadratic);
void flr_set_ridge(flr_quadratic *quadratic, double ridge);
void flr_aim(flr_quadratic *quadratic, ptrdiff_t aim);

/* Take steps on the features as a scaling has them. */
void flr_scale_features(flr_quadratic *quadratic, flr_feature_scaling scaling);

/* With fewer rows than terms and a ridge, take steps that converge in about as many as there are
 * rows. */
void flr_scale_for_few_rows(flr_quadratic *quadratic);

/* From a gradient to that over the scaled features, and from a step on those to a move. */
void flr_scaled_gradient(const flr_quadratic *quadratic, const double *gradient, double *scaled);
void flr_scaled_step(const flr_quadratic *quadratic, const double *step, double *move);

/* The square of that gradient, and direction = the move along it + turn * direction. Each may use
 * a vector of scratch. */
double flr_scaled_square(const flr_quadratic *quadratic, const double *gradient, double *scratch);
void flr_turn_direction(const flr_quadratic *quadratic, const double *gradient, double turn,
                        double *direction, double *scratch);

/* The distance to the minimum that this gradient allows, by the ridge alone. May be infinite. */
double flr_distance_by_ridge(const flr_quadratic *quadratic, const double *gradient);

/* Between a point and a relation over the terms and the one, in place. */
void flr_point_to_relation(const flr_quadratic *quadratic, double *values);
void flr_relation_to_point(const flr_quadratic *quadratic, double *values);

double flr_penalty_at(const flr_quadratic *quadratic, const double *point);

/* The gradient and the mean square residual, in at least this precision. */
flr_status flr_evaluate(const flr_quadratic *quadratic, const double *point,
                        flr_precision precision, double *gradient, double *mean_square);

/* The Hessian times a direction, and the curvature along it. */
flr_status flr_curve(const flr_quadratic *quadratic, const double *direction, double *product,
                     double *curvature);

/* Whether this combination of the terms vanishes to within their rounding. */
bool flr_is_flat(const flr_quadratic *quadratic, const double *direction, double curvature);

/* ---- steps.c ---- */

/* Values in the scratch memory that grow in number. */
typedef struct {
    double *values;
    ptrdiff_t count, capacity;
} flr_list;

flr_status flr_append(flr_context *context, flr_list *list, const double *values, ptrdiff_t count);

/* The descent of one target. The goals, if set, also stop it as "rounding". */
typedef struct {
    const flr_quadratic *quadratic;
    flr_descent_options rules;
    double gradient_goal;
    double relative_goal; /* for the gradient, as a share of the residual */
    double distance_goal; /* for flr_distance_by_ridge */
    double cost_goal;
    double point_goal; /* for the norm of the point */
    flr_precision precision;
    bool keeps_lanczos;

    double *point, *gradient;
    double mean_square, cost;
    double moved;     /* in the last round */
    double remaining; /* the norm of the gradient as that round's steps left it */
    double distance;  /* and what that leaves, by flr_distance_by_ridge */
    double steepest;  /* the largest curvature seen along a unit direction */
    double flattest;  /* and the least */
    flr_list falls;   /* of the cost, by step */
    flr_list path;
    flr_list lanczos; /* by step: the diagonal cell of the Hessian's tridiagonal, and its link */
    flr_stop stop;

    double cost_bound, level, parts, first_size, tol_goal, work;
    ptrdiff_t unreported;
    double *scratch;
} flr_run_state;

/* Room for a run, which any number may use in turn. */
flr_status flr_new_run(const flr_quadratic *quadratic, flr_run_state *run);

/* Forget the last run but for its point, and set the rules of the next. */
void flr_reset_run(flr_run_state *run, const flr_descent_options *rules);

/* Take rounds of steps until a measured gradient confirms the updated one. */
flr_status flr_take_steps(flr_run_state *run);

/* Measure the gradient, and take one round of steps from it. */
flr_status flr_take_round(flr_run_state *run);

/* ---- lanczos.c ---- */

/* The smallest or largest eigenvalue of a tridiagonal matrix that is laid out like a run's. */
double flr_extreme_eigenvalue(const flr_list *lanczos, bool largest);

/* 2 over the largest eigenvalue of the Hessian on the scaled features, or zero if
 * that overflows. */
flr_status flr_stable_rate(const flr_quadratic *quadratic, double *rate);

/* ---- verify.c: a small gradient does not show that the coefficients are right ---- */

/* What a descent towards zero from a random start shows. */
typedef struct {
    double smallest;     /* eigenvalue of the Hessian, apart from dependencies; zero if unknown */
    double *null_vector; /* a random dependency, or NULL if there is none */
} flr_probe;

flr_status flr_run_probe(flr_run_state *run, flr_quadratic *quadratic, ptrdiff_t max_iter,
                         flr_probe *probe);

/* Keep the steps within the span of the rows, in the user's units, where the least norm is. */
void flr_scale_for_least_norm(flr_quadratic *quadratic, const flr_probe *probe);

/* Go on until the coefficients have their promised digits, or as near as can be vouched for. Sets
 * `error` to a bound on their relative error, and that of the least norm if `least_norm`. */
flr_status flr_polish(flr_run_state *run, const flr_probe *probe, bool least_norm, double *error);

/* The size that errors of a point are relative to. */
double flr_size_of_point(const flr_quadratic *quadratic, const double *point);

#endif
