"""Statistics that would mislead are centred, or NaN with a reason."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import waves
from scipy import sparse

import fastlr
from fastlr.sklearn import LinearRegression

i, a, b, e = waves()
k = i // 20

WAYS = {
    "fit": fastlr.fit,
    "sparse": lambda X, y, **options: fastlr.fit(sparse.csr_array(X), y, **options),
    "gd": lambda X, y, **options: fastlr.fit(X, y, solver="gd", **options),
    "descent": fastlr.gradient_descent,
    "stream": lambda X, y, **o: fastlr.fit_batches([(X[:3], y[:3]), (X[3:], y[3:])], **o),
    "folds": lambda X, y, **options: fastlr.ridge_cv(X, y, [0], **options).fit,
    "loo": lambda X, y, **options: fastlr.ridge_cv(X, y, [0], cv="loo", **options).fit,
    "group": lambda X, y, **options: fastlr.fit_groups(X, y, np.zeros(len(y)), **options),
    "window": lambda X, y, **options: fastlr.fit_rolling(X, y, len(y), **options),
}


def last_r2(model):
    return np.ravel(model.r2)[-1]


def test_errors_of_a_dummy_clustered_by_itself_are_zero_by_construction():
    x, y = [0, 0, 0, 1, 1, 1], [3.1, 9.2, 1.4, 6.3, 5.2, 2.7]
    model = fastlr.fit(x, y, cov="cluster", clusters=x)
    summary = model.summary()
    for values in summary.stderr, summary.p, summary.f, model.covariance:
        assert np.isnan(values).all()
    assert np.isnan(model.interval([0, 1], kind="confidence")).all()
    assert "zero by construction" in summary.notes[0]


@pytest.mark.parametrize("size", [20, 2])  # few levels are packed, and many are walked
def test_a_feature_beside_dummies_for_the_clusters_keeps_its_error(size):
    labels = i // size
    table = {"x": a + labels, "k": labels}
    model = fastlr.fit(table, 2 * a + e, categories=["k"], cov="cluster", clusters="k")
    assert_array_equal(np.flatnonzero(~np.isnan(model.stderr)), [1])

    x, y = (v.reshape(-1, size) - v.reshape(-1, size).mean(axis=1)[:, None] for v in (a, e))
    scores, count = (x * (y - x * (x * y).sum() / (x * x).sum())).sum(axis=1), len(x)
    factor = count / (count - 1) * 199 / (199 - count)
    assert_allclose(model.stderr[1], np.sqrt(factor * scores @ scores) / (x * x).sum(), rtol=1e-8)


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3"])
def test_the_only_row_of_a_dummy_gives_it_no_robust_error(cov):
    summary = fastlr.fit([0, 0, 0, 1], [1, 2, 4, 9], cov=cov).summary()
    assert_array_equal(np.isnan(summary.stderr), [False, True])
    assert "leverage one" in summary.notes[0]


def test_r2_and_f_beside_the_users_own_ones():
    X, y = np.c_[np.ones(8), np.arange(8)], [101, 99, 102, 98, 100, 103, 97, 101]
    model = fastlr.fit(X, y, intercept=False)
    summary = model.summary()
    assert_allclose([summary.r2, model.score(X, y)], 0.005153576582, rtol=1e-9)
    assert_allclose(summary.f_p, 0.866, atol=5e-4)
    assert summary.centred
    assert "uncentred" not in str(summary)


CONSTANTS = {"ones": np.c_[np.ones(200), a], "one-hot": np.c_[np.eye(4)[np.arange(200) % 4], a]}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", CONSTANTS)
def test_r2_is_centred_if_the_features_span_a_constant(way, kind):
    X, y = CONSTANTS[kind], 100 + 0.01 * a + e
    assert_allclose(last_r2(WAYS[way](X, y, intercept=False)), fastlr.fit(X[:, 1:], y).r2, 1e-8)


@pytest.mark.parametrize("cov", ["classic", "HC1", "cluster"])
@pytest.mark.parametrize("kind", CONSTANTS)
def test_the_f_test_is_then_that_of_a_fit_with_an_intercept(cov, kind):
    X, y = CONSTANTS[kind], 100 + 0.01 * a + e
    options = {"cov": cov, "clusters": k if cov == "cluster" else None}
    found = fastlr.fit(X, y, intercept=False, **options).summary()
    expected = fastlr.fit(X[:, 1:], y, **options).summary()
    for name in "f", "f_p", "r2_adjusted":
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6)


def test_the_summary_says_when_r2_is_uncentred():
    summary = fastlr.fit(a, 1 + a, intercept=False).summary()
    assert not summary.centred
    assert "uncentred R²" in str(summary)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("value", [0, 0.1, 5])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_constant_target_has_no_r2(way, value, intercept):
    X = np.c_[a, b if intercept else np.ones(200)]
    assert np.isnan(last_r2(WAYS[way](X, np.full(200, value), intercept=intercept)))


def test_an_estimator_scores_a_constant_target_as_scikit_learn_does():
    X, y = np.c_[a, b], np.full(200, 5.0)
    assert LinearRegression().fit(X, y).score(X, y) == 1
