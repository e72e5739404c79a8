"""Takes secrets and local paths out of text before it is stored.

Names, email addresses and other personal data are not detected.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import trio

from playcall.ports.errors import PlaycallError

SECRET = "[REDACTED_SECRET]"
LOCAL_PATH = "[REDACTED_LOCAL_PATH]"
RUNTIME_PATH = "[REDACTED_RUNTIME_PATH]"
TARGET_CWD = "[target-cwd]"
MIN_SECRET_LENGTH = 4

# In embedded JSON a token may follow the letter of an escape, as in "\nsk-...".
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_PATH_START = r"(?:(?<![\w.\]-])|(?<=\\[nrt])|(?<=\s-[A-Za-z])|(?<=^-))"
_PATH_REST = r"""(?:[^\s"'`<>)]*[^\s"'`<>)\\])?"""
_URL_REST = r"""[^\s"'`<>\\]*"""
_KEY_LINE = r"[A-Z0-9 ]{0,40}PRIVATE KEY[A-Z ]{0,10}-----"
_DATABASE = r"(?:postgres(?:ql)?|mysql|mongodb(?:\+srv)?|rediss?)"

# Each pattern is tried only on text that holds its clue, which is far cheaper to look for.
_SHAPES = tuple(
    (clue, re.compile(pattern, re.ASCII | re.DOTALL | re.MULTILINE), replacement)
    for clue, pattern, replacement in (
        ("PRIVATE KEY", rf"-----BEGIN {_KEY_LINE}.*?(?:-----END {_KEY_LINE}|\Z)", SECRET),
        # The tail of some output may start inside a key.
        ("PRIVATE KEY", rf"\A.*-----END {_KEY_LINE}", SECRET),
        ("://", rf"{_DATABASE}://[^\s:/@]*:[^\s@]{{1,512}}@{_URL_REST}", SECRET),
        ("e2b", rf"https?://[\w.:@-]{{0,512}}e2b{_URL_REST}", SECRET),
        ("Bearer ", r"Bearer +[\w.~+/=-]{24,}", SECRET),
        ("_authToken=", r"_authToken=[\w.~+/=-]{20,}", SECRET),
        ("eyJ", r"(?:(?<![\w-])|(?<=\\[nrt]))eyJ[\w-]{20,}\.[\w-]{20,}\.[\w-]{10,}", SECRET),
        ("sk-", rf"{_START}sk-[\w-]{{20,}}", SECRET),
        ("k_live_", rf"{_START}[sr]k_live_\w{{16,}}", SECRET),
        ("e2b_", rf"{_START}e2b_[\w-]{{16,}}", SECRET),
        ("_", rf"{_START}(?:gh[pousr]_\w{{20,}}|github_pat_\w{{20,}}|hf_\w{{30,}})", SECRET),
        ("AKIA", rf"{_START}AKIA[A-Z0-9]{{16}}(?![A-Z0-9])", SECRET),
        ("AIza", rf"{_START}AIza[\w-]{{20,}}", SECRET),
        ("xox", rf"{_START}xox[baprs]-[\w-]{{20,}}", SECRET),
        ("/tmp/", rf"{_PATH_START}(?:/private)?/tmp/{_PATH_REST}", LOCAL_PATH),
        ("/var/folders/", rf"{_PATH_START}(?:/private)?/var/folders/{_PATH_REST}", LOCAL_PATH),
        ("/Users/", rf"{_PATH_START}/Users/\w{_PATH_REST}", LOCAL_PATH),
        ("/home/", rf"{_PATH_START}/home/\w{_PATH_REST}", RUNTIME_PATH),
    )
)

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|_PASS|CREDENTIALS?)(_|$)", re.I)
_SETTING_NAME = re.compile(r"PATH|HOME|SHELL|TERM|TMPDIR|TZ|USER|LANG|LC_\w+|XDG_\w+|\w+_HOME")
_SWITCHES = ("true", "false", "none", "null")


class PromptStub(NamedTuple):
    placeholder: str
    digest: str
    length: int


class RedactedFrame(NamedTuple):
    buffer: bytes
    method: Literal["blurred", "ocr_scrubbed"]


class Redaction:
    """The hooks that every actor is given, so that none redacts by itself.

    Args:
        secrets: Values to take out wherever they stand, whatever their shape.
        blur: Makes an unreadable PNG from a PNG and a greatest width (``None`` for its default).
    """

    def __init__(
        self, secrets: Iterable[str] = (), blur: Callable[[bytes, int | None], bytes] | None = None
    ) -> None:
        values = {secret.strip() for secret in secrets}
        values = {value for value in values if len(value) >= MIN_SECRET_LENGTH}
        values |= {json.dumps(value)[1:-1] for value in values}
        # One pass, longest first: a secret may be part of another, or of the word that hides it.
        self._secrets = sorted(values, key=len, reverse=True)
        self._literals = re.compile("|".join(map(re.escape, [*self._secrets, SECRET])))
        self._blur = blur

    def redact_text(self, text: str) -> str:
        """Replace known secrets, then what looks like one, then local paths. Cut text after."""
        for secret in self._secrets:
            if secret in text:
                text = self._literals.sub(SECRET, text)
                break
        for clue, pattern, replacement in _SHAPES:
            if clue in text:
                text = pattern.sub(replacement, text)
        return text

    def public_path(self, value: str, root_cwd: str | os.PathLike[str]) -> str:
        """Name a path by its place under ``root_cwd``; any other is redacted as text."""
        if Path(value).is_absolute() and "\0" not in value:
            path, root = Path(os.path.realpath(value)), os.path.realpath(root_cwd)
            if path.is_relative_to(root):
                return self.redact_text(str(TARGET_CWD / path.relative_to(root)))
        return self.redact_text(value)

    async def redact_screenshot(self, png: bytes, *, max_width: int | None = None) -> RedactedFrame:
        if self._blur is None:
            raise PlaycallError("frames must be blurred, but this Redaction was given no `blur`")
        return RedactedFrame(await trio.to_thread.run_sync(self._blur, png, max_width), "blurred")

    def prompt_for_log(self, raw: str) -> PromptStub:
        short = digest(raw, 12)
        return PromptStub(f"[persona-prompt sha256:{short} len:{len(raw)}]", short, len(raw))


def digest(text: str, length: int) -> str:
    """The first ``length`` hex digits of the text's SHA-256."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def leak_in(text: str) -> str | None:
    """Say what redaction would take out of ``text``, without quoting it, or return ``None``."""
    for clue, pattern, replacement in _SHAPES:
        if clue in text and pattern.search(text):
            return "a secret" if replacement == SECRET else "a local path"
    return None


def secrets_in(environment: Mapping[str, str], *, provisioned: bool = False) -> list[str]:
    """The values to hide: those named like a key or, if ``provisioned``, all but plain settings."""
    return [
        value
        for name, value in environment.items()
        if (not _SETTING_NAME.fullmatch(name) if provisioned else _SECRET_NAME.search(name))
        and value.lower() not in _SWITCHES
    ]
