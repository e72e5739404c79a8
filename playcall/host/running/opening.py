"""Opening a session as its one owner, for the first time or again."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Iterable, Mapping

from playcall.agents.spec import AgentSpec
from playcall.host.errors import Refused
from playcall.host.planning.config import Config
from playcall.host.planning.plan import Plan, Player
from playcall.host.planning.prepare import recast
from playcall.host.planning.stored_plan import get_plan, put_plan
from playcall.host.records import FORMAT, Records
from playcall.host.running.agent_calls import Crew
from playcall.host.running.leftovers import finished_scripts, process_key
from playcall.host.running.run import Run
from playcall.host.sessions import find_session
from playcall.host.settings import Settings
from playcall.machine.playbook import Playbook
from playcall.snapshot.store import SessionStore
from playcall.supervision.process import end_leftovers


@contextlib.asynccontextmanager
async def open_run(
    plan: Plan,
    settings: Settings | None = None,
    *,
    store: SessionStore | None = None,
    session_id: str | None = None,
) -> AsyncIterator[Run]:
    """Open a new session. Nothing runs, and nothing is stored, until `Run.start`.

    Leaving the block ends the session, unless it has a ``store``: `reopen_run` then continues it.
    """
    records = Records(session_id or str(uuid.uuid4()), store)
    async with store.lock(records.session_id) if store else contextlib.nullcontext():
        if store and session_id and await store.records(session_id, "format"):
            raise Refused(f"session {session_id} exists already; reopen it")
        records.put("format", FORMAT)
        put_plan(records, plan)
        run = Run(Crew(plan, records, settings or Settings()))
        try:
            yield run
        finally:
            await run.close()


@contextlib.asynccontextmanager
async def reopen_run(
    store: SessionStore,
    session_id: str,
    settings: Settings | None = None,
    *,
    config: Config | None = None,
    players: Mapping[str, str | AgentSpec | Player] | None = None,
    captain: str | AgentSpec | None = None,
    fresh: bool = False,
    playbooks: Iterable[Playbook] = (),
    check_agents: bool = True,
) -> AsyncIterator[Run]:
    """Take over a stored session, by its whole id. Nothing runs.

    It has the playbooks, players and directory that it started with. Whatever an owner that died
    left running is ended first, but for the servers that finished scripts detached.

    Args:
        config, players, captain: Agents to use from now on, as for `prepare`: for a key that was
            wrong, say. A role that they do not mention keeps its player.
        fresh: Have each player begin a new conversation, for when an agent has lost its own.
        playbooks: Those that hold Python functions, and so could not be stored.
        check_agents: Whether a missing agent or directory is a fault. `Run.stop` needs neither.

    Raises:
        StoreError: There is no such session, or it has a live owner (``SessionLocked``).
        ValidationError: Its agents or its directory are no longer there.
    """
    session_id = (await find_session(store, session_id)).session_id
    async with store.lock(session_id):
        records = Records(session_id, store)
        await records.read()
        plan = get_plan(records, playbooks)
        cast = recast(plan, config, players=players, captain=captain, check_agents=check_agents)
        if cast != plan:
            put_plan(records, cast)
        crashed = (await store.find(session_id)).summary.get("status") == "running"
        crew = Crew(cast, records, settings or Settings())
        if config is not None or players or captain:
            crew.waits.cut_short()
        run = Run(crew, crew.ledger.hand_over(plan, cast, fresh=fresh))
        try:
            await run.restore()
            if crashed:
                await end_leftovers(
                    process_key(records), sparing=finished_scripts(cast, run.report)
                )
            yield run
        finally:
            await run.close()
