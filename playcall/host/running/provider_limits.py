"""The limits that providers have said are reached, as every run on a store knows them."""

import functools
import json
import re
import time
import weakref
from typing import NamedTuple

import trio

from playcall.agents.contract import Reply
from playcall.agents.limits import BACK_OFF
from playcall.agents.programs.accounts import account_of
from playcall.agents.spec import AgentSpec
from playcall.host.records import Records
from playcall.snapshot.store import SessionStore

_READ_EVERY = 0.1
"""Seconds for which what the store said is taken to hold, so that quick calls share one read."""
_LONGEST = 31 * 86400.0
_MODEL_FAMILY = re.compile(r"\b(opus|sonnet|haiku|gpt-|gemini-)", re.IGNORECASE)


class _Reset(NamedTuple):
    until: float
    """Seconds since the epoch."""
    deadline: float
    """The same moment on Trio's clock. As in ``sleep_on_wall_clock``, the first to come counts."""

    @property
    def left(self) -> float:
        return max(0.0, min(self.until - time.time(), self.deadline - trio.current_time()))


class _Resets:
    """When the limits of one adapter's accounts reset. Runs in one process share the object.

    The store has them as one value. Of two processes that write at once one may lose its entry,
    which the next refusal brings back.
    """

    def __init__(self, store: SessionStore | None, adapter: str) -> None:
        self.by_scope: dict[str, _Reset] = {}
        self._store, self._key = store, f"limits/{adapter}"
        self._stored: dict[str, float] = {}
        self._stale_at = 0.0

    @functools.cached_property
    def _lock(self) -> trio.Lock:
        return trio.Lock()

    def extend(self, scope: str, until: float) -> None:
        reset = _Reset(until, trio.current_time() + until - time.time())
        if scope not in self.by_scope or reset.left > self.by_scope[scope].left:
            self.by_scope[scope] = reset

    async def refresh(self) -> None:
        if self._store is not None and time.monotonic() >= self._stale_at:
            async with self._lock:
                if time.monotonic() >= self._stale_at:
                    await self._read(self._store)

    async def publish(self) -> None:
        if self._store is not None:
            async with self._lock:
                await self._read(self._store)
                live = {scope: it.until for scope, it in self.by_scope.items() if it.left}
                if live != self._stored:
                    await self._store.share(self._key, json.dumps(live).encode() if live else None)
                    self._stored = live

    async def _read(self, store: SessionStore) -> None:
        stored = json.loads(await store.shared(self._key) or b"{}")
        for scope, until in self._stored.items():
            if scope not in stored and (it := self.by_scope.get(scope)) and it.until == until:
                del self.by_scope[scope]
        for scope, until in stored.items() - self._stored.items():
            self.extend(scope, until)
        self._stored, self._stale_at = stored, time.monotonic() + _READ_EVERY


# An entry keeps its store alive, so the store's id names no other.
_in_use: weakref.WeakValueDictionary[tuple[int, str], _Resets] = weakref.WeakValueDictionary()


class ProviderLimits:
    """What one run knows of the limits of its agents' accounts.

    A limit may be lifted early, as when credit is bought, and only a call can find that out. So a
    run that stopped for a limit, and is then resumed, disregards what was known until then.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self._resets: dict[str, _Resets] = {}
        self._accounts: dict[AgentSpec, str] = {}
        self._doubt_all = bool(records.get("limited", bool))
        self._disregarded: dict[str, dict[str, _Reset]] | None = None

    def begin_turn(self) -> None:
        self._disregarded = {} if self._doubt_all else None
        if self._doubt_all:
            self._doubt_all = False
            self._records.delete("limited")

    def doubt(self) -> None:
        """Have the next turn call its agents whatever is known of their limits now."""
        self._doubt_all = True
        self._records.put("limited", True)

    @property
    def in_doubt(self) -> bool:
        """Whether this turn disregards limits, so that a call which gets through must `confirm`."""
        return self._disregarded is not None

    async def refresh(self, agent: AgentSpec) -> None:
        """Learn what other processes have been told."""
        await (resets := self._of(agent)).refresh()
        if self._disregarded is not None:
            self._disregarded.setdefault(agent.adapter, dict(resets.by_scope))

    def seconds_left(self, agent: AgentSpec) -> float:
        if not self._of(agent).by_scope:
            return 0.0
        disregarded = (self._disregarded or {}).get(agent.adapter, {})
        live = self._live(agent).items()
        return max((it.left for scope, it in live if it != disregarded.get(scope)), default=0.0)

    def note(self, agent: AgentSpec, reply: Reply, pause: float | None = None) -> None:
        """Take in a reply, before any other call can begin. `publish` tells other processes."""
        if reply.cause == "rate_limit":
            account, model = self._scopes(agent)
            said = (reply.error or "").lower()
            names_model = _MODEL_FAMILY.search(said) or (
                agent.model and agent.model.lower() in said
            )
            seconds = pause or (BACK_OFF[0] if reply.retry_after is None else reply.retry_after)
            until = time.time() + min(_LONGEST, seconds)
            self._of(agent).extend(model if names_model else account, until)

    async def publish(self, agent: AgentSpec) -> None:
        await self._of(agent).publish()

    async def confirm(self, agent: AgentSpec) -> None:
        """A call has got through, so a limit that it disregarded is over for everyone."""
        disregarded = (self._disregarded or {}).get(agent.adapter, {})
        live = self._live(agent).items()
        if over := [scope for scope, it in live if it == disregarded.get(scope)]:
            for scope in over:
                del self._of(agent).by_scope[scope]
            await self.publish(agent)

    def _live(self, agent: AgentSpec) -> dict[str, _Reset]:
        """An agent's login is read only once some account of its adapter is at a limit."""
        live = {scope: it for scope, it in self._of(agent).by_scope.items() if it.left}
        return {it: live[it] for it in self._scopes(agent) if it in live} if live else {}

    def _scopes(self, agent: AgentSpec) -> tuple[str, str]:
        """The names of its whole account, and of its model in that account."""
        if (account := self._accounts.get(agent)) is None:
            account = self._accounts[agent] = account_of(agent)
        return account, f"{account}/{agent.model or ''}"

    def _of(self, agent: AgentSpec) -> _Resets:
        if (resets := self._resets.get(agent.adapter)) is None:
            store, resets = self._records.store, _Resets(self._records.store, agent.adapter)
            if store is not None:
                resets = _in_use.setdefault((id(store), agent.adapter), resets)
            self._resets[agent.adapter] = resets
        return resets
