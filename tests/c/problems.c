/* Problems whose exact solutions are known. */
#include "check.h"

const problem problems[] = {
    {"tiny", 12, 2, 1, .factor = PRECISE},
    {"one pass", 9000, 7, 1, .factor = PLAIN},
    {"weighted", 3000, 13, 2, .factor = PLAIN, .weighted = true, .form = BY_COLUMNS},
    {"blocked factor", 420, 130, 1, .factor = PLAIN},
    {"shared slabs", 1000, 325, 1, .factor = PLAIN},
    {"refined", 6000, 7, 1, .condition = 300, .factor = PLAIN},
    {"perfect fit", 3000, 7, 1, .factor = PLAIN, .exact = true},
    {"double-double", 3000, 7, 1, .condition = 1e8, .factor = PRECISE},
    {"large double-double", 200, 45, 1, .condition = 1e8, .factor = PRECISE},
    {"duplicate", 3000, 7, 1, .duplicate = true},
    {"duplicate in double-double", 600, 7, 2, .condition = 1e8, .factor = PRECISE,
     .duplicate = true},
    {"ridge", 600, 9, 2, .ridge = 1000},
    {"ridge on a duplicate", 600, 9, 1, .duplicate = true, .ridge = 1000},
    {"cubic", 3000, 1, 1, .cubic = true},
    {"many targets", 200, 5, 70, .factor = PLAIN},
    {"many refined targets", 200, 5, 70, .condition = 1e4, .weighted = true},
    {"many targets with a ridge", 200, 5, 70, .ridge = 1000},
    {"many targets on a duplicate", 200, 5, 70, .duplicate = true},
    {"many targets through the rows", 12, 250, 20, .exact = true},
    {"few rows", 20, 50, 1, .exact = true},
    {"through the rows", 30, 700, 2, .exact = true},
    {"ridge through the rows", 30, 300, 1, .exact = true, .ridge = 1000},
    {"sparse rows", 4000, 40, 1, .weighted = true, .form = SPARSE_ROWS},
    {"sparse columns", 4000, 40, 1, .duplicate = true, .form = SPARSE_COLUMNS},
    {"sparse through the rows", 30, 700, 1, .exact = true, .form = SPARSE_ROWS},
};
const ptrdiff_t problem_count = COUNT(problems);

static const int32_t CUBIC[] = {0, -1, -1, 0, 0, -1, 0, 0, 0};

static double term(const table *t, ptrdiff_t row, ptrdiff_t index) {
    double x = *cell(t, row, 0);
    return !t->design.model.factors ? *cell(t, row, index)
                                    : x * (index ? x : 1) * (index > 1 ? x : 1);
}

/* The solution has the least norm if it is a combination of the centred rows. */
static void choose_theta(const problem *p, const table *t, double *theta) {
    ptrdiff_t terms = t->design.model.terms;
    EACH(c, 1 + terms)
        theta[c] = 10 + random_integer(9);
    if (p->duplicate)
        theta[terms] = theta[terms - 1];
    if (p->rows < terms)
        EACH(c, terms)
            theta[1 + c] = term(t, 0, c) - term(t, p->rows - 1, c);
}

/* Rows come in equal pairs with opposite residuals, which are thus orthogonal to every term. */
planted plant(const problem *p) {
    table *t = new_table(p->rows, p->features, p->targets, 100, p->weighted);
    flr_model *model = &t->design.model;
    if (p->cubic)
        *model = (flr_model){1, p->targets, 3, 3, CUBIC, true};
    EACH(r, p->rows) {
        for (ptrdiff_t c = 0; p->form >= SPARSE_ROWS && c < p->features; c++)
            *cell(t, r, c) *= random_integer(10) == 0;
        if (p->condition) {
            *cell(t, r, 0) *= p->condition;
            *cell(t, r, 1) += *cell(t, r, 0);
        }
        if (p->duplicate)
            *cell(t, r, p->features - 1) = *cell(t, r, p->features - 2);
        if (r % 2 && !p->exact)
            EACH(v, p->features + p->targets + 1)
                *cell(t, r, v) = *cell(t, r - 1, v);
    }
    planted result = {.table = t, .length = p->targets * (1 + model->terms)};
    result.theta = malloc(result.length * sizeof(double));
    double residual = p->exact ? 0 : 1000;
    EACH(r, p->rows)
        result.rss += *weight(t, r) * residual * residual;
    EACH(k, p->targets) {
        double *theta = result.theta + k * (1 + model->terms);
        choose_theta(p, t, theta);
        EACH(r, p->rows) {
            double *y = cell(t, r, p->features + k);
            *y = theta[0] + (r % 2 ? residual : -residual);
            EACH(c, model->terms)
                *y += theta[1 + c] * term(t, r, c);
        }
    }
    store(t, p->form, FLR_FLOAT64);
    describe_case("%s", p->name);
    return result;
}

void free_planted(planted *p) {
    free_table(p->table);
    free(p->theta);
}
