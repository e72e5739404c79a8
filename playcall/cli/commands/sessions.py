"""``sessions``, ``show`` and ``stop``: stored sessions, with no agent called."""

from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from cyclopts import Parameter

from playcall._defaults import SESSIONS_LISTED
from playcall._wording import counted
from playcall.cli.flags import AsJson, Count, SessionId, TracePath
from playcall.cli.terminal import output

if TYPE_CHECKING:
    from playcall.cli.terminal.fan_out_summary import FanOutSummary
    from playcall.host import CallRecord, Explanation, Guidance, Listing
    from playcall.host.report import Status
    from playcall.snapshot.store import SessionStore

_CALLS_SHOWN = 50


def sessions(
    *,
    limit: Count = SESSIONS_LISTED,
    here: bool = False,
    status: Annotated[list[str] | None, Parameter(metavar="STATUS")] = None,
    json: AsJson = False,
) -> None:
    """List sessions, the last used first.

    Args:
        limit: How many to list.
        here: List only those that work in this directory.
        status: List only those with this status, such as waiting or queued.
    """
    from playcall.cli.commands.store import with_user_store
    from playcall.host import list_sessions

    cwd = "." if here else None
    wanted = cast("list[Status] | None", status and [it.lower() for it in status])
    found = with_user_store(partial(list_sessions, limit=limit + 1, cwd=cwd, status=wanted))
    if json:
        listed = [it.to_json() for it in found[:limit]]
        output.print_json({"sessions": listed, "more": len(found) > limit})
    elif not found:
        which = f" that are {' or '.join(status)}" if status else "" if here else " yet"
        output.note(f"There are no sessions{' here' * here}{which}.")
    else:
        rows = [
            (output.short_id(it.session_id), _kind(it), _status(it), _time(it.updated), it.title)
            for it in found[:limit]
        ]
        output.print_table(("SESSION", "PLAYBOOK", "STATUS", "UPDATED", "TASK"), rows)
        if len(found) > limit:
            output.note("There are older ones; raise --limit to see them.")


def show(
    session: SessionId,
    /,
    *,
    trace: TracePath = None,
    html: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    steps: bool = False,
    diff: bool = False,
    at: Annotated[str | None, Parameter(metavar="STATE[:VISIT]")] = None,
    json: AsJson = False,
) -> None:
    """Explain where a session stands, what its agents did and cost, and how to go on.

    Args:
        html: Write a page with the path taken, a timeline, and every prompt and reply.
        steps: List the steps instead, by their names for `fork`, with the files that each changed.
        diff: Print each step's diff instead.
        at: Print the diff of this step only.
    """
    from playcall.cli.commands.store import with_user_store
    from playcall.cli.terminal.fan_out_summary import FanOutSummary
    from playcall.cli.terminal.history import print_steps
    from playcall.cli.trace_file import TraceFile
    from playcall.host import explain, list_guidance, step_diffs
    from playcall.host.detached import found_log
    from playcall.ports.wire import to_json

    async def look(store: "SessionStore") -> "tuple[Explanation, FanOutSummary, Path | None]":
        found = await explain(store, await store.complete_id(session))
        if trace:
            with TraceFile(trace, None) as file:
                await file.catch_up(store, *found.roots)
        if html:
            from playcall.pages import write_session_page

            await write_session_page(html, store, found)
            output.note(f"Wrote {html}")
        log = found_log(store, found.listing.session_id)
        return found, await FanOutSummary.find(store, found.plan, *found.roots), log

    found, items, log = with_user_store(look)
    guidance = with_user_store(lambda store: list_guidance(store, found.listing.session_id))
    if steps or diff or at is not None:
        root_id, patch = found.listing.session_id, diff or not steps
        taken = with_user_store(lambda store: step_diffs(store, root_id, at=at, patch=patch))
        print_steps(taken, patch=patch, as_json=json)
    elif json:
        calls = [
            to_json(call) | {"actions": to_json(found.actions.get(call.number, []))}
            for call in found.calls
        ]
        more = {"calls": calls, "guidance": to_json(guidance)}
        more |= {"fork": to_json(found.fork)} if found.fork else {}
        more |= {"left": found.left} if found.left else {}
        output.print_json(found.listing.to_json() | found.report.to_json() | items.to_json() | more)
    else:
        _print_explanation(found, items, guidance)
        if log:
            output.say(f"Its background process wrote to {log}")


def stop(session: SessionId, /, *, json: AsJson = False) -> None:
    """End a session for good, with no model call. If a process is running it, that is ended."""
    from playcall.cli.commands.store import stop_session, with_user_store

    report = with_user_store(lambda store: stop_session(store, session))
    if json:
        output.print_json(report.to_json())
    elif report.status == "stopped":
        output.say(f"Session {report.session_id} is stopped.")
    else:
        output.say(f"Session {report.session_id} stays {report.status}. Nothing of it runs now.")


def _print_explanation(
    found: "Explanation", items: "FanOutSummary", guidance: "list[Guidance]"
) -> None:
    from playcall.cli.terminal import status

    listing, report, plan = found.listing, found.report, found.plan
    facts = {
        "session": listing.session_id,
        "playbook": _kind(listing),
        "task": listing.title,
        "status": report.status,
        "not taken": found.left and output.one_line(found.left, 500),
        "state": status.place(report),
        "directory": listing.cwd,
        "fork of": found.fork and f"{found.fork.origin}, from just before {found.fork.at}",
        "history": "" if found.has_history else "none to fork from: an earlier playcall began it",
        "players": ", ".join(f"{name}={agent}" for name, agent in plan.players.items()),
        "started": _time(listing.created),
        "updated": _time(listing.updated),
        "used": str(report.spend) if report.spend.calls else "",
    }
    for label, fact in facts.items():
        if fact:
            output.say(f"{label:<10} {fact}")
    if found.calls:
        output.say()
        rows = [
            (
                str(call.number),
                _state_of(call),
                call.player_id if call.kind != "judge" else "judge",
                call.status,
                str(call.spend),
            )
            for call in found.calls[-_CALLS_SHOWN:]
        ]
        if earlier := len(found.calls) - len(rows):
            output.say(f"… {counted(earlier, 'earlier call')}; --html and --json have them all")
        output.print_table(("CALL", "STATE", "AGENT", "ENDED", "USED"), rows)
    if found.actions:
        output.say("\n".join(["", *status.latest_actions(found)]))
    if lines := list(items.lines(counts=True, running=report.status == "running")):
        output.say("\n".join(["", *lines]))
    if guidance:
        output.say()
        sent = [(_delivery(it), it.item or "any agent", it.text) for it in guidance]
        output.print_table(("GUIDANCE", "FOR", "TEXT"), sent)
    output.say()
    if listing.playbook_id:
        output.say(status.describe(items.shortened(report), plan))
    else:
        for question in report.pending_questions:
            output.say(status.asking(question))
        output.say(
            f"Continue with:\n  {output.command_line('chat', '--session', report.session_id)}"
        )


def _state_of(call: "CallRecord") -> str:
    state = ".".join(filter(None, (call.playbook_id, call.state_id))) or "chat"
    return f"{call.item} {state}" if call.item else state


def _delivery(guidance: "Guidance") -> str:
    if not guidance.delivered:
        return "not delivered"
    return f"{'during' if guidance.mid_turn else 'opened'} call {guidance.call}"


def _status(listing: "Listing") -> str:
    if listing.questions:
        return "needs an answer"
    return "needs approval" if listing.approvals else listing.status


def _kind(listing: "Listing") -> str:
    return listing.playbook_id or "(chat)"


def _time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"
