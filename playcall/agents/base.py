"""What the adapters share: their base class, a turn's progress, and its failures."""

import abc
import base64
import re
from typing import NamedTuple, Self

import attrs

from playcall.agents.contract import FailureCause, Item, ItemKind, Reply, Turn, Usage
from playcall.agents.spec import AgentSpec
from playcall.ports.errors import SpawnError
from playcall.ports.wire import JsonObject

TITLE_LENGTH = 120
_MAX_WARNINGS = 20
_MOVED = (
    "From here on you work in {}. If you worked in another folder before, this is a copy of it: "
    "use only the copy.\n\n"
)


class Failure(Exception):
    """Ends a turn with an ``error`` reply. It never leaves the adapter."""

    def __init__(
        self, message: str, cause: FailureCause = "other", *, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.retry_after = retry_after

    def reply(self, progress: "Progress") -> Reply:
        why = valid_text(str(self)), self.cause, self.retry_after
        return Reply("error", None, progress.token, progress.usage, *why)


class BadRequest(Failure):
    """The model's server would not take the request as it was put."""


class ForkPoint(NamedTuple):
    """What a `Reply.fork_token` holds: a conversation, and the vendor's id of a place in it."""

    conversation: str
    place: str

    @classmethod
    def of(cls, turn: Turn) -> Self | None:
        found = re.fullmatch("fork:([^:]+):(.+)", turn.resume or "")
        return cls(*found.groups()) if found else None

    @property
    def token(self) -> str:
        return f"fork:{self.conversation}:{self.place}"


@attrs.define
class Progress:
    """Passes a turn's items, usage and resume token to its callbacks, and keeps the latest."""

    turn: Turn
    usage: Usage
    token: str | None = None
    warned: set[str] = attrs.Factory(set)
    """The warnings that this agent has given, in earlier turns too."""
    place: str | None = None
    """How far the conversation has got, for a `ForkPoint`."""
    last_message: str | None = None
    _notes: int = 0

    async def emit(self, item: Item) -> None:
        if item.kind == "message":
            self.last_message = item.text
        if self.turn.on_item:
            await self.turn.on_item(item)

    async def note(self, kind: ItemKind, text: str, *, status: str | None = None) -> None:
        """Emit a finished item that the agent gave no id."""
        self._notes += 1
        name = f"{kind}-{self._notes}"
        await self.emit(Item(name, kind, "completed", kind.capitalize(), status, text))

    async def warn(self, text: str) -> None:
        """Pass on a warning, once. Agents repeat theirs at every start."""
        if (text := text.strip()) and text not in self.warned and len(self.warned) < _MAX_WARNINGS:
            self.warned.add(text)
            await self.note("notice", text, status="warning")

    async def used(self, total: Usage) -> None:
        self.usage = total if total.model else attrs.evolve(total, model=self.usage.model)
        if self.turn.on_usage:
            await self.turn.on_usage(self.usage)

    def resumable_as(self, token: str | None) -> None:
        if token and token != self.token:
            self.token = token
            if self.turn.on_resume_token:
                self.turn.on_resume_token(token)

    def runs_on(self, model: str) -> None:
        self.usage = attrs.evolve(self.usage, model=model)


class Adapter(abc.ABC):
    """The base of an `Agent`: a subclass writes `work`, and `run` makes a `Reply` of its end."""

    conversational = True

    def __init__(self, spec: AgentSpec) -> None:
        self.spec = spec
        self._warned: set[str] = set()
        self._refused_schemas: list[JsonObject] = []

    async def run(self, turn: Turn) -> Reply:
        if ForkPoint.of(turn):  # What was said so far may name files by their whole paths.
            turn = attrs.evolve(turn, prompt=_MOVED.format(turn.cwd) + turn.prompt)
        progress = Progress(turn, Usage(model=self.spec.model), warned=self._warned)
        try:
            text = await self._work_with_schema(progress)
        except SpawnError as error:
            return Failure(str(error), "agent_missing").reply(progress)
        except Failure as failure:
            return failure.reply(progress)
        token, place = progress.token, progress.place
        fork_token = ForkPoint(token, place).token if token and place else None
        return Reply("ok", text, token, progress.usage, fork_token=fork_token)

    async def _work_with_schema(self, progress: Progress) -> str:
        """If the server refuses the reply's schema, ask again without it. The prompt has it too."""
        if (schema := progress.turn.reply_schema) is None:
            return await self.work(progress)
        if schema not in self._refused_schemas:
            try:
                return await self.work(progress)
            except BadRequest as refusal:
                await progress.warn(f"Asking again without the reply's schema: {refusal}")
        progress.turn = attrs.evolve(progress.turn, reply_schema=None)
        text = await self.work(progress)
        if schema not in self._refused_schemas:
            self._refused_schemas.append(schema)
        return text

    @abc.abstractmethod
    async def work(self, progress: Progress) -> str:
        """Return the agent's answer to ``progress.turn``, or raise Failure."""

    def instructed(self, prompt: str) -> str:
        """The prompt for an agent that has no separate place for its instruction."""
        return f"{self.spec.instruction}\n\n{prompt}" if self.spec.instruction else prompt


def title(text: str) -> str:
    """The start of ``text`` on one line, in whole words, so that no secret is cut in two."""
    words = text.split(maxsplit=TITLE_LENGTH)
    if len(line := " ".join(words)) <= TITLE_LENGTH:
        return line
    return line[:TITLE_LENGTH].rpartition(" ")[0] + "…"


def valid_text(text: str) -> str:
    """Replace the lone surrogates that JSON can spell and UTF-8 cannot."""
    return re.sub("[\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", text)


def png_url(image: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(image).decode()}"
