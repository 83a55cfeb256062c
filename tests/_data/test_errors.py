"""Bad input gets an error that names the cause and the place."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import planted

import fastlr

CALLS = {
    "fit": fastlr.fit,
    "gram": fastlr.gram,
    "cost": lambda X, y: fastlr.cost(X, y, np.ones(4)),
    "gradient": lambda X, y: fastlr.gradient(X, y, np.ones(4)),
    "score": lambda X, y: fastlr.fit(*planted(20, 4)).score(X, y),
}
BAD_VALUES = [(np.nan, "missing"), (np.inf, "infinit"), (-np.inf, "infinit")]


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


@pytest.fixture
def data():
    return planted(600, 4)


def mentions(*words):
    """A pattern for a message with all of these in any order; numbers must be whole."""
    parts = (rf"\b{word}\b" if str(word)[-1].isdigit() else word for word in words)
    return re.compile("".join(f"(?=.*{part})" for part in parts), re.DOTALL)


@pytest.mark.parametrize(("value", "cause"), BAD_VALUES)
def test_a_bad_value_in_the_features(call, data, value, cause):
    X, y = data
    X[290, 3] = value
    before = X.copy()
    with pytest.raises(ValueError, match=mentions("X", cause, "row 290", "column 3")):
        call(X, y)
    assert_array_equal(X, before)


@pytest.mark.parametrize(("value", "cause"), BAD_VALUES)
def test_a_bad_value_in_the_target(call, data, value, cause):
    X, y = data
    y[599] = value
    with pytest.raises(ValueError, match=mentions(r"\by\b", cause, "row 599")):
        call(X, y)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "longdouble"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5, 2), (1001, 9), (400, 330), (6, 250)], ids=str)
def test_a_bad_value_is_found_in_any_corner(isa, shape, order, dtype):
    m, n = shape
    clean = np.random.default_rng(0).standard_normal(shape)
    for row, column in [(0, 0), (0, n - 1), (m // 2, n // 2), (m - 1, 0), (m - 1, n - 1)]:
        for value, cause in BAD_VALUES[:2]:
            X = clean.astype(dtype, order=order)
            X[row, column] = value
            with pytest.raises(ValueError, match=mentions(cause, f"row {row}", f"column {column}")):
                fastlr.fit(X, np.arange(m))


def test_the_first_missing_value_is_named_and_rows_are_counted(threads):
    X, y = planted(100_000, 4)
    X[290 + 400 * np.arange(207), 3] = np.nan
    X[690, 1] = np.nan
    with pytest.raises(ValueError, match=mentions("row 290", "column 3", 207, 'missing="drop"')):
        fastlr.fit(X, y)


def test_a_bad_value_is_noticed_where_theta_is_zero(data):
    X, y = data
    X[5, 1] = np.inf
    with pytest.raises(ValueError, match=mentions("infinit", "row 5", "column 1")):
        fastlr.cost(X, y, np.zeros(4))


@pytest.mark.parametrize(("value", "cause"), BAD_VALUES)
def test_predict_refuses_a_bad_value(data, value, cause):
    X, y = data
    fit = fastlr.fit(X, y)
    X[7, 2] = value
    with pytest.raises(ValueError, match=mentions(cause, "row 7", "column 2")):
        fit.predict(X)


def test_lengths_that_differ(call, data):
    with pytest.raises(ValueError, match=mentions(600, 599)):
        call(data[0], data[1][:-1])


def test_no_rows(call):
    with pytest.raises(ValueError, match="row"):
        call(np.empty((0, 4)), np.empty(0))


@pytest.mark.parametrize(("X", "y"), [((6, 4, 2), 6), ((6, 4), (6, 2, 2)), ((), 6), ((6, 4), ())])
def test_a_wrong_number_of_dimensions(call, X, y):
    with pytest.raises(ValueError, match=r"dimension|shape|-D"):
        call(np.ones(X), np.ones(y))


@pytest.mark.parametrize(
    ("dtype", "cause"), [(complex, "complex"), (str, "text|str|<U"), ("M8[s]", "date")]
)
def test_values_that_are_not_real_numbers(call, dtype, cause):
    X, y = np.arange(24).reshape(6, 4), np.arange(6)
    with pytest.raises(TypeError, match=cause):
        call(X.astype(dtype), y)
    with pytest.raises(TypeError, match=cause):
        call(X, y.astype(dtype))


@pytest.mark.parametrize(
    "X", [None, "abc", {"a": 1}, [[1, 2], [3], [4]], np.array([1, "a", 2], object)], ids=repr
)
def test_things_that_are_not_arrays_of_numbers(X):
    with pytest.raises((TypeError, ValueError)):
        fastlr.fit(X, [1, 2, 3])


@pytest.mark.parametrize("function", [fastlr.cost, fastlr.gradient])
@pytest.mark.parametrize(("size", "intercept"), [(7, False), (4, True)])
def test_theta_of_the_wrong_length(data, function, size, intercept):
    with pytest.raises(ValueError, match=mentions("theta", size)):
        function(*data, np.ones(size), intercept=intercept)


def test_predict_with_the_wrong_number_of_columns(data):
    with pytest.raises(ValueError, match=mentions(4, 7)):
        fastlr.fit(*data).predict(np.ones((9, 7)))


@pytest.mark.parametrize(
    ("XtX", "Xty"),
    [
        (np.ones((2, 3)), np.ones(2)),
        (np.eye(3), np.ones(2)),
        (np.diag([1, np.nan]), np.ones(2)),
        (np.eye(2), [1, np.inf]),
    ],
)
def test_solve_gram_refuses_bad_arguments(XtX, Xty):
    with pytest.raises(ValueError, match=r"Xt[Xy]"):
        fastlr.solve_gram(XtX, Xty)


@pytest.mark.parametrize("function", [fastlr.fit, fastlr.gram])
@pytest.mark.parametrize(
    ("value", "cause"), [(-1e-9, "negative"), (np.nan, "missing"), (np.inf, "infinit")]
)
def test_a_bad_weight(data, function, value, cause):
    weights = np.ones(600)
    weights[417] = value
    with pytest.raises(ValueError, match=mentions("weight", cause, "row 417")):
        function(*data, weights=weights)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weights": np.zeros(600)}, ["weight"]),
        ({"weights": np.ones(599)}, ["weight", 599, 600]),
        ({"weights": np.ones((600, 2))}, ["weight"]),
        ({"ridge": -1.0}, ["ridge"]),
        ({"ridge": np.nan}, ["ridge"]),
        ({"ridge": np.inf}, ["ridge"]),
        ({"missing": "ignore"}, ["missing", "drop"]),
        ({"solver": "qr"}, ["solver", "normal"]),
        ({"degree": 0}, ["degree"]),
        ({"degree": -1}, ["degree"]),
    ],
)
def test_a_bad_option(data, options, words):
    with pytest.raises(ValueError, match=mentions(*words)):
        fastlr.fit(*data, **options)


@pytest.mark.parametrize("n", [30_001, 3_000_000])
def test_a_system_past_the_size_limit_is_refused_with_the_memory_needed(n):
    X = np.broadcast_to(1.0, (2 * n, n))
    with pytest.raises(ValueError, match=r"\d ?[GT]i?B"):
        fastlr.fit(X, X[:, 0], solver="normal")
    with pytest.raises(ValueError, match=r"\d ?[GT]i?B"):
        fastlr.gram(X[:2])


def test_a_coefficient_beyond_float64_is_named_in_a_warning():
    x = np.arange(9.0)
    X, y = np.c_[np.sin(x), 1e-200 * x], 1e200 * x
    with pytest.warns(RuntimeWarning, match="coefficient of 'x1' is too large"):
        model = fastlr.fit(X, y)
    assert model.coef[1] == np.inf
    np.testing.assert_allclose(model.predict(X[1:]), y[1:])
    with pytest.warns(RuntimeWarning, match="coefficient of 'x1' is too large"):
        fastlr.fit_rolling(X, y, window=5)
