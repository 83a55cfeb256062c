/* From a label for each row to groups. */
#include "batch.h"

static uint64_t word_of(const char *key, ptrdiff_t bytes) {
    uint64_t word = 0;
    if (bytes >= 8)
        memcpy(&word, key, 8);
    for (ptrdiff_t i = 0; bytes < 8 && i < bytes; i++)
        word = word << 8 | (uint8_t)key[i];
    return word;
}

static bool are_same(const char *key, const char *other, ptrdiff_t width) {
    return width == 8 ? word_of(key, 8) == word_of(other, 8) : !memcmp(key, other, (size_t)width);
}

/* The high bits are the good ones. */
static uint64_t hash_of(const char *key, ptrdiff_t width) {
    uint64_t hash = 0;
    for (ptrdiff_t at = 0; at < width; at += 8) {
        hash = (hash ^ word_of(key + at, width - at)) * 0x9e3779b97f4a7c15u;
        hash = (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9u;
    }
    return hash;
}

/* Open addressing, at most half full. A slot holds the first row of a key, or -1. */
typedef struct {
    const char *keys;
    ptrdiff_t width;
    int64_t *slots;
    int bits;
} key_table;

static int64_t *slot_of(const key_table *table, ptrdiff_t row) {
    const char *key = table->keys + row * table->width;
    uint64_t place = hash_of(key, table->width) >> (64 - table->bits),
             mask = ((uint64_t)1 << table->bits) - 1;
    while (table->slots[place] >= 0 &&
           !are_same(key, table->keys + table->slots[place] * table->width, table->width))
        place = (place + 1) & mask;
    return table->slots + place;
}

static flr_status grow(flr_context *context, key_table *table, const int64_t *firsts,
                       ptrdiff_t count) {
    table->bits += 2;
    table->slots = FLR_TAKE(context, int64_t, (ptrdiff_t)1 << table->bits);
    FLR_TRY(context->status);
    memset(table->slots, -1, sizeof(int64_t) << table->bits);
    for (ptrdiff_t i = 0; i < count; i++)
        *slot_of(table, firsts[i]) = firsts[i];
    return FLR_OK;
}

flr_status flr_code_keys(flr_context *context, const char *keys, ptrdiff_t width, ptrdiff_t rows,
                         int64_t *codes, int64_t *firsts, ptrdiff_t *count) {
    key_table table = {keys, width, .bits = 6};
    flr_mark mark = flr_set_mark(context);
    *count = 0;
    for (ptrdiff_t row = 0; row < rows; row++) {
        if (row % (1 << 20) == 0 && flr_stopped(context, 0))
            return context->status;
        if (row && are_same(keys + row * width, keys + (row - 1) * width, width)) {
            codes[row] = codes[row - 1];
            continue;
        }
        if (!table.slots || *count >> (table.bits - 1)) {
            flr_release(context, mark);
            FLR_TRY(grow(context, &table, firsts, *count));
        }
        int64_t *slot = slot_of(&table, row);
        codes[row] = *slot < 0 ? (*count)++ : codes[*slot];
        if (*slot < 0)
            firsts[codes[row]] = *slot = row;
    }
    flr_release(context, mark);
    return FLR_OK;
}

void flr_sort_by_code(const int64_t *codes, const int64_t *given, ptrdiff_t count, int64_t *places,
                      int64_t *order) {
    for (ptrdiff_t i = 0; i < count; i++) {
        int64_t row = given ? given[i] : i;
        order[places[codes[row]]++] = row;
    }
}
