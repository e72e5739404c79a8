"""A plan as records, so that a session outlives edits to its playbooks and its config."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote_to_bytes

import attrs

from playcall.agents.cost import Rate
from playcall.agents.spec import AgentSpec
from playcall.files import ValidationError
from playcall.host.errors import Refused
from playcall.host.planning.library import import_playbook
from playcall.host.planning.plan import Entry, Plan, Player
from playcall.host.records import Records
from playcall.machine.load import to_data
from playcall.machine.playbook import Playbook
from playcall.ports.errors import StoreError
from playcall.ports.wire import Json


@attrs.frozen
class _Entry:
    command: str
    roles: Mapping[str, Player]
    options: Mapping[str, Json]
    reference: str | None


@attrs.frozen
class _Plan:
    root: str | None
    entries: Mapping[str, _Entry]
    unavailable: Mapping[str, str]
    captain: AgentSpec | None
    cwd: str
    rates: Mapping[str, Rate]


def put_plan(records: Records, plan: Plan) -> None:
    if records.store is None:
        return
    entries = {
        name: _Entry(entry.command, entry.roles, entry.options, entry.reference)
        for name, entry in plan.entries.items()
    }
    # A URI can spell a folder whose name is not Unicode.
    cwd = plan.cwd.as_uri()
    records.put("plan", _Plan(plan.root, entries, plan.unavailable, plan.captain, cwd, plan.rates))
    if paths := {name: it.path.as_uri() for name, it in plan.entries.items() if it.path}:
        records.put("paths", paths)
    for name, entry in plan.entries.items():
        # One that holds Python functions is imported again, or else handed in.
        with contextlib.suppress(ValidationError):
            records.put(f"playbook/{name}", to_data(entry.playbook))


def get_plan(records: Records, playbooks: Iterable[Playbook] = ()) -> Plan:
    if (stored := records.get("plan", _Plan)) is None:
        raise StoreError(f"session {records.session_id} has lost its plan")
    given = {playbook.id: playbook for playbook in playbooks}
    entries, paths = {}, records.get("paths", dict[str, str]) or {}
    for name, entry in stored.entries.items():
        playbook = given.get(name) or records.get(f"playbook/{name}", Playbook)
        if playbook is None and entry.reference is None:
            raise Refused(
                f"the playbook {name} holds Python functions, which cannot be stored; "
                "open the session from Python and pass it in `playbooks`"
            )
        entries[name] = Entry(
            playbook=playbook or import_playbook(str(entry.reference)).playbook,
            path=path_of(paths[name]) if name in paths else None,
            **attrs.asdict(entry, recurse=False),
        )
    return Plan(
        root=stored.root,
        entries=entries,
        unavailable=stored.unavailable,
        captain=stored.captain,
        cwd=path_of(stored.cwd),
        rates=stored.rates,
    )


def path_of(uri: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(uri.removeprefix("file://"))))
