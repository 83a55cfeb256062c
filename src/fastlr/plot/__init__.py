"""Plots of fits, with Matplotlib. Each function draws on `ax`, or a new figure, and returns it."""

from ._descent import contours, costs
from ._fits import coefficients, residuals
from ._searches import lasso_errors, lasso_path, ridge_errors, ridge_path

__all__ = [
    "coefficients",
    "contours",
    "costs",
    "lasso_errors",
    "lasso_path",
    "residuals",
    "ridge_errors",
    "ridge_path",
]
