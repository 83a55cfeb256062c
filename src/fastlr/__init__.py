"""Fast and accurate linear least squares."""

from fastlr._errors import RankWarning
from fastlr._fit import fit
from fastlr._kernels import cost, gradient, gram, polynomial_features, solve_gram
from fastlr._model import Fit
from fastlr._ridge import RidgeSearch, ridge_cv
from fastlr._runtime import VERSION as __version__
from fastlr._runtime import get_num_threads, machine_limits, set_num_threads, show_config

__all__ = [
    "Fit",
    "RankWarning",
    "RidgeSearch",
    "__version__",
    "cost",
    "fit",
    "get_num_threads",
    "gradient",
    "gram",
    "machine_limits",
    "polynomial_features",
    "ridge_cv",
    "set_num_threads",
    "show_config",
    "solve_gram",
]
