"""Bringing each piece of the Boss's guidance to one agent, once.

Guidance is over when an agent that had it answers. A call that ends otherwise, by a kill too, is
made again. If that continues the conversation which holds the guidance, it is not repeated. In a
new conversation it is, as the prompt is, or the work would be done without it.
"""

import functools
from collections.abc import Sequence

import attrs
import trio

from playcall.agents.contract import MidTurnMessage, Reply
from playcall.host.inbox import DELIVERIES, Delivery, Steer
from playcall.host.observer import AgentCall
from playcall.host.records import Records
from playcall.ports.current import active_call

_HEADING = "Guidance from the Boss: "
_GO_ON = "Go on with the task in that light, and end with your whole answer as the task asks."


class GuidanceQueue:
    """The guidance that is not over, by its number in the inbox."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self.deliveries = {int(key): it for key, it in records.under(DELIVERIES, Delivery)}
        self._free: dict[int, Steer] = {}
        self._waiting = trio.lowlevel.ParkingLot()

    def offer(self, number: int, guidance: Steer) -> None:
        if not (number in self.deliveries and self.deliveries[number].answered):
            self._free[number] = guidance
            self._waiting.unpark_all()

    def claim(self, step: str, address: Sequence[str], *, limit: int | None) -> dict[int, Steer]:
        """Take what is meant for a call, oldest first. `offer` gives it back."""
        fitting = [it for it in sorted(self._free) if self._fits(it, step, address)]
        return {number: self._free.pop(number) for number in fitting[:limit]}

    async def wait_for_more(self) -> None:
        await self._waiting.park()

    def record(self, number: int, delivery: Delivery | None) -> None:
        if delivery is None:
            del self.deliveries[number]
            self._records.delete(f"{DELIVERIES}/{number}")
        else:
            self.deliveries[number] = delivery
            self._records.put(f"{DELIVERIES}/{number}", delivery)

    def _fits(self, number: int, step: str, address: Sequence[str]) -> bool:
        if (delivery := self.deliveries.get(number)) and delivery.conversation:
            return delivery.step == step
        item = self._free[number].item
        return item is None or f"/{item}/" in f"/{'/'.join(address)}/"


class CallGuidance:
    """The guidance of one call to a player, or to the Captain in a state of its own."""

    def __init__(self, queue: GuidanceQueue, call: AgentCall) -> None:
        self._queue, self._call = queue, call
        assert call.identity is not None
        self._address = (*call.address, call.state_id or "")
        self._step = "/".join([call.identity.session_id, *self._address])
        self._claimed: dict[int, Steer] = {}
        self._given: list[int] = []
        self._unconfirmed: list[int] = []
        self.conversation: str | None = None
        """The call's resume token, once the agent has named it."""

    async def opening(self, conversation: str | None) -> str:
        """What goes before the prompt of a call that continues ``conversation``."""
        self._claimed = self._queue.claim(self._step, self._address, limit=None)
        lines = []
        for number, guidance in self._claimed.items():
            earlier = self._queue.deliveries.get(number)
            if conversation and earlier and earlier.conversation == conversation:
                self._given.append(number)
            else:
                lines.append(f"{_HEADING}{guidance.text}\n\n")
                await self._deliver(number, mid_turn=False)
        return "".join(lines)

    async def next_message(self) -> MidTurnMessage:
        while not (claimed := self._queue.claim(self._step, self._address, limit=1)):
            await self._queue.wait_for_more()
        self._claimed |= claimed
        [(number, guidance)] = claimed.items()
        on_heard = functools.partial(self._deliver, number, mid_turn=True)
        return MidTurnMessage(f"{_HEADING}{guidance.text}\n\n{_GO_ON}", on_heard)

    def at_work(self) -> None:
        """The agent has done something, so its conversation holds the prompt."""
        while self.conversation and self._unconfirmed:
            delivery = self._queue.deliveries[number := self._unconfirmed.pop()]
            self._queue.record(number, attrs.evolve(delivery, conversation=self.conversation))

    def finish(self, reply: Reply) -> None:
        answered = reply.status == "ok" and (reply.text or "").strip()
        for number in self._given:
            delivery = self._queue.deliveries[number]
            if answered:
                self._queue.record(number, attrs.evolve(delivery, answered=True))
            elif delivery.conversation is None:
                self._queue.record(number, None)
        for number, guidance in self._claimed.items():
            self._queue.offer(number, guidance)

    async def _deliver(self, number: int, *, mid_turn: bool) -> None:
        call, guidance = self._call, self._claimed[number]
        self._given.append(number)
        if self.conversation is None:
            self._unconfirmed.append(number)
        delivery = Delivery(
            call=call.number, step=self._step, mid_turn=mid_turn, conversation=self.conversation
        )
        self._queue.record(number, delivery)
        payload = {"number": number, "text": guidance.text, "midTurn": mid_turn}
        await active_call.get().trace("guidance.delivered", payload)
