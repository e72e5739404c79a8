"""What any process may tell a session's owner, and the records in which the owner answers."""

import logging
from typing import Literal, TypeAlias

import attrs
import msgspec

from playcall.ports.values import PendingQuestion
from playcall.snapshot.store import SessionStore

logger = logging.getLogger(__name__)

ABORTS = "inbox/aborts"
"""The number of the last `AbortRun` that an owner has dealt with."""
DELIVERIES = "inbox/guidance"
LAPSES = "inbox/lapsed"
"""The last round in which each question timed out."""
ROUNDS = "inbox/round"
"""For each question's id, how many questions of that id are over."""


class Steer(msgspec.Struct, frozen=True, tag="guidance"):
    text: str
    item: str | None = None


class AbortRun(msgspec.Struct, frozen=True, tag="abort"):
    """It counts if it comes during a turn, or if a worker is to go on with that turn's work."""


class Excuse(msgspec.Struct, frozen=True, tag="excuse"):
    """Its worker was told to shut down, or lost the store. So the run did not kill that worker."""


class ApprovalAnswer(msgspec.Struct, frozen=True, tag="approval"):
    id: str
    decision: Literal["accept", "decline"]
    reason: str
    always: bool


class QuestionAnswer(msgspec.Struct, frozen=True, tag="answer"):
    """A state may ask many times. ``step`` and ``round`` tie this to one of them."""

    question_id: str
    step: str
    round: int
    text: str

    @property
    def asking(self) -> tuple[str, str, int]:
        return self.question_id, self.step, self.round


@attrs.frozen(kw_only=True)
class OpenQuestion:
    """A pending question, with what it takes to check an answer and to tie it to this asking."""

    pending: PendingQuestion
    playbook_id: str
    state_id: str
    step: str
    round: int
    answered: bool = False
    """Whether the owner has read an answer, which it has yet to take."""

    @property
    def id(self) -> str:
        return self.pending.question_id

    @property
    def asking(self) -> tuple[str, str, int]:
        return self.id, self.step, self.round


Message: TypeAlias = Steer | AbortRun | Excuse | ApprovalAnswer | QuestionAnswer

_DECODER: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


@attrs.frozen(kw_only=True)
class Delivery:
    """The call that was last given a piece of guidance."""

    call: int
    step: str
    mid_turn: bool
    conversation: str | None = None
    """The resume token of the conversation that is known to hold it."""
    answered: bool = False
    """Whether an agent that had it has answered. If not, the step may have to be told again."""


async def send(store: SessionStore, session_id: str, message: Message) -> None:
    await store.send(session_id, msgspec.json.encode(message))


async def read_inbox(store: SessionStore, session_id: str, after: int = 0) -> dict[int, Message]:
    """The messages by number, oldest first."""
    messages = {}
    for number, raw in await store.messages(session_id, after):
        try:
            messages[number] = _DECODER.decode(raw)
        except msgspec.DecodeError as error:
            logger.warning("session %s has a message that cannot be read: %s", session_id, error)
    return messages
