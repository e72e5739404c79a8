"""The owner's end of a session's inbox."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterator, Sequence

import trio

from playcall.agents.contract import Decision
from playcall.host.inbox import (
    ABORTS,
    LAPSES,
    ROUNDS,
    AbortRun,
    ApprovalAnswer,
    QuestionAnswer,
    Steer,
    read_inbox,
)
from playcall.host.records import Records
from playcall.host.running.guidance import GuidanceQueue
from playcall.ports.errors import StoreError
from playcall.ports.values import PendingQuestion
from playcall.snapshot.watches import Watch
from playcall.supervision.abort import Abort
from playcall.supervision.background import in_background


class Listener:
    """Reads each message once, and hands it to the part of the run that it is for."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self.guidance = GuidanceQueue(records)
        self.aborted = False
        """Whether a message aborted the latest turn."""
        self.takes_over = False
        """Whether the next turn obeys an abort that came too late for the last owner."""
        self._last_abort = self._aborts_done = records.get(ABORTS, int) or 0
        self._read_to = 0
        self._abort: Abort | None = None
        self._rounds = dict(records.under(ROUNDS, int))
        self._answers: list[QuestionAnswer] = []
        self._deciders: dict[str, Callable[[Decision], None]] = {}

    @contextlib.asynccontextmanager
    async def listening(self, abort: Abort) -> AsyncIterator[None]:
        """Take messages during the block. One that asks for it sets off ``abort``."""
        self.aborted = False
        if (store := self._records.store) is None:
            yield
            return
        with store.watch(self._records.session_id, inbox=True) as watch:
            with trio.CancelScope(shield=True):  # The runtime deals with a caller's cancellation.
                await self.catch_up()
            self._abort = abort
            if self.takes_over and self._last_abort > self._aborts_done:
                self._obey(abort)
            else:
                self._close_aborts()
            try:
                async with in_background(functools.partial(self._listen, watch, abort)):
                    yield
            finally:
                self._abort, self.takes_over = None, False
                self._close_aborts()

    @contextlib.contextmanager
    def expecting(self, approval_id: str, decide: Callable[[Decision], None]) -> Iterator[None]:
        self._deciders[approval_id] = decide
        try:
            yield
        finally:
            del self._deciders[approval_id]

    async def stored_answer(self, pending: Sequence[PendingQuestion]) -> QuestionAnswer | None:
        """The oldest answer to one of the ``pending`` questions. Close the question to take it."""
        if not pending or self._records.store is None:
            return None
        await self.catch_up()
        asked = {(it.question_id, it.question) for it in pending}
        for answer in self._answers:
            if answer.round == self._rounds.get(answer.question_id, 0):
                if (answer.question_id, answer.question) in asked:
                    return answer
                self.close_question(answer.question_id)
        self._answers.clear()
        return None

    def close_question(self, question_id: str) -> None:
        """Stage the end of a question, to be saved with the move that its answer makes."""
        self._rounds[question_id] = self._rounds.get(question_id, 0) + 1
        self._records.put(f"{ROUNDS}/{question_id}", self._rounds[question_id])

    def lapse(self, question_id: str) -> None:
        """Close a question that has timed out. An answer on its way can then be refused."""
        self._records.put(f"{LAPSES}/{question_id}", self._rounds.get(question_id, 0))
        self.close_question(question_id)

    async def catch_up(self) -> None:
        assert self._records.store is not None
        news = await read_inbox(self._records.store, self._records.session_id, self._read_to)
        for number, message in news.items():
            if number <= self._read_to:  # Another task has read it meanwhile.
                continue
            self._read_to = number
            match message:
                case Steer():
                    self.guidance.offer(number, message)
                case QuestionAnswer():
                    self._answers.append(message)
                case ApprovalAnswer() if decide := self._deciders.get(message.id):
                    decide(Decision(message.decision, message.reason, message.always))
                case AbortRun():
                    self._last_abort = number
                    if self._abort:
                        self._obey(self._abort)

    def _obey(self, abort: Abort) -> None:
        self.aborted = True
        abort.abort("the Boss aborted it")

    def _close_aborts(self) -> None:
        if self._last_abort > self._aborts_done:
            self._aborts_done = self._last_abort
            self._records.put(ABORTS, self._last_abort)

    @trio.lowlevel.enable_ki_protection
    async def _listen(self, watch: Watch, abort: Abort) -> None:
        try:
            while True:
                await watch.changed()
                await self.catch_up()
        except StoreError as error:
            abort.abort(error)  # Nobody could stop a run that cannot hear.
