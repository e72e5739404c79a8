"""What a session's agents asked for and did not get. It may be why their work is incomplete."""

from playcall.agents.contract import Item
from playcall.host.observer import AgentCall
from playcall.host.records import Records
from playcall.host.report import DeclinedRequest
from playcall.host.running.actions import redaction_for


class DeclinedRequests:
    def __init__(self, records: Records) -> None:
        self._records = records
        self.all = [it for _, it in sorted(records.under("declined", DeclinedRequest))]

    def note(self, call: AgentCall, item: Item) -> None:
        """Keep the item, if it tells of a request that was declined."""
        if item.kind == "approval" and item.status == "decline":
            redact = redaction_for(call.agent).redact_secrets
            reason = item.text and redact(item.text)
            self.all.append(request := DeclinedRequest(call.player_id, redact(item.title), reason))
            self._records.put(f"declined/{len(self.all):09}", request)
