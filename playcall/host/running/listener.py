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
    OpenQuestion,
    QuestionAnswer,
    Steer,
    read_inbox,
)
from playcall.host.records import Records
from playcall.host.running.guidance import GuidanceQueue
from playcall.ports.errors import StoreError
from playcall.snapshot.store import SessionStore
from playcall.snapshot.watches import Watch
from playcall.supervision.abort import Abort
from playcall.supervision.background import in_background


class Listener:
    """Reads each message once, and hands it to the part of the run that it is for."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self.aborted = False
        """Whether a message aborted the latest turn."""
        self.takes_over = False
        """Whether the next turn obeys an abort that came too late for the last owner."""
        self._last_abort = self._aborts_done = records.get(ABORTS, int) or 0
        self._read_to = 0
        self._abort: Abort | None = None
        self._rounds = dict(records.under(ROUNDS, int))
        self._answers: dict[tuple[str, str, int], str] = {}
        self._closing: dict[str, dict[str, Callable[[], bool]]] = {}
        self._news: trio.Event | None = None
        self._deciders: dict[str, Callable[[Decision], None]] = {}

    @functools.cached_property
    def guidance(self) -> GuidanceQueue:
        return GuidanceQueue(self._records)

    def listening(self, abort: Abort) -> contextlib.AbstractAsyncContextManager[None]:
        """Take messages during the block. One that asks for it sets off ``abort``."""
        self.aborted = False
        store = self._records.store
        return contextlib.nullcontext() if store is None else self._listening(store, abort)

    @contextlib.asynccontextmanager
    async def _listening(self, store: SessionStore, abort: Abort) -> AsyncIterator[None]:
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

    def round_of(self, question_id: str) -> int:
        return self._rounds.get(question_id, 0)

    def answer_to(self, question: OpenQuestion) -> str | None:
        """The first answer that has been read."""
        return self._answers.get(question.asking)

    async def stored_answers(self, questions: Sequence[OpenQuestion]) -> dict[str, str]:
        """The answers that these questions have by now, by id."""
        if questions and self._records.store is not None:
            await self.catch_up()
        return {it.id: text for it in questions if (text := self.answer_to(it)) is not None}

    def close_when(self, question_id: str, session_id: str, answered: Callable[[], bool]) -> None:
        """End a question with the session's first checkpoint at which it is ``answered``.

        Any sooner, and an abort or a kill would lose its answer. Later, and that could count twice.
        """
        if self._records.store is not None:
            self._closing.setdefault(session_id, {})[question_id] = answered
            self._records.before_checkpoint = self._close_answered

    def next_news(self) -> trio.Event:
        """It is set when an answer comes, or the open questions and timers may have changed."""
        self._news = trio.Event()
        return self._news

    def note_news(self) -> None:
        if self._news is not None:
            self._news.set()

    def lapse(self, question_id: str) -> None:
        """Close a question that has timed out. An answer on its way can then be refused."""
        self._records.put(f"{LAPSES}/{question_id}", self.round_of(question_id))
        self._close(question_id)

    def _close(self, question_id: str) -> None:
        self._rounds[question_id] = self.round_of(question_id) + 1
        self._records.put(f"{ROUNDS}/{question_id}", self._rounds[question_id])

    def _close_answered(self, session_id: str) -> None:
        closing = self._closing.get(session_id, {})
        for question_id in [it for it, answered in closing.items() if answered()]:
            del closing[question_id]
            self._close(question_id)
        if not closing:
            self._closing.pop(session_id, None)
        if not self._closing:
            self._records.before_checkpoint = None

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
                    self._answers.setdefault(message.asking, message.text)
                    self.note_news()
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
