"""What a session's agent calls have used, and whether it may make another."""

import math

import attrs

from playcall.agents.contract import Usage
from playcall.agents.cost import Spend, is_free, unpriceable
from playcall.host.errors import Refused, SpendCapReached
from playcall.host.observer import AgentCall
from playcall.host.plan import Plan
from playcall.host.records import Records
from playcall.host.report import CallEnding, CallRecord

_UNPRICED_FIX = (
    "give its `model` a price under `rates` in the config (0 if it is free), "
    "or lift the cap with --max-usd inf"
)


class Meter:
    def __init__(self, plan: Plan, records: Records, cap: float | None) -> None:
        self._plan = plan
        self._records = records
        self.calls = {call.number: call for _, call in records.under("call", CallRecord)}
        self._settled = sum((call.spend for call in self.calls.values()), Spend())
        self._open: dict[int, Spend] = {}
        self._unpriced: str | None = None
        self.numbered = max(self.calls, default=0)
        if cap is None:
            cap = records.get("cap", float | None)  # type: ignore[arg-type]
        else:
            records.put("cap", None if cap == math.inf else cap)
        self.cap = None if cap == math.inf else cap

    @property
    def spend(self) -> Spend:
        return sum(self._open.values(), self._settled)

    def begin(self) -> str | None:
        """Refuse a cap that could never be enforced, or return a caveat about it."""
        self._unpriced = None
        if self.cap is None:
            return None
        for name, agent in {**self._plan.players, "captain": self._plan.captain}.items():
            if agent and (why := unpriceable(agent, self._plan.rates)):
                raise Refused(f"a spend cap cannot be enforced for {name}: {why}; {_UNPRICED_FIX}")
        unknown = self._settled.unpriced_calls
        return f"The cap leaves out {unknown} earlier call(s) of unknown cost." if unknown else None

    def objection(self) -> SpendCapReached | None:
        """Say why no further agent may be called, if that is so."""
        if self.cap is None:
            return None
        if self._unpriced:
            return SpendCapReached(
                f"the cap of ${self.cap:g} cannot be enforced: the cost of a call to "
                f"{self._unpriced} is unknown; {_UNPRICED_FIX}"
            )
        if (spend := self.spend).usd >= self.cap:
            return SpendCapReached(
                f"the cap of ${self.cap:g} is reached ({spend}); resume with a higher --max-usd"
            )
        return None

    def note(self, call: AgentCall, usage: Usage, status: CallEnding) -> Spend:
        """Account for a call so far. What is not seen to its end may have cost any amount more."""
        spend = Spend.of(usage, self._plan.rates)
        if spend.unpriced_calls and is_free(call.agent.model, self._plan.rates):
            spend = attrs.evolve(spend, unpriced_calls=0)
        elif status in ("aborted", "unfinished"):
            spend = attrs.evolve(spend, uncounted_calls=1, unpriced_calls=1)
        elif status == "ok" and spend.unpriced_calls:
            self._unpriced = f"{call.player_id} ({usage.model or call.agent})"
        if status == "unfinished":
            self._open[call.number] = spend
        else:
            self._open.pop(call.number, None)
            self._settled += spend
        self.calls[call.number] = record = CallRecord(
            number=call.number,
            kind=call.kind,
            player_id=call.player_id,
            playbook_id=call.identity.playbook_id if call.identity else None,
            session_id=call.identity.session_id if call.identity else None,
            call_id=call.call_id,
            state_id=call.state_id,
            model=usage.model,
            status=status,
            spend=spend,
        )
        self._records.put(f"call/{call.number:09}", record)
        return spend
