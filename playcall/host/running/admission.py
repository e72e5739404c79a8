"""When an agent call may begin: under the cap, clear of its provider's limit, and in a free place.

No wait here counts against a step's timeout, and after a kill in one the step needs no ``retry``.
"""

import weakref
from collections.abc import Awaitable, Callable
from typing import NoReturn

import attrs
import trio

from playcall._wording import duration
from playcall.agents.spec import AgentSpec
from playcall.host.errors import RateLimited
from playcall.host.planning.config import CAPTAIN
from playcall.host.planning.plan import Player
from playcall.host.running.context import RunContext
from playcall.supervision import clock
from playcall.supervision.timeouts import timeout_paused

_SAME_RESET = 60.0
"""Seconds by which a reset must move before it is announced again."""

_places = trio.lowlevel.RunVar["weakref.WeakValueDictionary[Player, trio.Semaphore] | None"](
    "places", default=None
)


class Admission:
    """Lets the calls of one run begin. Runs in one process share the places of an agent."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._places: dict[str, trio.Semaphore] = {}
        self._announced: dict[str, float] = {}

    async def acquire(self, player: Player, step: str) -> None:
        """Wait until a call may begin, or abort the run.

        Begin the call before any ``await``, and `release` its place when it is over.
        """
        context, agent, waited = self._context, player.agent, 0.0
        places, meter = self._places_of(player), context.meter
        while True:
            await context.limits.stop_if_reached()
            await context.providers.refresh(agent)
            if left := context.providers.seconds_left(agent):
                if (waited := waited + left) > context.settings.max_wait:
                    await self.stop(f"{player.id}'s account is at a rate or usage limit", left)
                await self.wait_for_reset(player, step, left)
                continue
            if places is not None and places.value:
                places.acquire_nowait()
            elif places is not None:
                await self._wait(step, places.acquire)
            try:
                if not meter.has_room:
                    await self._wait(step, meter.wait_for_room)
                await context.providers.refresh(agent)
                stopped = context.limits.reached or context.providers.seconds_left(agent)
                if meter.has_room and not stopped:
                    context.waits.end(step)
                    return
            except BaseException:
                self.release(player)
                raise
            self.release(player)

    def release(self, player: Player) -> None:
        if (places := self._places_of(player)) is not None:
            places.release()

    async def wait_for_reset(self, player: Player, step: str, seconds: float) -> None:
        async def sleep() -> None:
            now, announced = trio.current_time(), self._announced.get(player.id)
            if announced is None or now >= announced or now + seconds > announced + _SAME_RESET:
                self._announced[player.id] = now + seconds
                message = (
                    f"{player.id} hit a rate limit; waiting {duration(seconds)} for it to reset."
                )
                data = {"playerId": player.id, "retryAfter": seconds}
                await self._context.observer.notice(message, data)
            await clock.sleep_on_wall_clock(seconds)

        await self._context.limits.stop_if_reached()
        self._context.live.rate_limited(player.id, seconds)
        await self._wait(step, sleep, seconds)

    async def stop(self, why: str, seconds: float | None) -> NoReturn:
        """Abort the run, for a limit that is not worth the wait."""
        self._context.providers.doubt()
        when = f"in {duration(seconds)}" if seconds else "later"
        await self._context.limits.abort.stop_for(RateLimited(f"{why}; resume {when}"))

    async def _wait(
        self, step: str, wait: Callable[[], Awaitable[None]], seconds: float = 0.0
    ) -> None:
        with timeout_paused():
            self._context.waits.begin(step, seconds)
            await self._context.records.flush()
            await wait()

    def _places_of(self, player: Player) -> trio.Semaphore | None:
        if (bound := player.agent.max_concurrent) is None:
            return None
        if player.id not in self._places:
            name, agent = player.id, _as_configured(player.agent)
            if name == CAPTAIN:  # Its agent may be a player's.
                players = self._context.plan.players.items()
                name = next((it for it, own in players if _as_configured(own) == agent), name)
            if (every := _places.get()) is None:
                _places.set(every := weakref.WeakValueDictionary())
            self._places[player.id] = every.setdefault(Player(name, agent), trio.Semaphore(bound))
        return self._places[player.id]


def _as_configured(agent: AgentSpec) -> AgentSpec:
    """Without what a role, or the Captain, may have of its own."""
    return attrs.evolve(agent, model="any", effort=None, instruction=None)
