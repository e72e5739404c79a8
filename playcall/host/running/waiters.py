"""The steps that wait for an answer or a timer, in a tree of playbooks that may be at work."""

from typing import Self, TypeAlias

import attrs

from playcall.host.inbox import OpenQuestion
from playcall.host.running.frame_session import FrameSession
from playcall.host.running.listener import Listener
from playcall.machine.playbook import Playbook
from playcall.machine.position import Step, StepKey, due_time, question_of
from playcall.ports.values import Identity

Callers: TypeAlias = tuple[tuple[FrameSession, StepKey], ...]


@attrs.frozen
class Waiter:
    """A step that has a question, a ``due`` time, or both."""

    session: FrameSession
    step: Step
    question: OpenQuestion | None
    due: float | None
    callers: Callers
    """The steps above it that have parked for its sake."""

    @classmethod
    def at(
        cls,
        session: FrameSession,
        playbook: Playbook,
        address: tuple[str, ...],
        step: Step,
        inbox: Listener,
        callers: Callers,
    ) -> Self | None:
        due = due_time(playbook, session.position)
        asked = _open_question(session.identity, playbook, address, step, inbox)
        return cls(session, step, asked, due, callers) if asked or due is not None else None

    def wake(self, answer: str | None, inbox: Listener) -> bool:
        """Have its item or branch go on, if others of that state are at work."""
        if any(session.wake(key) for session, key in self.callers):
            return True  # The call is made again, and takes what its child waits for.
        if answer is None or not self.session.wake(self.step.key, answer):
            return False
        self.close_once_answered(inbox)
        return True

    def close_once_answered(self, inbox: Listener) -> None:
        assert self.question is not None
        inbox.close_when(self.question.id, self.session.identity.session_id, self._has_gone_on)

    def _has_gone_on(self) -> bool:
        steps = self.session.position.unfinished_steps()
        return not any(it.waiting and it.number == self.step.number for it in steps)


def _open_question(
    who: Identity, playbook: Playbook, address: tuple[str, ...], step: Step, inbox: Listener
) -> OpenQuestion | None:
    if not step.waiting:
        return None
    name = "/".join((*address, step.key))
    return OpenQuestion(
        pending=attrs.evolve(question_of(playbook, step), question_id=name),
        playbook_id=who.playbook_id,
        state_id=step.state_id,
        step=f"{who.session_id}/{step.number}",
        round=inbox.round_of(name),
    )
