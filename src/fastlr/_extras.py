"""Optional dependencies, imported when first used."""

from importlib import import_module
from types import ModuleType
from typing import Any

from fastlr._errors import listing

FRAME_MAKERS = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or raise an ImportError that names the extra which brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which comes with fastlr's {extra!r} extra: "
            f'in a checkout of fastlr, run pip install ".[{extra}]"'
        ) from error


def make_frame(columns: dict[str, Any], library: str) -> Any:
    """A table of the library that the user names, and so has."""
    if library not in FRAME_MAKERS:
        raise ValueError(f"library must be one of {listing(list(FRAME_MAKERS))}, not {library!r}.")
    return getattr(import_module(library), FRAME_MAKERS[library])(columns)
