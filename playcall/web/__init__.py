"""The web view of a store's sessions, and its JSON API. It needs the ``web`` extra."""

from playcall.web.server import serve

__all__ = ["serve"]
