"""An agent that gives canned replies, for demos, dry runs and load tests."""

import trio

from playcall.agents.contract import Item, Reply, Turn, Usage
from playcall.agents.spec import AgentSpec

_FREE = Usage(input=0, output=0, cost_usd=0.0)
_PREFIX = "scripted-"


def token_after(replies: int) -> str:
    return f"{_PREFIX}{replies}"


def replies_given(token: str | None) -> int:
    count = (token or "").removeprefix(_PREFIX)
    return int(count) if count.isdecimal() else 0


class Scripted:
    """Gives its replies in order, and then the last one again.

    It counts its own turns, and its token carries the count to a later process.
    """

    __slots__ = ("_given", "_replies")
    conversational = False

    def __init__(self, spec: AgentSpec) -> None:
        self._replies = spec.replies
        self._given = 0

    async def run(self, turn: Turn) -> Reply:
        await trio.lowlevel.checkpoint()
        if turn.resume:
            self._given = max(self._given, replies_given(turn.resume))
        text = self._replies[min(self._given, len(self._replies) - 1)]
        self._given += 1
        token = token_after(self._given)
        if turn.on_item:
            await turn.on_item(Item(token, "message", "completed", "Message", text=text))
        if turn.on_usage:
            await turn.on_usage(_FREE)
        return Reply("ok", text, token, _FREE)
