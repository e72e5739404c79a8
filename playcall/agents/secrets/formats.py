"""Finds the secrets that their form gives away: vendors' keys, and logins in URLs and headers."""

import re
from collections.abc import Iterator
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]

_URL_REST = r"""[^\s"'`<>\\]*"""
_KEY_LINE = r"[A-Z0-9 ]{0,40}PRIVATE KEY[A-Z ]{0,10}-----"
_DATABASE = r"(?:postgres(?:ql)?|mysql|mongodb(?:\+srv)?|rediss?)"
_NO_STAND_IN = r"(?![$\[{<%]\D|\*+@)"
"""Not ``$PASSWORD``, ``{password}``, ``***`` or a secret that is redacted already."""

URL_PASSWORD = re.compile(
    rf"""://[^\s:/"`<>\[]{{0,256}}+:{_NO_STAND_IN}(?!\d+[/,])"""
    r"""(?P<secret>[^\s/"`<>]{1,512}|[^\s@"`<>]{1,512})@[\w\[]"""
)

# The prefixes of vendors' keys, by what follows them.
_TOKENS = {
    r"[\w-]{20,}": ("sk-", "AIza", "ya29.", "GOCSPX-", "glpat-", "pypi-AgE", "AGE-SECRET-KEY-"),
    r"[A-Za-z0-9]{24,}": ("npm_", "sk_test_", "whsec_", "gsk_", "xai-"),
    r"\w{16,}": ("sk_live_", "rk_live_"),
    r"[\w-]{16,}": ("e2b_",),
    r"[pousr]_\w{20,}": ("gh",),
    r"\w{20,}": ("github_pat_",),
    r"\w{30,}": ("hf_",),
    r"[A-Z0-9]{16}(?![A-Z0-9])": ("AKIA", "ASIA"),
    r"[baprs]-[\w-]{20,}": ("xox",),
}


def _token(prefix: str, rest: str) -> tuple[str, str]:
    """A key starts a word or, in embedded JSON, follows the letter of an escape."""
    start = re.escape(prefix)  # A pattern that starts with plain text is searched for faster.
    return prefix, rf"{start}(?:(?<![A-Za-z0-9]{start})|(?<=\\[nrt]{start})){rest}"


# Each pattern is tried only on text that holds its clue, which is far cheaper to look for.
# Where it has a group `secret`, the rest of the match stays.
_FORMATS = tuple(
    (clue, re.compile(pattern, re.ASCII | re.DOTALL))
    for clue, pattern in (
        ("PRIVATE KEY", rf"-----BEGIN {_KEY_LINE}.*?(?:-----END {_KEY_LINE}|\Z)"),
        # The tail of some output may start inside a key.
        ("PRIVATE KEY", rf"\A(?:(?!-----BEGIN {_KEY_LINE}).)*?-----END {_KEY_LINE}"),
        ("://", rf"{_DATABASE}://[^\s:/@]*:[^\s@]{{1,512}}@{_URL_REST}"),
        ("://", URL_PASSWORD.pattern),
        ("://", r"://(?=[^@]{0,64}\d)(?P<secret>[\w-]{20,256})(?::[\w-]{0,20})?@\w"),
        ("e2b", rf"https?://[\w.:@-]{{0,512}}e2b{_URL_REST}"),
        ("hooks.slack.com/", r"hooks\.slack\.com/\w+/(?P<secret>[\w/]{20,})"),
        ("Bearer ", r"Bearer +[\w.~+/=-]{24,}"),
        ("_authToken=", r"_authToken=[\w.~+/=-]{20,}"),
        (
            "uthorization",
            r"""uthorization["']? ?[:=] ?["']?(?i:basic|bearer|token) +"""
            r"(?P<secret>(?![A-Z_]+\b|[a-z_]{1,15}\b)[\w.~+/=-]{8,})",
        ),
        (
            "curl ",
            rf"""curl [^\n]{{0,256}}?(?<= )(?:-u ?|--user[ =])["']?[^\s:]{{0,256}}:{_NO_STAND_IN}"""
            r"""(?P<secret>[^\s"'\\&]+)""",
        ),
        ("eyJ", r"(?:(?<![\w-])|(?<=\\[nrt]))eyJ[\w-]{20,}\.[\w-]{20,}\.[\w-]{10,}"),
        *(_token(prefix, rest) for rest, prefixes in _TOKENS.items() for prefix in prefixes),
    )
)
_CLUES = {clue for clue, _ in _FORMATS}


def formatted_secrets(text: str) -> Iterator[Span]:
    """Where the text has a secret of a known format."""
    if not (found := set(filter(text.__contains__, _CLUES))):
        return
    for clue, pattern in _FORMATS:
        if clue in found:
            for match in pattern.finditer(text):
                yield match.span(match.lastgroup or 0)
