"""The rows of a session's timeline, as a tree."""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from playcall.agents.cost import Spend
from playcall.host import Action, CallRecord
from playcall.machine.states import BaseState
from playcall.ports.wire import Json, JsonObject
from playcall.trace.reader import TracedCall, step_key

_NOTHING = Spend()
_MOST_UNFOLDED = 12


@attrs.define
class CallBar:
    """A call on its step's row, with what the host recorded of it."""

    traced: TracedCall
    start: int
    records: Sequence[CallRecord]
    actions: Sequence[Action]
    end: int | None = None
    guidance: list[JsonObject] = attrs.Factory(list)

    @property
    def spend(self) -> Spend:
        return sum((record.spend for record in self.records), _NOTHING)


@attrs.define(eq=False, kw_only=True)
class TimelineRow:
    """One attempt at a step or an item; or a group, a question, an ending, or the Boss's words."""

    id: str
    """The same whenever the trace is read, so that a link can name the row."""
    kind: str
    session_id: str
    playbook_id: str
    state_id: str
    start: int
    timestamp: int
    state: BaseState | None = None
    entered_by: int | None = None
    """The ``sequence`` of the transition into its state, which all its attempts share."""
    retried: bool = False
    """Whether a later row is another attempt at the same visit or item."""
    address: tuple[str, ...] = ()
    """The keys of the branches and items that it is, or is under."""
    depth: int = 0
    parent: "TimelineRow | None" = attrs.field(default=None, repr=False)
    children: list["TimelineRow"] = attrs.Factory(list)
    """Branches, items, or the steps of the playbook that it called."""
    end: int | None = None
    outcome: str = ""
    tone: str = ""
    text: str | None = None
    ending: Mapping[str, Json] = attrs.Factory(dict)
    """The event that ended it."""
    calls: list[CallBar] = attrs.Factory(list)
    item: int | None = None
    label: str = ""
    landing: list[JsonObject] = attrs.Factory(list)
    """Of an item: each ``message`` about its landing, with a ``status`` and a ``branch``."""
    counts: JsonObject | None = None
    """Of a fan-out: its ``total`` of items, and how many have each status."""

    @property
    def spend(self) -> Spend:
        """Its own and its descendants'."""
        parts = [it.spend for it in self.calls] + [it.spend for it in self.children]
        return sum((it for it in parts if it.calls), _NOTHING)

    @property
    def key(self) -> str:
        return step_key(self.state_id, self.item)

    @property
    def items(self) -> list["TimelineRow"]:
        """The last attempt at each of a fan-out's items, in the order of its list."""
        latest = {row.item: row for row in self.children if row.item is not None}
        return [latest[index] for index in sorted(latest)]

    @property
    def latest(self) -> "TimelineRow":
        """The last row under it, at any depth, or else itself."""
        return self.children[-1].latest if self.children else self

    @property
    def notable(self) -> bool:
        """Whether it stays in view when its fan-out is folded."""
        return not self.retried and (self.end is None or self.tone == "bad" or self.waits)

    @property
    def waits(self) -> bool:
        return self.outcome in ("waiting", "question")

    @property
    def folded(self) -> bool:
        """Whether the rows beneath it are out of view at first."""
        if self.counts:
            return len(self.children) > _MOST_UNFOLDED
        return self.item is not None

    def reopen(self, outcome: str, tone: str) -> None:
        self.end, self.outcome, self.tone = None, outcome, tone
        if self.counts:
            self.ending = {}

    def mentions(self, words: str) -> bool:
        """Whether lower-case ``words`` are in any text that the row shows."""
        said: list[object] = [self.key, self.label, self.outcome, self.text, dict(self.ending)]
        said += self.landing
        said += [self.state.summary] if self.state else []
        for call in self.calls:
            said += [call.traced.details, call.guidance]
            said += [*([it.subject, it.detail] for it in call.actions)]
        return any(words in text.lower() for text in _texts(said))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _texts(member)
