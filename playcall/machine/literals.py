"""Numbers and booleans that came as text."""

import math
import re

_NUMBER = re.compile(r"[+-]?[0-9]{1,300}(?P<fraction>(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)")
_BOOLEANS = {"true": True, "false": False}


def read_literal(text: str) -> bool | int | float:
    """Return the number or boolean that is all of ``text``, or raise ``ValueError``."""
    text = text.strip()
    if (boolean := _BOOLEANS.get(text.lower())) is not None:
        return boolean
    if number := _NUMBER.fullmatch(text):
        value = float(text) if number["fraction"] else int(text)
        if math.isfinite(value):
            return value
    raise ValueError("it is neither a number, nor true or false")
