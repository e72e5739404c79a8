"""What the Boss has allowed for the rest of a session."""

from pathlib import Path

from playcall.agents.contract import ApprovalRequest
from playcall.agents.patterns import narrowest
from playcall.host.observer import AgentCall
from playcall.host.records import Records
from playcall.host.running.actions import redaction_for


class Grants:
    """Each player's patterns. Those given in steps that may change nothing are kept apart."""

    def __init__(self, records: Records, cwd: Path) -> None:
        self._records, self._cwd = records, cwd
        self._patterns = dict(records.under("grants", list[str]))

    def of(self, player_id: str, *, read_only: bool) -> list[str]:
        """The list itself, so that a turn under way sees what is added."""
        return self._patterns.setdefault(_key(player_id, read_only), [])

    def add(self, call: AgentCall, request: ApprovalRequest, *, read_only: bool) -> None:
        """A pattern with a secret in it is not stored, so it lasts only as long as the process."""
        patterns = self.of(call.player_id, read_only=read_only)
        patterns += narrowest(patterns, request.tool, request.subject, self._cwd)
        redact = redaction_for(call.agent).redact_secrets
        harmless = [it for it in patterns if redact(it) == it]
        self._records.put(f"grants/{_key(call.player_id, read_only)}", harmless)


def _key(player_id: str, read_only: bool) -> str:
    return f"{player_id}/read-only" if read_only else player_id
