/* From data to a solution: the cheapest moments first, better ones when the solver asks. */
#include "solver.h"

enum {
    TINY_PRODUCTS = 1200,    /* rows x width^2 up to which double-double costs next to nothing */
    TINY_POLYNOMIAL = 20000, /* the same for a polynomial, which would be refined in it anyway */
    NARROW_TERMS = 200,      /* up to here the gram of the terms serves however few the rows */
    RESCUED_TERMS = 2500,    /* and up to here it still does where that of the rows is swamped */
};

static bool has_few_rows(const flr_design *design) {
    return design->rows < design->model.terms && design->model.terms > NARROW_TERMS;
}

typedef enum { FITTING, HAS_ZERO_COLUMNS, UNFITTING } verdict;

/* Whether a guessed basis kept the sums finite, in range and nearly centred. */
static verdict judge(const flr_moments *moments) {
    const flr_gram *gram = &moments->gram;
    ptrdiff_t one = gram->size - 1;
    double weight = dd_cell(gram, one, one).hi;
    verdict result = 0x1p-200 < weight && weight < 0x1p200 ? FITTING : UNFITTING;
    for (ptrdiff_t c = 0; c < one && result != UNFITTING; c++) {
        double square = dd_cell(gram, c, c).hi, sum = dd_cell(gram, one, c).hi;
        bool centred = !moments->model.intercept || sum * sum <= 0.9 * square * weight;
        if (square == 0) /* about zero, that may be an underflow */
            result = moments->basis.centre[c] == 0 ? HAS_ZERO_COLUMNS : result;
        else if (!(0x1p-300 < square && square < 0x1p300 && centred))
            result = UNFITTING;
    }
    return result;
}

bool flr_suits_basis(const flr_moments *moments) {
    return judge(moments) == FITTING;
}

/* Whether a full survey agrees that the columns with no sums hold only zeros. */
static bool confirms_zeros(const flr_moments *moments, const flr_basis *surveyed) {
    for (ptrdiff_t c = 0; c < moments->gram.size - 1; c++)
        if (dd_cell(&moments->gram, c, c).hi == 0 && moments->basis.centre[c] == 0 &&
            (surveyed->centre[c] != 0 || surveyed->scale[c] != 1))
            return false;
    return true;
}

/* One pass as a rule, in a basis guessed from a few rows. A bad guess costs two more. */
static flr_status take_moments(flr_context *context, const flr_design *design, bool precise,
                               flr_moments *moments) {
    if (design->model.factors || flr_has_sparse_terms(design)) {
        FLR_TRY(flr_survey(context, design, &moments->basis));
        return flr_accumulate(context, design, precise, moments);
    }
    FLR_TRY(flr_guess_basis(context, design, &moments->basis));
    FLR_TRY(flr_accumulate(context, design, precise, moments));
    verdict result = judge(moments);
    if (result == FITTING)
        return FLR_OK;
    flr_basis surveyed;
    FLR_TRY(flr_survey(context, design, &surveyed));
    if (result == HAS_ZERO_COLUMNS && confirms_zeros(moments, &surveyed))
        return FLR_OK;
    moments->basis = surveyed;
    return flr_accumulate(context, design, precise, moments);
}

/* Double-double moments, given plain ones. Data that lies about zero is left uncentred, because it
 * then packs exactly, which halves the arithmetic. */
static flr_status take_precise_moments(flr_context *context, const flr_design *design,
                                       flr_moments *moments) {
    const flr_gram *gram = &moments->gram;
    ptrdiff_t one = gram->size - 1;
    double weight = dd_cell(gram, one, one).hi;
    bool about_zero = !design->model.factors;
    for (ptrdiff_t c = 0; about_zero && c < one; c++) {
        double mean = dd_cell(gram, one, c).hi / weight, offset = mean + moments->basis.centre[c];
        about_zero = offset * offset <= 3 * (dd_cell(gram, c, c).hi / weight - mean * mean);
    }
    if (about_zero)
        moments->basis.centre = FLR_ZEROS(context, double, one);
    FLR_TRY(context->status);
    return flr_accumulate(context, design, true, moments);
}

/* `basis` may be NULL. */
static flr_status fit_terms(flr_context *context, const flr_design *design, const flr_basis *basis,
                            const flr_request *request, flr_solution *solution) {
    ptrdiff_t width = flr_width(&design->model);
    ptrdiff_t tiny = design->model.factors ? TINY_POLYNOMIAL : TINY_PRODUCTS;
    bool precise = design->rows <= tiny / (width * width) || design->rows < width ||
                   (request->ridge > 0 && design->model.factors);
    flr_moments moments;
    if (basis)
        moments.basis = *basis;
    FLR_TRY(basis ? flr_accumulate(context, design, precise, &moments)
                  : take_moments(context, design, precise, &moments));
    flr_mark mark = flr_set_mark(context);
    flr_status status = flr_solve_moments(context, &moments, design, request, solution);
    if (status != FLR_NEEDS_PRECISION)
        return status;
    flr_release(context, mark);
    FLR_TRY(basis ? flr_accumulate(context, design, true, &moments)
                  : take_precise_moments(context, design, &moments));
    return flr_solve_moments(context, &moments, design, request, solution);
}

static flr_status fit_in_turns(flr_context *context, const flr_design *design,
                               const flr_basis *basis, bool by_rows, const flr_request *request,
                               flr_solution *solution) {
    const flr_model *model = &design->model;
    ptrdiff_t row = model->terms + 1, turn = flr_targets_per_turn(design);
    flr_solution all;
    flr_basis own;
    FLR_TRY(flr_start_solution(context, model, basis, &all));
    FLR_TRY(flr_plain_basis(context, model, &own));
    own.root_scale = basis->root_scale;
    flr_mark mark = flr_set_mark(context);
    for (ptrdiff_t first = 0; first < model->targets; first += turn) {
        flr_release(context, mark);
        flr_design part = *design;
        part.first_target += first;
        ptrdiff_t count = part.model.targets = flr_min(turn, model->targets - first);
        for (ptrdiff_t v = 0; v < model->features + count; v++) {
            ptrdiff_t from = v < model->features ? v : v + first;
            own.scale[v] = basis->scale[from];
            own.centre[v] = basis->centre[from];
            own.epsilon[v] = basis->epsilon[from];
        }
        FLR_TRY(by_rows ? flr_solve_wide(context, &part, &own, request->ridge, solution)
                        : fit_terms(context, &part, &own, request, solution));
        size_t bytes = (size_t)count * sizeof(double);
        memcpy(all.relations + first * row, solution->relations, bytes * (size_t)row);
        memcpy(all.theta + first * row, solution->theta, bytes * (size_t)row);
        memcpy(all.residual_norm + first, solution->residual_norm, bytes);
        memcpy(all.total_norm + first, solution->total_norm, bytes);
    }
    memcpy(basis->centre, solution->basis.centre, (size_t)model->features * sizeof(double));
    solution->model = *model;
    solution->basis = *basis;
    solution->relations = all.relations;
    solution->theta = all.theta;
    solution->residual_norm = all.residual_norm;
    solution->total_norm = all.total_norm;
    return FLR_OK;
}

flr_status flr_fit_design(flr_context *context, const flr_design *design,
                          const flr_request *request, flr_solution *solution) {
    if (design->model.targets <= flr_targets_per_turn(design) && !has_few_rows(design))
        return fit_terms(context, design, NULL, request, solution);
    flr_basis basis;
    FLR_TRY(flr_survey(context, design, &basis));
    if (has_few_rows(design)) {
        /* All targets go the same way, because the two ways differ in their basis. */
        flr_mark mark = flr_set_mark(context);
        flr_status status = fit_in_turns(context, design, &basis, true, request, solution);
        if (status != FLR_SWAMPED || design->model.terms > RESCUED_TERMS)
            return status;
        flr_release(context, mark);
    }
    return fit_in_turns(context, design, &basis, false, request, solution);
}

flr_status flr_fit(flr_context *context, const flr_design *design, double ridge,
                   flr_solution *solution) {
    return flr_fit_design(context, design,
                          &(flr_request){.ridge = ridge, .tolerance = FLR_TOLERANCE}, solution);
}

flr_status flr_gather(flr_context *context, const flr_design *design, flr_moments *moments) {
    /* Plain sums are worth a try with twice as many rows as columns, unless they save little. */
    ptrdiff_t width = flr_width(&design->model);
    bool precise = design->model.factors || design->rows < flr_min(8 * width, 2 * width + 200);
    FLR_TRY(take_moments(context, design, precise, moments));
    if (moments->gram.cells.lo)
        return FLR_OK;
    /* Plain sums that suffice for their own rows err little in every direction, relative to those
     * rows' spread in it. Other rows only add to that spread, so the sums can pass for exact. */
    flr_omissions omissions = flr_omit_levels(context, design, moments);
    flr_moments trial = *moments;
    trial.model.intercept |= omissions.count > 0; /* the one stands in for the omitted levels */
    flr_mark mark = flr_set_mark(context);
    flr_solution solution;
    flr_status status = flr_solve_moments(
        context, &trial, NULL, &(flr_request){.tolerance = FLR_TOLERANCE, .rough_condition = true},
        &solution);
    flr_release(context, mark);
    moments->gram.cells.lo = FLR_ZEROS(context, double, moments->gram.size * moments->gram.step);
    moments->gram.noise = FLR_PRECISE_NOISE;
    FLR_TRY(flr_restore_levels(context, omissions, moments));
    return status == FLR_NEEDS_PRECISION ? take_precise_moments(context, design, moments) : status;
}
