"""Optional dependencies, imported when first used."""

from importlib import import_module
from types import ModuleType


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or raise an ImportError that names the extra which brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which comes with fastlr's {extra!r} extra: "
            f'in a checkout of fastlr, run pip install ".[{extra}]"'
        ) from error
