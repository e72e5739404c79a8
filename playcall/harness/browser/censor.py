"""Keeps what a participant types, and what URLs carry, out of the words that are recorded."""

import re
from urllib.parse import quote, quote_plus

from playcall.agents.redaction import MIN_SECRET_LENGTH
from playcall.harness.browser.urls import REDACTED_URL, URL, login_of, sanitise

TYPED = "[typed-text]"
"""It has no space, so a URL that holds it is still read, and sanitised, as a whole."""


class Censor:
    """Actions never store their text, but a model's narration or an error may repeat it.

    The run's `Redaction` cannot do this: it cleans ids and statuses too, and a participant may
    well type "pass".
    """

    def __init__(self, app_url: str | None = None) -> None:
        self._hidden: set[str] = set()
        if app_url and (login := login_of(app_url)):
            self.learn(login[1] or login[0])

    def learn(self, typed: str) -> set[str]:
        """Hide this text from now on, and each field of it. Return the spellings that are new."""
        fields = {field.strip() for field in (typed, *re.split(r"[\t\r\n]", typed))}
        new = {
            spelling
            for field in fields
            if len(field) >= MIN_SECRET_LENGTH
            for spelling in (field, repr(field)[1:-1], *_in_a_url(field))
        } - self._hidden
        self._hidden |= new
        return new

    def __call__(self, text: str) -> str:
        if present := [spelling for spelling in self._hidden if spelling in text]:
            longest_first = sorted([TYPED, *present], key=len, reverse=True)
            text = re.sub("|".join(map(re.escape, longest_first)), TYPED, text)
        return URL.sub(lambda url: sanitise(url[0]), text)

    def diagnostic(self, text: str) -> str:
        """The same for the message of an error, which names no URL at all."""
        return URL.sub(REDACTED_URL, self(text))


def _in_a_url(text: str) -> tuple[str, str]:
    return quote(text, errors="replace"), quote_plus(text, errors="replace")
