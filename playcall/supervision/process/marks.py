"""Marks in a process's environment, which its descendants inherit wherever they go."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

VARIABLE = "PLAYCALL_MARKS"

# Processes are started on the far side of a port, whose signature has no place for an owner.
_owners: ContextVar[tuple[str, ...]] = ContextVar("owners", default=())


def new_mark() -> str:
    return os.urandom(10).hex()


def owner_mark(key: str) -> str:
    return hashlib.sha256(os.fsencode(key)).hexdigest()[:20]


def marks_in(env: Mapping[str, str]) -> list[str]:
    return env.get(VARIABLE, "").split()


def marked(env: Mapping[str, str], mark: str) -> dict[str, str]:
    """Add ``mark`` to an environment, with the marks of its owners and of any playcall above us."""
    return {**env, VARIABLE: " ".join([*marks_in(os.environ), *_owners.get(), mark])}


@contextlib.contextmanager
def owned_by(key: str) -> Iterator[None]:
    """Mark each process started in the block, so that ``end_leftovers(key)`` can find it.

    A task belongs to the block if it was started from inside it.
    """
    token = _owners.set((*_owners.get(), owner_mark(key)))
    try:
        yield
    finally:
        _owners.reset(token)
