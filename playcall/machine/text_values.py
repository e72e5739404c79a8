"""Text in a condition, where it may stand for a boolean or a number.

To Python, ``"false"`` is true, ``"0"`` is not ``0`` and ``"10"`` is less than ``"9"``. Here a text
is read as what it says, and one that cannot be read so is an error, never a silent false.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

from playcall.files.faults import describe
from playcall.ports.results import is_cut

_NUMBER = re.compile(r"[+-]?[0-9]{1,300}(?P<fraction>(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)")
_BOOLEANS = {"true": True, "false": False}
_TRUTHS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off", "none", "null"), False),
}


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


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[["Text", Any], bool]:
    def method(text: "Text", other: Any) -> bool:
        if isinstance(other, int | float):
            return compare(number(text), other)
        if not isinstance(other, str):
            return compare(str(text), other)
        numeric = is_number(text), is_number(other)
        if all(numeric) or (
            any(numeric) and any(isinstance(it, AgentText) for it in (text, other))
        ):
            return compare(number(text), number(other))
        return compare(str(text), str(other))

    return method


class Text(str):
    """Text that says neither true nor false is true, so that ``when: log`` asks if there is any."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return _truth(self) is not False

    def __eq__(self, other: object) -> bool:
        if isinstance(other, bool):
            return boolean(self) is other
        if isinstance(other, int | float):
            return number(self) == other
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __contains__(self, part: Any) -> bool:
        return super().__contains__(part) or part in str(whole(self))

    __hash__ = str.__hash__
    __lt__ = _ordering(operator.lt)
    __le__ = _ordering(operator.le)
    __gt__ = _ordering(operator.gt)
    __ge__ = _ordering(operator.ge)


class AgentText(Text):
    """An agent's own wording, in which "It leaks" and "probably" must not pass for true."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return boolean(self)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str) and other.lower() in ("true", "false"):
            other = boolean(other)
        return super().__eq__(other)

    __hash__ = str.__hash__


class QuotedText(Text):
    """The author's own words in the condition. ``limit == 'none'`` is just false of a number."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, AgentText):
            return other == str(self)
        if not isinstance(other, int | float):
            return str.__eq__(self, other)
        try:
            return read_literal(self) == other
        except ValueError:
            return False

    __hash__ = str.__hash__


def whole(value: Any) -> Any:
    """Refuse an output that was cut, since the answer may lie in the part that is missing."""
    if isinstance(value, str) and is_cut(value):
        raise ValueError(
            "the output that it reads was cut, and the answer may be in the part that is missing; "
            "have the script search its own output, or use `capture_json`"
        )
    return value


def boolean(text: str) -> bool:
    if (truth := _truth(text)) is None:
        raise ValueError(
            f"{describe(text)} is neither true nor false; to ask if there is any text, "
            "write != '', or else give the field `type: boolean`"
        )
    return truth


def number(text: str) -> float:
    if not is_number(text):
        raise ValueError(f"{describe(text)} is not a number")
    return read_literal(text)


def is_number(text: str) -> bool:
    try:
        return not isinstance(read_literal(text), bool)
    except ValueError:
        return False


def _truth(text: str) -> bool | None:
    if is_number(text):
        return read_literal(text) != 0
    word = text.strip().lower()
    return _TRUTHS.get(word.strip("*`'\".!")) if word else False
