"""From a playbook's name to a plan, with every fault found before any agent is called."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from playcall.agents.spec import AgentSpec
from playcall.files import Fault, ValidationError
from playcall.files.text import StrPath
from playcall.host.planning import library
from playcall.host.planning.config import Config, PlaybookBlock
from playcall.host.planning.functions import (
    AgentChoice,
    Functions,
    described,
    with_functions,
)
from playcall.host.planning.library import Source
from playcall.host.planning.options import apply_options, block_options
from playcall.host.planning.plan import Entry, Plan, Player
from playcall.host.planning.roles import RoleBinder, default_captain
from playcall.host.planning.sharing import shares_directory, sharing_fault
from playcall.machine.playbook import Playbook
from playcall.machine.states import CallState
from playcall.machine.template import parse
from playcall.ports.values import MAX_NESTING
from playcall.ports.wire import Json

ANYONE = AgentSpec("scripted", replies=("",))


def prepare(
    playbook: StrPath | Playbook | None,
    config: Config | None = None,
    *,
    players: Mapping[str, AgentChoice] | None = None,
    captain: AgentChoice | None = None,
    functions: Functions | None = None,
    options: Mapping[str, Json] | None = None,
    cwd: StrPath = ".",
    check_agents: bool = True,
    stand_in: AgentSpec | None = None,
) -> Plan:
    """Resolve a playbook, all that it calls, and their agents. This starts no program.

    Args:
        playbook: A path, an id or a playbook. ``None`` prepares a chat, which offers the
            config's playbooks and the built-ins, but for those that cannot run.
        config: The default is the empty config; `load_config` reads the user's.
        players: Agents by role, for each playbook that has the role. Text is a player's id or
            ``adapter[:model][@effort]``. A function takes a `Turn` and returns text or a `Reply`.
        captain: The Captain and judge. With none here or in the config, the first player that
            can work without tools is taken.
        functions: What the ``function`` states call, by name. A ``module:name`` is imported.
        options: Values by name, or by ``playbook.name``. Text for an option whose default is
            not text is read as YAML.
        cwd: Where agents and scripts work.
        check_agents: Whether an agent that is not installed is a fault.
        stand_in: Plays each role that has no player, and the Captain if there is none.

    Raises:
        ValidationError: With all the faults, each with its fix.
        FunctionsMissing: A state names a function that is not in ``functions``.
    """
    config = config or Config()
    folder = Path(os.path.realpath(cwd))
    specs, judge, agents = described(players, captain)
    binder = RoleBinder(config, specs, judge, folder if check_agents else None, stand_in)
    search = _PlaybookSearch(config, binder)
    binder.faults += _missing_folder(folder)
    root = None
    if playbook is None:
        search.add_catalog()
    else:
        try:
            source = library.find_playbook(playbook, config)
        except ValidationError as error:
            raise ValidationError([*error.faults, *binder.faults]) from None
        root = source.playbook.id
        search.add(source, ())
    binder.check_flags(search.entries.values())
    entries = apply_options(search.entries, root, options or {}, binder.faults)
    judge = binder.captain(entries.values(), chat=root is None)
    _refuse(binder.faults)
    plan = Plan(
        root=root,
        entries=entries,
        unavailable=search.unavailable,
        captain=judge,
        cwd=folder,
        rates=config.rates,
        functions=agents,
    )
    return with_functions(plan, functions, check=check_agents)


def survey(playbook: StrPath | Playbook, config: Config | None = None, **settings: Any) -> Plan:
    """`prepare` a playbook that is only to be looked at. A role with no player gets ``ANYONE``."""
    return prepare(playbook, config, check_agents=False, stand_in=ANYONE, **settings)


def follow_calls(
    root: Source, config: Config, known: Mapping[str, Source]
) -> tuple[dict[str, Entry], dict[str, str]]:
    """Return the `Plan.entries` and `Plan.unavailable` of a playbook, with stand-ins for players.

    A playbook that is ``known`` is not looked for again.
    """
    binder = RoleBinder(config, {}, None, None, ANYONE)
    search = _PlaybookSearch(config, binder, known)
    search.add(root, ())
    _refuse(binder.faults)
    return search.entries, search.unavailable


def rebind(
    plan: Plan,
    config: Config | None = None,
    *,
    players: Mapping[str, AgentChoice | Player] | None = None,
    captain: AgentChoice | None = None,
    check_agents: bool = True,
) -> Plan:
    """Return the plan with the agents that are named here; other roles keep theirs.

    This is for a stored session that cannot go on with the agents that it started with.
    """
    config = config or Config()
    folder = plan.cwd if check_agents else None
    specs, judge, agents = described(players, captain)
    binder = RoleBinder(config, specs, judge, folder, earlier=plan.entries.values())
    if check_agents and plan.needs_directory:
        binder.faults += _missing_folder(plan.cwd, "if it has moved, name it with --cwd")
    entries = {}
    for name, entry in plan.entries.items():
        block = config.playbooks.get(name, PlaybookBlock())
        entries[name] = attrs.evolve(entry, roles=binder.bind(entry.playbook, block, entry.roles))
    binder.check_flags(entries.values())
    # A Captain that was only a player's agent follows that player's new settings.
    follows = plan.captain == default_captain(plan.entries.values())
    kept = None if follows and default_captain(entries.values()) else plan.captain
    judge = binder.captain(entries.values(), chat=plan.root is None, kept=kept)
    _refuse(binder.faults)
    rates, functions = {**plan.rates, **config.rates}, {**plan.functions, **agents}
    return attrs.evolve(plan, entries=entries, captain=judge, rates=rates, functions=functions)


def _missing_folder(cwd: Path, hint: str | None = None) -> list[Fault]:
    exists = os.path.isdir(cwd)  # noqa: PTH112 (Path raises for a name that is too long)
    return [] if exists else [Fault((), f"there is no directory {cwd} to work in", hint)]


def _refuse(faults: list[Fault]) -> None:
    if faults:
        raise ValidationError(dict.fromkeys(faults))


class _PlaybookSearch:
    """Follows calls from playbook to playbook, and binds each one that it meets."""

    def __init__(
        self, config: Config, binder: RoleBinder, known: Mapping[str, Source] | None = None
    ) -> None:
        self._known = known or {}
        self.entries: dict[str, Entry] = {}
        self.unavailable: dict[str, str] = {}
        self._sources: dict[str, Source] = {}
        self._config = config
        self._binder = binder
        self._faults = binder.faults

    def add(self, source: Source, callers: tuple[str, ...]) -> None:
        playbook = source.playbook
        block = self._block(source)
        self._sources[playbook.id] = source
        self.entries[playbook.id] = Entry(
            playbook=playbook,
            command=block.command or playbook.id,
            roles=self._binder.bind(playbook, block, {}),
            options=block_options(playbook, block, self._config, self._faults),
            reference=source.reference,
            path=source.path,
        )
        stack = (*callers, playbook.id)
        calls = dict(_calls(playbook))
        for state_id, target in calls.items():
            if not parse(target).names:
                self._add_called(target, source, stack, ("states", state_id, "call"))
                self._check_sharing(source, state_id, target)
        # A target that is a template may turn out to be anything that is enabled.
        if any(parse(target).names for target in calls.values()):
            for target in [*library.playbook_ids(self._config), *library.likely_beside(source)]:
                self._offer(target, source, stack)

    def add_catalog(self) -> None:
        for playbook_id in library.playbook_ids(self._config):
            self._offer(playbook_id, None, ())
        owners: dict[str, str] = {}
        for name, entry in self.entries.items():
            if owners.setdefault(entry.command, name) != name:
                message = f"/{entry.command} would name both {owners[entry.command]} and {name}"
                self._faults.append(Fault((), message, "give one of them another `command`"))

    def _add_called(
        self, target: str, caller: Source | None, stack: tuple[str, ...], at: tuple[str, ...]
    ) -> None:
        def fault(message: str, hint: str | None) -> Fault:
            if caller is None:
                return self._config.document.locate(Fault(at, message, hint))
            return library.locate(Fault(at, message, hint), caller)

        if target in stack:
            circle = " -> ".join((*stack, target))
            self._faults.append(fault(f"calls in a circle: {circle}", "loop with `next` instead"))
            return
        if len(stack) > MAX_NESTING:
            self._faults.append(fault(f"nests playbooks over {MAX_NESTING} deep", None))
            return
        try:
            source = self._known.get(target) or library.find_by_id(target, self._config, caller)
        except ValidationError as error:
            self._faults += [it if it.file else fault(it.message, it.hint) for it in error.faults]
            return
        if (known := self._sources.get(target)) is None:
            self.add(source, stack)
        elif known.path != source.path:
            message = f"{target!r} is the id of both {known.path} and {source.path}"
            self._faults.append(fault(message, f"choose one with playbooks.{target}.from"))

    def _check_sharing(self, caller: Source, state_id: str, target: str) -> None:
        called = self._sources.get(target) if shares_directory(caller.playbook, state_id) else None
        if called and (fault := sharing_fault(called.playbook)):
            path = next(path for path, name, _ in caller.playbook.walk() if name == state_id)
            self._faults.append(library.locate(fault.under(*path, "call"), caller))

    def _offer(self, target: str, caller: Source | None, stack: tuple[str, ...]) -> None:
        """Add a playbook if it can run, and otherwise keep the reason for whoever asks for it."""
        if target in self.entries or target in self.unavailable:
            return
        before, entries, sources = len(self._faults), dict(self.entries), dict(self._sources)
        self._add_called(target, caller, stack, () if caller else ("playbooks", target))
        if faults := self._faults[before:]:
            del self._faults[before:]
            self.entries, self._sources = entries, sources
            self.unavailable[target] = str(ValidationError(dict.fromkeys(faults)))

    def _block(self, source: Source) -> PlaybookBlock:
        """A block that says it is about another file has no say over this one."""
        name = source.playbook.id
        block = self._config.playbooks.get(name, PlaybookBlock())
        if block.from_ is not None and source.path is not None:
            path = library.configured_path(name, block.from_, self._config)
            if path is None or Path(os.path.realpath(path)) != source.path:
                return PlaybookBlock()
        return block


def _calls(playbook: Playbook) -> Iterator[tuple[str, str]]:
    for state_id, state in playbook.working.items():
        if isinstance(state, CallState):
            yield state_id, state.call
