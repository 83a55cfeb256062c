/* Each of the solver's ways, against planted solutions. */
#include "check.h"

static const double TOLERANCE = 1e-12;

static double largest(const double *values, ptrdiff_t count) {
    double most = 0;
    EACH(i, count)
        most = fmax(most, fabs(values[i]));
    return most;
}

/* At the minimum, each derivative of the cost vanishes beside the terms that it sums. */
static void compare_ridge(const table *t, double ridge, const double *theta, ptrdiff_t target) {
    ptrdiff_t length = 1 + t->features;
    double *slope = calloc(2 * length, sizeof(double)), *size = slope + length;
    EACH(r, t->rows) {
        double y = *cell(t, r, t->features + target), residual = theta[0] - y;
        EACH(c, t->features)
            residual += theta[1 + c] * *cell(t, r, c);
        EACH(c, length) {
            double x = c ? *cell(t, r, c - 1) : 1;
            slope[c] += x * residual;
            size[c] += fabs(x * y);
        }
    }
    EACH(c, length)
        CHECK(fabs(slope[c] + (c ? ridge * theta[c] : 0)) <= TOLERANCE * size[c]);
    free(slope);
}

static void compare_theta(const problem *p, const planted *truth, const flr_solution *solution) {
    ptrdiff_t terms = solution->model.terms;
    CHECK(p->ridge || solution->rank == (p->rows < terms ? p->rows - 1 : terms - p->duplicate));
    EACH(k, p->targets) {
        const double *found = solution->theta + k * (1 + terms);
        const double *expected = truth->theta + k * (1 + terms);
        if (p->ridge) {
            compare_ridge(truth->table, p->ridge, found, k);
            continue;
        }
        /* The intercept is a difference of the other coefficients times cells of about 100. */
        double bound = TOLERANCE * largest(expected, 1 + terms);
        EACH(c, 1 + terms)
            CHECK(fabs(found[c] - expected[c]) <= bound * (c ? 1 : 100));
        const flr_basis *basis = &solution->basis;
        double norm =
            solution->residual_norm[k] / basis->root_scale / basis->scale[p->features + k];
        CHECK(fabs(norm - sqrt(truth->rss)) <= 1e-9 * (sqrt(truth->rss) + 1000));
    }
}

static void compare_predictions(flr_context *context, const problem *p, const table *t,
                                const flr_solution *solution) {
    flr_design features = features_of(t);
    double *predictions = malloc(p->rows * p->targets * sizeof(double));
    CHECK(!flr_predict(context, &features, solution, predictions));
    double bound = TOLERANCE * largest(t->cells, p->rows * (p->features + p->targets + 1));
    EACH(r, p->rows)
        EACH(k, p->targets) {
            ptrdiff_t twin = p->exact ? r : r ^ 1;
            double mean = (*cell(t, r, p->features + k) + *cell(t, twin, p->features + k)) / 2;
            CHECK(fabs(predictions[r * p->targets + k] - mean) <= bound);
        }
    free(predictions);
}

void check_fits(void) {
    for (const problem *p = problems; p < problems + problem_count; p++) {
        planted truth = plant(p);
        flr_context context;
        flr_solution solution;
        flr_open(&context, NULL);
        if (CHECK(!flr_fit(&context, &truth.table->design, p->ridge, &solution))) {
            void *kept = flr_keep(&solution);
            flr_close(&context);
            CHECK(!p->factor || p->factor == (solution.factor.lower.lo ? PRECISE : PLAIN));
            compare_theta(p, &truth, &solution);
            if (!p->ridge)
                compare_predictions(&context, p, truth.table, &solution);
            free(kept);
        }
        flr_close(&context);
        free_planted(&truth);
    }
}

flr_status fit_by_merging(flr_context *context, const flr_design *design, double ridge,
                          flr_solution *solution) {
    flr_design head = *design, tail = *design;
    head.rows = tail.first_row = design->rows / 3;
    tail.rows -= head.rows;
    flr_moments first, second, both;
    flr_status status = flr_gather(context, &head, &first);
    status = status ? status : flr_gather(context, &tail, &second);
    status = status ? status : flr_merge(context, &first, &second, &both);
    return status ? status : flr_solve(context, &both, ridge, solution);
}

void check_merged_fits(void) {
    for (const problem *p = problems; p < problems + problem_count; p++) {
        if (p->features > FEW_FEATURES)
            continue;
        planted truth = plant(p);
        flr_context context;
        flr_solution solution;
        flr_open(&context, NULL);
        if (CHECK(!fit_by_merging(&context, &truth.table->design, p->ridge, &solution)))
            compare_theta(p, &truth, &solution);
        flr_close(&context);
        free_planted(&truth);
    }
}

/* W'W is the inverse of X'X just when the columns of X W' are orthonormal. */
void check_inverse_roots(void) {
    EACH(i, 20) {
        ptrdiff_t features = 1 + 2 * i, size = features + 1;
        describe_case("%d features", (int)features);
        table *t = new_table(5 * size, features, 1, 100, false);
        double *roots = malloc(size * size * 8), *row = malloc(size * 8);
        double *products = calloc(size * size, 8), *in_basis = malloc(size * size * 8);
        flr_context context;
        flr_solution fit;
        flr_open(&context, NULL);
        CHECK(!flr_fit(&context, store(t, BY_ROWS, FLR_FLOAT64), 0, &fit));
        CHECK(!flr_inverse_roots(&context, &fit.model, &fit.basis, &fit.factor, in_basis, roots));
        EACH(r, t->rows) {
            EACH(a, size) {
                row[a] = roots[a * size];
                EACH(c, features)
                    row[a] += roots[a * size + 1 + c] * *cell(t, r, c);
            }
            EACH(a, size)
                EACH(b, size)
                    products[a * size + b] += row[a] * row[b];
        }
        EACH(a, size)
            EACH(b, size)
                CHECK(fabs(products[a * size + b] - (a == b)) <= TOLERANCE);
        flr_close(&context);
        free(roots), free(in_basis), free(row), free(products), free_table(t);
    }
}
