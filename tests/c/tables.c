/* Random tables, and the forms in which users keep them. */
#include "check.h"

double random_integer(int64_t most) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (double)((int64_t)((state >> 20) % (uint64_t)(2 * most + 1)) - most);
}

static void *allocate(table *t, ptrdiff_t bytes) {
    return t->allocations[t->allocation_count++] = malloc((size_t)bytes);
}

table *new_table(ptrdiff_t rows, ptrdiff_t features, ptrdiff_t targets, int64_t most,
                 bool weighted) {
    table *t = malloc(sizeof *t);
    ptrdiff_t variables = features + targets;
    *t = (table){.rows = rows, .features = features, .targets = targets};
    t->design = (flr_design){.model = {features, targets, features, 1, NULL, true},
                             .blocks = t->blocks,
                             .rows = rows,
                             .variables = variables,
                             .weighted = weighted};
    t->cells = allocate(t, rows * (variables + 1) * 8);
    EACH(r, rows) {
        EACH(v, variables)
            *cell(t, r, v) = random_integer(most);
        double root = weighted && r ? random_integer(3) : 1;
        *weight(t, r) = root * root;
    }
    return t;
}

void free_table(table *t) {
    EACH(i, t->allocation_count)
        free(t->allocations[i]);
    free(t);
}

/* For an integer of up to 11 bits. */
static uint16_t to_half(double value) {
    int exponent;
    double fraction = frexp(fabs(value), &exponent);
    return value ? (value < 0) << 15 | (exponent + 14) << 10 | ((int)(fraction * 2048) - 1024) : 0;
}

/* Returns the size of the type. */
static ptrdiff_t encode(flr_type type, double value, char *address) {
#define AS(ctype, converted) memcpy(address, &(ctype){converted}, sizeof(ctype)), sizeof(ctype)
    /* clang-format off */
    switch (type) {
    case FLR_FLOAT64:     return AS(double, value);
    case FLR_FLOAT32:     return AS(float, value);
    case FLR_FLOAT16:     return AS(uint16_t, to_half(value));
    case FLR_LONG_DOUBLE: return AS(long double, value);
    case FLR_BOOL:        return AS(bool, value);
    case FLR_INT8:        return AS(int8_t, value);
    case FLR_INT16:       return AS(int16_t, value);
    case FLR_INT32:       return AS(int32_t, value);
    case FLR_INT64:       return AS(int64_t, value);
    case FLR_UINT8:       return AS(uint8_t, value);
    case FLR_UINT16:      return AS(uint16_t, value);
    case FLR_UINT32:      return AS(uint32_t, value);
    default:              return AS(uint64_t, value);
    }
    /* clang-format on */
}

static ptrdiff_t size_of(flr_type type) {
    return encode(type, 0, (char[sizeof(long double)]){0});
}

static void store_dense(table *t, flr_block *block, form form, flr_type type) {
    ptrdiff_t size = size_of(type), rows = t->rows, columns = block->variables;
    ptrdiff_t row_step = form == BY_COLUMNS ? size : size * columns;
    ptrdiff_t column_step = form == BY_COLUMNS ? size * rows : size;
    bool reversed = form == REVERSED_UNALIGNED;
    char *data = allocate(t, rows * columns * size + reversed);
    if (reversed) {
        data += 1 + (rows * columns - 1) * size;
        row_step = -row_step;
        column_step = -column_step;
    }
    EACH(r, rows)
        EACH(c, columns) {
            encode(type, *cell(t, r, block->first_variable + c),
                   data + r * row_step + c * column_step);
        }
    block->values = (flr_array){data, row_step, column_step, type};
}

static void store_sparse(table *t, flr_block *block, bool by_rows, flr_type type) {
    ptrdiff_t lines = by_rows ? t->rows : t->features, length = by_rows ? t->features : t->rows;
    ptrdiff_t size = size_of(type), entries = 0;
    EACH(r, t->rows)
        EACH(c, t->features)
            entries += *cell(t, r, c) != 0;
    int32_t *starts = allocate(t, (lines + 1) * 4), *indices = allocate(t, entries * 4);
    char *values = allocate(t, entries * size);
    entries = starts[0] = 0;
    EACH(line, lines) {
        EACH(i, length) {
            double value = by_rows ? *cell(t, line, i) : *cell(t, i, line);
            if (value != 0) {
                encode(type, value, values + entries * size);
                indices[entries++] = (int32_t)i;
            }
        }
        starts[line + 1] = (int32_t)entries;
    }
    block->kind = by_rows ? FLR_CSR : FLR_CSC;
    block->values = (flr_array){values, size, 0, type};
    block->starts = starts;
    block->indices = indices;
}

static flr_block *add_block(table *t, ptrdiff_t first_variable, ptrdiff_t variables) {
    flr_block *block = &t->blocks[t->design.block_count++];
    *block = (flr_block){.rows = t->rows, .first_variable = first_variable, .variables = variables};
    return block;
}

flr_design *store(table *t, form form, flr_type type) {
    if (form < SPARSE_ROWS)
        store_dense(t, add_block(t, 0, t->features), form, type);
    else
        store_sparse(t, add_block(t, 0, t->features), form == SPARSE_ROWS, type);
    if (t->targets)
        store_dense(t, add_block(t, t->features, t->targets), BY_ROWS, FLR_FLOAT64);
    if (t->design.weighted)
        store_dense(t, add_block(t, t->features + t->targets, 1), BY_ROWS, FLR_FLOAT64);
    flr_index_blocks(&t->design);
    return &t->design;
}

flr_design features_of(const table *t) {
    flr_design design = t->design;
    design.model.targets = 0;
    design.variables = t->features;
    design.block_count = 1;
    design.weighted = false;
    return design;
}
