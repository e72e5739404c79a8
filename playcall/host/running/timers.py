"""The timers of a run that is at rest: ``wait`` states that parked, and timeouts of questions."""

import math
import time

from playcall.host.running.context import RunContext
from playcall.host.running.tree import Frame


def frame_to_wake(root: Frame, context: RunContext) -> Frame | None:
    """Return the frame whose timer is to fire now, if any, and close its question.

    A ``wait`` that this process would not have parked is waited out, unless a question is pending.
    """
    if (frame := root.next_timer()) is None:
        return None
    assert frame.view.due is not None
    questions, park_after = root.questions(), context.settings.park_after
    patience = 0 if questions else math.inf if park_after is None else park_after
    if frame.view.due - time.time() > patience:
        return None
    for name, (asker, _) in questions.items():
        if asker is frame:
            context.inbox.lapse(name)
    return frame
