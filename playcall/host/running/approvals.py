"""What a session's agents were allowed for good, and what they asked for and did not get."""

from pathlib import Path

from playcall.agents.contract import ApprovalRequest, Item
from playcall.agents.patterns import narrowest
from playcall.host.observer import AgentCall
from playcall.host.records import Records
from playcall.host.report import DeclinedRequest
from playcall.host.running.actions import redaction_for


class Approvals:
    """Each player's granted patterns, and the session's declined requests.

    A pattern granted in a step that may change nothing is kept apart from the player's others.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self._patterns = dict(records.under("grants", list[str]))
        self.declined = [it for _, it in sorted(records.under("declined", DeclinedRequest))]

    def granted(self, player_id: str, read_only: bool) -> list[str]:
        """The list itself, so that a turn under way sees what is added."""
        return self._patterns.setdefault(_key(player_id, read_only), [])

    def grant(self, call: AgentCall, request: ApprovalRequest, cwd: Path, read_only: bool) -> None:
        """A pattern with a secret in it is not stored, so it lasts only as long as the process."""
        patterns = self.granted(call.player_id, read_only)
        patterns += narrowest(patterns, request.tool, request.subject, cwd)
        redact = redaction_for(call.agent).redact_secrets
        harmless = [it for it in patterns if redact(it) == it]
        self._records.put(f"grants/{_key(call.player_id, read_only)}", harmless)

    def note(self, call: AgentCall, item: Item) -> None:
        """Keep the item, if it reports a declined request."""
        if item.kind == "approval" and item.status == "decline":
            redact = redaction_for(call.agent).redact_secrets
            reason = item.text and redact(item.text)
            self.declined.append(DeclinedRequest(call.player_id, redact(item.title), reason))
            self._records.put(f"declined/{len(self.declined):09}", self.declined[-1])


def _key(player_id: str, read_only: bool) -> str:
    return f"{player_id}/read-only" if read_only else player_id
