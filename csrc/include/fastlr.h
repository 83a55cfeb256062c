/* fastlr from C, C++ and Cython: least squares on one problem, as by fastlr.solve.
 *
 * Add fastlr.get_include() to the include path; there is nothing to link. Include this after
 * Python.h. Each source file that calls fastlr_solve must first call fastlr_import, with the GIL.
 */
#ifndef FASTLR_H
#define FASTLR_H

#include <stddef.h>

/* A later version only adds to this interface, so a module works with any release from its own on.
 */
#define FASTLR_API_VERSION 1

typedef enum {
    FASTLR_OK = 0,
    FASTLR_NOT_IMPORTED = 1, /* fastlr_import has not succeeded in this source file */
    FASTLR_BAD_ARGUMENT = 2, /* a null pointer, an unknown type, or no rows or columns */
    FASTLR_BAD_SHAPE = 3,    /* y or the weights do not match X */
    FASTLR_BAD_RIDGE = 4,    /* negative or not finite */
    FASTLR_MISSING = 5,      /* a NaN, in a row whose weight is not zero */
    FASTLR_INFINITE = 6,     /* likewise */
    FASTLR_NEGATIVE_WEIGHT = 7,
    FASTLR_NO_ROWS = 8,    /* every weight is zero */
    FASTLR_SWAMPED = 9,    /* with fewer rows than columns, some columns drown out the rest */
    FASTLR_TOO_LARGE = 10, /* both the rows and the columns number more than 30,000 */
    FASTLR_NO_MEMORY = 11
} fastlr_status;

typedef enum { FASTLR_FLOAT64 = 0, FASTLR_FLOAT32 = 1, FASTLR_INT64 = 2 } fastlr_type;

/* Strides are in bytes, as NumPy's are, and may have any sign. */
typedef struct {
    const void *data;
    ptrdiff_t rows, columns, row_stride, column_stride;
    fastlr_type type;
} fastlr_matrix;

/* Where a value is missing, infinite or negative. */
typedef struct {
    ptrdiff_t argument; /* 0 for X, 1 for y, 2 for the weights */
    ptrdiff_t row, column;
} fastlr_place;

typedef struct {
    int version;
    fastlr_status (*solve)(const fastlr_matrix *X, const fastlr_matrix *y,
                           const fastlr_matrix *weights, double ridge, double *coef,
                           fastlr_place *place);
} fastlr_api;

/* A contiguous matrix in row-major order. A vector is one with a single column. */
static inline fastlr_matrix fastlr_rows(const double *data, ptrdiff_t rows, ptrdiff_t columns) {
    ptrdiff_t size = (ptrdiff_t)sizeof(double);
    fastlr_matrix matrix = {data, rows, columns, columns * size, size, FASTLR_FLOAT64};
    return matrix;
}

#ifdef Py_PYTHON_H

static const fastlr_api *fastlr_imported;

/* Returns 0, or -1 with a Python exception set. */
static inline int fastlr_import(void) {
    const fastlr_api *api = (const fastlr_api *)PyCapsule_Import("fastlr._fastlr.C_API", 0);
    if (!api)
        return -1;
    if (api->version < FASTLR_API_VERSION) {
        PyErr_Format(PyExc_ImportError,
                     "This module was built for version %d of fastlr's C interface, but the fastlr "
                     "that is installed has version %d. Upgrade fastlr-ols.",
                     FASTLR_API_VERSION, api->version);
        return -1;
    }
    fastlr_imported = api;
    return 0;
}

/* Minimise the weighted squares of y - X coef, plus ridge times those of coef. If that leaves a
 * choice, coef has the least norm. It needs no GIL, and any number of threads may call it at once.
 *
 * X is m x n and y is m x k. `weights` is m x 1, or NULL. `coef` gets n x k values in row-major
 * order, and is left as it was unless the status is FASTLR_OK. `place` may be NULL. */
static inline fastlr_status fastlr_solve(const fastlr_matrix *X, const fastlr_matrix *y,
                                         const fastlr_matrix *weights, double ridge, double *coef,
                                         fastlr_place *place) {
    return fastlr_imported ? fastlr_imported->solve(X, y, weights, ridge, coef, place)
                           : FASTLR_NOT_IMPORTED;
}

#endif
#endif
