"""What the Boss has allowed for the rest of a session."""

from pathlib import Path

from playcall.agents.contract import ApprovalRequest
from playcall.agents.patterns import narrowest
from playcall.host.records import Records


class Grants:
    """Each player's patterns. Those given in steps that may change nothing are kept apart."""

    def __init__(self, records: Records, cwd: Path) -> None:
        self._records, self._cwd = records, cwd
        self._patterns = dict(records.under("grants", list[str]))

    def of(self, player_id: str, *, read_only: bool) -> list[str]:
        """The list itself, so that a turn under way sees what is added."""
        return self._patterns.setdefault(_key(player_id, read_only), [])

    def add(self, player_id: str, request: ApprovalRequest, *, read_only: bool) -> None:
        patterns = self.of(player_id, read_only=read_only)
        patterns += narrowest(patterns, request.tool, request.subject, self._cwd)
        self._records.put(f"grants/{_key(player_id, read_only)}", patterns)


def _key(player_id: str, read_only: bool) -> str:
    return f"{player_id}/read-only" if read_only else player_id
