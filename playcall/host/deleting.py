"""Deleting stored sessions, with their worktrees and what Git keeps for them."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import attrs

from playcall.git.checkouts import Checkout, Checkouts, local_folders, remove_folder
from playcall.git.runner import LOCAL_GIT
from playcall.git.snapshots import forget
from playcall.host.detached import log_path, previous_log
from playcall.host.errors import UnlandedWork
from playcall.host.history.diffs import git_folder
from playcall.host.records import read_only
from playcall.host.report import Listing
from playcall.host.running.file_history import Repository
from playcall.host.sessions import find_session, list_sessions
from playcall.ports.errors import GitError, StoreError
from playcall.snapshot.store import SessionLocked, SessionStore, UnknownSession
from playcall.supervision.process import end_leftovers


@attrs.frozen
class Deleted:
    session_id: str
    worktrees: tuple[str, ...] = ()
    """The folders that went with it."""


@attrs.frozen
class Kept:
    """A session that `prune_sessions` left, and why."""

    listing: Listing
    reason: str
    unlanded: tuple[str, ...] = ()
    """The work that only ``force`` would drop."""


@attrs.frozen
class Pruned:
    deleted: list[Listing]
    kept: list[Kept]


async def delete_session(store: SessionStore, session_id: str, *, force: bool = False) -> Deleted:
    """Remove a session, its nested playbooks, worktrees, branches, file history and log.

    The servers that its scripts left running are ended. Its forks are not affected.

    Raises:
        SessionLocked: It is running.
        UnlandedWork: A worktree or branch has work that is nowhere else, and ``force`` is not set.
        GitError: One could not be removed. The session is still stored, so this can be run again.
    """
    deleted = await _delete(store, await find_session(store, session_id), force=force)
    await store.reclaim()
    return deleted


async def prune_sessions(
    store: SessionStore, *, older_than: timedelta, force: bool = False, dry_run: bool = False
) -> Pruned:
    """Delete the sessions that were last used that long ago, but for those that would be refused.

    One that is queued, or waits for a timer, is kept too.
    """
    now, pruned = datetime.now(UTC), Pruned([], [])
    for listing in await list_sessions(store, limit=None):
        try:
            stored = await store.find(listing.session_id)  # It may have been used meanwhile.
            if now - stored.updated < older_than:
                continue
            if stored.summary.get("due") and listing.status not in ("running", "interrupted"):
                pruned.kept.append(Kept(listing, "it is still due to run"))
                continue
            await _delete(store, listing, force=force, dry_run=dry_run)
        except UnknownSession:
            continue
        except UnlandedWork as refusal:
            pruned.kept.append(Kept(listing, "it has work that never landed", refusal.work))
        except SessionLocked:
            pruned.kept.append(Kept(listing, "it is running"))
        except (GitError, StoreError) as error:
            pruned.kept.append(Kept(listing, str(error)))
        else:
            pruned.deleted.append(listing)
    if pruned.deleted and not dry_run:
        await store.reclaim()
    return pruned


async def _delete(
    store: SessionStore, listing: Listing, *, force: bool, dry_run: bool = False
) -> Deleted:
    """The store's part goes last, so that whatever a failure leaves can be found again."""
    session_id = listing.session_id
    async with store.lock(session_id):
        records = await read_only(store, session_id, 0)
        repository = records.get("repository", Repository)
        folder = git_folder(repository, Path(listing.cwd))
        roots = list(dict.fromkeys([*(it for _, it in records.under("root", str)), session_id]))
        owned = await _checkouts(folder, roots)
        known = [it.folder for _, it in owned if it.folder]
        orphans = [it for root in roots for it in await local_folders(root) if it not in known]
        if not force:
            await _require_landed(session_id, owned, orphans)
        if not dry_run:
            await end_leftovers(records.process_key)
            if repository and (found := await _repository(folder, session_id)):
                await forget(LOCAL_GIT, found.git_dir, repository.name)
            for checkouts, checkout in owned:
                await checkouts.remove(checkout)
            for orphan in orphans:
                await remove_folder(LOCAL_GIT, orphan)
            (log := log_path(store, session_id)).unlink(missing_ok=True)
            previous_log(log).unlink(missing_ok=True)
            for root_id in roots:  # Each playbook that a chat began is a root of its own.
                await store.delete(root_id)
    return Deleted(session_id, (*known, *orphans))


async def _repository(folder: str, root_id: str) -> Checkouts | None:
    try:
        return await Checkouts.of(LOCAL_GIT, folder, root_id)
    except GitError:  # There is no repository, or no longer.
        return None


async def _checkouts(folder: str, roots: list[str]) -> list[tuple[Checkouts, Checkout]]:
    owned = []
    for root_id in roots:
        if checkouts := await _repository(folder, root_id):
            owned += [(checkouts, it) for it in await checkouts.every()]
    return owned


async def _require_landed(
    session_id: str, owned: list[tuple[Checkouts, Checkout]], orphans: list[str]
) -> None:
    work = [
        f"{checkout.folder or checkout.branch}: {what}"
        for checkouts, checkout in owned
        if (what := await checkouts.unlanded(checkout))
    ]
    work += [
        f"{folder}: its repository has moved or is gone, so what it holds may be nowhere else"
        for folder in orphans
    ]
    if work:
        raise UnlandedWork(session_id, tuple(work))
