"""Taking an item's or a branch's answer, and firing its timer, while the others still work."""

import math
import time

import attrs
import trio

from playcall.host.inbox import OpenQuestion
from playcall.host.running.context import RunContext
from playcall.host.running.tree import Frame
from playcall.ports.errors import StoreError

_GATHER_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_LOOK_EVERY = 30.0
"""Trio's clock leaves out the time for which the machine was suspended."""


class Waker:
    """While frames work, it shows other processes the open questions, and wakes what can go on."""

    def __init__(self, root: Frame, context: RunContext) -> None:
        self._root, self._context = root, context
        self._told = set(root.open_questions())

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        context, pause = self._context, _GATHER_SECONDS
        async with trio.open_nursery() as hooks:
            while True:
                await trio.sleep(pause)
                news, began = context.inbox.next_news(), time.perf_counter()
                due, asked = self._look()
                # A look reads every item, so long lists get fewer.
                pause = max(_GATHER_SECONDS, 20 * (time.perf_counter() - began))
                try:
                    with trio.CancelScope(shield=True):
                        await self._show(asked)
                except StoreError as error:
                    context.limits.abort.abort(error)
                    return
                if new := [it for it in asked if not it.answered and it not in self._told]:
                    self._told.update(new)
                    text = "\n".join(it.pending.question for it in new)
                    hooks.start_soon(context.hook.notify, "question", "running", text)
                with trio.move_on_after(due):
                    await news.wait()

    def _look(self) -> tuple[float, list[OpenQuestion]]:
        """Wake what can go on. Return the seconds until the next look, and the open questions."""
        inbox, seconds, asked = self._context.inbox, math.inf, []
        for waiter in list(self._root.waiters()):
            answer = inbox.answer_to(waiter.question) if waiter.question else None
            if waiter.question:
                asked.append(attrs.evolve(waiter.question, answered=answer is not None))
            left = math.inf if waiter.due is None else waiter.due - time.time()
            if answer is not None or left <= 0:
                waiter.wake(answer, inbox)
                seconds = min(seconds, _RETRY_SECONDS)
            elif waiter.due is not None:
                seconds = min(seconds, left, _LOOK_EVERY)
        return seconds, asked

    async def _show(self, asked: list[OpenQuestion]) -> None:
        if self._context.live.show_questions(asked):
            self._context.summarise("running")
            await self._context.records.flush()
