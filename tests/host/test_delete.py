"""Deleting sessions that have worktrees, in real repositories."""

from datetime import timedelta

import pytest
import trio

from playcall.host import (
    UnlandedWork,
    delete_session,
    explain,
    fork_session,
    list_sessions,
    prune_sessions,
    reopen_run,
    step_diffs,
)
from playcall.ports.errors import GitError
from playcall.snapshot.store import SessionLocked
from tests.host.support import (
    Team,
    write,
)
from tests.host.test_fork import ROUNDS, fork, run, work
from tests.support.real_agents import git

__all__ = ["work"]


@pytest.mark.parametrize("renamed", [False, True])
async def test_deleting_asks_for_the_files_that_a_fork_began_with(renamed, store, tmp_path, work):
    original = await run(store, Team(), write(tmp_path, rounds=ROUNDS), work)
    made = await fork_session(store, original.session_id, at="grow:2")
    if renamed:
        git(made.cwd, "branch", "-m", "mine")
    with pytest.raises(UnlandedWork, match="1 uncommitted file"):
        await delete_session(store, made.session_id)


@pytest.mark.parametrize("replaced", [False, True])
async def test_deleting_asks_for_a_worktree_whose_repository_moved(replaced, store, tmp_path, work):
    original = await run(store, Team(), write(tmp_path, rounds=ROUNDS), work)
    made = await fork_session(store, original.session_id, at="grow:2")
    work.rename(tmp_path / "moved")
    if replaced:
        git(tmp_path, "clone", "--quiet", "moved", work.name)
    with pytest.raises(UnlandedWork, match="its repository has moved"):
        await delete_session(store, made.session_id)
    assert not (await delete_session(store, original.session_id)).worktrees
    assert await trio.Path(made.cwd, "log").exists()

    assert (await delete_session(store, made.session_id, force=True)).worktrees == (made.cwd,)
    assert (await list_sessions(store), await trio.Path(made.cwd).exists()) == ([], False)


@pytest.mark.parametrize("reinit", [False, True])
async def test_deleting_leaves_a_folder_that_the_user_took_over(reinit, store, tmp_path, work):
    original = await run(store, Team(), write(tmp_path, rounds=ROUNDS), work)
    made = await fork_session(store, original.session_id, at="grow:2")
    work.rename(tmp_path / "moved")
    await trio.Path(made.cwd, ".git").unlink()
    if reinit:
        git(made.cwd, "init", "--quiet")
    await (backup := trio.Path(f"{made.cwd}.tar")).write_text("A backup")
    assert not (await delete_session(store, made.session_id, force=True)).worktrees
    assert await trio.Path(made.cwd, "log").exists()
    assert await backup.exists()


@pytest.mark.parametrize("then", ["nothing", "init", "prune"])
async def test_a_worktree_that_lost_its_link_to_git_is_unlanded_work(then, store, tmp_path, work):
    original = await run(store, Team(), write(tmp_path, rounds=ROUNDS), work)
    made = await fork_session(store, original.session_id, at="grow:2")
    await trio.Path(made.cwd, ".git").unlink()
    if then == "init":
        git(made.cwd, "init", "--quiet")
    elif then == "prune":
        git(work, "worktree", "prune")
    with pytest.raises(UnlandedWork, match="no longer a worktree"):
        await delete_session(store, made.session_id)
    assert await trio.Path(made.cwd, "log").exists()

    await delete_session(store, made.session_id, force=True)
    assert not await trio.Path(made.cwd).exists()


@pytest.mark.parametrize("moved", [False, True])
async def test_a_delete_that_failed_half_way_is_finished_by_the_next(
    moved, monkeypatch, store, tmp_path, work
):
    original = await run(store, Team(), write(tmp_path, rounds=ROUNDS), work)
    made = await fork_session(store, original.session_id, at="grow:2")
    if moved:
        work.rename(tmp_path / "moved")
    (tools := tmp_path / "tools").mkdir()
    (tools / "rm").write_text('#!/bin/sh\n/bin/rm -f "$2/.git" && [ ! -d "$2" ]\n')
    (tools / "rm").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tools), prepend=":")
        with pytest.raises(GitError):
            await delete_session(store, made.session_id, force=True)

    await delete_session(store, made.session_id, force=True)
    assert not list(await trio.Path(made.cwd).parent.iterdir())


async def test_deleting_asks_for_unlanded_work_and_leaves_nothing(store, tmp_path, work):
    team, path = Team(), write(tmp_path, rounds=ROUNDS)
    original = await run(store, team, path, work)
    path.write_text(path.read_text().replace("echo x", "echo y"))
    made, _ = await fork(store, team, original, "grow:2", reload=True)
    async with reopen_run(store, original.session_id, check_agents=False):
        with pytest.raises(SessionLocked):
            await delete_session(store, original.session_id, force=True)
    assert not (await prune_sessions(store, older_than=timedelta(days=1))).deleted
    with pytest.raises(UnlandedWork, match="1 commit"):
        await delete_session(store, made.session_id)

    pruned = await prune_sessions(store, older_than=timedelta(0))
    assert [it.session_id for it in pruned.deleted] == [original.session_id]
    assert [it.listing.session_id for it in pruned.kept] == [made.session_id]
    git(work, "gc", "--quiet", "--prune=now")
    assert (await explain(store, made.session_id)).report.status == "succeeded"
    assert (await step_diffs(store, made.session_id))[0][1].files

    assert (await delete_session(store, made.session_id, force=True)).worktrees == (made.cwd,)
    assert git(work, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert (await list_sessions(store), await trio.Path(made.cwd).exists()) == ([], False)
