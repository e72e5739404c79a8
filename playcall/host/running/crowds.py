"""Doing the same to many frames, so that they share the store's commits."""

from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

import trio

T = TypeVar("T")

_AT_ONCE = 64
"""Each may load its context, so this bounds the memory."""


async def for_all(things: Collection[T], work: Callable[[T], Awaitable[object]]) -> None:
    """Work on some at a time. A failure stops no other, and the first is raised at the end."""
    left = iter(list(things))
    errors: list[BaseException] = []

    async def take_turns() -> None:
        for thing in left:
            try:
                await work(thing)
            except BaseException as error:
                if not errors:
                    errors.append(error)

    async with trio.open_nursery() as nursery:
        for _ in range(min(len(things), _AT_ONCE)):
            nursery.start_soon(take_turns)
    if errors:
        raise errors.pop()
