"""A fan-out as a person sees it: progress, the live view, closing lines, `show` and dry runs."""

import json
import re
import shutil
import time

import pytest

from playcall.cli import main
from tests.support.fake_model import HttpError
from tests.support.real_agents import agent_block, git, repository

WORK = 'case $N in 1) [ -e mended ] || { echo "no good: $N"; exit 3; };; esac'


def fanning(cli, count, run=WORK, **keys):
    port = {"each": [f"{it}" for it in range(count)], "run": run, "env": {"N": "{{ item }}"}}
    return cli.playbook("job", {"port": port | keys | {"next": "done"}})


@pytest.mark.parametrize(("count", "headings", "ticks"), [(3, 3, 2), (6, 0, 5), (201, 0, 0)])
def test_the_more_items_the_fewer_lines_but_a_failure_is_always_named(cli, count, headings, ticks):
    done = cli("run", fanning(cli, count))
    assert (done.code, done.err.count("● port["), done.err.count("✓ port[")) == (2, headings, ticks)
    assert "port[1] │ no good: 1" in done.err
    assert f"port: {count - 1} of {count} succeeded, 1 failed\n" in done.err
    assert "\n✗ port[1] 1: the script of port[1] exited with status 3\n" in done.err
    assert len(done.err.splitlines()) < 40


def test_a_success_names_the_items_that_failed_also_in_an_earlier_process(cli):
    stops = f"{WORK}; if [ $N = 2 ] && mkdir stopped; then kill -TERM $PPID; sleep 60; fi"
    playbook = fanning(cli, 4, stops, join="settled", concurrency=1)
    first = cli("run", playbook, "--json")
    assert "\nport: 1 of 4 succeeded, 1 failed, 2 to do\n" in first.err
    done = cli("resume", first.json["sessionId"], "--json")
    assert (done.code, "\n✗ port[1] 1: " in done.err) == (0, True)
    [port] = done.json["fanOuts"]
    assert (port["succeeded"], [(it["key"], it["status"]) for it in port["items"]]) == (
        3,
        [("port[1]", "failed")],
    )
    assert "port: 3 of 4 succeeded, 1 failed\n✗ port[1]" in cli("show", first.json["sessionId"]).out


def test_the_live_view_and_show_have_the_counts_and_the_items_at_work(cli):
    playbook = fanning(cli, 30, "[ $N -lt 2 ] || sleep 60", concurrency=12)
    with cli.terminal("run", playbook, rows=14) as terminal:
        terminal.wait_for("port: 2 of 30 succeeded, 12 at work, 16 to do", "… and 5 more")
        shown = cli("show", cli.only_session()["sessionId"]).out
    assert "● port[2] 2: running" in shown
    assert "… 2 more items at work" in shown


PLANNED = """
schema: 1
id: job
roles: [coder]
start: plan
states:
  plan:
    role: coder
    prompt: Plan
    outcomes:
      planned: {fields: {tasks: {type: array}}, next: port}
  port: {each: tasks, as: task, role: coder, prompt: "Do {{ task.title }}", into: got, next: done}
  done: {final: success, output: "{{ got.0.status }}"}
"""
FIVE = f"tasks={[{'title': f't{it}'} for it in range(5)]}"


@pytest.mark.parametrize(
    ("flags", "code", "texts", "shown"),
    [
        ((), 0, ["● port  2 made-up items, 4 at a time", "│ Do <title of task 2>"], 2),
        (("--field", FIVE), 0, ["5 items, 4 at a time, the first 3 are shown", "│ Do t2"], 3),
        (("--choose", "port=done,error"), 2, ["1 of 2 items failed: port[1]"], 2),
        (("--choose", "port=needsBossReply"), 0, ["Reply: <answer to port[0]>"], 3),
        (("--field", "tasks=[]"), 0, ["● port  0 items"], 0),
    ],
)
def test_a_dry_run_walks_the_items(tmp_path, capsys, flags, code, texts, shown):
    (path := tmp_path / "job.yaml").write_text(PLANNED)
    assert main(["run", str(path), "--dry-run", *flags]) == code
    out = capsys.readouterr().out
    assert ([it for it in texts if it not in out], out.count("● port[")) == ([], shown)


def test_a_landing_is_shown_replayed_and_its_kept_worktree_named(cli):
    repository(cli.work)
    land = {"check": "test ! -e 1"}
    playbook = fanning(cli, 2, "touch $N", worktree=True, land=land, join="settled", into="got")
    ends = json.loads((cli.work / playbook).read_text())
    ends["states"]["done"]["output"] = "{{ got }}"
    (cli.work / playbook).write_text(json.dumps(ends))
    done = cli("run", playbook, "--json", "--trace", "../trace.jsonl")
    landed, kept = done.json["output"]
    assert f"✓ port[0] 0  landed as {landed['commit'][:12]}" in done.err
    assert "● port[1]  check  1" in done.err
    # It also has a merge, if the other item landed first.
    assert re.search(f"! Kept: {kept['branch']}, with (1 commit|2 commits) not landed", done.err)
    assert [it["branch"] for it in done.json["worktrees"]] == [kept["branch"]]
    assert cli("replay", playbook, "../trace.jsonl").code == 0
    walk = cli("run", playbook, "--dry-run", "--choose", "port=landed,error", "--json").json
    assert [it["status"] for it in walk["output"]] == ["succeeded", "failed"]


def test_the_questions_of_items_come_with_their_answers(cli):
    gate = {"ask": "Go?", "outcomes": {"yes": {"next": "done"}, "no": {"next": "done"}}}
    cli.playbook("child", {"gate": gate})
    port = {"each": list(range(12)), "call": "child", "next": "done"}
    out = cli("run", cli.playbook("job", {"port": port})).out
    assert " no --question 'port[9]/gate'\n… and 2 more questions" in out


def asking_first(cli, items, **keys):
    gate = {"ask": "Go?", "outcomes": {"yes": {"next": "work"}}}
    cli.playbook("child", {"gate": gate, "work": {"run": "touch made", "next": "done"}})
    return cli.playbook("job", {"port": {"each": items, "call": "child", "next": "done"} | keys})


def test_an_item_that_goes_on_in_a_later_process_is_named_in_its_steps(cli):
    session = cli("run", asking_first(cli, ["a", "b"]), "--json").json["sessionId"]
    assert "● port[1] child.work" in cli("reply", session, "yes", "--question", "port[1]/gate").err


@pytest.mark.parametrize("is_copy", [False, True])
def test_worktrees_follow_a_repository_that_has_moved_but_not_a_copy(cli, is_copy):
    playbook = asking_first(cli, ["a"], worktree=True, land={"check": "true"})
    old, new = repository(cli.work / "old"), cli.work / "new"
    first = cli("run", playbook, "--cwd", old, "--json").json
    if is_copy:
        shutil.copytree(old, new)
        assert cli("resume", first["sessionId"], "--cwd", new).code == 3
        folder = first["worktrees"][0]["folder"]
        assert git(folder, "rev-parse", "--git-common-dir") == str(old / ".git")
    else:
        old.rename(new)
        done = cli("reply", first["sessionId"], "yes", "--cwd", new, "--json").json
        assert (done["status"], done["worktrees"]) == ("succeeded", [])
        assert git(new, "ls-files") == "made"


def test_an_item_is_not_said_to_hold_the_commits_of_the_runs_own_branch(cli):
    repository(cli.work)
    commit = "git -c user.name=A -c user.email=a@b.test commit --allow-empty -m A"
    begun = cli.work / "begun"
    loses, wins = f"touch {begun}; sleep 60", f"until [ -e {begun} ]; do sleep 0.05; done"
    port = {"each": [loses, wins], "run": 'eval "$N"', "env": {"N": "{{ item }}"}, "next": "done"}
    states = {
        "first": {"run": commit, "next": "port"},
        "port": port | {"worktree": True, "join": "any"},
    }
    done = cli("run", cli.playbook("job", states), "--worktree", "--json")
    assert [it["branch"].rpartition("/")[2] for it in done.json["worktrees"]] == ["run"]
    assert "/run, with 1 commit not landed" in done.err
    assert cli("delete", done.json["sessionId"]).code == 1


def test_a_real_agents_usage_limit_stops_the_other_items_and_the_next_command(cli, fake, tmp_path):
    resets = int(time.time()) + 86400
    window = {"x-codex-primary-used-percent": "100", "x-codex-primary-reset-at": str(resets)}
    body = {"error": {"type": "usage_limit_reached", "resets_at": resets}}
    fake.default = HttpError(429, window, body)
    cli.configure(players={"coder": agent_block("codex", fake, tmp_path, maxConcurrent=1)})
    port = {"each": list(range(8)), "role": "coder", "prompt": "{{ item }}", "next": "done"}
    playbook = cli.playbook("job", {"port": port}, roles=["coder"])
    first, second = (cli("run", playbook, "--json").json for _ in range(2))
    assert [(it["error"]["name"], it["spend"]["calls"]) for it in (first, second)] == [
        ("RateLimited", 1),
        ("RateLimited", 0),
    ]
    assert len(fake.model_requests) == 1
