"""Putting an agent's request to a person: through the host's callback, the store, or both."""

import functools
import uuid

import trio

from playcall.agents.contract import ApprovalRequest, Decision
from playcall.host.observer import AgentCall
from playcall.host.running.context import RunContext
from playcall.host.running.live import PendingApproval
from playcall.supervision.background import in_background


async def ask_approval(context: RunContext, call: AgentCall, request: ApprovalRequest) -> Decision:
    """Return the first answer to come."""
    approve = context.settings.approve
    if not context.stores_approvals:
        assert approve is not None
        return await approve(call, request)
    pending = PendingApproval(
        id=uuid.uuid4().hex[:8],
        call=call.number,
        player_id=call.player_id,
        state_id=call.state_id,
        item="/".join(call.address) or None,
        tool=request.tool,
        subject=request.subject,
    )
    decisions: list[Decision] = []
    waiting = trio.CancelScope()

    def decide(decision: Decision) -> None:
        decisions.append(decision)
        waiting.cancel()

    wish = f"{call.player_id} asks for {request.tool}: {request.subject}"
    notify = functools.partial(context.hook.notify, "approval", "running", wish)
    try:
        with context.inbox.expecting(pending.id, decide):
            context.live.asked(pending)
            context.summarise("running")
            await context.records.flush()
            async with in_background(notify):
                with waiting:
                    if approve is None:
                        await trio.sleep_forever()
                    else:
                        decide(await approve(call, request))
    finally:
        context.live.decided(pending)
        context.summarise("running")
    await context.records.flush()
    return decisions[0]
