"""Records of what is under way, for other processes to read. A dead owner's mean nothing."""

import time

import attrs

from playcall.host.observer import AgentCall
from playcall.host.records import Records

LIVE_CALLS = "live/call"
APPROVALS = "live/approval"


@attrs.frozen(kw_only=True)
class CallUnderWay:
    role: str | None
    agent: str
    item: str | None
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
    """Stages the calls in flight and the requests that wait."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._calls: dict[int, CallUnderWay] = {}
        self._approvals: set[str] = set()
        for folder, kind in ((LIVE_CALLS, CallUnderWay), (APPROVALS, PendingApproval)):
            for key, _ in records.under(folder, kind):  # An owner that died left these.
                records.delete(f"{folder}/{key}")

    @property
    def approvals(self) -> int:
        return len(self._approvals)

    def call_changed(self, call: AgentCall) -> None:
        if known := self._calls.get(call.number):
            known = attrs.evolve(known, changes=known.changes + 1)
        else:
            item = "/".join(call.address) or None
            known = CallUnderWay(
                role=call.role, agent=str(call.agent), item=item, started=time.time()
            )
        self._calls[call.number] = known
        self._records.put(f"{LIVE_CALLS}/{call.number:09}", known)

    def call_ended(self, call: AgentCall) -> None:
        if self._calls.pop(call.number, None):
            self._records.delete(f"{LIVE_CALLS}/{call.number:09}")

    def asked(self, approval: PendingApproval) -> None:
        self._approvals.add(approval.id)
        self._records.put(f"{APPROVALS}/{approval.id}", approval)

    def decided(self, approval: PendingApproval) -> None:
        self._approvals.remove(approval.id)
        self._records.delete(f"{APPROVALS}/{approval.id}")
