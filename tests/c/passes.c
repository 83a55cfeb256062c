/* The passes over the data, and so the kernels under them, against loops over integers. */
#include "check.h"

typedef __int128 exact;

/* Sums of products stay within float64 for the small cells, and outgrow it for the large ones. */
enum { SMALL = 90, LARGE = 1 << 28 };

/* Around the sizes of row groups and blocks; of vectors, tiles, bands and slabs. */
static const ptrdiff_t ROWS[] = {1, 2, 7, 8, 9, 63, 64, 65, 127, 129, 191, 193, 256, 257, 515};
static const ptrdiff_t LARGE_SHAPES[][2] = {{5003, 3}, {130, 46}, {200, 47},  {9, 143},
                                            {17, 318}, {70, 319}, {195, 323}, {9, 385}};

/* Z, column by column, for the caller to free. */
static int64_t *columns_of(const table *t) {
    ptrdiff_t one = t->features + t->targets;
    int64_t *z = malloc((one + 1) * t->rows * sizeof(int64_t));
    EACH(r, t->rows) {
        double root = sqrt(*weight(t, r));
        EACH(c, one + 1)
            z[c * t->rows + r] = (int64_t)(root * (c < one ? *cell(t, r, c) : 1));
    }
    return z;
}

static double error_of(flr_vector found, ptrdiff_t i, exact expected) {
    if (!isfinite(found.hi[i]))
        return INFINITY;
    double whole = trunc(found.hi[i]), rest = found.hi[i] - whole + (found.lo ? found.lo[i] : 0);
    return fabs((double)((exact)whole - expected) + rest);
}

static exact dot(const int64_t *a, const int64_t *b, ptrdiff_t count) {
    exact sum = 0;
    EACH(i, count)
        sum += (exact)a[i] * b[i];
    return sum;
}

static void compare_gram_in(const table *t, flr_precision precision) {
    flr_context context;
    flr_moments moments;
    flr_open(&context, NULL);
    CHECK(!flr_plain_basis(&context, &t->design.model, &moments.basis));
    CHECK(!flr_sum_moments(&context, &t->design, precision, &moments));
    const flr_gram *gram = &moments.gram;
    const double *hi = gram->cells.hi;
    int64_t *z = columns_of(t);
    EACH(i, t->features + t->targets + 1)
        EACH(j, i + 1) {
            double scale = sqrt(hi[i * gram->step + i] * hi[j * gram->step + j]);
            CHECK(error_of(gram->cells, i * gram->step + j,
                           dot(z + i * t->rows, z + j * t->rows, t->rows)) <=
                  (gram->cells.lo ? 0x1p-98 * scale : 0));
        }
    ptrdiff_t present = 0;
    EACH(r, t->rows)
        present += *weight(t, r) > 0;
    CHECK(moments.rows == present);
    flr_close(&context);
    free(z);
}

/* The small cells keep a block's sums exact even in float32. */
static void compare_gram(const table *t, bool precise) {
    compare_gram_in(t, precise ? FLR_DOUBLE_DOUBLE : FLR_DOUBLE);
    if (!precise && !t->design.sparse_kinds)
        compare_gram_in(t, FLR_SINGLE);
}

/* Products Z v, gradients Z'Z v and squares |Z v|^2. */
static void compare_sweep(const table *t, bool precise, ptrdiff_t count) {
    ptrdiff_t width = t->features + t->targets + 1;
    ptrdiff_t sizes[] = {count * width, t->rows * count, count * width, count};
    flr_vector arrays[4];
    EACH(i, 4)
        arrays[i] = (flr_vector){malloc(sizes[i] * 8), precise ? malloc(sizes[i] * 8) : NULL};
    EACH(i, count * width)
        arrays[0].hi[i] = random_integer(9);
    flr_sweep sweep = {count, precise, arrays[0].hi, arrays[1], arrays[2], .squares = arrays[3]};

    flr_context context;
    flr_basis basis;
    flr_open(&context, NULL);
    CHECK(!flr_plain_basis(&context, &t->design.model, &basis));
    CHECK(!flr_sweep_rows(&context, &t->design, &basis, &sweep));
    flr_close(&context);

    /* All is an integer, so a result that is nearly right is nearer to it than to any other. */
    double tolerance = precise ? 0x1p-10 : 0;
    int64_t *z = columns_of(t), *products = malloc(t->rows * sizeof(int64_t));
    EACH(v, count) {
        EACH(r, t->rows) {
            products[r] = 0;
            EACH(c, width)
                products[r] += z[c * t->rows + r] * (int64_t)sweep.vectors[v * width + c];
            CHECK(error_of(sweep.products, r * count + v, products[r]) <= tolerance);
        }
        EACH(c, width) {
            exact gradient = dot(z + c * t->rows, products, t->rows);
            CHECK(error_of(sweep.gradients, v * width + c, gradient) <= tolerance);
        }
        CHECK(error_of(sweep.squares, v, dot(products, products, t->rows)) <= tolerance);
    }
    free(z), free(products);
    EACH(i, 4)
        free(arrays[i].hi), free(arrays[i].lo);
}

static void compare_sweeps(const table *t, bool precise) {
    compare_sweep(t, precise, 1);
    compare_sweep(t, precise, 3);
}

/* In both precisions, with a form, type and weighting that `turn` picks. */
static void try_shape(void (*compare)(const table *, bool), ptrdiff_t rows, ptrdiff_t features,
                      ptrdiff_t turn) {
    EACH(precise, 2) {
        form form = turn % FORMS;
        bool weighted = turn % 3 == 1, floats = !precise && turn % 2;
        describe_case("%d x %d, form %d, precise %d, weighted %d, float32 %d", (int)rows,
                      (int)features, form, (int)precise, weighted, floats);
        table *t = new_table(rows, features, 1, precise ? LARGE : SMALL, weighted);
        for (ptrdiff_t r = 0; form >= SPARSE_ROWS && turn % 4 && r < rows; r++)
            EACH(c, features)
                *cell(t, r, c) *= random_integer(15) == 0;
        store(t, form, floats ? FLR_FLOAT32 : FLR_FLOAT64);
        compare(t, precise);
        free_table(t);
    }
}

static void try_shapes(void (*compare)(const table *, bool)) {
    EACH(features, 27)
        EACH(i, COUNT(ROWS)) {
            try_shape(compare, ROWS[i], features + 1, features * (COUNT(ROWS) + 2) + i);
        }
    EACH(i, COUNT(LARGE_SHAPES))
        EACH(turn, 2) {
            try_shape(compare, LARGE_SHAPES[i][0], LARGE_SHAPES[i][1], i + 3 * turn);
        }
}

void check_grams(void) {
    try_shapes(compare_gram);
}

void check_sweeps(void) {
    try_shapes(compare_sweeps);
    EACH(form, FORMS)
        try_shape(compare_sweeps, 35, 1030, form);
}

void check_types(void) {
    EACH(type, FLR_UINT64 + 1)
        EACH(form, FORMS) {
            describe_case("type %d, form %d", (int)type, (int)form);
            table *t = new_table(37, 11, 1, SMALL, false);
            EACH(r, t->rows)
                EACH(c, t->features) {
                    double *value = cell(t, r, c);
                    *value = type == FLR_BOOL    ? *value > 0
                             : type >= FLR_UINT8 ? *value + SMALL
                                                 : *value;
                }
            store(t, form, type);
            EACH(precise, 2) {
                compare_gram(t, precise);
                compare_sweeps(t, precise);
            }
            free_table(t);
        }
}

void check_bad_cells(void) {
    enum { FEATURES = 9 };
    EACH(form, FORMS)
        EACH(infinite, 2)
            EACH(variable, FEATURES + 1) {
                ptrdiff_t row = 299 - 33 * variable;
                describe_case("form %d, row %d, variable %d", (int)form, (int)row, (int)variable);
                table *t = new_table(300, FEATURES, 1, SMALL, false);
                *cell(t, row, variable) = infinite ? -INFINITY : NAN;
                flr_design *design = store(t, form, FLR_FLOAT64);
                flr_context context;
                flr_solution solution;
                flr_open(&context, NULL);
                CHECK(fit_one(&context, design, 0, &solution) ==
                      (infinite ? FLR_INFINITE : FLR_MISSING));
                CHECK(context.fault.row == row && context.fault.variable == variable);
                design->drop_missing = true;
                if (!infinite && CHECK(!fit_one(&context, design, 0, &solution)))
                    CHECK(solution.rows == 299 && solution.dropped == 1 &&
                          isfinite(solution.theta[0]));
                flr_close(&context);
                free_table(t);
            }
}
