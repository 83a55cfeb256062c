"""`fit` on ordinary data, and the `Fit` that it returns."""

import copy
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_accurate, correct_digits, exact_fit, numpy_fit, planted, solved

import fastlr

seeds = st.integers(0, 2**32 - 1)


@pytest.fixture
def data():
    return planted(300, 4, cond=3, offset=2)


def test_a_line_through_two_points():
    fit = fastlr.fit([1, 3], [5, 9])
    assert_allclose(fit.theta, [3, 2], rtol=1e-15)
    assert fit.r2 == pytest.approx(1)


def test_attributes(data):
    X, y = data
    fit, exact = fastlr.fit(X, y), exact_fit(X, y)
    assert_accurate(fit, exact)
    assert isinstance(fit, fastlr.Fit)
    assert fit.coef.dtype == np.float64
    assert isinstance(fit.intercept, float)
    assert_array_equal(fit.theta, np.r_[fit.intercept, fit.coef])
    assert fit.names == ("x0", "x1", "x2", "x3")
    assert (fit.rank, fit.method, fit.n_rows, fit.n_dropped) == (4, "cholesky", 300, 0)
    assert not fit.dependencies
    assert fit.r2 == pytest.approx(exact.r2, rel=1e-10)


def test_without_an_intercept_nothing_is_centred(data):
    X, y = data
    fit = fastlr.fit(X, y, intercept=False)
    assert_accurate(fit, exact_fit(X, y, intercept=False))
    assert fit.intercept == 0.0
    assert_array_equal(fit.theta, fit.coef)
    assert fit.r2 == pytest.approx(1 - fit.rss / (y @ y), rel=1e-10)
    assert fit.score(X, y) == pytest.approx(fit.r2, rel=1e-10)


@given(n=st.integers(1, 40), spare=st.integers(10, 700), intercept=st.booleans(), seed=seeds)
def test_agrees_with_numpy(isa, threads, n, spare, intercept, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((2 * n + spare, n)), rng.standard_normal(2 * n + spare)
    theta = fastlr.fit(X, y, intercept=intercept).theta
    assert_allclose(theta, numpy_fit(X, y, intercept=intercept), rtol=0, atol=1e-12)


@pytest.mark.parametrize("n", [1, 7, 23])
def test_every_row_count_around_the_block_edges(isa, n):
    rng = np.random.default_rng(n)
    X, y = rng.standard_normal((1030, n)), rng.standard_normal(1030)
    for m in [*range(2 * n + 3, 270), *range(509, 516), *range(1021, 1028)]:
        theta = fastlr.fit(X[:m], y[:m]).theta
        assert_allclose(theta, numpy_fit(X[:m], y[:m]), rtol=0, atol=1e-12, err_msg=f"{m} rows")


def test_every_column_count_around_the_tile_edges(isa):
    rng = np.random.default_rng(0)
    X, coef = rng.integers(-99, 100, (700, 400)) / 64, rng.integers(-9, 10, 400)
    for n in [*range(1, 100), *range(126, 131), *range(190, 195), *range(253, 400, 11)]:
        fit = fastlr.fit(X[:, :n], X[:, :n] @ coef[:n] + 3)
        assert_allclose(fit.theta, np.r_[3, coef[:n]], rtol=0, atol=1e-11, err_msg=f"{n} columns")


@pytest.mark.parametrize("shape", [(200_002, 3), (20_002, 33), (1_502, 331)], ids=str)
def test_work_that_is_split_between_threads(threads, shape):
    X, y, exact = solved(*shape, cond=2)
    assert_accurate(fastlr.fit(X, y), exact)


@given(m=st.integers(20, 600), n=st.integers(1, 8), seed=seeds)
def test_the_order_of_rows_and_columns_does_not_matter(m, n, seed):
    X, y = planted(m, n, cond=10, offset=100, units=3, seed=seed)
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(m), rng.permutation(n)
    coef = fastlr.fit(X[rows][:, columns], y[rows]).coef
    assert correct_digits(coef[np.argsort(columns)], exact_fit(X, y)) >= 12


@given(powers=st.lists(st.integers(-300, 300), min_size=4, max_size=4))
def test_scaling_a_column_scales_its_coefficient_alone(data, powers):
    X, y = data
    scales = 2.0 ** np.array(powers)
    plain, scaled = fastlr.fit(X, y), fastlr.fit(X * scales, y)
    assert_allclose(scaled.theta * np.r_[1, scales], plain.theta, rtol=0, atol=1e-11)
    assert scaled.cond == pytest.approx(plain.cond, rel=1e-6)


@given(shifts=st.lists(st.integers(-(10**12), 10**12), min_size=4, max_size=4))
def test_shifting_changes_the_intercept_alone(shifts):
    rng = np.random.default_rng(0)
    table = rng.integers(-1000, 1000, (500, 4)) / 8
    table[:, 3] += table[:, :3] @ [1, 2, 3]
    moved = table + shifts
    plain, shifted = (fastlr.fit(t[:, :3], t[:, 3]) for t in (table, moved))
    assert_allclose(shifted.coef, plain.coef, rtol=1e-11)
    assert shifted.rss == pytest.approx(plain.rss, rel=2e-9)


def test_predict(isa):
    rng = np.random.default_rng(0)
    for n in [*range(1, 27), 65]:
        fit = fastlr.fit(*planted(100, n, offset=1))
        for m in [1, 2, 7, 8, 9, 257]:
            new = rng.standard_normal((m, n))
            predicted = fit.predict(new)
            assert predicted.shape == (m,)
            assert_allclose(predicted, new @ fit.coef + fit.intercept, rtol=0, atol=1e-13)


def test_predict_reads_a_vector_as_one_row_or_as_the_only_feature(data):
    X, y = data
    several, single = fastlr.fit(X, y), fastlr.fit(X[:, 0], y)
    assert several.predict(X[3]).shape == (1,)
    assert_allclose(several.predict(X[3]), several.predict(X)[3:4], rtol=1e-13)
    assert_allclose(single.predict(X[:4, 0]), X[:4, 0] * single.coef + single.intercept)


def test_score_is_r2_on_the_rows_given(data):
    X, y = data
    fit = fastlr.fit(X[:200], y[:200])
    errors = X[200:] @ fit.coef + fit.intercept - y[200:]
    assert fit.score(X[200:], y[200:]) == pytest.approx(1 - np.mean(errors**2) / y[200:].var())
    assert fit.score(X[:200], y[:200]) == pytest.approx(fit.r2, rel=1e-10)
    assert fit.score(X, -y) < 0


def test_a_constant_target(data):
    fit = fastlr.fit(data[0], np.full(300, 0.1))
    assert_allclose(fit.theta, [0.1, 0, 0, 0, 0], rtol=1e-15, atol=1e-16)
    assert 0 <= fit.rss <= 1e-28 * 300 * 0.1**2


@pytest.mark.parametrize("name", ["coef", "intercept", "theta", "rank", "rss", "something_new"])
def test_attributes_cannot_be_set(data, name):
    fit = fastlr.fit(*data)
    with pytest.raises(AttributeError):
        setattr(fit, name, 0)


@pytest.mark.parametrize(
    "clone",
    [lambda f: f, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))],
    ids=["original", "copied", "pickled"],
)
def test_a_fit_and_its_copies_agree_and_are_read_only(data, clone):
    fit = fastlr.fit(*data)
    other = clone(fit)
    for name in ["theta", "names", "rank", "cond", "method", "n_rows", "rss", "r2"]:
        assert_array_equal(getattr(other, name), getattr(fit, name))
    assert_array_equal(other.predict(data[0]), fit.predict(data[0]))
    with pytest.raises(ValueError, match="read-only"):
        other.coef[0] = 0


def test_a_fit_holds_no_training_rows():
    X, y = planted(20_000, 3)
    fit = fastlr.fit(X, y)
    before = fit.predict(np.eye(3))
    X[:], y[:] = np.nan, np.nan
    assert_array_equal(fit.predict(np.eye(3)), before)
    assert len(pickle.dumps(fit)) < 10_000


@pytest.mark.parametrize("n", [2, 200])
def test_repr_is_short(n):
    text = repr(fastlr.fit(*planted(3 * n, n)))
    assert "Fit" in text
    assert "object at" not in text
    assert len(text) < 1000


@pytest.mark.parametrize("name", ["ex1data1", "ex1data2"])
def test_course_data(reference_data, name):
    table = np.loadtxt(reference_data / "course" / f"{name}.txt", delimiter=",")
    known = json.loads((reference_data / "course" / "expected.json").read_text())[name]
    theta = np.array(known["recomputed"]["normal_equation_theta"], float)
    assert_allclose(fastlr.fit(table[:, :-1], table[:, -1]).theta, theta, rtol=1e-12)
