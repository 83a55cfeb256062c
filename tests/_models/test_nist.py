"""NIST's certified results for linear least squares."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlr

pytestmark = pytest.mark.filterwarnings("ignore::fastlr.RankWarning")

WAMPLER = [f"Wampler{number}" for number in range(1, 6)]


def load(folder, name):
    table = np.loadtxt(folder / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    certified = json.loads((folder / "nist" / "certified.json").read_text())[name]
    return table[:, 1:], table[:, 0], certified


@pytest.mark.parametrize(
    "name", ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *WAMPLER]
)
@pytest.mark.parametrize("copies", [1, 200])
def test_every_coefficient_has_13_digits(reference_data, isa, name, copies):
    X, y, certified = load(reference_data, name)
    X, y = np.tile(X, (copies, 1)), np.tile(y, copies)  # more rows, the same solution
    fit = fastlr.fit(X, y, degree=certified["degree"], intercept=certified["intercept"])
    assert_allclose(fit.theta, np.array(certified["coef"], float), rtol=1e-13)
    assert fit.rank == len(fit.coef)
    assert fit.r2 == pytest.approx(float(certified["r2"]), rel=1e-9)
    rss = copies * float(certified["ss_residual"])
    assert fit.rss == pytest.approx(rss, rel=1e-9, abs=1e-28 * (y @ y))


@pytest.mark.parametrize(
    ("name", "digits"), [("Filip", 7.5), ("Pontius", 13), *((name, 13) for name in WAMPLER)]
)
def test_from_a_matrix_of_powers(reference_data, isa, name, digits):
    x, y, certified = load(reference_data, name)
    fit = fastlr.fit(x ** np.arange(1, certified["degree"] + 1), y)
    assert_allclose(fit.theta, np.array(certified["coef"], float), rtol=10.0**-digits)
    assert fit.rank == certified["degree"]
