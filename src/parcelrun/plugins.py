"""Loads a user's class from `module:Class`."""

import pkgutil
from typing import Any

from parcelrun.errors import BadInput


def load_class(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise BadInput(
            f"Cannot load {name}: {error}. Install the module, or put it in the study's folder."
        ) from error
