/* The cost of one target, evaluated on the data or on its gram. */
#include "descent.h"

static const double OVERWHELMING_PENALTY = 1e200;

/* The least slope of a direction, beside the usual one, that the data and the gram resolve. */
static const double DATA_SLOPE = 0x1p-44, GRAM_SLOPE = 0x1p-23;

static void place_term(const flr_quadratic *self, ptrdiff_t c, double ridge_root) {
    const flr_columns *columns = self->columns;
    const flr_model *model = &columns->design->model;
    double root = flr_ldexp(ridge_root, flr_column_exponent(model, &columns->basis, c));
    self->crushed[c] = !(root * root < OVERWHELMING_PENALTY);
    double penalty = self->crushed[c] ? 0 : root * root;
    bool live = columns->spreads[c] > columns->roundings[c] && !self->crushed[c];
    double norm = sqrt((live ? columns->spreads[c] * columns->spreads[c] : 0) + penalty);
    self->norms[c] = norm = norm ? norm : 1;
    self->inverse_norms[c] = 1 / norm;
    self->gains[c] = live / norm;
    self->penalties[c] = penalty / norm / norm;
    self->penalty_roots[c] = sqrt(self->penalties[c]);
    self->means[c] = model->intercept ? columns->summary.mean[c] : 0;
    self->blur[c] = fmax(columns->roundings[c] * self->gains[c], DATA_SLOPE);
}

/* The intercept has a curvature of one, and is at right angles to the centred terms. */
static void note_curvature(flr_quadratic *self) {
    double least = self->penalized, blur = 0;
    for (ptrdiff_t c = 0; self->penalized && c < self->length - 1; c++) {
        least = self->gains[c] && self->penalties[c] < least ? self->penalties[c] : least;
        blur = self->blur[c] > blur ? self->blur[c] : blur;
        self->softness[c] = self->gains[c] || self->penalties[c] ? 1 / self->penalty_roots[c] : 0;
    }
    self->softness[self->length - 1] = 1;
    self->least_penalty = least >= FLR_AMPLE_PENALTY && least > blur * blur ? least : 0;
}

void flr_set_ridge(flr_quadratic *self, double ridge) {
    double root =
        sqrt(ridge) * self->columns->basis.root_scale / sqrt(self->columns->summary.weight);
    self->penalized = ridge > 0;
    for (ptrdiff_t c = 0; c < self->length - 1; c++)
        place_term(self, c, root);
    note_curvature(self);
}

flr_status flr_start_quadratic(flr_context *context, const flr_columns *columns, double ridge,
                               flr_quadratic *self) {
    const flr_model *model = &columns->design->model;
    ptrdiff_t length = model->terms + 1;
    *self = (flr_quadratic){context, columns, length, .crushed = FLR_ZEROS(context, bool, length)};
    double **arrays[] = {&self->norms,     &self->means,         &self->gains,
                         &self->penalties, &self->blur,          &self->penalty_roots,
                         &self->stretch,   &self->lean,          &self->vector,
                         &self->sums,      &self->inverse_norms, &self->softness};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        *arrays[i] = FLR_ZEROS(context, double, length + 1);
    self->design = flr_target_range(columns->design, 0, 1);
    FLR_TRY(flr_basis_of_targets(context, &self->design.model, &columns->basis, 0, &self->basis));

    flr_set_ridge(self, ridge);
    bool mild = true; /* centring sums of the gram */
    for (ptrdiff_t c = 0; c < model->terms; c++)
        mild &= pow(self->means[c] * self->gains[c], 2) < FLR_MOST_CANCELLATION;
    self->norms[model->terms] = self->inverse_norms[model->terms] = 1;
    self->gains[model->terms] = model->intercept;
    self->blur[model->terms] = DATA_SLOPE;
    if (columns->gram.size && mild)
        self->gram = flr_zero_gram(context, length + 1, FLR_DOUBLE);
    return context->status;
}

void flr_aim(flr_quadratic *self, ptrdiff_t aim) {
    const flr_columns *columns = self->columns;
    const flr_model *model = &columns->design->model;
    ptrdiff_t target = flr_max(aim, 0), terms = model->terms;
    self->aim = aim;
    self->design = flr_target_range(columns->design, target, 1);
    self->spread =
        aim >= 0 && columns->spreads[terms + target] ? columns->spreads[terms + target] : 1;
    flr_copy_variable(&self->basis, model->features, &columns->basis, model->features + target);
    ptrdiff_t last[] = {terms + target, flr_width(model) - 1};
    for (ptrdiff_t i = 0; i < self->gram.size; i++)
        for (ptrdiff_t j = 0; j <= i; j++)
            dd_set_cell(&self->gram, i, j,
                        dd_cell(&columns->gram, i < terms ? i : last[i - terms],
                                j < terms ? j : last[j - terms]));
}

void flr_scale_features(flr_quadratic *self, flr_feature_scaling scaling) {
    for (ptrdiff_t c = 0; c < self->length - 1; c++) {
        double shift, divisor;
        flr_scale_term(self->columns, scaling, c, &shift, &divisor);
        self->stretch[c] = self->crushed[c] ? 0 : self->norms[c] / divisor;
        self->lean[c] = self->crushed[c] ? 0 : (self->means[c] - shift) / divisor;
    }
    self->stretch[self->length - 1] = self->columns->design->model.intercept;
    self->scaled = self->leans = true;
}

/* A penalty's share of the diagonal, less most of the term's mean. The means all lie in one
 * direction. */
static double share_of_penalty(const flr_quadratic *self, ptrdiff_t c) {
    double spread = self->columns->spreads[c], penalty = self->penalties[c];
    double varying = spread > 0 ? fmax(self->columns->deviations[c] / spread, 0.25) : 1;
    return penalty / (penalty + (1 - penalty) * varying * varying);
}

/* In the user's units, all directions outside the span of the rows have one eigenvalue, the ridge.
 * Scaling would spread that out, so only the heaviest terms are scaled, down to the rest. */
void flr_scale_for_few_rows(flr_quadratic *self) {
    enum { OCTAVES = 64 };
    const flr_columns *columns = self->columns;
    ptrdiff_t terms = self->length - 1, counts[OCTAVES] = {0}, octave = 0, heavier = 0;
    for (ptrdiff_t c = 0; c < terms; c++) {
        self->stretch[c] = share_of_penalty(self, c);
        counts[flr_min(OCTAVES - 1, flr_max(0, -flr_exponent(self->stretch[c] + DBL_MIN)))]++;
    }
    /* That share falls as the term grows heavier. */
    for (octave = OCTAVES - 1; octave && heavier < columns->summary.rows / FLR_ROWS_A_HEAVY_TERM;
         octave--)
        heavier += counts[octave];
    double share = flr_power_of_two((int)-octave, OCTAVES);
    for (ptrdiff_t c = 0; c < terms; c++)
        self->stretch[c] =
            self->penalties[c] > 0 ? sqrt(fmin(self->stretch[c], share) / self->penalties[c]) : 1;
    self->stretch[terms] = 1;
    self->scaled = true;
    self->leans = false;
}

static double dot(const flr_quadratic *self, const double *a, const double *b) {
    return flr_dot(self->context->kernels, a, b, self->length);
}

void flr_scaled_gradient(const flr_quadratic *self, const double *gradient,
                         double *restrict scaled) {
    ptrdiff_t length = self->length;
    if (!self->scaled) {
        memcpy(scaled, gradient, (size_t)length * sizeof(double));
        return;
    }
    for (ptrdiff_t c = 0; c < length; c++)
        scaled[c] = gradient[c] * self->stretch[c];
    if (self->leans)
        flr_axpy(self->context->kernels, gradient[length - 1], self->lean, scaled, length);
}

void flr_scaled_step(const flr_quadratic *self, const double *step, double *restrict move) {
    ptrdiff_t length = self->length;
    if (!self->scaled) {
        memcpy(move, step, (size_t)length * sizeof(double));
        return;
    }
    for (ptrdiff_t c = 0; c < length; c++)
        move[c] = step[c] * self->stretch[c];
    move[length - 1] += self->leans ? dot(self, self->lean, step) : 0;
}

static void write_relation(const flr_quadratic *self, const double *point, double *relation) {
    for (ptrdiff_t c = 0; c < self->length; c++)
        relation[c] = point[c] * self->inverse_norms[c];
    if (self->design.model.intercept)
        relation[self->length - 1] -= dot(self, self->means, relation);
}

void flr_point_to_relation(const flr_quadratic *self, double *values) {
    write_relation(self, values, values);
}

void flr_relation_to_point(const flr_quadratic *self, double *values) {
    for (ptrdiff_t c = 0; c < self->length; c++)
        values[c] = self->crushed[c] ? 0 : values[c];
    values[self->length - 1] += dot(self, self->means, values);
    for (ptrdiff_t c = 0; c < self->length; c++)
        values[c] *= self->norms[c];
}

static double weighted_square(const flr_quadratic *self, const double *weights,
                              const double *point) {
    double square;
    self->context->kernels->largest_product(weights, point, self->length, &square);
    return square;
}

double flr_scaled_square(const flr_quadratic *self, const double *gradient, double *scratch) {
    if (!self->scaled)
        return dot(self, gradient, gradient);
    if (!self->leans)
        return weighted_square(self, self->stretch, gradient);
    flr_scaled_gradient(self, gradient, scratch);
    return dot(self, scratch, scratch);
}

void flr_turn_direction(const flr_quadratic *self, const double *gradient, double turn,
                        double *restrict direction, double *scratch) {
    ptrdiff_t length = self->length;
    bool leans = self->scaled && self->leans;
    if (leans)
        flr_scaled_gradient(self, gradient, scratch);
    const double *from = leans ? scratch : gradient, *stretch = self->stretch;
    for (ptrdiff_t c = 0; c < length; c++)
        direction[c] =
            (turn ? turn * direction[c] : 0) + (leans          ? from[c] * stretch[c]
                                                : self->scaled ? from[c] * stretch[c] * stretch[c]
                                                               : from[c]);
    direction[length - 1] += leans ? dot(self, self->lean, scratch) : 0;
}

/* The Hessian H is at least the penalties P, so the distance d has d'P d <= d'H d <= g'P^-1 g. */
double flr_distance_by_ridge(const flr_quadratic *self, const double *gradient) {
    return self->least_penalty
               ? sqrt(weighted_square(self, self->softness, gradient) / self->least_penalty)
               : INFINITY;
}

double flr_penalty_at(const flr_quadratic *self, const double *point) {
    return self->penalized ? weighted_square(self, self->penalty_roots, point) : 0;
}

/* Fill the vector over Z for a point, less its aim if `aimed`. */
static void load_vector(const flr_quadratic *self, const double *point, bool aimed) {
    ptrdiff_t terms = self->length - 1;
    write_relation(self, point, self->vector);
    self->vector[terms + 1] = self->vector[terms] - (aimed && self->aim == FLR_AIM_AT_ONE);
    self->vector[terms] = aimed && self->aim >= 0 ? -1 : 0;
}

static double multiply_by_gram(const flr_quadratic *self) {
    const flr_kernels *kernels = self->context->kernels;
    flr_gram_multiply(kernels, &self->gram, (flr_vector){self->vector, NULL},
                      (flr_vector){self->sums, NULL});
    return flr_dot(kernels, self->vector, self->sums, self->length + 1);
}

static flr_status multiply_by_data(const flr_quadratic *self, flr_precision precision,
                                   double *square) {
    return flr_sweep_rows(
        self->context, &self->design, &self->basis,
        &(flr_sweep){1, precision, self->vector, .gradients.hi = self->sums, .squares.hi = square});
}

/* From the sums over the columns of Z to the slopes of the cost along the coordinates. */
static void write_slopes(const flr_quadratic *self, const double *point, double *slopes) {
    ptrdiff_t terms = self->length - 1;
    double one = self->sums[terms] = self->sums[terms + 1],
           share = 1 / self->columns->summary.weight;
    for (ptrdiff_t c = 0; c <= terms; c++)
        slopes[c] = (self->sums[c] - self->means[c] * one) * share * self->gains[c] +
                    self->penalties[c] * point[c];
}

flr_status flr_evaluate(const flr_quadratic *self, const double *point, flr_precision precision,
                        double *gradient, double *mean_square) {
    const flr_summary *summary = &self->columns->summary;
    ptrdiff_t terms = self->length - 1;
    load_vector(self, point, true);
    double gross = pow(self->vector[terms + 1], 2), square = 0; /* what cancels in the square */
    for (ptrdiff_t c = 0; c <= terms; c++)
        gross += self->vector[c] * self->vector[c] *
                 summary->mean_square[c < terms ? c : c + flr_max(self->aim, 0)];
    gross *= summary->weight;
    if (self->gram.size && precision == FLR_DOUBLE)
        square = multiply_by_gram(self);
    if (precision == FLR_DOUBLE && (!self->gram.size || square * FLR_MOST_CANCELLATION < gross))
        FLR_TRY(multiply_by_data(self, FLR_DOUBLE, &square));
    if (precision != FLR_DOUBLE || square < FLR_NEARLY_PERFECT * FLR_NEARLY_PERFECT * gross)
        FLR_TRY(multiply_by_data(self, FLR_DOUBLE_DOUBLE, &square));
    write_slopes(self, point, gradient);
    *mean_square = square / summary->weight;
    return FLR_OK;
}

flr_status flr_curve(const flr_quadratic *self, const double *direction, double *product,
                     double *curvature) {
    load_vector(self, direction, false);
    if (self->gram.size)
        *curvature = multiply_by_gram(self);
    else
        FLR_TRY(multiply_by_data(self, FLR_DOUBLE, curvature));
    write_slopes(self, direction, product);
    *curvature = *curvature / self->columns->summary.weight + flr_penalty_at(self, direction);
    return FLR_OK;
}

bool flr_is_flat(const flr_quadratic *self, const double *direction, double curvature) {
    if (self->least_penalty)
        return curvature <= 0;
    double blur = weighted_square(self, self->blur, direction);
    return curvature <= (self->gram.size
                             ? fmax(blur, GRAM_SLOPE * GRAM_SLOPE * dot(self, direction, direction))
                             : blur);
}
