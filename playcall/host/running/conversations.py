"""Which conversation each player continues, across playbooks and processes."""

import copy
from collections.abc import Mapping

import attrs

from playcall.host.planning.config import CAPTAIN
from playcall.host.planning.plan import Plan, Player
from playcall.host.records import Records


@attrs.frozen
class Conversation:
    adapter: str
    resume_token: str | None = None


@attrs.frozen
class Bookmark:
    """The end of one reply in a conversation. Stored as ``bookmark/<number of the call>``."""

    adapter: str
    resume_token: str | None
    fork_token: str


class Conversations:
    """Each player's resume token, kept under ``folder`` in the session's records."""

    def __init__(self, records: Records, folder: str = "player") -> None:
        self._records, self._folder = records, folder
        self._conversations = dict(records.under(folder, Conversation))
        self._scope = ""

    def apart(self, scope: str) -> "Conversations":
        """The same players' conversations for an item or a branch, kept along with these."""
        scoped = copy.copy(self)
        scoped._scope = f"{scope}/"
        return scoped

    def token(self, player: Player) -> str | None:
        """A token means nothing to another adapter, which a reopened session may give a player."""
        known = self._conversations.get(self._scope + player.id)
        return known.resume_token if known and known.adapter == player.agent.adapter else None

    def keep(self, player: Player, token: str | None) -> None:
        self._store(self._scope + player.id, Conversation(player.agent.adapter, token))

    def hand_over(self, before: Plan, after: Plan, *, fresh: bool) -> list[str]:
        """Say which roles lose their conversation in a change of plan; with ``fresh``, all do."""
        roles = [
            (role, self.token(player), after.entries[name].roles[role])
            for name, entry in before.entries.items()
            for role, player in entry.roles.items()
            if role in after.entries[name].roles
        ]
        for name, known in self._conversations.items() if fresh else ():
            if name != CAPTAIN:  # A chat's Captain gets over a lost conversation by itself.
                self._store(name, Conversation(known.adapter))
        lost = [role for role, token, player in roles if token and token != self.token(player)]
        return [f"The {role} goes on in another conversation." for role in dict.fromkeys(lost)]

    def _store(self, name: str, conversation: Conversation) -> None:
        if self._conversations.get(name) != conversation:
            self._conversations[name] = conversation
            self._records.put(f"{self._folder}/{name}", conversation)


@attrs.frozen
class RoleTokens:
    """The conversations as one playbook sees them: the runtime's ``PlayerSessions``."""

    _conversations: Conversations
    _roles: Mapping[str, Player]

    def select(self, role: str, /) -> str | None:
        return self._conversations.token(self._roles[role])

    def update(self, role: str, token: str | None, /) -> None:
        self._conversations.keep(self._roles[role], token)

    def snapshot(self) -> Mapping[str, str]:
        return {role: token for role in self._roles if (token := self.select(role))}

    def restore(self, tokens: Mapping[str, str], /) -> None:
        """Do nothing: a parent's copy of a token is older than what its child did with it."""
