"""What every adapter takes and gives, whether it plays a role or is being evaluated."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

import attrs

from playcall.ports.results import CallStatus
from playcall.ports.wire import JsonObject

ItemKind: TypeAlias = Literal[
    "message", "reasoning", "tool_call", "command", "file_change", "approval", "plan", "notice"
]

FailureCause: TypeAlias = Literal[
    "rate_limit",  # A rate or usage limit, or a spent quota.
    "outage",  # The provider failed, or could not be reached.
    "login",  # The key or login is missing, or was refused.
    "context_too_long",  # The prompt, with the conversation so far, does not fit the model.
    "conversation_lost",  # The conversation to resume is gone.
    "agent_missing",  # The agent's program could not be started.
    "other",
]


@attrs.frozen
class Tool:
    server: str | None = None
    name: str | None = None


@attrs.frozen
class Command:
    text: str | None = None
    cwd: str | None = None
    exit_code: int | None = None
    output_tail: str | None = None


@attrs.frozen
class Item:
    """One thing that an agent did. A ``started`` item is later ``completed`` under the same id.

    Its text is whole and unredacted: whoever stores it redacts first and shortens afterwards.
    """

    id: str
    kind: ItemKind
    lifecycle: Literal["started", "completed"]
    title: str
    status: str | None = None
    text: str | None = None
    tool: Tool | None = None
    command: Command | None = None


@attrs.frozen
class Usage:
    """What one call used. ``None`` is unknown, which is not zero.

    Both cache figures are parts of ``input``, and ``cost_usd`` is only what the vendor reported.
    """

    input: int | None = None
    output: int | None = None
    cached_input: int | None = None
    cache_write_input: int | None = None
    cost_usd: float | None = None
    model: str | None = None
    endpoint: str | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    """The address of the model's server, if the adapter knows it. The price depends on it."""
    by_request_size: "Mapping[int, Usage] | None" = attrs.field(
        default=None, kw_only=True, eq=False, repr=False
    )
    """The tokens of the requests that were long enough to cost more, by their size.

    ``None`` means that this is one request. ``cost.add_usage`` keeps this for a total.
    """


@attrs.frozen
class ApprovalRequest:
    """An agent asks to use a tool: ``bash``, ``read``, ``write``, ``mcp__a__b``, ..."""

    id: str
    tool: str
    subject: str


@attrs.frozen
class Decision:
    """The answer to an agent's request for permission."""

    decision: Literal["accept", "decline"]
    reason: str
    always: bool = False
    """With ``accept``, has the host accept the same from this player all session long."""


Approver: TypeAlias = Callable[[ApprovalRequest], Awaitable[Decision]]


@attrs.frozen
class MidTurnMessage:
    """Words for an agent that is at work. Await ``on_heard`` once they are in its conversation."""

    text: str
    on_heard: Callable[[], Awaitable[None]]


@attrs.frozen(kw_only=True)
class Turn:
    """One prompt for an agent, and where its progress and questions go."""

    prompt: str
    cwd: Path
    resume: str | None = None
    tools: bool = True
    images: tuple[bytes, ...] = ()
    """PNG pictures that go with the prompt."""
    reply_schema: JsonObject | None = None
    """The JSON Schema of the answer. An adapter that can have it enforced does, and bounds the
    answer's length. The answer is still text, and still has to be validated."""
    on_item: Callable[[Item], Awaitable[None]] | None = None
    on_usage: Callable[[Usage], Awaitable[None]] | None = None
    """Takes the turn's running total, so that a turn which is cancelled is still accounted for."""
    on_resume_token: Callable[[str], None] | None = None
    """Takes the token as soon as it names a conversation, so that a cancelled turn can go on."""
    next_message: Callable[[], Awaitable[MidTurnMessage]] | None = None
    """Waits for guidance, for an agent that can take it in mid-turn. What is never asked for, or
    never heard, opens a later prompt."""
    approve: Approver | None = None
    """Answers what the agent's ``permissions`` leave open. Without it, that is declined."""
    granted: Sequence[str] = ()
    """Patterns for what would be asked, and needs no asking. They may grow during the turn."""
    ask_always: bool = False
    """Put each request that the agent can raise to ``approve``, granting nothing by default."""
    read_only: bool = False
    """Deny edits and commits, as far as the adapter can. ``mode: bypass`` still allows them."""
    hidden: tuple[Path, ...] = ()
    """What the agent's sandbox, if it has one, must not let it read."""


@attrs.frozen
class Reply:
    """How a turn ended. ``error`` names the cause and, where there is one, the fix."""

    status: CallStatus
    text: str | None = None
    resume_token: str | None = None
    usage: Usage = Usage()
    error: str | None = None
    cause: FailureCause | None = None
    """The kind of failure. The built-in adapters set it whenever ``status`` is ``error``."""
    retry_after: float | None = None
    """Seconds until a rate or usage limit resets, if the vendor said."""
    fork_token: str | None = None
    """As a turn's ``resume``, this begins a copy of the conversation as it stood after this reply,
    whatever has been said in it since. ``None`` if the agent cannot do that."""


class Agent(Protocol):
    """Anything that can take a turn: an adapter, or a stand-in for one."""

    @property
    def conversational(self) -> bool:
        """Whether a resume token brings back the earlier turns."""

    async def run(self, turn: Turn) -> Reply:
        """Work on one turn. A failure of the agent is a reply, not an exception.

        However this ends, cancellation included, no process that it started is left.
        """
