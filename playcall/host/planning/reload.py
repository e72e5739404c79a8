"""A stored session's plan, with its playbooks as their files now have them."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs

from playcall.files import Fault, ValidationError
from playcall.files.text import StrPath
from playcall.host.planning import library
from playcall.host.planning.config import Config
from playcall.host.planning.library import Source
from playcall.host.planning.plan import Entry, Plan, Player
from playcall.host.planning.prepare import follow_calls
from playcall.machine.load import dumps
from playcall.machine.playbook import Playbook
from playcall.machine.states import CallState
from playcall.ports.errors import SnapshotError

NOT_RELOADED = "This session keeps the playbook as it was; pass --reload to take the changes."


def revised(
    plan: Plan,
    config: Config | None,
    *,
    reload: bool,
    playbook: StrPath | None,
    cwd: StrPath | None,
    quiet: bool = False,
) -> tuple[Plan, list[str]]:
    """Apply these arguments of `reopen_run`, and say what has changed. Then `rebind` the plan.

    ``quiet`` reads no file just to say so, which would cost a worker more than a short run does.

    Raises:
        ValidationError: A file has faults, or holds another playbook.
    """
    plan = plan if cwd is None else _moved_to(plan, cwd)
    if plan.root is not None and (reload or playbook):
        return _reloaded(plan, config or Config(), playbook)
    return plan, [] if quiet else list(_edit_notices(plan))


def _moved_to(plan: Plan, cwd: StrPath) -> Plan:
    """The plan in a folder that has moved. Playbook files that went with it are followed."""
    folder, entries = Path(os.path.realpath(cwd)), dict(plan.entries)
    for name, entry in entries.items():
        if entry.path and not entry.path.exists():
            path = Path(os.path.normpath(folder / os.path.relpath(entry.path, plan.cwd)))
            entries[name] = attrs.evolve(entry, path=path if path.exists() else entry.path)
    return attrs.evolve(plan, cwd=folder, entries=entries)


def _edit_notices(plan: Plan) -> Iterator[str]:
    """Say which playbook files no longer hold what the session runs."""
    for entry in plan.entries.values():
        if entry.path and entry.path.is_file():
            with contextlib.suppress(ValidationError):
                if _same(library.find_playbook(entry.path).playbook, entry.playbook):
                    continue
            yield f"{entry.path}, or a prompt file of it, has changed. {NOT_RELOADED}"


def _reloaded(plan: Plan, config: Config, playbook: StrPath | None) -> tuple[Plan, list[str]]:
    assert plan.root is not None
    old_root = plan.entries[plan.root]
    named = Path(playbook) if playbook else _root_file(old_root, plan.cwd, config)
    root = _source(old_root, named)
    sources = {
        name: root if name == plan.root else _source(it, _called_file(it, old_root, root, config))
        for name, it in plan.entries.items()
    }
    found, unavailable = follow_calls(root, config, sources)
    players = {role: it for entry in plan.entries.values() for role, it in entry.roles.items()}
    # One that is no longer called may still be at work.
    entries, notices = dict(plan.entries), []
    for name, entry in found.items():
        old = plan.entries.get(name)
        entries[name] = _carried_over(entry, old, players)
        if old and entry.path is None and entry.reference is None:
            entries[name] = old
            if old.path or name == plan.root:
                fix = "; name it with --playbook" * (name == plan.root)
                notices.append(f"{name} stays as it was, as its file cannot be found{fix}.")
        elif not (old and _same(old.playbook, entry.playbook)):
            notices.append(f"Reloaded {name} from {entry.path or entry.reference}.")
    return attrs.evolve(plan, entries=entries, unavailable=unavailable), notices


def require_same_call(caller: Playbook, state_id: str, called: str) -> None:
    """Raise ``SnapshotError`` if a state whose child is at work has been made to call another."""
    state = caller.working.get(state_id)
    if isinstance(state, CallState) and "{" not in state.call and state.call.strip() != called:
        raise SnapshotError(
            f"{caller.id}.{state_id} is in the middle of {called}, and cannot call {state.call} "
            f"instead; fork at {state_id}"
        )


def _root_file(entry: Entry, cwd: Path, config: Config) -> Path | None:
    """Sessions of earlier releases have no paths, so a file is looked for by the playbook's id."""
    if entry.path:
        return entry.path if entry.path.exists() else None
    return _by_id(entry, config, Path(), cwd)


def _called_file(entry: Entry, old_root: Entry, root: Source, config: Config) -> Path | None:
    was_beside = entry.path and old_root.path and entry.path.parent == old_root.path.parent
    if entry.path and entry.path.exists() and (not was_beside or root.path == old_root.path):
        return entry.path
    return _by_id(entry, config, *([root.path.parent] if root.path else []))


def _by_id(entry: Entry, config: Config, *folders: Path) -> Path | None:
    name = entry.playbook.id
    if entry.reference:
        return None
    if (block := config.playbooks.get(name)) and block.from_:
        return library.configured_path(name, block.from_, config)
    files = (library.beside(Source(entry.playbook, folder / name)).get(name) for folder in folders)
    return next(filter(None, files), None)


def _source(entry: Entry, path: Path | None) -> Source:
    if path is None:
        return (
            library.import_playbook(entry.reference) if entry.reference else Source(entry.playbook)
        )
    source = library.find_playbook(path.absolute())
    if source.playbook.id != entry.playbook.id:
        message = f"is {source.playbook.id!r}, but the session runs {entry.playbook.id!r}"
        raise ValidationError([Fault(("id",), message, "a reload keeps the id", str(path))])
    return source


def _carried_over(new: Entry, old: Entry | None, players: Mapping[str, Player]) -> Entry:
    """Keep the players, and the options that were chosen. The others follow their defaults."""
    players = {**players, **(old.roles if old else {})}
    roles = {role: players[role] for role in new.playbook.roles if role in players}
    if old is None:
        return attrs.evolve(new, roles=roles)
    options = dict(new.options)
    for name, default in new.playbook.options.items():
        if name in old.playbook.options:
            value = old.options.get(name, old.playbook.options[name])
            if value != old.playbook.options[name]:
                options[name] = value
            elif value != default or name in old.options:
                options[name] = default
    return attrs.evolve(new, roles=roles, options=options, command=old.command)


def _same(one: Playbook, other: Playbook) -> bool:
    """The order of keys matters in a playbook, and ``==`` would pass over it."""
    try:
        return dumps(one) == dumps(other)
    except ValidationError:  # It holds Python functions.
        return one == other
