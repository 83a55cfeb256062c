"""A column may have two roles, no argument is ignored, and a label may be missing."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import waves

import fastlr
import fastlr.dask

i, a, b, e = waves()
k = i // 20
PANEL = pd.DataFrame({"x": a + k, "k": k, "y": 2 * a + k * k + e})
FITS = {
    "fit": fastlr.fit,
    "descent": fastlr.gradient_descent,
    "groups": lambda X, y, **options: fastlr.fit_groups(X, y, i % 2, **options),
    "windows": lambda X, y, **options: fastlr.fit_rolling(X, y, 50, **options),
    "search": lambda X, y, **options: fastlr.ridge_cv(X, y, [1], **options),
    "stream": lambda X, y, **options: fastlr.fit_batches([X], y, **options),
    "dask": lambda X, y, **options: fastlr.dask.fit(dd.from_pandas(X, 2), y, **options),
}


def test_a_category_that_is_also_the_cluster():
    model = fastlr.fit(PANEL, "y", categories=["k"], cov="cluster", clusters="k")
    assert_allclose(model.coef[0], 2.000086024, rtol=1e-9)


def test_a_column_with_one_other_role_is_a_feature_only_if_named():
    assert fastlr.fit(PANEL, "y", cov="cluster", clusters="k").names == ("x",)
    assert fastlr.fit(PANEL, "y", weights="k").names == ("x",)
    assert fastlr.fit(PANEL, "y", weights="k", features=["x", "k"]).names == ("x", "k")
    assert len(fastlr.ridge_cv(PANEL, "y", [1], cv="k", categories=["k"]).fit.names) == 10
    assert len(fastlr.fit_groups(PANEL, "y", "k", categories=["k"], ridge=1).names) == 10


@pytest.mark.parametrize("way", FITS)
def test_a_category_that_is_no_feature_is_refused(way):
    with pytest.raises(ValueError, match="categories names 'k', which features leaves out"):
        FITS[way](PANEL, "y", features=["x"], categories=["k"])
    with pytest.raises(ValueError, match="'y' is named both in y and in categories"):
        FITS[way](PANEL, "y", categories=["y"])


GAPPED = {
    "nan": np.where(i == 3, np.nan, k),
    "none": np.where(i == 3, None, k.astype(str)),
    "masked": np.ma.array(k, mask=i == 3),
    "two columns": (np.where(i == 3, np.nan, k), np.zeros(200)),
}
KEPT = i != 3


@pytest.mark.parametrize("kind", GAPPED)
def test_a_row_without_a_cluster_is_dropped_on_request(kind):
    with pytest.raises(ValueError, match="missing label in row 3"):
        fastlr.fit(a, e, cov="cluster", clusters=GAPPED[kind])
    model = fastlr.fit(a, e, cov="cluster", clusters=GAPPED[kind], missing="drop")
    expected = fastlr.fit(a[KEPT], e[KEPT], cov="cluster", clusters=k[KEPT])
    assert_allclose(model.stderr, expected.stderr, rtol=1e-10)
    assert model.n_dropped == model.summary().n_dropped == 1
    assert str(model.summary()).startswith("199 rows (1 dropped)")


@pytest.mark.parametrize("kind", GAPPED)
def test_a_row_without_a_group_or_a_fold_is_dropped_on_request(kind):
    labels = GAPPED[kind]
    fits = fastlr.fit_groups(a, e, labels, missing="drop")
    assert_allclose(fits.theta, fastlr.fit_groups(a[KEPT], e[KEPT], k[KEPT]).theta, rtol=1e-10)
    assert_array_equal(np.isnan(fits.fitted(a)), ~KEPT)

    windows = fastlr.fit_rolling(a, e, 5, groups=labels, missing="drop")
    expected = fastlr.fit_rolling(a[KEPT], e[KEPT], 5, groups=k[KEPT])
    assert_allclose(windows.theta[KEPT], expected.theta, rtol=1e-8)
    assert np.isnan(windows.theta[3]).all()

    search = fastlr.ridge_cv(a, e, [1], cv=labels, missing="drop")
    assert_allclose(search.errors, fastlr.ridge_cv(a[KEPT], e[KEPT], [1], cv=k[KEPT]).errors)
    assert search.fit.n_dropped == 1


def test_a_level_found_only_in_a_row_without_a_label_gets_no_term():
    table = {"x": a, "c": np.where(i == 3, "only", np.where(i % 2, "p", "q")), "g": GAPPED["nan"]}
    model = fastlr.fit(table, e, cov="cluster", clusters="g", missing="drop")
    assert model.names == ("x", "c[q]")
