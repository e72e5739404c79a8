"""Who plays each role, and who judges."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import attrs

from playcall.agents.registry import readiness
from playcall.agents.spec import ADAPTERS, AgentSpec, AgentSpecError, parse_agent
from playcall.files import Fault, KeyPath, did_you_mean, near_match
from playcall.host.planning.config import CAPTAIN, Binding, Config, PlaybookBlock
from playcall.host.planning.plan import Entry, Player
from playcall.machine.playbook import Playbook
from playcall.machine.states import AgentState, CaptainState, PlayerState

NO_CAPTAIN_FIX = "set `captain` in the config, or pass --captain AGENT"

# A judge must be able to work without tools; these would do their usual job instead.
_CANNOT_JUDGE = ("command", "scripted", "function")


class RoleBinder:
    """Binds roles from a config and from flags, which win. It collects ``faults`` as it goes."""

    def __init__(
        self,
        config: Config,
        players: Mapping[str, str | AgentSpec | Player],
        captain: str | AgentSpec | None,
        cwd: Path | None,
        stand_in: AgentSpec | None = None,
        earlier: Iterable[Entry] = (),
    ) -> None:
        """Without a ``cwd`` to run in, agents are not checked for being installed.

        ``earlier`` has the playbooks of a session that goes on.
        """
        self._earlier = [(role, it.id) for entry in earlier for role, it in entry.roles.items()]
        self.faults: list[Fault] = []
        self._config = config
        self._cwd = cwd
        self._stand_in = stand_in
        self._flags = {
            role: it if isinstance(it, Player) else self._named(f"--player {role}", it)
            for role, it in players.items()
        }
        self._captain = config.captain
        if captain is not None:
            named = self._named("--captain", captain)
            self._captain = config.players[named] if isinstance(named, str) else named
        self._captain_is_flag = captain is not None

    def bind(
        self, playbook: Playbook, block: PlaybookBlock, kept: Mapping[str, Player]
    ) -> dict[str, Player]:
        """Find each role's player. ``kept`` has those to fall back on."""
        at = ("playbooks", playbook.id, "roles")
        for role in block.roles:
            if role not in playbook.roles:
                hint = did_you_mean(role, playbook.roles) or "remove it"
                self._fault((*at, role), f"is not a role of {playbook.id}", hint)
        bound = {}
        for role in playbook.roles:
            if role in self._flags:
                player = self._flagged(role)
            elif role in block.roles or role in self._config.players:
                player = self._configured((*at, role), block.roles.get(role, role))
            elif self._stand_in:
                player = Player(role, self._stand_in)
            elif (player := kept.get(role)) is None:
                fix = f"pass --player {role}=AGENT, or add players.{role} to the config"
                self.faults.append(Fault((), f"the role {role} has no player", fix))
            if player is not None:
                bound[role] = player
                flagged = isinstance(self._flags.get(role), AgentSpec)
                source = (f"--player {role}",) if flagged else ("players", player.id)
                self._check_installed(source, player.agent)
        self.faults += _shared_branches(playbook, bound)
        return bound

    def captain(
        self, entries: Iterable[Entry], *, chat: bool, kept: AgentSpec | None = None
    ) -> AgentSpec | None:
        """Choose the Captain. It is checked only if it is sure to be called."""
        entries = list(entries)
        needs = ["a chat"] * chat + [need for it in entries for need in _needs(it.playbook)]
        if chosen := self._captain or kept:
            if needs:
                self._check_installed((CAPTAIN,), chosen)
            return chosen
        if chosen := default_captain(entries) or self._stand_in:
            return chosen
        # While a role lacks its player, that player may yet be the default.
        all_bound = all(len(entry.roles) == len(entry.playbook.roles) for entry in entries)
        if needs and all_bound and not self._captain_is_flag:
            self.faults.append(Fault((), f"{needs[0]} needs a Captain", NO_CAPTAIN_FIX))
        return None

    def check_flags(self, entries: Iterable[Entry]) -> None:
        roles = dict.fromkeys(role for entry in entries for role in entry.playbook.roles)
        for role in self._flags:
            if role not in roles:
                hint = "use --captain" if role == CAPTAIN else did_you_mean(role, roles)
                self.faults.append(Fault((), f"--player {role}: there is no such role", hint))

    def _named(self, flag: str, agent: str | AgentSpec) -> str | AgentSpec | None:
        """Read an AGENT: the id of a player, or else a description."""
        if isinstance(agent, AgentSpec) or agent in self._config.players:
            return agent
        try:
            return parse_agent(agent)
        except AgentSpecError as error:
            near = near_match(agent, self._config.players)
            hint = f"did you mean the player {near!r}?" if near else None
            if hint is None and agent in ADAPTERS:
                hint = "describe it under `players` in the config, and give its id here"
            self.faults.append(Fault((), f"{flag}: {error}", hint))
            return None

    def _flagged(self, role: str) -> Player | None:
        agent = self._flags[role]
        if isinstance(agent, str):
            return Player(agent, self._config.players[agent])
        return Player(self._own_id(role), agent) if isinstance(agent, AgentSpec) else agent

    def _own_id(self, role: str) -> str:
        """An id that no other role has; if possible the role's own, to keep its conversation."""
        named = [*self._earlier, *((n, getattr(it, "id", it)) for n, it in self._flags.items())]
        for block in self._config.playbooks.values():
            named += [(name, getattr(it, "player", it)) for name, it in block.roles.items()]
        taken = {it for name, it in named if name != role and isinstance(it, str)}
        own = [player_id for name, player_id in self._earlier if name == role]
        spare = (f"{role}.{number}" for number in itertools.count(2))
        return next(it for it in itertools.chain(own, [role], spare) if it not in taken)

    def _configured(self, at: KeyPath, written: str | Binding) -> Player | None:
        binding = Binding(player=written) if isinstance(written, str) else written
        if (agent := self._config.players.get(binding.player)) is None:
            hint = did_you_mean(binding.player, self._config.players) or "add it under `players`"
            self._fault(at, f"there is no player {binding.player!r}", hint)
            return None
        model = agent.model if binding.model is None else binding.model or None
        effort = agent.effort if binding.effort is None else binding.effort or None
        try:
            return Player(binding.player, attrs.evolve(agent, model=model, effort=effort))
        except AgentSpecError as error:
            self._fault(at, str(error))
            return None

    def _check_installed(self, at: KeyPath, agent: AgentSpec) -> None:
        if self._cwd is None or (problem := readiness(agent, self._cwd)) is None:
            return
        if self._config.document.get(*at) is None or (at == (CAPTAIN,) and self._captain_is_flag):
            self.faults.append(Fault(at[-1:], problem))
        else:
            self._fault(at, problem)

    def _fault(self, at: KeyPath, message: str, hint: str | None = None) -> None:
        self.faults.append(self._config.document.locate(Fault(at, message, hint)))


def default_captain(entries: Iterable[Entry]) -> AgentSpec | None:
    """The agent of the first player that can judge, without that player's instruction."""
    for entry in entries:
        for player in entry.roles.values():
            if player.agent.adapter not in _CANNOT_JUDGE:
                return attrs.evolve(player.agent, instruction=None)
    return None


def _needs(playbook: Playbook) -> Iterator[str]:
    """Name each use of the Captain that is not just a fallback."""
    for state_id, state in playbook.working.items():
        if isinstance(state, CaptainState):
            yield f"the state {state_id} of {playbook.id}"
        elif isinstance(state, AgentState) and (state.adjudicate or playbook.adjudicate) == "judge":
            yield f"judging the state {state_id} of {playbook.id}"


def _shared_branches(playbook: Playbook, bound: Mapping[str, Player]) -> Iterator[Fault]:
    for state_id, state in playbook.states.items():
        taken: dict[str, str] = {}
        for name, branch in state.branches.items():
            if isinstance(branch, PlayerState) and (player := bound.get(branch.role)):
                first = taken.setdefault(player.id, name)
                if first != name:
                    both = f"{first} and {name} run side by side in {playbook.id}.{state_id}"
                    message = f"{both}, and both use the player {player.id}"
                    yield Fault((), message, "bind their roles to different players")
