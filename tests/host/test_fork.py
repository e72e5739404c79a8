"""Forks and step diffs, in real repositories."""

import os
from pathlib import Path

import pytest

from playcall.agents.contract import Reply
from playcall.host import (
    Refused,
    fork_session,
    list_sessions,
    list_steps,
    open_run,
    reopen_run,
    step_diff,
    step_diffs,
)
from tests.host.support import (
    FREE,
    ONE_STEP,
    Actor,
    Team,
    asks,
    assert_whole,
    calling,
    marked,
    write,
)
from tests.support.real_agents import git, repository

ASKING = "start: q\nstates: {q: {ask: Well?, next: done}, done: {final: success}}"
ROUNDS = """
    start: grow
    states:
      grow:
        run: echo x >> log; echo ran >> "$HOME/ran"; wc -l < log
        capture: lines
        max_visits: 3
        on_limit: save
        next: grow
      save: {run: git add log && git -c user.name=T -c user.email=t@example.invalid commit -qm Log,
             next: done}
      done: {final: success, output: "{{ lines }}"}
"""


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "work").mkdir()
    for name in ("kept", "edited", "removed", "replaced"):
        (folder / name).write_text(f"{name}\n")
    (folder / ".gitignore").write_text("ignored\n")
    return repository(folder)


async def run(store, team, path, cwd, task="task"):
    async with open_run(team.plan(path, cwd), team.settings(), store=store) as opened:
        return await opened.start(task)


async def fork(store, team, origin, at, **keys):
    made = await fork_session(store, origin.session_id, at=at, check_agents=False, **keys)
    async with reopen_run(store, made.session_id, team.settings(), check_agents=False) as opened:
        report = await opened.resume()
    assert_whole(await store.trace(made.session_id, nested=True))
    return made, report


def files(folder):
    paths = (it for it in Path(folder).rglob("*") if ".git" not in it.parts and not it.is_dir())
    return {str(it.relative_to(folder)): (it.read_bytes(), os.access(it, os.X_OK)) for it in paths}


def users_git(work):
    listed = git(work, "for-each-ref", "refs/heads/main", "refs/stash", "refs/tags")
    return listed, (work / ".git/index").read_bytes(), files(work)


async def test_a_fork_has_the_context_visits_and_files_of_its_moment(store, tmp_path, work, home):
    team, path = Team(), write(tmp_path, rounds=ROUNDS)
    original = await run(store, team, path, work)
    assert [it.at for it in await list_steps(store, original.session_id)] == [
        *("grow:1", "grow:2", "grow:3", "save:1")
    ]
    git(work, "gc", "--quiet", "--prune=now")
    before = users_git(work)
    path.write_text(path.read_text().replace("echo x", "echo y"))

    made, report = await fork(store, team, original, "grow:2", reload=True)
    assert (report.status, report.result.output.strip()) == ("succeeded", "3")
    assert git(work, "show", f"{made.branch}:log") == "x\ny\ny"
    assert (home / "ran").read_text().count("ran") == 3 + 2
    assert users_git(work) == before

    again, _ = await fork(store, team, made, "grow:1")  # The fork's own first step.
    assert git(work, "show", f"{again.branch}:log") == "x\ny\ny"
    unedited, _ = await fork(store, team, original, "grow")
    assert git(work, "show", f"{unedited.branch}:log") == "x\nx\nx"
    assert "pass --reload" in unedited.notes[0]


async def test_uncommitted_files_of_every_kind_come_along_and_no_hook_runs(store, tmp_path, work):
    (work / "edited").write_bytes(b"new\r\n\0")
    (work / "removed").unlink()
    (work / "replaced").unlink()
    (work / "replaced").mkdir()
    (work / 'replaced/a "b"\n*').write_text("odd")
    (work / "staged").write_text("one")
    git(work, "add", "staged")
    (work / "staged").write_text("two")
    (work / "staged").chmod(0o755)
    (work / "link").symlink_to("kept")
    expected = files(work)
    (work / "ignored").write_text("secret")
    (work / "large").write_bytes(bytes(11 * 2**20))
    (repository(work / "inner") / "file").write_text("elsewhere")
    for hook in ("reference-transaction", "post-index-change", "post-checkout"):
        (work / ".git/hooks" / hook).write_text(f"#!/bin/sh\ntouch {tmp_path}/hooked\n")
        (work / ".git/hooks" / hook).chmod(0o755)
    before, team = users_git(work), Team()
    asking = ASKING.replace("next: done}", "next: look}, look: {run: ls, next: done}")
    original = await run(store, team, write(tmp_path, asking=asking), work / "replaced")

    made, report = await fork(store, team, original, "q")
    assert (Path(made.cwd).name, files(Path(made.cwd).parent)) == ("replaced", expected)
    assert [it.question for it in report.pending_questions] == ["Well?"]
    assert "inner, large" in made.notes[0]
    assert users_git(work) == before
    assert not (tmp_path / "hooked").exists()
    assert git(work, "rev-list", "--all", "--count") == "1"


def speaking(number, text=None):
    return Reply("ok", text or marked("done"), "talk", FREE, fork_token=f"talk until {number}")


async def test_a_fork_inside_a_nested_playbook_returns_to_its_caller(store, tmp_path):
    inner = """
    roles: [coder, critic]
    input: task
    adjudicate: marker
    start: first
    states:
      first: {role: coder, prompt: first, next: look}
      look: {role: critic, prompt: look, next: second}
      second: {role: coder, prompt: "second {{ task }}", next: last}
      last: {role: critic, prompt: last, next: done}
      done: {final: success, output: "inner {{ task }}"}
    """
    path = write(tmp_path, outer=calling("inner"), inner=inner)
    replies = speaking(1), speaking(2, asks("Which?")), *map(speaking, (3, 4, 5))
    team = Team(coder=Actor(*replies), critic=Actor())
    original = await run(store, team, path, tmp_path)
    async with reopen_run(store, original.session_id, team.settings(), check_agents=False) as it:
        assert (await it.reply("That")).status == "succeeded"
    stored = await store.records(original.session_id)

    team = Team(coder=Actor(), critic=Actor())
    made, report = await fork(store, team, original, "second")
    assert (made.at, report.status, report.result.output) == (
        "inner.second:1",
        "succeeded",
        "inner task",
    )
    assert [it.split("\n")[0] for it in team["coder"].prompts] == ["second task", "after"]
    assert (team["coder"].tokens, team["critic"].tokens) == (["talk until 3", "t1"], [None])
    assert "on the files as they are now" in made.notes[0]
    assert "The critic starts a fresh conversation" in made.notes[1]
    assert report.spend.calls == 3
    assert await store.records(original.session_id) == stored

    team = Team(coder=Actor(), critic=Actor())
    await fork(store, team, made, "second")
    assert team["coder"].tokens[0] == "talk until 3"


@pytest.mark.parametrize(
    ("at", "complaint"),
    [
        ("bth", "did you mean 'both'"),
        ("both:2", "has had 1 visit"),
        ("both:0", "has had 1 visit"),
        ("left", "name their state, both"),
        ("", "choose from both, again"),
    ],
)
async def test_a_step_that_was_not_taken_is_refused(store, tmp_path, at, complaint):
    both = """
    start: both
    states:
      both: {parallel: {left: {run: "true"}, right: {run: "true"}}, next: again}
      again: {run: "kill $$", restart: {attempts: 2, backoff: 0}, next: done}
      done: {final: success}
    """
    original = await run(store, Team(), write(tmp_path, job=both), tmp_path)
    with pytest.raises(Refused, match=complaint):
        await fork_session(store, original.session_id, at=at)
    assert [it.at for it in await list_steps(store, original.session_id)] == ["both:1", "again:1"]
    assert len(await list_sessions(store)) == 1


async def test_each_step_has_its_diff_even_before_the_first_commit(store, tmp_path):
    (work := tmp_path / "new").mkdir()
    git(work, "init", "--quiet")
    original = await run(store, Team(), write(tmp_path, rounds=ROUNDS), work)
    found = await step_diffs(store, original.session_id)
    changes = [[(it.path, it.added, it.removed) for it in diff.files] for _, diff in found]
    assert changes == [[("log", 1, 0)]] * 3 + [[]]
    step = found[1][0]
    diff = await step_diff(store, original.session_id, (step.session_id, step.sequence))
    assert diff.patch.endswith(" x\n+x\n")
    made, _ = await fork(store, Team(), original, "save")
    assert git(work, "show", f"{made.branch}:log") == "x\nx\nx"


CHECKED = """
    roles: [coder, reviewer]
    adjudicate: marker
    start: implement
    states:
      implement: {role: coder, prompt: Do it, changes: commit, next: review}
      review: {role: reviewer, prompt: Look, changes: none, next: done}
      done: {final: success}
"""


async def test_a_run_does_not_succeed_once_its_commit_is_gone(store, tmp_path, work):
    async def commit(turn):
        (turn.cwd / "edited").write_text("better")
        git(turn.cwd, "commit", "-qam", "Better")
        return marked("done")

    async def reply():
        async with reopen_run(store, session_id, team.settings(), check_agents=False) as opened:
            return await opened.reply("Yes")

    team = Team(coder=Actor(commit), reviewer=Actor(*[asks("Sure?")] * 2, marked("done")))
    session_id = (await run(store, team, write(tmp_path, job=CHECKED), work)).session_id
    git(work, "commit", "--amend", "-qm", "Reworded")
    assert (await reply()).status == "waiting"
    git(work, "reset", "-q", "--hard", "HEAD~")
    with pytest.raises(Refused, match="HEAD has lost 1 commit"):
        await reply()
    async with reopen_run(store, session_id, team.settings(), check_agents=False) as opened:
        with pytest.raises(Refused, match="--accept-head"):
            await opened.resume(retry=True)
        await opened.resume(accept_head=True)
    assert (await reply()).status == "succeeded"


async def test_a_forked_step_still_answers_for_the_work_that_it_inherited(store, tmp_path, work):
    async def give_up(turn):
        (turn.cwd / "half").write_text("done")
        return Reply("error", error="no luck")

    async def commit_one(turn):
        (turn.cwd / "edited").write_text("better")
        git(turn.cwd, "commit", "-qm", "Better", "edited")
        return marked("done")

    async def commit_the_rest(turn):
        assert "left uncommitted: half." in turn.prompt
        git(turn.cwd, "add", "half")
        git(turn.cwd, "commit", "-qm", "Half")
        return marked("done")

    second_try = CHECKED.replace("start: implement", "start: first") + (
        "      first: {role: coder, prompt: Try, changes: commit, on_error: implement, next: done}"
    )
    for name, size in ("small", 1), ("uncopied", 2**21), ("left-out", 11 * 2**20):
        (work / name).write_bytes(bytes(size))
    team = Team(coder=Actor(give_up), reviewer=Actor())
    original = await run(store, team, write(tmp_path, job=second_try), work)
    team = Team(coder=Actor(commit_one, commit_the_rest), reviewer=Actor())
    made, report = await fork(store, team, original, "implement")
    assert (report.status, git(work, "show", f"{made.branch}:half")) == ("succeeded", "done")


async def test_a_running_session_can_be_forked_and_its_logs_are_no_work(store, tmp_path, work):
    async def fork_from_here(turn):
        forks.append(await fork_session(store, opened.session_id, at="work", check_agents=False))
        print("more", file=log, flush=True)
        return marked("done")

    forks, team = [], Team(coder=Actor(fork_from_here))
    plan = team.plan(write(tmp_path, job=ONE_STEP), work)
    with (work / "run.log").open("w") as log:
        async with open_run(plan, team.settings(), store=store) as opened:
            assert (await opened.start("task")).status == "succeeded"
    [(_, diff)] = await step_diffs(store, opened.session_id)
    assert (diff.files, "run.log" in files(forks[0].cwd)) == ((), False)


async def test_a_fork_goes_before_or_after_a_fan_out_but_not_into_it(store, tmp_path, work):
    wide = """
    roles: [coder]
    adjudicate: marker
    start: plan
    states:
      plan: {role: coder, prompt: plan, next: port}
      port:
        {each: [a, b, c], call: item, concurrency: 2, into: ported, max_visits: 2, on_limit: sum,
         next: port}
      sum: {role: coder, prompt: "sum {{ ported.2.output }}", next: done}
      done: {final: success}
    """
    item = """
    roles: [coder]
    input: name
    adjudicate: marker
    start: think
    states:
      think: {role: coder, prompt: think, next: make}
      make: {run: 'echo old >> "$NAME"', env: {NAME: "{{ name }}"}, next: done}
      done: {final: success, output: "{{ name }}"}
    """
    aside = Reply("ok", marked("done"), "aside", FREE, fork_token="not the parent's")
    team = Team(coder=Actor(speaking(1), aside))
    original = await run(store, team, write(tmp_path, wide=wide, item=item), work)
    taken = await step_diffs(store, original.session_id)
    assert [(it.at, len(diff.files)) for it, diff in taken if not it.within] == [
        *(("plan:1", 0), ("port:1", 3), ("port:2", 3), ("sum:1", 0))
    ]
    assert {diff for it, diff in taken if it.within} == {None}
    with pytest.raises(Refused, match="fork at port:1, or at a step after it"):
        await fork_session(store, original.session_id, at="make:2")

    write(tmp_path, item=item.replace("old", "new"))
    team = Team(coder=Actor())
    made, report = await fork(store, team, original, "port:2", reload=True)
    assert (report.status, files(made.cwd)["c"][0]) == ("succeeded", b"old\nnew\n")
    assert team["coder"].tokens == [None, None, None, "talk until 1"]
    team = Team(coder=Actor())
    await fork(store, team, original, "sum")
    assert [(it.prompt[:5], it.resume) for it in team["coder"].turns] == [("sum c", "talk until 1")]


async def test_a_run_that_works_on_no_files_keeps_none_and_its_fork_is_apart(store, tmp_path, work):
    original = await run(store, Team(), path := write(tmp_path, asking=ASKING), work)
    assert git(work, "for-each-ref", "refs/playcall") == ""
    (work / "later").write_text("on")
    path.write_text(path.read_text().replace("Well?", "And now?"))
    made, report = await fork(store, Team(), original, "q", reload=True)
    assert (made.cwd != str(work), files(made.cwd)) == (True, files(work))
    assert [it.question for it in report.pending_questions] == ["And now?"]
