"""Moving parked playbooks on: with an answer, or by a timer that is due."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from playcall.host.running.context import RunContext
from playcall.host.running.tree import Frame, FrameWork

OnActive: TypeAlias = Callable[[FrameWork, Frame], Awaitable[None]]
"""The top frame's `Frame.on_active`, or the controller's, which also closes a finished root."""


async def give_answer(
    top: Frame, context: RunContext, on_active: OnActive, question_id: str, text: str
) -> None:
    asker, question = top.questions()[question_id]
    waiter = next(it for it in asker.waiters() if it.question and it.question.id == question_id)
    waiter.close_once_answered(context.inbox)
    context.hook.has_news = True
    in_time = 0.0  # That was checked as the answer was given, which may be long ago.
    await on_active(lambda it: it.tell(text, question.question_id, in_time), asker)


async def take_answers_and_timers(top: Frame, context: RunContext, on_active: OnActive) -> None:
    """Go on for as long as ``top`` waits for a stored answer, or else for a timer that is due."""
    while top.is_parked and not context.limits.abort.aborted:
        if answers := await context.inbox.stored_answers(top.open_questions()):
            await give_answer(top, context, on_active, *next(iter(answers.items())))
        elif frame := _frame_to_wake(top, context):
            context.hook.has_news = True
            await on_active(Frame.fire_timer, frame)
        else:
            break


def _frame_to_wake(top: Frame, context: RunContext) -> Frame | None:
    """Return the frame whose timer is to fire now, if any, and close its question.

    A ``wait`` that this process would not have parked is waited out, unless a question is pending.
    """
    if (frame := top.next_timer()) is None:
        return None
    assert frame.view.due is not None
    park_after = context.settings.park_after
    patience = 0 if top.questions() else math.inf if park_after is None else park_after
    if frame.view.due - time.time() > patience:
        return None
    for question in frame.open_questions():
        context.inbox.lapse(question.id)
    return frame
