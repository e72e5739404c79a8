"""``delete`` and ``prune``."""

import sys
from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated

from cyclopts import Parameter

from playcall._wording import counted
from playcall.cli.flags import AsJson, Force, SessionId
from playcall.cli.terminal import output

_MAX_DAYS = 100_000


def _check_days(kind: type, days: float) -> None:
    if not 0 <= days <= _MAX_DAYS:
        raise ValueError(f"It must be a number of days, from 0 to {_MAX_DAYS:,}.")


def delete(session: SessionId, /, *, force: Force = False, json: AsJson = False) -> None:
    """Remove a session, with its worktrees, branches and file history."""
    from playcall.cli.commands.store import complete_id, with_user_store
    from playcall.host import Refused, UnlandedWork, delete_session
    from playcall.ports.wire import to_json

    session = complete_id(session)
    try:
        deleted = with_user_store(lambda store: delete_session(store, session, force=force))
    except UnlandedWork as refusal:
        if json or not sys.stdin.isatty():
            raise
        if not _may_drop(session, refusal.work):
            raise Refused(f"session {session} is kept") from None
        deleted = with_user_store(lambda store: delete_session(store, session, force=True))
    if json:
        output.print_json(to_json(deleted))
    else:
        trees = f", with {counted(len(deleted.worktrees), 'worktree')}" * bool(deleted.worktrees)
        output.say(f"Deleted session {deleted.session_id}{trees}.")


def prune(
    *,
    older_than: Annotated[float, Parameter(metavar="DAYS", validator=_check_days)],
    force: Force = False,
    dry_run: bool = False,
    json: AsJson = False,
) -> None:
    """Remove old sessions, but none that is running or due to run.

    Args:
        older_than: Remove those that were last used at least this many days ago.
        dry_run: Only list them.
    """
    from playcall.cli.commands.store import with_user_store
    from playcall.host import delete_session, prune_sessions

    age = timedelta(days=older_than)
    pruned = with_user_store(
        lambda store: prune_sessions(store, older_than=age, force=force, dry_run=dry_run)
    )
    deleted, kept = list(pruned.deleted), []
    asks = sys.stdin.isatty() and not (json or dry_run)
    for it in pruned.kept:
        session = it.listing.session_id
        if asks and it.unlanded and _may_drop(session, it.unlanded):
            with_user_store(lambda store: delete_session(store, session, force=True))  # noqa: B023
            deleted.append(it.listing)
        else:
            kept.append(it)
    if json:
        left = [
            it.listing.to_json() | {"reason": it.reason, "unlanded": it.unlanded} for it in kept
        ]
        output.print_json({"deleted": [it.to_json() for it in deleted], "kept": left})
        return
    for listing in deleted if dry_run else ():
        output.say(f"{output.short_id(listing.session_id)}  {listing.status}  {listing.title}")
    for it in kept:
        output.say(f"Kept {output.short_id(it.listing.session_id)}: {it.reason}.")
        for line in it.unlanded:
            output.say(f"  {line}")
    output.say(f"{'Would delete' if dry_run else 'Deleted'} {counted(len(deleted), 'session')}.")
    if any(it.unlanded for it in kept):
        output.say("Merge that work first, or drop it with --force.")


def _may_drop(session: str, work: Iterable[str]) -> bool:
    output.note(f"Session {output.short_id(session)} has work that never landed:")
    for line in work:
        output.note(f"  {line}")
    output.STDERR.write("Delete it all the same? [y/N] ")
    return sys.stdin.readline().strip().lower() in ("y", "yes")
