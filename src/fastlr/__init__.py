"""Fast and accurate linear least squares."""

from fastlr._descent import Descent, gradient_descent
from fastlr._errors import ConvergenceError, ConvergenceWarning, DivergenceError, RankWarning
from fastlr._fit import fit
from fastlr._fits import Fits
from fastlr._kernels import cost, gradient, gram, polynomial_features, solve_gram
from fastlr._lstsq import lstsq
from fastlr._many import fit_groups, fit_rolling
from fastlr._model import Fit
from fastlr._ridge import RidgeSearch, ridge_cv
from fastlr._runtime import VERSION as __version__
from fastlr._runtime import get_num_threads, machine_limits, set_num_threads, show_config
from fastlr._statistics.summary import Summary

__all__ = [
    "ConvergenceError",
    "ConvergenceWarning",
    "Descent",
    "DivergenceError",
    "Fit",
    "Fits",
    "RankWarning",
    "RidgeSearch",
    "Summary",
    "__version__",
    "cost",
    "fit",
    "fit_groups",
    "fit_rolling",
    "get_num_threads",
    "gradient",
    "gradient_descent",
    "gram",
    "lstsq",
    "machine_limits",
    "polynomial_features",
    "ridge_cv",
    "set_num_threads",
    "show_config",
    "solve_gram",
]
