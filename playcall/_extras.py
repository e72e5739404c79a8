"""The optional parts of playcall, and how to get them."""

import importlib.util
from typing import Literal


def missing_extra(
    extra: Literal["browser", "otel", "postgres", "ray", "web"], *modules: str
) -> str | None:
    """Say how to install ``extra`` if one of these top-level modules is missing."""
    if all(map(importlib.util.find_spec, modules)):
        return None
    return f"this needs the `{extra}` extra; in playcall's folder, run `pip install '.[{extra}]'`"
