"""``watch``, ``steer``, ``approve`` and ``abort``: a session that another process runs."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from playcall.cli.flags import AsJson, SessionId
from playcall.cli.terminal import output
from playcall.cli.terminal.stdin import boss_text

if TYPE_CHECKING:
    from playcall.host import Guidance, Listing, PendingApproval
    from playcall.snapshot.store import SessionStore


def watch(session: SessionId, /, *, json: AsJson = False) -> int:
    """Follow a session, and exit with its code. Ctrl-C leaves it running.

    On a terminal, its questions and its requests for permission are put to you.
    """
    import trio

    from playcall.cli.commands.watching import watch_session

    return trio.run(watch_session, session, json)


def steer(
    session: SessionId,
    text: str | None = None,
    /,
    *,
    item: Annotated[str | None, Parameter(metavar="KEY")] = None,
    json: AsJson = False,
) -> None:
    """Give one agent a word of guidance: at once if it can take that, else in its next prompt.

    Args:
        text: The guidance. Without it, it is read from stdin, or asked for on a terminal.
        item: Keep it for one item of a fan-out, such as 'port[3]', or for a branch or a state.
    """
    from playcall import host
    from playcall.cli.commands.store import complete_id, with_user_store
    from playcall.ports.wire import to_json

    session_id, words = complete_id(session), boss_text(text, "guidance")

    async def send(store: "SessionStore") -> tuple["Guidance", "Listing", int]:
        at_work = [it for it in await host.calls_in_flight(store, session_id) if it.role]
        guidance = await host.steer(store, session_id, words, item=item)
        return guidance, await host.find_session(store, session_id), len(at_work)

    guidance, listing, at_work = with_user_store(send)
    if at_work > 1 and item is None:
        output.warn(f"{at_work} agents are at work and one will hear this; --item chooses which")
    if json:
        output.print_json({"sessionId": listing.session_id, "guidance": to_json(guidance)})
    elif item is not None:
        output.say(
            f"Stored. It waits for an agent of {guidance.item}; `show` says if one heard it."
        )
    elif listing.status == "running":
        output.say("Stored. An agent hears it at its next pause, or else in its next prompt.")
    else:
        output.say(f"Stored. The session is {listing.status}; this opens its next agent prompt.")


def approve(
    session: SessionId,
    request: str | None = None,
    /,
    *,
    deny: bool = False,
    always: bool = False,
    json: AsJson = False,
) -> None:
    """Answer an agent's request for permission.

    Args:
        request: Its id. Without one, the requests that wait are listed and none is answered.
        deny: Decline it.
        always: Also allow the same from this player for the rest of the session.
    """
    from playcall.cli.commands.store import complete_id, with_user_store
    from playcall.cli.terminal import approval
    from playcall.host import Refused, answer_approval, pending_approvals
    from playcall.host.remote import ALLOWED, ALWAYS, DECLINED
    from playcall.ports.wire import to_json

    session_id = complete_id(session)
    if deny and always:
        raise Refused("--always only allows; leave out one of --deny and --always")
    if request is not None:
        decision = DECLINED if deny else ALWAYS if always else ALLOWED
        with_user_store(lambda store: answer_approval(store, session_id, request, decision))
        if json:
            output.print_json({"sessionId": session_id, "id": request, **to_json(decision)})
        else:
            output.say("Declined." if deny else "Allowed.")
        return
    waiting: list[PendingApproval] = with_user_store(lambda it: pending_approvals(it, session_id))
    if deny or always:
        raise Refused(f"name the request; `{output.command_line('approve', session)}` lists them")
    if json:
        output.print_json({"sessionId": session_id, "approvals": to_json(waiting)})
    else:
        lines = [line for it in waiting for line in approval.how_to_answer(session_id, it)]
        output.say("\n".join(lines) or "No request waits.")


def abort(session: SessionId, /, *, json: AsJson = False) -> None:
    """Do as Ctrl-C would to a running session, and wait until it has stopped. It can be resumed."""
    from playcall.cli.commands.store import abort_and_wait, complete_id, with_user_store
    from playcall.cli.terminal import status
    from playcall.host import explain

    session_id = complete_id(session)
    with_user_store(lambda store: abort_and_wait(store, session_id))
    found = with_user_store(lambda store: explain(store, session_id))
    if json:
        output.print_json(found.report.to_json())
    else:
        output.say(status.describe(found.report, found.plan))
