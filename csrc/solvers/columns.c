/* The normal equation: the cheapest moments first, and better ones when the factor asks. */
#include "projector.h"

typedef struct {
    const flr_design *design; /* NULL when only the moments are at hand */
    const flr_design *whole;  /* if set, it has targets that the moments lack */
    const flr_moments *sides; /* if set, they are these, and `whole` is only a model */
    bool has_basis, summed;
    flr_moments moments;
    const flr_request *request;
    flr_solution *solutions;
} columns_job;

static flr_status sum_moments(flr_context *context, void *argument, flr_precision precision) {
    columns_job *job = argument;
    if (precision == FLR_SINGLE)
        return flr_take_single_moments(context, job->design, job->request->single_limit,
                                       &job->moments);
    bool again = job->summed;
    job->summed = true;
    return (job->has_basis ? flr_sum_moments
            : again        ? flr_retake_moments
                           : flr_take_moments)(context, job->design, precision, &job->moments);
}

static flr_status climb(flr_context *context, columns_job *job);

/* ---- Many targets ---- */

typedef struct {
    const flr_factorization *factorization;
    flr_design design;
    const flr_moments *sides;
    flr_request request;
    const flr_share *share;
    ptrdiff_t turn_size;
    bool doubts_differ;
} many_job;

/* A few targets as columns of a gram of their own, in the basis of the factor. */
static flr_status solve_turn(flr_context *context, void *argument, ptrdiff_t index) {
    many_job *many = argument;
    flr_solution *whole = many->share->solution, part;
    flr_choice turn = flr_part_of(many->share->choice, index * many->turn_size, many->turn_size);
    flr_request request = {&many->share->ridge,
                           1,
                           many->request.tolerance,
                           .lean = many->request.lean,
                           .coefficients_only = many->request.coefficients_only,
                           .keep_doubtful = many->request.keep_doubtful,
                           .other_targets = whole->model.targets - turn.count};
    flr_design design;
    columns_job job = {&design, .has_basis = true, .request = &request, .solutions = &part};
    flr_mark mark = flr_set_mark(context);
    if (many->sides) {
        FLR_TRY(flr_moments_of_targets(context, many->sides, turn, &job.moments));
        FLR_TRY(flr_solve_moments(context, &job.moments, &request, &part));
    } else {
        FLR_TRY(flr_choose_targets(context, &many->design, turn, &design));
        FLR_TRY(flr_survey_targets(context, &design, &whole->basis, &job.moments.basis));
        FLR_TRY(climb(context, &job));
    }
    flr_place_targets(&part, turn, whole);
    if (part.rank != whole->rank)
        __atomic_store_n(&many->doubts_differ, true, __ATOMIC_RELAXED);
    flr_release(context, mark);
    return FLR_OK;
}

static flr_status solve_in_turns(flr_context *context, many_job *many) {
    const flr_design *design = &many->design;
    ptrdiff_t turns = flr_ceil_div(many->share->choice.count, many->turn_size);
    ptrdiff_t width = design->model.terms + many->turn_size;
    double cycles = (double)(width * width) * (double)(design->rows + width) / 8;
    if (turns > 1 && !many->sides) /* a task on another thread cannot place a fault */
        FLR_TRY(flr_find_fault(context, design));
    return flr_take_turns(context, turns, cycles, solve_turn, many);
}

static flr_status solve_share(void *argument, flr_share *share) {
    many_job *many = argument;
    const flr_factorization *factorization = many->factorization;
    flr_context *context = factorization->solver.context;
    flr_projector projector = {context,         &many->design,         &many->request,
                               share->solution, .ridge = share->ridge, .sides = many->sides};
    bool possible = share->ridges ? flr_has_gram_spectrum()
                                  : flr_repays_packing(&many->design, share->choice.count);
    flr_status status =
        possible ? flr_start_column_projector(factorization, &projector, share->ridges, &possible)
                 : FLR_OK;
    if (!status && possible)
        status = flr_project(&projector, share->ridges, &share->choice);
    if (status &&
        (status != FLR_NEEDS_PRECISION || factorization->triangle.precision == FLR_DOUBLE))
        return status;
    many->share = share;
    return share->ridges || !share->choice.count ? FLR_OK : solve_in_turns(context, many);
}

static flr_status solve_many(flr_context *context, const columns_job *job, const flr_design *design,
                             const flr_factorization *factorization) {
    many_job many = {factorization, .sides = job->sides, .request = *job->request,
                     .turn_size = job->sides ? flr_max(FLR_LEAST_TURN, design->model.terms)
                                             : flr_turn_size(design)};
    FLR_TRY(flr_with_roots(context, design, &many.design, &(ptrdiff_t){0}));
    FLR_TRY(flr_start_solutions(context, &design->model, &job->moments.basis, job->request,
                                job->solutions));
    for (ptrdiff_t i = 0; i < job->request->count; i++)
        flr_describe_factor(factorization, &job->solutions[i]);
    many.request.keep_doubtful = factorization->request->keep_doubtful;
    FLR_TRY(flr_solve_shares(context, job->request, design->model.targets, solve_share, &many,
                             job->solutions));
    return many.doubts_differ && !many.request.keep_doubtful ? FLR_NEEDS_PRECISION : FLR_OK;
}

/* ---- The ladder's steps ---- */

static flr_status factor_and_solve(flr_context *context, void *argument, flr_precision precision) {
    const columns_job *job = argument;
    const flr_request *request = job->request;
    const flr_design *design = request->one_pass && !job->whole ? NULL : job->design;
    flr_factorization factorization;
    FLR_TRY(flr_factor_moments(context, &job->moments, design, request, precision, &factorization));
    if (job->whole) {
        flr_status status = solve_many(context, job, job->whole, &factorization);
        if (status != FLR_NEEDS_PRECISION || precision == FLR_DOUBLE)
            return status;
        flr_request keeping = *request; /* some target has a use for a doubtful column */
        keeping.keep_doubtful = true;
        FLR_TRY(flr_factor_moments(context, &job->moments, design, &keeping, precision,
                                   &factorization));
        return solve_many(context, job, job->whole, &factorization);
    }
    bool projects = factorization.solver.prefers_projector =
        design && !job->has_basis && job->moments.gram.precision == FLR_DOUBLE &&
        flr_projector_pays(design, design->model.targets, true);
    for (ptrdiff_t i = 0; i < request->count; i++) {
        flr_status status =
            flr_factor_solve(&factorization, request->ridges[i], &job->solutions[i]);
        if (status)
            return status == FLR_NEEDS_PRECISION && projects
                       ? solve_many(context, job, design, &factorization)
                       : status;
        if (i && flr_stopped(context, 0))
            return context->status;
    }
    return FLR_OK;
}

static flr_precision first_precision(const flr_design *design, const flr_request *request) {
    bool polynomial = flr_is_polynomial(&design->model);
    ptrdiff_t width = flr_width(&design->model);
    ptrdiff_t tiny = polynomial ? FLR_TINY_POLYNOMIAL : FLR_TINY_PRODUCTS;
    bool penalized = request->count > 1 || request->ridges[0] > 0;
    bool hopeless =
        design->rows < design->model.terms + design->model.intercept || (penalized && polynomial);
    return design->rows <= tiny / (width * width) || hopeless ? FLR_DOUBLE_DOUBLE
           : request->single_limit                            ? FLR_SINGLE
                                                              : FLR_DOUBLE;
}

static flr_status climb(flr_context *context, columns_job *job) {
    const flr_design *design = job->design;
    bool mapped = job->whole && flr_is_polynomial(&design->model);
    return flr_climb(
        context, &(flr_ladder){&job->moments.gram, sum_moments, factor_and_solve, job,
                               design->model.terms + design->model.intercept,
                               mapped ? FLR_DOUBLE_DOUBLE : first_precision(design, job->request)});
}

flr_status flr_solve_by_columns(flr_context *context, const flr_design *design,
                                const flr_request *request, flr_solution *solutions) {
    flr_design terms = flr_terms_alone(design);
    ptrdiff_t targets = design->model.targets;
    bool apart = request->by_target || targets > FLR_STRIP + flr_turn_size(design) ||
                 flr_projector_pays(design, targets, false);
    flr_request planned = *request;
    planned.single_limit = apart ? 0 : flr_single_limit(design, request);
    return climb(context, &(columns_job){apart ? &terms : design, apart ? design : NULL,
                                         .request = &planned, .solutions = solutions});
}

flr_status flr_solve_moments(flr_context *context, const flr_moments *moments,
                             const flr_request *request, flr_solution *solutions) {
    columns_job job = {.moments = *moments, .request = request, .solutions = solutions};
    flr_design model = {.model = moments->model};
    if (moments->sides.hi) {
        job.whole = &model;
        job.sides = moments;
        FLR_TRY(flr_moments_of_targets(context, moments, (flr_choice){0}, &job.moments));
    }
    return flr_climb(context,
                     &(flr_ladder){&moments->gram, .use = factor_and_solve, .job = &job,
                                   .size = moments->model.terms + moments->model.intercept});
}
