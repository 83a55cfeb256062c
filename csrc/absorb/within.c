/* The columns of Z less their projections on the effects, as a design that any pass can read. */
#include "absorb.h"

/* A variable in the basis, with its low half if there is room for one. */
static void read_variable(const flr_within *self, ptrdiff_t variable, ptrdiff_t row,
                          ptrdiff_t count, flr_vector out) {
    const flr_design *source = self->source;
    double scratch[2][FLR_MOST_ROWS];
    double scale = self->source_basis->scale[variable];
    double centre = self->source_basis->centre[variable];
    const double *values = self->kernels->fetch(source, variable, row, count, scratch[0]);
    const double *lows =
        self->kernels->fetch_remainders(source, variable, row, count, values, scratch[1]);
    for (ptrdiff_t r = 0; !out.lo && !lows && r < count; r++)
        out.hi[r] = values[r] * scale - centre;
    for (ptrdiff_t r = 0; (out.lo || lows) && r < count; r++)
        dd_set(out, r, flr_centred((dd){values[r], lows ? lows[r] : 0}, scale, centre));
}

static void read_term(const flr_within *self, ptrdiff_t column, ptrdiff_t row, ptrdiff_t count,
                      flr_vector out) {
    int32_t buffer;
    const int32_t *factors;
    ptrdiff_t degree = flr_factors(&self->source->model, column, &buffer, &factors);
    read_variable(self, factors[0], row, count, out);
    for (ptrdiff_t k = 1; k < degree; k++) {
        double halves[2][FLR_MOST_ROWS];
        flr_vector factor = {halves[0], out.lo ? halves[1] : NULL};
        read_variable(self, factors[k], row, count, factor);
        for (ptrdiff_t r = 0; r < count; r++)
            dd_set(out, r,
                   out.lo ? dd_mul(dd_get(out, r), dd_get(factor, r))
                          : dd_from(out.hi[r] * factor.hi[r]));
    }
}

void flr_read_within(const flr_within *self, ptrdiff_t column, ptrdiff_t row, ptrdiff_t count,
                     double *highs, double *lows) {
    const flr_effects *effects = self->effects;
    flr_projected state = effects->states[column];
    double scratch[FLR_MOST_ROWS];
    flr_vector out = {highs, lows ? lows : scratch};
    if (state == FLR_ALL_ABSORBED || (state != FLR_PRECISELY_PROJECTED && lows))
        dd_clear(out, count);
    if (state == FLR_ALL_ABSORBED)
        return;
    out.lo = state == FLR_PRECISELY_PROJECTED ? out.lo : NULL;
    read_term(self, column, row, count, out);
    for (ptrdiff_t k = 0; state != FLR_UNPROJECTED && k < effects->count; k++) {
        const int32_t *codes = flr_codes_of(effects, k) + row;
        flr_vector values =
            dd_tail(effects->projections, column * flr_all_levels(effects) + effects->starts[k]);
        for (ptrdiff_t r = 0; !out.lo && r < count; r++)
            out.hi[r] -= values.hi[codes[r]];
        for (ptrdiff_t r = 0; out.lo && r < count; r++) { /* the high halves may cancel wholly */
            dd left = dd_sum(out.hi[r], -values.hi[codes[r]]);
            dd_set(out, r, dd_sum(left.hi, left.lo + (out.lo[r] - values.lo[codes[r]])));
        }
    }
}

static void compute(const void *source, ptrdiff_t column, ptrdiff_t row, const int64_t *order,
                    ptrdiff_t count, bool remainders, double *out) {
    for (ptrdiff_t done = 0, length; done < count; done += length) {
        double highs[FLR_MOST_ROWS];
        ptrdiff_t most = flr_min(FLR_MOST_ROWS, count - done);
        for (length = order ? 1 : most; length < most; length++)
            if (order[done + length] != order[done] + length)
                break;
        flr_read_within(source, column, row + (order ? order[done] : done), length,
                        remainders ? highs : out + done, remainders ? out + done : NULL);
    }
    const flr_within *self = source;
    for (ptrdiff_t r = 0; self->in_units && r < count; r++)
        out[r] /= self->source_basis->scale[column];
}

flr_status flr_start_within(flr_context *context, const flr_design *design, const flr_basis *basis,
                            const flr_effects *effects, flr_within *self) {
    ptrdiff_t terms = design->model.terms, targets = design->model.targets, rows = design->rows;
    flr_design rooted;
    FLR_TRY(flr_with_roots(context, design, &rooted, &(ptrdiff_t){0}));
    if (!rooted.roots.hi && memchr(effects->alone, true, (size_t)rows)) {
        rooted.roots = flr_take_vector(context, rows, false);
        FLR_TRY(context->status);
        flr_fill(rooted.roots.hi, rows, 1);
    }
    for (ptrdiff_t r = 0; rooted.roots.hi && r < rows; r++)
        if (effects->alone[r])
            dd_set(rooted.roots, r, dd_from(0));
    *self = (flr_within){context->kernels,
                         design,
                         basis,
                         effects,
                         {FLR_COMPUTED, .rows = rows, .variables = terms + targets,
                          .values.type = FLR_FLOAT64, .compute = compute, .source = self},
                         .design = {{terms, targets, terms, 1, NULL, false},
                                    &self->block,
                                    1,
                                    .rows = rows,
                                    .variables = terms + targets,
                                    .roots = rooted.roots}};
    FLR_TRY(flr_plain_basis(context, &self->design.model, &self->basis));
    self->basis.root_scale = basis->root_scale;
    return FLR_OK;
}

/* The one is factored first, and is orthogonal to all that the effects leave. */
flr_solution flr_solution_within(const flr_within *within, const flr_solution *solution) {
    flr_solution own = *solution;
    own.model = own.factor.model = within->design.model;
    own.factor.model.targets = 0;
    own.basis = own.factor.basis = within->basis;
    flr_triangle *triangle = &own.factor.triangle;
    triangle->size--;
    triangle->rank--;
    triangle->order++;
    triangle->lower = dd_tail(triangle->lower, triangle->rank ? triangle->step + 1 : 0);
    return own;
}
