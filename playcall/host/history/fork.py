"""A new session that begins just before one step of another."""

import contextlib
import time
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs
import trio

from playcall.agents.spec import AgentSpec
from playcall.files.text import StrPath
from playcall.git.checkouts import RUN, Checkouts
from playcall.git.origin import Origin
from playcall.git.rules import MAX_NAMED
from playcall.git.runner import LOCAL_GIT
from playcall.git.snapshots import Snapshot, Snapshots, forget, restore
from playcall.git.worktree import Worktree
from playcall.host.errors import Refused
from playcall.host.history.conversations import forked_conversations
from playcall.host.history.moment import Moment, first_checkpoints
from playcall.host.history.steps import At, Past, StoredStep
from playcall.host.planning.config import Config
from playcall.host.planning.plan import Plan, Player
from playcall.host.planning.prepare import rebind
from playcall.host.planning.reload import revised
from playcall.host.planning.stored_plan import put_plan
from playcall.host.records import FORMAT, Records
from playcall.host.report import Fork
from playcall.host.running.context import RunContext
from playcall.host.running.controller import RootTask
from playcall.host.running.conversations import Bookmark, Conversation
from playcall.host.running.file_history import (
    Repository,
    StepFiles,
    files_key,
    owed_key,
    shared_git_dir,
)
from playcall.host.settings import Settings
from playcall.machine.playbook import Playbook
from playcall.ports.errors import GitError
from playcall.snapshot.store import SessionStore
from playcall.supervision.script import run_script


async def fork_session(
    store: SessionStore,
    session_id: str,
    *,
    at: At,
    reload: bool = False,
    playbook: StrPath | None = None,
    cwd: StrPath | None = None,
    config: Config | None = None,
    players: Mapping[str, str | AgentSpec | Player] | None = None,
    captain: str | AgentSpec | None = None,
    playbooks: Iterable[Playbook] = (),
    check_agents: bool = True,
) -> Fork:
    """Store a new session that stands just before a step of this one, which is only read.

    Nothing runs: `reopen_run` the fork, and `Run.resume` it. In a Git repository it gets a worktree
    with the files of that moment. The arguments after ``at`` are those of `reopen_run`.

    Args:
        at: ``[PLAYBOOK.]STATE[:VISIT]``. The default visit is the last.

    Raises:
        Refused: There is no such step, or it cannot be forked from.
        ValidationError, SnapshotError: An edited playbook has faults, or does not fit.
        GitError: The worktree cannot be made.
    """
    past = await Past.read(store, session_id, playbooks)
    step = past.step(at)
    if step.within:
        raise Refused(
            f"{step.at} ran beside other work, whose state at that moment cannot be brought back; "
            f"fork at {step.within}, or at a step after it"
        )
    plan, notes = revised(past.plan, config, reload=reload, playbook=playbook, cwd=cwd)
    plan = rebind(plan, config, players=players, captain=captain, check_agents=check_agents)
    moment = await Moment.before(step, past)
    conversations, lost = forked_conversations(past, plan, moment.tokens, moment.calls)

    records = Records(str(uuid.uuid4()), store)
    # An edit that does not fit is refused before a worktree is made.
    await first_checkpoints(moment, plan, records.session_id, conversations)
    async with store.lock(records.session_id), contextlib.AsyncExitStack() as undo:
        name, worktree, branch = uuid.uuid4().hex, None, None
        undo.push_async_callback(_discard, str(plan.cwd), records.session_id, name)
        files, on_files = await _files_before(step, past, plan, name)
        if files:
            plan, worktree, branch = await _move_to_worktree(plan, files, records.session_id)
        fork = Fork(
            session_id=records.session_id,
            origin=past.records.session_id,
            at=step.at,
            cwd=str(plan.cwd),
            branch=branch,
            notes=(*notes, *on_files, *lost),
        )
        checkpoints = await first_checkpoints(
            moment,
            plan,
            fork.session_id,
            conversations,
            await worktree.look() if worktree else None,
        )
        _put_records(records, past.records, plan, fork, conversations)
        if files and worktree:
            key = files_key(checkpoints[-1].identity.session_id, len(checkpoints[-1].events))
            records.put(key, StepFiles(step.state_id, 1, files))
            await _keep_files(records, past.records, worktree, files, name)
        with trio.CancelScope(shield=True):
            for checkpoint in checkpoints:
                await store.save(checkpoint)
            waits = checkpoints[0].status == "waiting"
            timer = plan.playbook.timers.get(step.state_id) if waits else None
            due = None if timer is None else time.time() + timer
            RunContext(plan, records, Settings()).summarise("waiting" if waits else "aborted", due)
            await records.flush()
        undo.pop_all()
    return fork


async def _files_before(
    step: StoredStep, past: Past, plan: Plan, name: str
) -> tuple[Snapshot | None, list[str]]:
    """Return the files to begin with, unless there is no repository, and notes on them."""
    key = files_key(step.session_id, step.sequence)
    if kept := past.records.get(key, StepFiles):
        return kept.before, _left_out(kept.before)
    try:
        worktree = await Worktree.find(LOCAL_GIT, str(plan.cwd))
    except GitError:
        return None, [f"Outside Git, the fork works in {plan.cwd}, on the files as they are now."]
    never_began = past.records.get(owed_key(step.session_id), str) == key
    if past.plan.needs_directory and not never_began:
        raise Refused(f"the files before {step.at} were not kept, so no fork can begin there")
    now = await Snapshots(worktree, name).take()
    why = f"The run had not begun {step.at}" if never_began else "The run kept no files"
    return now, [f"{why}, so the fork has the files as they are now.", *_left_out(now)]


async def _move_to_worktree(
    plan: Plan, files: Snapshot, session_id: str
) -> tuple[Plan, Worktree, str]:
    git, cwd = LOCAL_GIT, str(plan.cwd)
    origin = await Origin.of(git, cwd, session_id, run_script)
    if (await git.git(cwd, "cat-file", "-e", files.tree, check=False)).exit_status:
        raise Refused(f"the repository at {cwd} does not have the files of that step")

    start = files.head or await _empty_commit(cwd)
    worktree = await origin.checkouts.open(RUN, start)
    # Not as its set-up, which `delete` would drop unasked: these files may be nowhere else.
    await restore(git, worktree.top, files)
    folder = Path(await origin.directory_in(worktree.top))
    return attrs.evolve(plan, cwd=folder), worktree, origin.checkouts.branch(RUN)


async def _discard(cwd: str, session_id: str, name: str) -> None:
    """Remove what a fork that was never stored has left in the repository."""
    with trio.CancelScope(shield=True), contextlib.suppress(GitError):
        checkouts = await Checkouts.of(LOCAL_GIT, cwd, session_id)
        await checkouts.remove(await checkouts.find(RUN))
        await forget(LOCAL_GIT, cwd, name)


async def _empty_commit(cwd: str) -> str:
    """A worktree needs a commit, and the repository had none yet."""
    tree = (await LOCAL_GIT.change(cwd, "mktree")).stdout.decode().strip()
    author = "-c", "user.name=playcall", "-c", "user.email=playcall@localhost"
    made = await LOCAL_GIT.change(cwd, *author, "commit-tree", "-m", "Start", tree)
    return made.stdout.decode().strip()


def _left_out(files: Snapshot) -> list[str]:
    if not files.left_out:
        return []
    names = ", ".join(files.left_out[:MAX_NAMED]) + " and more" * (len(files.left_out) > MAX_NAMED)
    return [f"The fork lacks what was uncommitted in {names}: too large, or in another repository."]


async def _keep_files(
    records: Records, source: Records, worktree: Worktree, files: Snapshot, name: str
) -> None:
    """The fork has refs of its own, so either session can be deleted without the other."""
    known = source.get("repository", Repository)
    git_dir = await shared_git_dir(worktree)
    records.put("repository", Repository(git_dir, name, known.base if known else files.head))
    await Snapshots(worktree, name).keep(files)


def _put_records(
    records: Records, source: Records, plan: Plan, fork: Fork, talks: Mapping[str, Conversation]
) -> None:
    task = source.get("engagement", RootTask)
    assert task is not None
    records.put("format", FORMAT)
    put_plan(records, plan)
    records.put("engagement", RootTask(fork.session_id, task.playbook_id, task.text))
    records.put(f"root/{1:09}", fork.session_id)
    records.put("fork", fork)
    records.put("cap", source.get("cap", float | None))  # type: ignore[arg-type]
    if source.get("ownAgents", bool):
        records.put("ownAgents", True)
    if command := source.get("notify", str):
        records.put("notify", command)
    records.entitle(source.title or "")
    for name, it in talks.items():
        records.put(f"player/{name}", it)
        if token := it.resume_token:  # For a fork of this fork, before the player has spoken in it.
            records.put(f"bookmark/inherited/{name}", Bookmark(it.adapter, token, token))
