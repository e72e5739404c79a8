"""Things to look at: a picture of a playbook, and a page about a session."""

from playcall.pages.render import picture, write_session_page

__all__ = ["picture", "write_session_page"]
