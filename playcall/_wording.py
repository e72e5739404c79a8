"""How counts, times and money are written, in terminals, pages and evidence alike."""

import re

# Controls, lone surrogates, and the marks that reorder text or break a line unseen.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def visible(text: str) -> str:
    """Spell out each character that would hide or move text. Line breaks and tabs stay."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def duration(seconds: float) -> str:
    for size, unit, until in (0.001, "ms", 999.5), (1, "s", 120), (60, "min", 120):
        if seconds / size < until:
            return f"{round(seconds / size, 0 if unit == 'ms' else 1):.3g} {unit}"
    return f"{seconds / 3600:,.1f} h"


def dollars(usd: float, *, exact: bool = False) -> str:
    """Round an amount for reading, unless it must be ``exact``, as a cap that the user set."""
    if exact or not usd:
        return f"${usd:,.9f}".rstrip("0").removesuffix(".")
    if usd < 0.0001:
        return "<$0.0001"
    return f"${usd:.4f}".removesuffix("0").removesuffix("0") if usd < 0.1 else f"${usd:,.2f}"
