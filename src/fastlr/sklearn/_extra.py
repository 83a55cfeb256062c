"""Imported first, so that a missing scikit-learn is reported with the extra that brings it."""

from fastlr._interface import require

_version = require("sklearn", extra="sklearn").__version__

# Before this, weights did not reach the scores of RidgeCV's folds, so the two classes would differ.
if tuple(map(int, _version.split(".")[:2])) < (1, 7):
    raise ImportError(f"fastlr.sklearn needs scikit-learn 1.7 or later, not {_version}.")
