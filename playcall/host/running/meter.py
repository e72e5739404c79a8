"""What a session's agent calls have used, and whether it may make another."""

import functools
import math

import attrs
import trio

from playcall._wording import counted, dollars
from playcall.agents.contract import FailureCause, Usage
from playcall.agents.cost import Spend, is_free, rate_for, unpriceable
from playcall.agents.cost.account import NOTHING, SpendAccount, exact_usd
from playcall.agents.cost.forecast import Forecast
from playcall.host.errors import Refused, SpendCapReached, SpendUnknown
from playcall.host.observer import AgentCall
from playcall.host.planning.plan import Plan
from playcall.host.records import Records
from playcall.host.report import CallEnding, CallRecord

_UNPRICED_FIX = (
    "give its `model` a price under `rates` in the config (0 if it is free; a session that has "
    "begun then needs --reload), or lift the cap with --max-usd inf"
)


class Meter:
    """A session's spend account, with a stored record of each call and of the cap."""

    def __init__(self, plan: Plan, records: Records, cap: float | None) -> None:
        self._plan = plan
        self._records = records
        self.calls = {call.number: call for _, call in records.under("call", CallRecord)}
        self._unpriced: SpendUnknown | None = None
        self._numbered = max(self.calls, default=0)
        if cap is None:
            cap = records.get("cap", float | None)  # type: ignore[arg-type]
        else:
            records.put("cap", None if cap == math.inf else cap)
        earlier = sum((call.spend for call in self.calls.values()), NOTHING)
        self.account = SpendAccount(None if cap == math.inf else cap, plan.rates, earlier)
        self._forecast = Forecast()
        """It is kept up only under a cap."""
        for call in self.calls.values():
            if call.status == "ok":
                self._forecast.learn((call.kind, call.player_id), call.spend.usd)

    @property
    def cap(self) -> float | None:
        return self.account.cap

    @property
    def spend(self) -> Spend:
        return self.account.spend

    @property
    def _cap_text(self) -> str:
        return dollars(self.cap or 0, exact=True)

    @property
    def has_room(self) -> bool:
        """False while the calls in flight are likely to spend what is left of the cap.

        A call that began then would be stopped halfway, and stop the others halfway too.
        """
        if self.cap is None or self.account.reached:  # Then there is nothing to wait for.
            return True
        return exact_usd(self.spend.usd + self._forecast.usd) < self.cap

    @functools.cached_property
    def _first_in_line(self) -> trio.Lock:
        return trio.Lock()

    @functools.cached_property
    def _call_ended(self) -> trio.lowlevel.ParkingLot:
        return trio.lowlevel.ParkingLot()

    async def wait_for_room(self) -> None:
        async with self._first_in_line:
            while not self.has_room:
                await self._call_ended.park()

    def next_number(self) -> int:
        self._numbered += 1
        return self._numbered

    def begin(self) -> str | None:
        """Refuse a cap that could never be enforced, or return a caveat about it."""
        self._unpriced = None
        if self.cap is None:
            return None
        rate_for("any")  # The prices take a moment to load, and no agent should be spending then.
        for name, agent in {**self._plan.players, "captain": self._plan.captain}.items():
            if agent and (why := unpriceable(agent, self._plan.rates)):
                raise Refused(f"a spend cap cannot be enforced for {name}: {why}; {_UNPRICED_FIX}")
        if unknown := self.spend.unpriced_calls:
            return f"{counted(unknown, 'earlier call')} may have cost more than the cap counts."
        return None

    def limit_reached(self) -> SpendCapReached | None:
        """Say why no further agent may be called, if that is so."""
        return self._cap_reached() if self.account.reached else self._unpriced

    def overspend_notice(self) -> str:
        """What to say when a last reply passed the cap, and nothing was left to stop."""
        return f"The session has passed its cap of {self._cap_text}: it has used {self.spend}."

    def over_cap(self) -> SpendCapReached | None:
        """Say why the calls in flight must stop, if that is so."""
        return self._cap_reached() if self.account.passed else None

    def expect(self, call: AgentCall, usd: float = 0.0) -> None:
        """Count on a call in flight, which has spent ``usd``, to cost what others like it did."""
        if self.cap is not None:
            self._forecast.update((call.kind, call.player_id), call.number, usd)

    def count_running(self, call: AgentCall, usage: Usage) -> SpendCapReached | None:
        """Count what a call in flight has used so far, and say why it must stop, if it must."""
        self.account.update(call.number, spend := self.account.price(usage, call.agent.model))
        if self.cap is None:
            return None
        self.expect(call, spend.usd)
        if limit := self.over_cap():
            return limit
        has_tokens_but_no_price = spend.unpriced_calls and not spend.uncounted_calls
        return self._cost_unknown(call, usage) if has_tokens_but_no_price else None

    def note(
        self, call: AgentCall, usage: Usage, status: CallEnding, cause: FailureCause | None = None
    ) -> Spend:
        """Record a call so far. What is not seen to its end may have cost any amount more."""
        spend = self.account.price(usage, call.agent.model)
        if status in ("aborted", "unfinished"):
            unpriced = int(not is_free(call.agent.model, self._plan.rates))
            spend = attrs.evolve(spend, uncounted_calls=1, unpriced_calls=unpriced)
        elif status == "ok" and spend.unpriced_calls:
            self._unpriced = self._cost_unknown(call, usage)
        self.account.update(call.number, spend)
        if status != "unfinished":
            self.account.close(call.number)
        if status != "unfinished" and self.cap is not None:
            self._forecast.close((call.kind, call.player_id), call.number)
            if status == "ok":
                self._forecast.learn((call.kind, call.player_id), spend.usd)
            self._call_ended.unpark_all()
        self.calls[call.number] = record = CallRecord(
            number=call.number,
            kind=call.kind,
            player_id=call.player_id,
            playbook_id=call.identity.playbook_id if call.identity else None,
            session_id=call.identity.session_id if call.identity else None,
            call_id=call.call_id,
            state_id=call.state_id,
            item="/".join(call.address) or None,
            model=usage.model,
            resumed=call.resumed,
            status=status,
            cause=cause,
            spend=spend,
        )
        self._records.put(f"call/{call.number:09}", record)
        return spend

    def _cap_reached(self) -> SpendCapReached:
        return SpendCapReached(
            f"the cap of {self._cap_text} is reached ({self.spend}); resume with a higher --max-usd"
        )

    def _cost_unknown(self, call: AgentCall, usage: Usage) -> SpendUnknown | None:
        if self.cap is None:
            return None
        return SpendUnknown(
            f"the cap of {self._cap_text} cannot be enforced: the cost of a call to "
            f"{call.player_id} ({usage.model or call.agent}) is unknown; {_UNPRICED_FIX}"
        )
