"""Keeping the repository's files as they were before and after each step."""

import functools
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

import attrs
import msgspec

from playcall._wording import counted
from playcall.git.checkouts import Checkouts
from playcall.git.rules import listed
from playcall.git.snapshots import Snapshot, Snapshots, lost_commits
from playcall.git.worktree import Worktree
from playcall.host.errors import Refused
from playcall.host.planning.plan import Plan
from playcall.host.records import Records
from playcall.host.settings import Settings
from playcall.ports.errors import GitError
from playcall.ports.ports import Checkpoint, Store
from playcall.snapshot.history import Head, entry_into, read_head
from playcall.supervision import clock

_TIMEOUT = 20
"""Seconds for one snapshot. It holds up the next step, and an abort."""


@attrs.frozen
class Repository:
    """Where a session's snapshots are. Stored as the record ``repository``."""

    git_dir: str
    """As a URI, which can spell any name."""
    name: str
    """Of its folder of refs. Unlike the session's id, no other store has the same."""
    base: str | None
    """HEAD when the run began."""


@attrs.frozen
class StepFiles:
    """Stored under `files_key`."""

    state_id: str
    number: int
    """Rises from step to step, over all the playbooks of the run."""
    before: Snapshot
    after: Snapshot | None = None
    """When the step ended or, if it has not, when the run last came to rest."""


def files_key(session_id: str, sequence: int) -> str:
    return f"files/{session_id}/{sequence:09}"


def owed_key(session_id: str) -> str:
    """This record has the `files_key` of a step that is entered, until its snapshot is stored.

    The step's work begins only after that, so a kill in between leaves its files as they were.
    """
    return f"snapshot-owed/{session_id}"


async def shared_git_dir(worktree: Worktree) -> str:
    """The `Repository.git_dir` of a worktree."""
    return Path((await Checkouts.of(worktree.runner, worktree.top, "")).git_dir).as_uri()


class FileHistory:
    """The snapshots of one run. A failure of Git costs the history, and never the run."""

    def __init__(self, plan: Plan, records: Records, settings: Settings) -> None:
        self.records = records
        self._plan = plan
        self._cwd = plan.cwd
        self._settings = settings
        self._repository = records.get("repository", Repository)
        self._snapshots: Snapshots | None = None
        self._given_up = False
        self._warned = False
        self._count = 0

    def store(self, *, alone: bool) -> Store | None:
        """The store for one playbook. An item or a branch has no files that are its ``alone``."""
        if self.records.store is None:
            return None
        return _SnapshottingStore(self) if alone and self._is_wanted else self.records

    async def take(self) -> Snapshot | None:
        if self._given_up:
            return None
        try:
            with clock.move_on_after(_TIMEOUT):
                return await self._take()
            self._given_up, why = True, f"Git took over {_TIMEOUT} s"
        except (GitError, OSError) as error:
            why = str(error)
        if not self._warned:
            self._warned, warning = True, f"The files of a step cannot be kept for a fork: {why}"
            await self._settings.observer.notice(warning, None)
        return None

    def begin(self, key: str, state_id: str, before: Snapshot) -> StepFiles:
        self._count = 1 + (
            self._count or max((it.number for it in self._stored.values()), default=0)
        )
        self.put(key, files := StepFiles(state_id, self._count, before))
        return files

    def put(self, key: str, files: StepFiles) -> None:
        self._stored[key] = files
        self.records.put(key, files)

    def latest(self, session_id: str) -> tuple[str, StepFiles] | None:
        own = (
            it for it in reversed(self._stored.items()) if it[0].startswith(f"files/{session_id}/")
        )
        return next(own, None)

    async def require_commits(self, *, accept_loss: bool = False) -> None:
        """Refuse to go on if HEAD has lost commits that earlier steps made.

        What the step under way has dropped is left to its own ``changes`` rule.
        """
        commits = any("commit" in it.playbook.changes for it in self._plan.entries.values())
        if not (commits and self._repository and self._stored and self._is_wanted):
            return
        key, step = max(self._stored.items(), key=lambda it: it[1].number)
        had, base = step.before.head, self._repository.base
        if had is None or had == base:
            return
        assert self._settings.git is not None
        worktree = await Worktree.find(self._settings.git, str(self._cwd))
        now = await worktree.runner.git(
            worktree.top, "rev-parse", "-q", "--verify", "HEAD", check=False
        )
        head = now.stdout.decode().strip() or None
        lost = await lost_commits(worktree, had, head, since=base)
        if lost and step.after:
            excused = set(await lost_commits(worktree, had, step.after.head, since=base))
            lost = [it for it in lost if it not in excused]
        if lost and not accept_loss:
            raise Refused(
                f"HEAD has lost {counted(len(lost), 'commit')} of this run's earlier steps "
                f"({listed(it[:12] for it in lost)}), so what they built and checked is not there. "
                f"Bring that back with `git merge {had[:12]}`, or redo it with `playcall fork`; "
                "to go on without it, resume with --accept-head"
            )
        if lost:
            self.put(key, attrs.evolve(step, after=await self.take()))

    @functools.cached_property
    def _stored(self) -> dict[str, StepFiles]:
        return {f"files/{key}": it for key, it in self.records.under("files", StepFiles)}

    @functools.cached_property
    def _is_wanted(self) -> bool:
        """This starts no program, so that a run outside a repository pays nothing."""
        git, folders = self._settings.git, (self._cwd, *self._cwd.parents)
        wanted = self._settings.keep_files and git is not None and git.local
        in_repository = any(os.path.lexists(f"{folder}/.git") for folder in folders)
        is_run = self._plan.root is not None  # A chat cannot be forked.
        return wanted and in_repository and is_run and self._plan.needs_directory

    async def _take(self) -> Snapshot | None:
        if self._snapshots is not None:
            return await self._snapshots.take()
        git, cwd = self._settings.git, str(self._cwd)
        assert git is not None
        try:
            worktree = await Worktree.find(git, cwd)
            setting = await git.git(cwd, "config", "--type=bool", "playcall.keepFiles", check=False)
            self._given_up = setting.stdout.strip() == b"false"
        except GitError:  # The repository ignores this folder, say.
            self._given_up = True
        if self._given_up:
            return None
        known = self._repository
        name = known.name if known else uuid.uuid4().hex
        git_dir = await shared_git_dir(worktree)
        snapshot = await (snapshots := Snapshots(worktree, name)).take()
        self._snapshots = snapshots
        self._repository = Repository(git_dir, name, known.base if known else snapshot.head)
        self.records.put("repository", self._repository)
        return snapshot


@attrs.define
class _SnapshottingStore:
    """One playbook's store. It takes a snapshot when that enters a state, or comes to rest."""

    _history: FileHistory
    _head: Head = attrs.Factory(Head)
    _step: tuple[str, StepFiles] | None = None
    _owed: str | None = None

    async def load(self, session_id: str, /) -> Mapping[str, bytes]:
        entries = await self._history.records.load(session_id)
        if "head" in entries and self._step is None:
            try:
                self._head = read_head(entries["head"])
            except msgspec.MsgspecError:  # Its reader will say what is damaged.
                return entries
            latest = self._history.latest(session_id)
            self._owed = self._history.records.get(owed_key(session_id), str)
            is_under_way = latest and (self._owed or latest[1].state_id == self._head.at)
            self._step = latest if is_under_way else None
        return entries

    async def save(self, checkpoint: Checkpoint, /) -> None:
        history, session_id = self._history, checkpoint.identity.session_id
        before, head = self._head, read_head(checkpoint.entries["head"] or b"{}")
        sequence = entry_into(before, head, map(msgspec.json.decode, checkpoint.events))
        if sequence is not None:
            self._owed = files_key(session_id, sequence)
            history.records.put(owed_key(session_id), self._owed)
        await history.records.save(checkpoint)  # First, so that no finished work waits for Git.
        self._head = head
        rests = checkpoint.status != "running" and before.phase != head.phase
        if self._owed is None and not (rests and self._step):
            return
        snapshot = await history.take()
        if snapshot and self._step:
            history.put(self._step[0], attrs.evolve(self._step[1], after=snapshot))
        if key := self._owed:
            self._step = (key, history.begin(key, head.at, snapshot)) if snapshot else None
            self._owed = None
            history.records.delete(owed_key(session_id))
        await history.records.flush()
