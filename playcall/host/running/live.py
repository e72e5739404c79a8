"""Records of what is under way, for other processes to read. A dead owner's mean nothing."""

import time

import attrs

from playcall.host.inbox import OpenQuestion
from playcall.host.observer import AgentCall
from playcall.host.records import Records
from playcall.ports.wire import Json

LIVE_CALLS = "live/call"
APPROVALS = "live/approval"
QUESTIONS = "live/question"
RATE_LIMITS = "live/limit"


@attrs.frozen(kw_only=True)
class CallUnderWay:
    role: str | None
    agent: str
    started: float
    changes: int = 0
    """Rises with each action and usage, so that a reader knows which calls to read again."""


@attrs.frozen(kw_only=True)
class PendingApproval:
    """An agent's request that waits for a person. ``subject`` is whole, and is not redacted."""

    id: str
    call: int
    player_id: str
    state_id: str | None
    item: str | None
    tool: str
    subject: str


class LiveRecords:
    """Stages the calls in flight, and the requests and rate limits that they wait for."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._calls: dict[int, CallUnderWay] = {}
        self._approvals: set[str] = set()
        self._questions: dict[str, OpenQuestion] = {}
        self.unanswered = 0
        for key, _ in records.under("live", Json):
            records.delete(f"live/{key}")  # An earlier owner left it.

    @property
    def approvals(self) -> int:
        return len(self._approvals)

    def show_questions(self, questions: list[OpenQuestion]) -> bool:
        """Stage these in place of the earlier ones, and say whether they differ."""
        before, self._questions = self._questions, {it.id: it for it in questions}
        for name in before.keys() - self._questions.keys():
            self._records.delete(f"{QUESTIONS}/{name}")
        for name, question in self._questions.items():
            if question != before.get(name):
                self._records.put(f"{QUESTIONS}/{name}", question)
        self.unanswered = sum(not it.answered for it in questions)
        return before != self._questions

    def call_changed(self, call: AgentCall) -> None:
        if known := self._calls.get(call.number):
            known = attrs.evolve(known, changes=known.changes + 1)
        else:
            known = CallUnderWay(role=call.role, agent=str(call.agent), started=time.time())
        self._calls[call.number] = known
        self._records.put(f"{LIVE_CALLS}/{call.number:09}", known)

    def call_ended(self, call: AgentCall) -> None:
        if self._calls.pop(call.number, None):
            self._records.delete(f"{LIVE_CALLS}/{call.number:09}")

    def rate_limited(self, player_id: str, seconds: float) -> None:
        self._records.put(f"{RATE_LIMITS}/{player_id}", time.time() + seconds)

    def asked(self, approval: PendingApproval) -> None:
        self._approvals.add(approval.id)
        self._records.put(f"{APPROVALS}/{approval.id}", approval)

    def decided(self, approval: PendingApproval) -> None:
        self._approvals.remove(approval.id)
        self._records.delete(f"{APPROVALS}/{approval.id}")
