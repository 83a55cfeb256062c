/* A caller of the installed header, which meets every status that needs no huge input. */
#include <Python.h>
#include <fastlr.h>

#define EXPECT(condition)                                                                          \
    if (!(condition))                                                                              \
    return __LINE__

static int check_solutions(void) {
    double coef[4];
    fastlr_matrix X = fastlr_rows((double[]){1, 0, 1, 1, 1, 2}, 3, 2);
    fastlr_matrix Y = fastlr_rows((double[]){1, 0, 3, -1, 5, -2}, 3, 2);
    EXPECT(fastlr_solve(&X, &Y, NULL, 0, coef, NULL) == FASTLR_OK);
    EXPECT(fabs(coef[0] - 1) + fabs(coef[1]) + fabs(coef[2] - 2) + fabs(coef[3] + 1) < 1e-13);

    fastlr_matrix ones = {(float[]){1}, 2, 1, 0, 0, FASTLR_FLOAT32};
    fastlr_matrix y = {(int64_t[]){10, 20}, 2, 1, 8, 0, FASTLR_INT64};
    fastlr_matrix weights = fastlr_rows((double[]){1, 4}, 2, 1);
    EXPECT(fastlr_solve(&ones, &y, &weights, 4, coef, NULL) == FASTLR_OK);
    EXPECT(fabs(coef[0] - 10) < 1e-13);
    return 0;
}

static int check_refusals(void) {
    double coef = 7;
    fastlr_place place;
    fastlr_matrix x = fastlr_rows((double[]){1, 2}, 2, 1), odd = x;
    EXPECT(fastlr_solve(NULL, &x, NULL, 0, &coef, NULL) == FASTLR_BAD_ARGUMENT);
    EXPECT(fastlr_solve(&x, &x, NULL, 0, NULL, NULL) == FASTLR_BAD_ARGUMENT);
    odd.type = (fastlr_type)9;
    EXPECT(fastlr_solve(&x, &odd, NULL, 0, &coef, NULL) == FASTLR_BAD_ARGUMENT);
    odd = fastlr_rows(x.data, 1, 1);
    EXPECT(fastlr_solve(&x, &x, &odd, 0, &coef, NULL) == FASTLR_BAD_SHAPE);
    EXPECT(fastlr_solve(&x, &x, NULL, NAN, &coef, NULL) == FASTLR_BAD_RIDGE);
    odd = fastlr_rows((double[]){1, INFINITY}, 2, 1);
    EXPECT(fastlr_solve(&x, &odd, NULL, 0, &coef, &place) == FASTLR_INFINITE);
    EXPECT(place.argument == 1 && place.row == 1 && place.column == 0);
    odd = fastlr_rows((double[]){-1, 1}, 2, 1);
    EXPECT(fastlr_solve(&x, &x, &odd, 0, &coef, &place) == FASTLR_NEGATIVE_WEIGHT);
    EXPECT(place.argument == 2 && place.row == 0);
    odd = fastlr_rows((double[]){0, 0}, 2, 1);
    EXPECT(fastlr_solve(&x, &x, &odd, 0, &coef, NULL) == FASTLR_NO_ROWS);
    fastlr_matrix huge = {x.data, 40000, 40000, 0, 0, FASTLR_FLOAT64};
    EXPECT(fastlr_solve(&huge, &huge, NULL, 0, &coef, NULL) == FASTLR_TOO_LARGE);
    EXPECT(coef == 7);
    return 0;
}

static PyObject *first_failed_line(PyObject *module, PyObject *nothing) {
    if (fastlr_solve(NULL, NULL, NULL, 0, NULL, NULL) != FASTLR_NOT_IMPORTED)
        return PyLong_FromLong(__LINE__);
    if (fastlr_import())
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    int line = check_solutions();
    line = line ? line : check_refusals();
    PyEval_RestoreThread(state);
    return PyLong_FromLong(line);
}

static PyMethodDef methods[] = {{"first_failed_line", first_failed_line, METH_NOARGS}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "from_c", .m_methods = methods};

PyMODINIT_FUNC PyInit_from_c(void) {
    return PyModule_Create(&definition);
}
