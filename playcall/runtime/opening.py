"""From a host's arguments to an engine that is new, or restored."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
from msgspec.structs import replace

from playcall.actors.context import SessionSetup
from playcall.actors.conversations import Conversations
from playcall.git.runner import GitRunner
from playcall.machine.playbook import Playbook
from playcall.machine.position import initial
from playcall.machine.states import OPTIONS
from playcall.ports.errors import SnapshotError
from playcall.ports.ports import PlayerSessions, Ports, ScriptRunner, Store
from playcall.ports.values import Identity, RoleBinding
from playcall.ports.wire import JsonObject
from playcall.runtime.engine import Engine
from playcall.runtime.recovery import recover
from playcall.snapshot.checkpoints import Checkpointer
from playcall.snapshot.saved import NO_SEQUENCES, SavedSession


@attrs.define
class SessionArguments:
    """The arguments of ``open_session``, checked and copied."""

    playbook: Playbook
    ports: Ports
    cwd: str
    options: JsonObject
    restored: SavedSession | None
    identity: Identity | None
    bindings: Mapping[str, RoleBinding] | None
    player_sessions: PlayerSessions | None
    store: Store | None
    run_script: ScriptRunner
    git: GitRunner | None
    functions: Mapping[str, Callable[..., Any]] | None
    park_after: float

    def __attrs_post_init__(self) -> None:
        playbook = self.playbook
        if self.identity is not None and self.identity.playbook_id != playbook.id:
            raise ValueError(f"the identity is for {self.identity.playbook_id}, not {playbook.id}")
        if self.bindings is not None:
            self.bindings = dict(self.bindings)
            if self.bindings.keys() != set(playbook.roles):
                raise ValueError(
                    f"role_bindings must bind exactly the roles {sorted(playbook.roles)}, "
                    f"not {sorted(self.bindings)}"
                )

    async def build(self) -> tuple[Engine, bool]:
        """Return an engine, and whether it is new. Nothing is emitted."""
        playbook, saved = self.playbook, self.restored
        identity = self.identity or (saved and saved.identity)
        checkpointer = None if self.store is None else Checkpointer(playbook, self.store)
        if checkpointer and identity and (stored := await checkpointer.load(identity.session_id)):
            if saved:
                raise SnapshotError(
                    f"the store already has the session {identity.session_id}: "
                    "reopen it by its identity, without a snapshot"
                )
            saved = recover(playbook, stored)

        identity = identity or Identity.root(playbook.id)
        setup = self._setup(identity)
        if saved is None:
            position = initial(playbook, {**playbook.options, **self.options})
            saved = SavedSession(identity, position, {}, dict(NO_SEQUENCES))
            return Engine(setup, saved, checkpointer), True

        context = saved.position.context
        if self.options:
            context = {**context, OPTIONS: {**context[OPTIONS], **self.options}}
        saved = replace(
            saved,
            identity=identity,
            position=replace(saved.position, context=context),
            sequences=dict(saved.sequences),
        )
        setup.conversations.restore(saved.tokens)  # Last, so that nothing needs undoing.
        return Engine(setup, saved, checkpointer), False

    def _setup(self, identity: Identity) -> SessionSetup:
        if (bindings := self.bindings) is None:
            players = identities = {role: role for role in self.playbook.roles}
        else:
            players = {role: binding.player_id for role, binding in bindings.items()}
            identities = {role: binding.prompt_identity for role, binding in bindings.items()}
        conversations = Conversations(players, bindings is not None, self.player_sessions)
        return SessionSetup(
            self.playbook,
            identity,
            self.ports,
            self.cwd,
            self.run_script,
            identities,
            conversations,
            functions=self.functions,
            park_after=self.park_after,
            git=self.git if self.playbook.changes else None,
        )
