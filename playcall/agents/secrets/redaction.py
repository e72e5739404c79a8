"""Takes secrets and local paths out of text before it is stored.

Names, email addresses and other personal data are not detected.
"""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import trio

from playcall.agents.secrets.encodings import MIN_ENCODED, Decoder, unescape
from playcall.agents.secrets.formats import Span, formatted_secrets
from playcall.agents.secrets.names import MIN_SECRET_LENGTH as MIN_SECRET_LENGTH
from playcall.agents.secrets.names import is_named_secret, named_secrets
from playcall.agents.secrets.names import secrets_in as secrets_in
from playcall.ports.errors import PlaycallError

SECRET = "[REDACTED_SECRET]"
LOCAL_PATH = "[REDACTED_LOCAL_PATH]"
RUNTIME_PATH = "[REDACTED_RUNTIME_PATH]"
TARGET_CWD = "[target-cwd]"

_ROUNDS = 4
_SHORTEST_FORMAT = 15
_USER = os.path.basename(os.path.expanduser("~"))  # noqa: PTH111, PTH119 (Path.home can raise)
_REMEMBERED_LENGTH = 200
_PATH_CLUE = re.compile("/(?:tmp|var/folders|Users|home)/")
# In embedded JSON a path may follow the letter of an escape, as in "\n/tmp/...".
_PATH = re.compile(
    r"(?:(?<![\w.\]-])|(?<=\\[nrt])|(?<=\s-[A-Za-z])|(?<=^-))"
    r"(?:(?:/private)?/(?:tmp|var/folders)/|/Users/\w|(?P<home>/home/\w))"
    r"""(?:[^\s"'`<>)]*[^\s"'`<>)\\])?""",
    re.ASCII | re.MULTILINE,
)
_ERROR = re.compile(r"not found|no such|can(?:not|'t)|could not|denied|error|missing", re.I)
_HOME = re.compile(r"/(?:home|Users)/[^/]*$")


class Redaction:
    """Takes secrets and local paths out of text. Each actor is given one, and has none of its own.

    Args:
        secrets: Values to take out wherever they stand, whatever their shape.
        blur: Makes an unreadable PNG from a PNG.
    """

    def __init__(
        self, secrets: Iterable[str] = (), blur: Callable[[bytes], bytes] | None = None
    ) -> None:
        values = {secret.strip() for secret in secrets}
        values = {value for value in values if len(value) >= MIN_SECRET_LENGTH}
        values |= {it for value in values for it in _spellings(value)}
        self._secrets = sorted(values, key=len, reverse=True)
        # Longest first: a secret may be part of another, or of the word that hides it.
        literals = map(_literal, sorted([*values, SECRET], key=len, reverse=True))
        self._literals = re.compile("|".join(literals))
        lengths = (len(value) for value in values if len(value) >= MIN_ENCODED)
        self._decoder = Decoder(self._find, min([*lengths, _SHORTEST_FORMAT]))
        self._blur = blur
        # Ids, titles and statuses are short, and the same for many participants.
        self._redact_short = functools.lru_cache(maxsize=2048)(self._redact)
        self._redact_common = functools.lru_cache(maxsize=32)(self._redact)

    def redact_text(self, text: str) -> str:
        """Replace secrets, plain or encoded, and then local paths. Cut text only after this."""
        return self._redact(text) if len(text) > _REMEMBERED_LENGTH else self._redact_short(text)

    def redact_common(self, text: str) -> str:
        """As `redact_text`, for a long text that is likely to come again. The last few are kept."""
        return self._redact_common(text)

    def redact_secrets(self, text: str) -> str:
        """Replace secrets, and leave paths: for text that stays on the user's own machine."""
        for _ in range(_ROUNDS):  # What is left on both sides of one may form another.
            if not (spans := sorted(self._decoder.spans(text))):
                break
            text = replace_spans(text, spans, SECRET)
        return text

    def redact_value(self, name: str, value: str) -> str:
        """Redact a string that some data holds under a name, such as ``password``."""
        return SECRET if is_named_secret(name, value) else self.redact_text(value)

    def leak_in(self, text: str) -> str | None:
        """Say what redaction would take out of ``text``, without quoting it, or return ``None``."""
        if any(self._decoder.spans(text)):
            return "a secret"
        return "a local path" if _PATH_CLUE.search(text) and _PATH.search(text) else None

    def public_path(self, value: str, root_cwd: str | os.PathLike[str]) -> str:
        """Name a path by its place under ``root_cwd``; any other is redacted as text."""
        if Path(value).is_absolute() and "\0" not in value:
            path, root = Path(os.path.realpath(value)), os.path.realpath(root_cwd)
            if path.is_relative_to(root):
                return self.redact_text(str(TARGET_CWD / path.relative_to(root)))
        return self.redact_text(value)

    async def redact_screenshot(self, png: bytes) -> bytes:
        if self._blur is None:
            raise PlaycallError("frames must be blurred, but this Redaction was given no `blur`")
        return await trio.to_thread.run_sync(self._blur, png)

    def prompt_for_log(self, raw: str) -> str:
        return f"[persona-prompt sha256:{digest(raw, 12)} len:{len(raw)}]"

    def _redact(self, text: str) -> str:
        text = self.redact_secrets(text)
        return "\n".join(map(_without_paths, text.split("\n"))) if _PATH_CLUE.search(text) else text

    def _find(self, text: str) -> Iterator[Span]:
        if any(map(text.__contains__, self._secrets)):
            yield from (it.span() for it in self._literals.finditer(text) if it[0] != SECRET)
        yield from formatted_secrets(text)
        yield from named_secrets(text)


def digest(text: str, length: int) -> str:
    """The first ``length`` hex digits of the text's SHA-256."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def replace_spans(text: str, spans: Iterable[Span], replacement: str) -> str:
    """Replace spans of a text, which are in order. Those that overlap are replaced as one."""
    kept, position = [], 0
    for start, end in spans:
        if start >= position:
            kept.append(text[position:start])
        position = max(position, end)
    return replacement.join([*kept, text[position:]])


def _spellings(secret: str) -> Iterator[str]:
    """What decoding does not turn back into the secret, or turns the secret itself into."""
    forms = json.dumps(secret)[1:-1], secret.replace(" ", "+"), unescape(secret)
    return (form for form in forms if len(form) >= MIN_SECRET_LENGTH)


def _literal(secret: str) -> str:
    """A password such as ``test`` is no reason to take ``pytest`` apart."""
    is_word = secret.isalpha() and len(secret) < 8
    return rf"(?<![A-Za-z]){secret}(?![A-Za-z])" if is_word else re.escape(secret)


def _without_paths(line: str) -> str:
    """In an error a path keeps its last name, without which nobody could tell what is wrong."""

    def hidden(path: re.Match[str]) -> str:
        name = path[0].rpartition("/")[2]
        private = _HOME.search(path[0]) or _USER in name
        kept = f"/{name}" if is_error and name and not private else ""
        return (RUNTIME_PATH if path["home"] else LOCAL_PATH) + kept

    if not _PATH_CLUE.search(line):
        return line
    is_error = _ERROR.search(_PATH.sub("", line))
    return _PATH.sub(hidden, line)
