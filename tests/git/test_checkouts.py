"""A session's worktrees: made, found again and removed."""

import shutil
from pathlib import Path

import pytest
import trio

from playcall.git.checkouts import Checkouts, safe_name
from playcall.git.runner import LOCAL_GIT
from playcall.ports.errors import GitError
from tests.support.real_agents import git


async def checkouts(repo, session="3f2a9c41-d07e"):
    return await Checkouts.of(LOCAL_GIT, str(repo.path), session)


async def test_a_worktree_is_set_up_once_and_found_again(repo):
    repo.sh("echo mine >> app.py; printf '#!/bin/sh\nexit 1' > .git/hooks/post-checkout")
    repo.sh("chmod +x .git/hooks/post-checkout")
    ours, set_ups = await checkouts(repo), []

    async def prepare(folder):
        set_ups.append(await trio.Path(folder, ".env").exists())
        await trio.Path(folder, ".env").write_text("key")
        if len(set_ups) == 1:
            raise GitError("cut short")

    with pytest.raises(GitError, match="cut short"):
        await ours.open("a", repo.id(), prepare)
    top = Path((await ours.open("a", repo.id(), prepare)).top)
    assert "mine" not in (top / "app.py").read_text()
    assert await ours.unlanded(await ours.find("a")) is None

    git(top, "commit", "--allow-empty", "-m", "Work")
    (top / "new.py").write_text("work")
    assert Path((await ours.open("a", repo.id("HEAD~"), prepare)).top) == top
    assert set_ups == [False, False]
    assert await ours.unlanded(await ours.find("a")) == "1 commit and 1 uncommitted file"

    shutil.rmtree(top)
    await ours.open("a", repo.id())
    assert git(top, "log", "-1", "--format=%s") == "Work"
    assert repo.git("status", "--short") == "M app.py"


async def test_removing_takes_only_what_is_the_sessions(repo, tmp_path):
    ours, theirs = await checkouts(repo), await checkouts(repo, "3f2a9c41-0000")
    async with trio.open_nursery() as nursery:
        for name in "a", "b", safe_name("../B c.lock"):
            nursery.start_soon(ours.open, name, repo.id())
        nursery.start_soon(theirs.open, "a", repo.id())
    await trio.Path(ours.folder("a"), ".git").unlink()
    shutil.rmtree(ours.folder("b"))
    repo.sh(f"git worktree remove {ours.folder('b')}; git switch -q {ours.branch('b')}")

    for checkout in await ours.every():
        if checkout.name != "b":
            await ours.remove(checkout)
    assert [(it.name, it.folder) for it in await ours.every()] == [("b", None)]
    assert list(Path(ours.folder("a")).parent.iterdir()) == [Path(theirs.folder("a"))]
    assert await theirs.ready(await theirs.find("a"))
