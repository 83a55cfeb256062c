from fastlr cimport *

fastlr_import()


def solve(const double[:, :] X, const double[::1] y, double ridge, double[::1] coef):
    cdef fastlr_matrix features = fastlr_matrix(
        &X[0, 0], X.shape[0], X.shape[1], X.strides[0], X.strides[1], FASTLR_FLOAT64)
    cdef fastlr_matrix target = fastlr_rows(&y[0], y.shape[0], 1)
    cdef fastlr_place place
    cdef fastlr_status status
    with nogil:
        status = fastlr_solve(&features, &target, NULL, ridge, &coef[0], &place)
    return status, (place.argument, place.row, place.column) if status else None
