"""scikit-learn's linear models on fastlr's solver. Change the import and keep the rest."""

from fastlr._extras import require

require("sklearn", extra="sklearn")

from fastlr.sklearn._linear import LinearRegression, Ridge  # noqa: E402
from fastlr.sklearn._search import RidgeCV  # noqa: E402

__all__ = ["LinearRegression", "Ridge", "RidgeCV"]
