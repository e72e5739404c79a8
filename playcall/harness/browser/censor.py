"""Keeps what a participant types, and what URLs carry, out of the words that are recorded."""

import re

from playcall.agents.secrets.redaction import MIN_SECRET_LENGTH, replace_spans
from playcall.harness.browser.urls import REDACTED_URL, URL, login_of, sanitise

TYPED = "[typed-text]"
"""It has no space, so a URL that holds it is still read, and sanitised, as a whole."""


class Censor:
    """Hides typed text, which no action stores, but which a model or an error may repeat.

    The run's `Redaction` cannot do this: it cleans ids and statuses too, and a participant may
    well type "pass".
    """

    def __init__(self, app_url: str | None = None) -> None:
        self._hidden = {TYPED: re.compile(re.escape(TYPED))}  # So that it is not hidden in part.
        if app_url and (login := login_of(app_url)):
            self.learn(login[1] or login[0])

    def learn(self, typed: str) -> list[re.Pattern[str]]:
        """Hide this text from now on, and each field of it. Return patterns for what is new."""
        fields = {field.strip() for field in (typed, *re.split(r"[\t\r\n]", typed))}
        new = {
            field: _pattern(field)
            for field in fields
            if len(field) >= MIN_SECRET_LENGTH and field not in self._hidden
        }
        self._hidden |= new
        return list(new.values())

    def __call__(self, text: str) -> str:
        found = (match for pattern in self._hidden.values() for match in pattern.finditer(text))
        text = replace_spans(text, sorted(match.span() for match in found), TYPED)
        return URL.sub(lambda url: sanitise(url[0]), text)

    def diagnostic(self, text: str) -> str:
        """The same for the message of an error, which names no URL at all."""
        return URL.sub(REDACTED_URL, self(text))


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(f"{''.join(map(_spellings, text))}|{re.escape(text)}", re.IGNORECASE)


def _spellings(character: str) -> str:
    """Browsers, forms and error messages each escape their own choice of characters."""
    if character.isascii() and character.isalnum():
        return character
    encoded = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    escaped = {" ": "+", "'": r"\'", '"': r"\""}.get(character, repr(character)[1:-1])
    # Only one way may fit at a place, or a long text that nearly matches would take for ever.
    return f"(?>{'|'.join(map(re.escape, (encoded, escaped, character)))})"
