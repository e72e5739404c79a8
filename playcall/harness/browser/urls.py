"""Which addresses a participant may visit, and how evidence may spell them."""

import re
from urllib.parse import SplitResult, unquote, urlsplit

from playcall.agents.spec import is_web_address
from playcall.files import Fault
from playcall.harness.lab.definition import Lab

LOOPBACK = ("127.0.0.1", "localhost", "::1")
ON_LOOPBACK = "an http(s) address on 127.0.0.1, localhost or [::1]"
REDACTED_URL = "[redacted-url]"
URL = re.compile(r"\b(?:https?|wss?)://[^\s\"<>]*[^\s\"<>'.,;:)]", re.IGNORECASE)


def web_address(url: str) -> SplitResult | None:
    """Split an http(s) URL that a browser would read in the same way."""
    return parts if is_web_address(url) and "\\" not in (parts := urlsplit(url)).netloc else None


def is_loopback(url: str) -> bool:
    parts = web_address(url)
    return parts is not None and parts.hostname in LOOPBACK


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def login_of(url: str) -> tuple[str, str] | None:
    parts = urlsplit(url)
    if "@" not in parts.netloc:
        return None
    return unquote(parts.username or ""), unquote(parts.password or "")


def sanitise(url: str) -> str:
    """A URL as it is recorded: no credentials, query or fragment, and no host but loopback."""
    if not is_loopback(url):
        return REDACTED_URL
    parts = urlsplit(without_login(url))
    query, fragment = parts.query and "[redacted-query]", parts.fragment and "[redacted-hash]"
    return parts._replace(query=query, fragment=fragment).geturl()


def checked_app_url(lab: Lab, *, public: bool, hint: str) -> str:
    """Return the app's address, or refuse it without quoting it: it may hold a password."""
    url = (lab.subject.url or "").strip()
    key = ("subject", "serve", "url") if lab.subject.serve else ("subject", "appUrl")
    if lab.subject.serve:
        public, hint = False, "the app runs in a sandbox of its own"
    if not web_address(url):
        raise lab.document.error([Fault(key, "must be an address such as http://127.0.0.1:8000")])
    if not (public or is_loopback(url)):
        raise lab.document.error([Fault(key, f"must be {ON_LOOPBACK}", hint)])
    return url
