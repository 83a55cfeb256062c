# fastlr.h, which documents these, for Cython.

cdef extern from "fastlr.h" nogil:
    enum: FASTLR_API_VERSION

    ctypedef enum fastlr_status:
        FASTLR_OK
        FASTLR_NOT_IMPORTED
        FASTLR_BAD_ARGUMENT
        FASTLR_BAD_SHAPE
        FASTLR_BAD_RIDGE
        FASTLR_MISSING
        FASTLR_INFINITE
        FASTLR_NEGATIVE_WEIGHT
        FASTLR_NO_ROWS
        FASTLR_SWAMPED
        FASTLR_TOO_LARGE
        FASTLR_NO_MEMORY

    ctypedef enum fastlr_type:
        FASTLR_FLOAT64
        FASTLR_FLOAT32
        FASTLR_INT64

    ctypedef struct fastlr_matrix:
        const void *data
        Py_ssize_t rows, columns, row_stride, column_stride
        fastlr_type type

    ctypedef struct fastlr_place:
        Py_ssize_t argument, row, column

    fastlr_matrix fastlr_rows(const double *data, Py_ssize_t rows, Py_ssize_t columns)
    fastlr_status fastlr_solve(const fastlr_matrix *X, const fastlr_matrix *y,
                               const fastlr_matrix *weights, double ridge, double *coef,
                               fastlr_place *place)

cdef extern from "fastlr.h":
    int fastlr_import() except -1
