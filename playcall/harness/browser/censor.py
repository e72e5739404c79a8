"""Keeps what a participant types, and what URLs carry, out of the words that are recorded."""

import re
from urllib.parse import quote, quote_plus

from playcall.agents.redaction import MIN_SECRET_LENGTH
from playcall.harness.browser.urls import REDACTED_URL, URL, login_of, sanitise

TYPED = "[typed text]"


class Censor:
    """Actions never store their text, but a model's narration or an error may repeat it.

    The run's `Redaction` cannot do this: it cleans ids and statuses too, and a participant may
    well type "pass".
    """

    def __init__(self, app_url: str | None = None) -> None:
        self._hidden: set[str] = set()
        self._pattern = re.compile(re.escape(TYPED))
        if app_url and (login := login_of(app_url)):
            self.learn(login[1] or login[0])

    def learn(self, typed: str) -> bool:
        """Hide this text from now on, and each field of it. Return whether any of that is new."""
        fields = {field.strip() for field in (typed, *re.split(r"[\t\r\n]", typed))}
        new = {
            spelling
            for field in fields
            if len(field) >= MIN_SECRET_LENGTH
            for spelling in (
                field,
                quote(field, errors="replace"),
                quote_plus(field, errors="replace"),
            )
        } - self._hidden
        if new:
            self._hidden |= new
            longest_first = sorted([TYPED, *self._hidden], key=len, reverse=True)
            self._pattern = re.compile("|".join(map(re.escape, longest_first)))
        return bool(new)

    def __call__(self, text: str) -> str:
        return URL.sub(lambda url: sanitise(url[0]), self._pattern.sub(TYPED, text))

    def diagnostic(self, text: str) -> str:
        """The same for the message of an error, which names no URL at all."""
        return self(URL.sub(REDACTED_URL, text))
