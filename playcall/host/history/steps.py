"""The steps that a stored session has taken, and how one is named."""

import collections
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import attrs
import msgspec

from playcall._wording import counted
from playcall.files import did_you_mean
from playcall.host.errors import NoHistory, Refused
from playcall.host.planning.plan import Plan
from playcall.host.planning.stored_plan import get_plan
from playcall.host.records import Records, read_only
from playcall.host.sessions import find_session, has_history
from playcall.machine.playbook import Playbook
from playcall.machine.states import CallState
from playcall.ports.errors import StoreError
from playcall.ports.values import Identity
from playcall.snapshot.history import Head, entry_into, read_head
from playcall.snapshot.store import SessionStore

At: TypeAlias = str | tuple[str, int]
"""``[PLAYBOOK.]STATE[:VISIT]``, or the ``sessionId`` and ``sequence`` of an event of the step."""


@attrs.frozen(kw_only=True)
class StoredStep:
    """One visit to a state, with all its attempts."""

    at: str
    """Its name for `fork_session` and `step_diffs`, such as ``review:2``."""
    playbook_id: str
    state_id: str
    visit: int
    """From 1, over all the calls of its playbook in the session."""
    session_id: str
    """That of its playbook, which may be a nested one."""
    sequence: int
    """Of the trace event that entered it."""
    checkpoint: int
    """The store's cursor for that moment."""
    within: str | None = None
    """The fan-out or parallel step that it is part of. A fork can only go before all of that."""


@attrs.frozen
class Past:
    """A stored session, read without its lock."""

    store: SessionStore
    records: Records
    plan: Plan
    identities: dict[str, Identity]
    steps: list[StoredStep]

    @classmethod
    async def read(
        cls, store: SessionStore, session_id: str, playbooks: Iterable[Playbook] = ()
    ) -> "Past":
        """Raises `NoHistory` for a chat, and for a session that an earlier release began."""
        listing = await find_session(store, session_id)
        if listing.playbook_id is None:
            raise NoHistory(f"session {listing.session_id} is a chat, which has no steps")
        if not await has_history(store, listing.session_id):
            why = "an earlier playcall began it"
            raise NoHistory(f"session {listing.session_id} has no history to fork from: {why}")
        records = await read_only(store, listing.session_id)
        family = {it.session_id: it.identity for it in await store.family(listing.session_id)}
        past = cls(store, records, get_plan(records, playbooks), family, [])
        await past._find_steps()
        return past

    def step(self, at: At) -> StoredStep:
        """Raises `Refused`, with the steps that there are."""
        if isinstance(at, tuple):
            own = [it for it in self.steps if it.session_id == at[0] and it.sequence <= at[1]]
            if not own:
                raise Refused(f"session {at[0]} had begun no step at its event {at[1]}")
            return own[-1]
        name, visit = at.strip(), None
        if numbered := re.fullmatch(r"(.+?)\s*:\s*([0-9]{1,9})", name):
            name, visit = numbered[1], int(numbered[2])
        visits = self._visits_to(name)
        if visit is not None and not 1 <= visit <= len(visits):
            raise Refused(f"{name} has had {counted(len(visits), 'visit')}, so there is no {at}")
        return visits[-1 if visit is None else visit - 1]

    def _visits_to(self, name: str) -> Sequence[StoredStep]:
        whole = [it for it in self.steps if f"{it.playbook_id}.{it.state_id}" == name]
        bare = [it for it in self.steps if it.state_id == name]
        found = whole or [it for it in bare if it.playbook_id == self.plan.root] or bare
        if len(names := dict.fromkeys(f"{it.playbook_id}.{it.state_id}" for it in found)) > 1:
            raise Refused(f"several playbooks have a step {name}: name {' or '.join(names)}")
        if found:
            return found
        for playbook_id, entry in self.plan.entries.items():
            for group, state in entry.playbook.states.items():
                if name.removeprefix(f"{playbook_id}.") in state.branches:
                    raise Refused(f"{name} runs beside other branches: name their state, {group}")
        known = list(dict.fromkeys(it.at.rpartition(":")[0] for it in self.steps))
        hint = did_you_mean(name, known) or "see `playcall show --steps`"
        raise Refused(f"session {self.records.session_id} has taken no step {name!r}; {hint}")

    async def _find_steps(self) -> None:
        root_id = self.records.session_id
        heads: dict[str, Head] = collections.defaultdict(Head)
        visits: collections.Counter[tuple[str, str]] = collections.Counter()
        current: dict[str, StoredStep] = {}
        async for number, session_id, entries, events in self.store.history(root_id):
            identity, raw = self.identities.get(session_id), entries and entries.get("head")
            if identity is None or not raw:  # It has begun since the family was read.
                continue
            try:
                before, heads[session_id] = heads[session_id], read_head(raw)
            except msgspec.MsgspecError as error:
                raise StoreError(f"the history of {session_id} is damaged: {error}") from None
            if (sequence := entry_into(before, heads[session_id], events)) is not None:
                key = playbook_id, state_id = identity.playbook_id, heads[session_id].at
                visits[key] += 1
                current[session_id] = step = StoredStep(
                    at=f"{playbook_id}." * bool(identity.depth) + f"{state_id}:{visits[key]}",
                    playbook_id=playbook_id,
                    state_id=state_id,
                    visit=visits[key],
                    session_id=session_id,
                    sequence=sequence,
                    checkpoint=number,
                    within=self._group_of(current.get(identity.parent_session_id or "")),
                )
                self.steps.append(step)

    def _group_of(self, caller: StoredStep | None) -> str | None:
        if caller is None:
            return None
        if caller.within:
            return caller.within
        state = self.plan.entries[caller.playbook_id].playbook.states.get(caller.state_id)
        return None if state is None or isinstance(state, CallState) else caller.at


async def list_steps(store: SessionStore, session_id: str) -> list[StoredStep]:
    """List the steps of a session and its nested playbooks, oldest first. Raises `NoHistory`."""
    return (await Past.read(store, session_id)).steps
