/* One vector type, as wide as the instruction set allows, and double-double arithmetic on it.
 * Contraction is off everywhere; vec_fma asks for it. */
#include "kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* A tile is LANES rows by TILE_PANELS vectors, as many as leave registers for the operands. */
#if defined(__AVX512F__) || defined(FLR_EIGHT_LANES)
#define LANES 8
#define TILE_PANELS 3
#define DEPTH 128
#elif defined(__AVX2__)
#define LANES 4
#define TILE_PANELS 3
#define DEPTH 192
#elif defined(__aarch64__)
#define LANES 2
#define TILE_PANELS 8
#define DEPTH 192
#else
#define LANES 2
#define TILE_PANELS 6
#define DEPTH 192
#endif

/* Given a count, Clang unrolls before inlining has made the bounds constant, and so in vain. */
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 24")
#endif

/* Call body(flag, ...) with the flag as a constant, so that each case has its own code. */
#define WITH_FLAG(flag, body, ...) ((flag) ? body(true, __VA_ARGS__) : body(false, __VA_ARGS__))

/* Call `body` with its count as a constant, so that each size has its own unrolled code. */
#define WITH_CONSTANT(count, most, body)                                                           \
    switch (count) {                                                                               \
        CONSTANT(1, most, body)                                                                    \
        CONSTANT(2, most, body)                                                                    \
        CONSTANT(3, most, body)                                                                    \
        CONSTANT(4, most, body)                                                                    \
        CONSTANT(5, most, body)                                                                    \
        CONSTANT(6, most, body) CONSTANT(7, most, body) CONSTANT(8, most, body)                    \
    }
#define CONSTANT(value, most, body)                                                                \
    case value:                                                                                    \
        if (value <= most) {                                                                       \
            enum { constant = value };                                                             \
            body;                                                                                  \
        }                                                                                          \
        break;

typedef double vec __attribute__((vector_size(8 * LANES)));
typedef int64_t vec_mask __attribute__((vector_size(8 * LANES)));
typedef double unaligned_vec __attribute__((vector_size(8 * LANES), aligned(1), may_alias));
typedef float unaligned_floats __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

FLR_INLINE vec vec_load(const void *address) {
    return *(const unaligned_vec *)address;
}

FLR_INLINE vec vec_load_floats(const void *address) {
#if defined(__AVX512F__) /* GCC splits the generic conversion in two */
    return _mm512_cvtps_pd(*(const unaligned_floats *)address);
#elif defined(__AVX2__) && LANES == 4
    return _mm256_cvtps_pd(*(const unaligned_floats *)address);
#else
    return __builtin_convertvector(*(const unaligned_floats *)address, vec);
#endif
}

FLR_INLINE vec vec_load_as(bool floats, const void *address) {
    return floats ? vec_load_floats(address) : vec_load(address);
}

/* Some adjacent lanes. */
#if defined(__AVX512F__)
typedef __mmask8 lane_set;
#else
typedef vec_mask lane_set;
#endif

FLR_INLINE lane_set lanes_from(ptrdiff_t first, ptrdiff_t count) {
#if defined(__AVX512F__)
    return (lane_set)(((1u << count) - 1) << first);
#else
    lane_set set;
    UNROLL for (int i = 0; i < LANES; i++) set[i] = -(first <= i && i < first + count);
    return set;
#endif
}

/* Fill those lanes of `into`, which must be zeros. The memory of the others need not exist. */
FLR_INLINE vec vec_load_lanes(bool floats, uintptr_t address, lane_set set, vec into) {
#if defined(__AVX512F__)
    return floats ? _mm512_mask_cvtps_pd(into, set, _mm256_maskz_loadu_ps(set, (void *)address))
                  : _mm512_mask_loadu_pd(into, set, (void *)address);
#elif defined(__AVX2__) && LANES == 4
    __m128i halves = _mm256_castsi256_si128(
        _mm256_permutevar8x32_epi32((__m256i)set, _mm256_setr_epi32(0, 2, 4, 6, 0, 0, 0, 0)));
    return _mm256_or_pd(into, floats ? _mm256_cvtps_pd(_mm_maskload_ps((float *)address, halves))
                                     : _mm256_maskload_pd((double *)address, (__m256i)set));
#else
    UNROLL for (int i = 0; i < LANES; i++) {
        if (set[i])
            into[i] = flr_read(floats ? FLR_FLOAT32 : FLR_FLOAT64,
                               (const char *)(address + (uintptr_t)i * (floats ? 4 : 8)));
    }
    return into;
#endif
}

/* Zeros after so many values, which may be more than a vector holds. */
FLR_INLINE vec vec_load_first(bool floats, const void *address, ptrdiff_t count) {
    return count >= LANES ? vec_load_as(floats, address)
                          : vec_load_lanes(floats, (uintptr_t)address,
                                           lanes_from(0, flr_max(count, 0)), (vec){0});
}

FLR_INLINE void vec_store(double *address, vec value) {
    *(unaligned_vec *)address = value;
}

FLR_INLINE void vec_store_first(double *address, vec value, ptrdiff_t count) {
    if (count >= LANES) {
        vec_store(address, value);
        return;
    }
#if defined(__AVX512F__)
    _mm512_mask_storeu_pd(address, lanes_from(0, count), value);
#else /* AVX2's masked store is slow on AMD's processors */
    UNROLL for (int i = 0; i < LANES - 1; i++) {
        if (i < count)
            address[i] = value[i];
    }
#endif
}

FLR_INLINE vec vec_all(double value) {
    return value - (vec){0};
}

FLR_INLINE vec vec_select(vec_mask mask, vec yes, vec no) {
    return (vec)((mask & (vec_mask)yes) | (~mask & (vec_mask)no));
}

/* As vec_load_lanes, with one value for them all. */
FLR_INLINE vec vec_fill_lanes(double value, lane_set set, vec into) {
#if defined(__AVX512F__)
    return _mm512_mask_mov_pd(into, set, vec_all(value));
#else
    return (vec)((set & (vec_mask)vec_all(value)) | (vec_mask)into);
#endif
}

/* These two give `a` if either is NaN. */
FLR_INLINE vec vec_max(vec a, vec b) {
#if defined(__AVX512F__)
    return _mm512_max_pd(b, a);
#elif defined(__AVX2__) && LANES == 4
    return _mm256_max_pd(b, a);
#else
    return vec_select(b > a, b, a);
#endif
}

FLR_INLINE vec vec_min(vec a, vec b) {
#if defined(__AVX512F__)
    return _mm512_min_pd(b, a);
#elif defined(__AVX2__) && LANES == 4
    return _mm256_min_pd(b, a);
#else
    return vec_select(b < a, b, a);
#endif
}

FLR_INLINE vec squared(vec value) {
    return value * value;
}

/* A bit for each lane that is set. */
FLR_INLINE unsigned vec_bits(vec_mask mask) {
#if defined(__AVX512F__)
    return _mm512_movepi64_mask((__m512i)mask);
#else
    unsigned bits = 0;
    UNROLL for (int i = 0; i < LANES; i++) bits |= (unsigned)(mask[i] & 1) << i;
    return bits;
#endif
}

FLR_INLINE double vec_total(vec value) {
    double even = value[0], odd = value[1];
    UNROLL for (int i = 1; i < LANES / 2; i++) {
        even += value[2 * i];
        odd += value[2 * i + 1];
    }
    return even + odd;
}

FLR_INLINE vec vec_sqrt(vec value) {
#if defined(__AVX512F__) /* GCC splits the loop in two */
    return _mm512_sqrt_pd(value);
#else
    UNROLL for (int i = 0; i < LANES; i++) value[i] = __builtin_sqrt(value[i]);
    return value;
#endif
}

/* a * b + c, rounded once where the processor can. */
FLR_INLINE vec vec_fma(vec a, vec b, vec c) {
#if defined(__AVX512F__)
    return _mm512_fmadd_pd(a, b, c);
#elif defined(__FMA__) && LANES == 4
    return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
    return vfmaq_f64(c, a, b);
#elif defined(__FMA__)
    UNROLL for (int i = 0; i < LANES; i++) c[i] = __builtin_fma(a[i], b[i], c[i]);
    return c;
#else
    return a * b + c;
#endif
}

/* vec_fma onto a running sum, which stays in its register. Left to itself, GCC reorders a tile's
 * operations and moves the sums about until it has to spill one. */
FLR_INLINE vec vec_accumulate(vec a, vec b, vec sum) {
#if defined(__FMA__) && !defined(FLR_EIGHT_LANES) && !defined(__clang__)
    __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(__aarch64__) && !defined(__clang__)
    __asm__ volatile("fmla %0.2d, %1.2d, %2.2d" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}

/* ---- A `vec` may instead hold twice as many float32 values, which `single` then says ---- */

typedef float vec_of_floats __attribute__((vector_size(8 * LANES)));
typedef float half_of_floats __attribute__((vector_size(4 * LANES)));

FLR_INLINE void vec_store_floats(void *address, vec value) {
#if defined(__AVX512F__)
    *(unaligned_floats *)address = _mm512_cvtpd_ps(value);
#elif defined(__AVX2__) && LANES == 4
    *(unaligned_floats *)address = _mm256_cvtpd_ps(value);
#else
    *(unaligned_floats *)address = __builtin_convertvector(value, half_of_floats);
#endif
}

FLR_INLINE vec vec_widen(vec floats, bool upper) {
#if defined(__AVX512F__)
    return _mm512_cvtps_pd(upper ? _mm512_extractf32x8_ps((__m512)floats, 1)
                                 : _mm512_castps512_ps256((__m512)floats));
#elif defined(__AVX2__) && LANES == 4
    return _mm256_cvtps_pd(upper ? _mm256_extractf128_ps((__m256)floats, 1)
                                 : _mm256_castps256_ps128((__m256)floats));
#else
    return vec_load_floats((const char *)&floats + upper * sizeof(half_of_floats));
#endif
}

FLR_INLINE vec vec_all_as(bool single, const void *values, int i) {
    typedef float any_float __attribute__((may_alias));
    return single ? (vec)(((const any_float *)values)[i] - (vec_of_floats){0})
                  : vec_all(((const double *)values)[i]);
}

FLR_INLINE vec vec_accumulate_as(bool single, vec a, vec b, vec sum) {
    if (!single)
        return vec_accumulate(a, b, sum);
#if defined(__FMA__) && !defined(FLR_EIGHT_LANES)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(__aarch64__)
    __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
#else
    return (vec)((vec_of_floats)a * (vec_of_floats)b + (vec_of_floats)sum);
#endif
}

/* Pin a value to its place in the code, for the same reason. */
FLR_INLINE vec vec_hold(vec value) {
#if defined(__FMA__) && !defined(FLR_EIGHT_LANES) && !defined(__clang__)
    __asm__ volatile("" : "+v"(value));
#endif
    return value;
}

/* a * b - near, without rounding the product, where `near` is what an addition kept of it. */
FLR_INLINE vec vec_product_excess(vec a, vec b, vec near) {
#if defined(__FMA__) || defined(__aarch64__)
    return vec_fma(a, b, -near);
#else /* Dekker's product, from halves of 26 bits */
    vec a_split = a * (0x1p27 + 1), a_hi = a_split - (a_split - a), a_lo = a - a_hi;
    vec b_split = b * (0x1p27 + 1), b_hi = b_split - (b_split - b), b_lo = b - b_hi;
    vec product = a * b;
    return (product - near) + (((a_hi * b_hi - product) + a_hi * b_lo + a_lo * b_hi) + a_lo * b_lo);
#endif
}

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vec_mask){__VA_ARGS__})
#endif

/* Lane i of the result is lane i + count, going round. */
FLR_INLINE vec vec_rotate(vec value, int count) {
#if LANES == 2
    return count ? SHUFFLE(value, value, 1, 0) : value;
#elif LANES == 4
    return count == 1   ? SHUFFLE(value, value, 1, 2, 3, 0)
           : count == 2 ? SHUFFLE(value, value, 2, 3, 0, 1)
                        : value;
#else
    return count == 1   ? SHUFFLE(value, value, 1, 2, 3, 4, 5, 6, 7, 0)
           : count == 2 ? SHUFFLE(value, value, 2, 3, 4, 5, 6, 7, 0, 1)
           : count == 3 ? SHUFFLE(value, value, 3, 4, 5, 6, 7, 0, 1, 2)
           : count == 4 ? SHUFFLE(value, value, 4, 5, 6, 7, 0, 1, 2, 3)
                        : value;
#endif
}

/* Between two vectors, exchange the off-diagonal runs of `span` lanes. */
FLR_INLINE void vec_exchange(vec *first, vec *second, int span) {
    vec a = *first, b = *second;
#if LANES == 2
    (void)span;
    *first = SHUFFLE(a, b, 0, 2);
    *second = SHUFFLE(a, b, 1, 3);
#elif LANES == 4
    *first = span == 1 ? SHUFFLE(a, b, 0, 4, 2, 6) : SHUFFLE(a, b, 0, 1, 4, 5);
    *second = span == 1 ? SHUFFLE(a, b, 1, 5, 3, 7) : SHUFFLE(a, b, 2, 3, 6, 7);
#else
    *first = span == 1   ? SHUFFLE(a, b, 0, 8, 2, 10, 4, 12, 6, 14)
             : span == 2 ? SHUFFLE(a, b, 0, 1, 8, 9, 4, 5, 12, 13)
                         : SHUFFLE(a, b, 0, 1, 2, 3, 8, 9, 10, 11);
    *second = span == 1   ? SHUFFLE(a, b, 1, 9, 3, 11, 5, 13, 7, 15)
              : span == 2 ? SHUFFLE(a, b, 2, 3, 10, 11, 6, 7, 14, 15)
                          : SHUFFLE(a, b, 4, 5, 6, 7, 12, 13, 14, 15);
#endif
}

/* Loops count plainly, here and elsewhere: only then does GCC unroll them early enough to keep the
 * arrays in registers. */
FLR_INLINE void vec_exchange_all(vec square[LANES], int span, bool add) {
    UNROLL for (int i = 0; i < LANES; i++) {
        if (span < LANES && i % (2 * span) < (add ? 1 : span)) {
            vec_exchange(&square[i], &square[(i + span) % LANES], span);
            square[i] = add ? square[i] + square[(i + span) % LANES] : square[i];
        }
    }
}

FLR_INLINE void vec_transpose(vec square[LANES]) {
    vec_exchange_all(square, 1, false);
    vec_exchange_all(square, 2, false);
    vec_exchange_all(square, 4, false);
}

/* Lane i of the result is the total of vector i. Overwrites the vectors. */
FLR_INLINE vec vec_totals(vec square[LANES]) {
    vec_exchange_all(square, 1, true);
    vec_exchange_all(square, 2, true);
    vec_exchange_all(square, 4, true);
    return square[0];
}

/* ---- Double-double, as in dd.h ---- */

typedef struct {
    vec hi, lo;
} vdd;

FLR_INLINE vdd vdd_load(flr_vector vector, ptrdiff_t i) {
    return (vdd){vec_load(vector.hi + i), vec_load(vector.lo + i)};
}

FLR_INLINE vdd vdd_load_if(bool has_lo, flr_vector vector, ptrdiff_t i) {
    return (vdd){vec_load(vector.hi + i), has_lo ? vec_load(vector.lo + i) : (vec){0}};
}

FLR_INLINE void vdd_store(flr_vector vector, ptrdiff_t i, vdd value) {
    vec_store(vector.hi + i, value.hi);
    vec_store(vector.lo + i, value.lo);
}

FLR_INLINE vdd vdd_all(dd value) {
    return (vdd){vec_all(value.hi), vec_all(value.lo)};
}

FLR_INLINE vdd vdd_sum(vec a, vec b) {
    vec sum = a + b, b_part = sum - a;
    return (vdd){sum, (a - (sum - b_part)) + (b - b_part)};
}

FLR_INLINE vdd vdd_normalize(vdd a) {
    vec sum = a.hi + a.lo;
    return (vdd){sum, a.lo - (sum - a.hi)};
}

/* These two leave the result to be normalized, which a short chain of them can put off. */
FLR_INLINE vdd vdd_loose_add(vdd a, vdd b) {
    vdd sum = vdd_sum(a.hi, b.hi);
    return (vdd){sum.hi, a.lo + (sum.lo + b.lo)};
}

FLR_INLINE vdd vdd_loose_mul(vdd a, vdd b) {
    vec product = a.hi * b.hi, error = vec_product_excess(a.hi, b.hi, product);
    return (vdd){product, vec_fma(a.lo, b.hi, vec_fma(a.hi, b.lo, error))};
}

FLR_INLINE vdd vdd_add(vdd a, vdd b) {
    return vdd_normalize(vdd_loose_add(a, b));
}

/* Add a * b to a sum that started from an anchor of at least three times all its products. What the
 * addition keeps of the product is then exactly the change in the sum, which spares the two-sum:
 * four to six operations in place of twelve. */
FLR_INLINE vdd vdd_anchored_fma(vdd a, bool a_has_lo, vdd b, bool b_has_lo, vdd sum) {
    vec hi = vec_fma(a.hi, b.hi, sum.hi), lost = vec_product_excess(a.hi, b.hi, hi - sum.hi);
    lost = a_has_lo ? vec_fma(a.lo, b.hi, lost) : lost;
    return (vdd){hi, (b_has_lo ? vec_fma(a.hi, b.lo, sum.lo) : sum.lo) + lost};
}

/* ---- Prefetching ---- */

/* To the second level, since a block would crowd the first. May overshoot a run by a few lines,
 * which does no harm. */
FLR_INLINE void prefetch_step(flr_prefetch *prefetch) {
    if (__builtin_expect(prefetch->current.begin >= prefetch->current.end, 0)) {
        if (prefetch->next == prefetch->last)
            return;
        prefetch->current = *prefetch->next++;
    }
    ptrdiff_t left = prefetch->rate;
    do {
        __builtin_prefetch((const void *)prefetch->current.begin, 0, 2);
        prefetch->current.begin += 64;
    } while (--left);
}

/* To the first level, what lies so many bytes on. */
FLR_INLINE void prefetch_near(const void *address, ptrdiff_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)address + (uintptr_t)bytes), 0, 3);
}

/* The next row. Unless the step is hidden so, GCC keeps all its multiples, on the stack. */
FLR_INLINE const char *step_on(const char *row, ptrdiff_t step) {
    row += step;
    __asm__("" : "+r"(row));
    return row;
}
