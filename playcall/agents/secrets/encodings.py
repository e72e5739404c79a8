"""Looks for secrets through base64, hex and escapes, in time that is linear in the text."""

import binascii
import bisect
import html
import re
import string
from collections.abc import Callable, Iterator

import attrs

from playcall.agents.secrets.formats import Span

MAX_DEPTH = 3
"""How many encodings may lie on top of each other."""
MIN_ENCODED = 6
"""The bytes of the shortest secret that is found in base64 or hex. Less is there by chance."""

_ESCAPE = re.compile(
    r"""(?P<percent>%[0-7][0-9a-f]|%[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3})
    | (?P<hex>\\x[c-f][0-9a-f](?:\\x[89ab][0-9a-f]){1,3})
    | (?P<python>(?-i:\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}
        | \\[0-3][0-7]{2}|\\[nrt]))
    | (?P<quoted>\\[ -/:-@\[-`{-~])
    | (?P<entity>&(?:\#\d{1,6}|\#x[0-9a-f]{1,5}|amp|lt|gt|quot|apos);)""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_LINE_WITH_ESCAPES = re.compile(r"^[^%\\&\n]*+[%\\&].*", re.MULTILINE)
# Encoders break their lines at 60 characters or more. A diff puts a sign before each.
_BASE64 = r"(?<![\w+/-])[\w+/-]{%d,}+(?:(?<=[\w+/-]{40})\r?\n[ \t]*+[\w+/-]++)*+=*"
_HEX = re.compile(r"[0-9a-fA-F]{2}(?:(?:[ :]|,? ?0x|\r?\n[ +-]?)?+[0-9a-fA-F]){10,}+")
_DUMP_LINE = r"^[ +-]?[0-9a-f]{6,8}:?((?: {1,2}(?:[0-9a-f]{2}){1,2}\b){1,16}).*\n?"
_DUMP = re.compile(rf"(?:{_DUMP_LINE})++", re.MULTILINE)
_TEXT = rb"(?:[\t-\r -~]|[\xc2-\xf4][\x80-\xbf]{1,3}){%d,}+"
# With every digit made a 0, a plain search tells whether a pattern has anything to find.
_BASE64_DIGITS = bytes.maketrans(f"{string.ascii_letters}{string.digits}_+/-".encode(), b"0" * 66)
_HEX_DIGITS = bytes.maketrans(string.hexdigits.encode(), b"0" * 22)
_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n=")


@attrs.frozen
class Decoder:
    """Shows ``find`` a text and all that it encodes, and says where in the text the finds are."""

    find: Callable[[str], Iterator[Span]]
    shortest: int
    """The bytes of the shortest thing to find. Most words could be the base64 of a few."""

    def spans(self, text: str, depth: int = MAX_DEPTH) -> Iterator[Span]:
        """A run of base64 or hex that holds a find is a span as a whole."""
        yield from self.find(text)
        if not depth:
            return
        for run, readings in self._encoded_runs(text):
            words = b"\n".join(re.findall(_TEXT % self.shortest, b"\0".join(readings)))
            if words and any(self.spans(words.decode(errors="replace"), depth - 1)):
                yield run
        if not ("%" in text or "\\" in text or "&" in text):
            return
        for line in _LINE_WITH_ESCAPES.finditer(text):
            if (plain := unescape(line[0])) != line[0] and (
                spans := list(self.spans(plain, depth - 1))
            ):
                yield from _before_unescaping(line, spans)

    def _encoded_runs(self, text: str) -> Iterator[tuple[Span, list[bytes]]]:
        """Each run that may be encoded, as read from every place where its groups could start."""
        data, digits_needed = text.encode("ascii", "replace"), self.shortest * 4 // 3
        if b"0" * digits_needed in data.translate(_BASE64_DIGITS):
            for run in re.finditer(_BASE64 % digits_needed, text, re.ASCII):
                yield run.span(), _from_base64(run[0])
        # Hex has twelve digits but for what is between them, and a dump's line has six in a row.
        if b"0" * 12 in data.translate(_HEX_DIGITS, b" :,x\r\n+-"):
            yield from _hex_runs(text)
        if b"0" * 6 in data.translate(_HEX_DIGITS):
            yield from _dumps(text)


def _hex_runs(text: str) -> Iterator[tuple[Span, list[bytes]]]:
    for run in _HEX.finditer(text):
        yield run.span(), _from_hex(re.sub(r"0x|[^0-9a-f]", "", run[0].lower()))


def _dumps(text: str) -> Iterator[tuple[Span, list[bytes]]]:
    """As xxd, hexdump and od print them."""
    for run in _DUMP.finditer(text):
        digits = "".join(re.findall(_DUMP_LINE, run[0], re.MULTILINE)).replace(" ", "")
        yield (run.start(), run.end() - run[0].endswith("\n")), _from_hex(digits)


def unescape(text: str) -> str:
    return _ESCAPE.sub(_unescaped, text)


def _from_base64(run: str) -> list[bytes]:
    forms = {run, re.sub(r"\n[+-]", "", run)} if "\n" in run else (run,)
    digits = (form.translate(_URL_SAFE) for form in forms)
    parts = (it[skipped:] for it in digits for skipped in range(4))
    return [binascii.a2b_base64(it + "A" * (-len(it) % 4)) for it in parts]


def _from_hex(digits: str) -> list[bytes]:
    return [bytes.fromhex(it[: len(it) // 2 * 2]) for it in (digits, digits[1:])]


def _unescaped(escape: re.Match[str]) -> str:
    match escape.lastgroup:
        case "percent" | "hex":
            return bytes.fromhex(re.sub(r"%|\\[xX]", "", escape[0])).decode(errors="replace")
        case "python":
            halves = escape[0].encode().decode("unicode_escape").encode("utf-16", "surrogatepass")
            return halves.decode("utf-16", errors="replace")
        case "quoted":
            return escape[0][1]
    return html.unescape(escape[0])


def _before_unescaping(line: re.Match[str], spans: list[Span]) -> Iterator[Span]:
    """Where spans of an unescaped line lie in the text that has the line."""
    ends, shifts = [0], [0]
    for escape in _ESCAPE.finditer(line[0]):
        shifts.append(shifts[-1] + len(escape[0]) - len(_unescaped(escape)))
        ends.append(escape.end() - shifts[-1])
    for span in spans:
        start, end = (line.start() + at + shifts[bisect.bisect_right(ends, at) - 1] for at in span)
        yield start, end
