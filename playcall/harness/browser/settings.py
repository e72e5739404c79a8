"""The parts of a lab that the actors with a browser check for themselves."""

from typing import TypeVar

from playcall.files import Document, Fault, ValidationError
from playcall.harness.actors.contract import Setup
from playcall.harness.browser.urls import ON_LOOPBACK, is_loopback, web_address
from playcall.harness.lab.definition import Lab

T = TypeVar("T")


def options_of(setup: Setup, kind: type[T]) -> T:
    try:
        return Document(setup.entry.options).structure(kind, keys="camel")
    except ValidationError as error:
        raise ValidationError(fault.under("options") for fault in error.faults) from None


def checked_app_url(lab: Lab, *, public: bool, hint: str) -> str:
    """Return the lab's ``appUrl``, or refuse it without quoting it: it may hold a password."""
    url, key = (lab.subject.app_url or "").strip(), ("subject", "appUrl")
    if not web_address(url):
        raise lab.document.error([Fault(key, "must be an address such as http://127.0.0.1:8000")])
    if not (public or is_loopback(url)):
        raise lab.document.error([Fault(key, f"must be {ON_LOOPBACK}", hint)])
    return url
