/* The blocks of a design: where a cell is, its value, and the stored entries of sparse ones. */
#ifndef FLR_BLOCKS_H
#define FLR_BLOCKS_H

#include <float.h>
#include <math.h>
#include <string.h>

#include "core.h"
#include "dd.h"

#define FLR_INLINE static inline __attribute__((always_inline))

/* The block of a cell. `row` counts from the start of the blocks, not of the design. */
static inline const flr_block *flr_block_at(const flr_design *design, ptrdiff_t variable,
                                            ptrdiff_t row) {
    const flr_block *block = design->blocks + (variable < design->block_count ? variable : 0);
    if (block->first_variable == variable && block->variables && block->first_row <= row &&
        row - block->first_row < block->rows)
        return block; /* as in a table with a block for each column */
    block = design->blocks;
    for (ptrdiff_t count = design->block_count; count > 1;) {
        const flr_block *middle = block + count / 2;
        bool reached = middle->first_variable + middle->variables <= variable ||
                       (middle->first_variable <= variable && middle->first_row <= row);
        block = reached ? middle : block;
        count = reached ? count - count / 2 : count / 2;
    }
    return block;
}

/* Where in the blocks variable `variable` of the model is. */
static inline ptrdiff_t flr_stored_variable(const flr_design *design, ptrdiff_t variable) {
    if (design->stored)
        return design->stored[variable];
    return variable < design->model.features ? variable : variable + design->first_target;
}

/* Moved into place, the bits are the value but for the bias of the exponent. */
static inline double flr_half_to_double(uint16_t bits) {
    uint64_t wide = (uint64_t)(bits & 0x8000) << 48 | (uint64_t)(bits & 0x7fff) << 42 |
                    (uint64_t)((bits & 0x7c00) == 0x7c00 ? 0x7ff : 0) << 52;
    double value;
    memcpy(&value, &wide, sizeof value);
    return value * 0x1p1008;
}

/* The value at `address`, of any alignment, rounded to float64. */
FLR_INLINE double flr_read(flr_type type, const char *address) {
#define READ_AS(ctype, convert)                                                                    \
    {                                                                                              \
        ctype value;                                                                               \
        memcpy(&value, address, sizeof value);                                                     \
        return convert(value);                                                                     \
    }
    /* clang-format off */
    switch (type) {
    case FLR_FLOAT64:     READ_AS(double, (double))
    case FLR_FLOAT32:     READ_AS(float, (double))
    case FLR_FLOAT16:     READ_AS(uint16_t, flr_half_to_double)
    case FLR_LONG_DOUBLE: READ_AS(long double, (double))
    case FLR_BOOL:        READ_AS(uint8_t, (bool))
    case FLR_INT8:        READ_AS(int8_t, (double))
    case FLR_INT16:       READ_AS(int16_t, (double))
    case FLR_INT32:       READ_AS(int32_t, (double))
    case FLR_INT64:       READ_AS(int64_t, (double))
    case FLR_UINT8:       READ_AS(uint8_t, (double))
    case FLR_UINT16:      READ_AS(uint16_t, (double))
    case FLR_UINT32:      READ_AS(uint32_t, (double))
    default:              READ_AS(uint64_t, (double))
    }
    /* clang-format on */
#undef READ_AS
}

static inline bool flr_outgrows_double(flr_type type) {
    return type == FLR_INT64 || type == FLR_UINT64 || type == FLR_LONG_DOUBLE;
}

/* What flr_read rounds away, for a type that outgrows float64. */
FLR_INLINE double flr_read_remainder(flr_type type, const char *address) {
    double rounded = flr_read(type, address);
    if (type == FLR_LONG_DOUBLE) {
        long double value;
        memcpy(&value, address, sizeof value);
        return (double)(value - rounded);
    }
    uint64_t bits;
    memcpy(&bits, address, sizeof bits);
    double upper =
        type == FLR_INT64 ? (double)(int32_t)(bits >> 32) : (double)(uint32_t)(bits >> 32);
    return (upper * 0x1p32 - rounded) + (uint32_t)bits;
}

static inline double flr_epsilon(flr_type type) {
    if (type >= FLR_BOOL)
        return 0; /* integers are exact */
    return type == FLR_FLOAT32 ? FLT_EPSILON : type == FLR_FLOAT16 ? 0x1p-10 : DBL_EPSILON;
}

static inline bool flr_is_sparse(const flr_block *block) {
    return block->kind == FLR_CSR || block->kind == FLR_CSC;
}

FLR_INLINE ptrdiff_t flr_index(const void *indices, bool long_indices, ptrdiff_t i) {
    return long_indices ? (ptrdiff_t)((const int64_t *)indices)[i] : ((const int32_t *)indices)[i];
}

static inline ptrdiff_t flr_entry_count(const flr_block *block) {
    if (block->kind == FLR_CATEGORICAL)
        return block->rows;
    return flr_index(block->starts, block->long_indices,
                     block->kind == FLR_CSR ? block->rows : block->variables);
}

typedef struct {
    ptrdiff_t begin, end;
} flr_range;

static inline flr_range flr_variables_of(const flr_block *block) {
    return (flr_range){block->first_variable, block->first_variable + block->variables};
}

static inline ptrdiff_t flr_first_entry_from(const flr_block *block, flr_range entries,
                                             ptrdiff_t index) {
    while (entries.begin < entries.end) {
        ptrdiff_t middle = entries.begin + (entries.end - entries.begin) / 2;
        if (flr_index(block->indices, block->long_indices, middle) < index)
            entries.begin = middle + 1;
        else
            entries.end = middle;
    }
    return entries.begin;
}

/* The entries of a compressed row or column whose indices lie in `indices`. */
FLR_INLINE flr_range flr_entries(const flr_block *block, ptrdiff_t line, flr_range indices) {
    flr_range entries = {flr_index(block->starts, block->long_indices, line),
                         flr_index(block->starts, block->long_indices, line + 1)};
    if (indices.begin > 0)
        entries.begin = flr_first_entry_from(block, entries, indices.begin);
    if (indices.end < (block->kind == FLR_CSR ? block->variables : block->rows))
        entries.end = flr_first_entry_from(block, entries, indices.end);
    return entries;
}

/* value * scale - centre, for a scale that is a power of two. */
FLR_INLINE dd flr_centred(dd value, double scale, double centre) {
    dd cell = dd_sum(value.hi * scale, -centre);
    return value.lo == 0 ? cell : dd_sum(cell.hi, cell.lo + value.lo * scale);
}

typedef void flr_visitor(void *state, ptrdiff_t row, ptrdiff_t column, dd value);

FLR_INLINE void flr_visit_as(flr_block block, flr_type type, bool by_rows, flr_range rows,
                             flr_range columns, flr_visitor *visit, void *state) {
    flr_range lines = by_rows ? rows : columns;
    for (ptrdiff_t line = lines.begin; line < lines.end; line++) {
        flr_range entries = flr_entries(&block, line, by_rows ? columns : rows);
        for (ptrdiff_t e = entries.begin; e < entries.end; e++) {
            ptrdiff_t index = flr_index(block.indices, block.long_indices, e);
            const char *address = block.values.data + e * block.values.row_step;
            dd value = {flr_read(type, address),
                        flr_outgrows_double(type) ? flr_read_remainder(type, address) : 0};
            visit(state, (by_rows ? line : index) - rows.begin,
                  block.first_variable + (by_rows ? index : line), value);
        }
    }
}

/* Visit each entry of a sparse block inside a rectangle of it. The visitor gets the row from the
 * rectangle's top, the variable, and a value whose low half is what float64 rounds away. */
FLR_INLINE void flr_visit_entries(const flr_block *block, flr_range rows, flr_range columns,
                                  flr_visitor *visit, void *state) {
    bool by_rows = block->kind == FLR_CSR;
    if (block->values.type == FLR_FLOAT64 && by_rows)
        flr_visit_as(*block, FLR_FLOAT64, true, rows, columns, visit, state);
    else if (block->values.type == FLR_FLOAT64)
        flr_visit_as(*block, FLR_FLOAT64, false, rows, columns, visit, state);
    else
        flr_visit_as(*block, block->values.type, by_rows, rows, columns, visit, state);
}

/* The same for a categorical block, whose rows may be in any order. An entry is a one, or a NaN in
 * the first of the columns for a missing code. */
FLR_INLINE void flr_visit_levels(const flr_block *block, const int64_t *order, flr_range rows,
                                 flr_range columns, flr_visitor *visit, void *state) {
    flr_array codes = block->values;
    for (ptrdiff_t row = rows.begin; row < rows.end; row++) {
        double code =
            flr_read(codes.type, codes.data + (order ? order[row] : row) * codes.row_step);
        ptrdiff_t column = code < 0 ? columns.begin : (ptrdiff_t)code - block->first_level;
        if (columns.begin <= column && column < columns.end)
            visit(state, row - rows.begin, block->first_variable + column,
                  dd_from(code < 0 ? NAN : 1));
    }
}

#endif
