"""The built-in `batch`, the examples of landing, and `run --worktree`, as a user types them."""

import json
import re
from pathlib import Path

import pytest

from playcall.testing import check_trace
from tests.cli.plays import marked, program, scripted
from tests.git.fan_outs import RESOLVES
from tests.support.docs import ROOT, blocks
from tests.support.fake_model import FakeModel, Text
from tests.support.processes import running_in
from tests.support.real_agents import agent_block, git, repository, shell_call

CHECK = 'for it in test_*.py; do python3 -SB "$it"; done'
WORK = [
    "echo 'ONE = 1' >> app.py",
    "echo 'TWO = 2' >> app.py",
    "sed -i s/greet/hello/ lib.py test_lib.py",
    "echo 'from lib import greet' > test_greet.py",
    *(f"echo 'import app' > test_{n}.py" for n in range(4, 12)),
]
RENAMES = "sed -i s/greet/hello/ test_greet.py && git commit -qam Rename"
APPROVES = scripted(*[marked("Good.", "noFindings")] * 3)


def model_for(adapter, asked):
    """Plays every part, by what the conversation says. It keeps who was ``asked`` for what."""

    def reply(request):
        said = json.dumps(request.body)
        if "You are the planner" in said:
            tasks = [{"title": f"part-{n}", "instructions": "Do it."} for n in range(len(WORK))]
            return Text(marked("Split.", "planned", tasks=tasks))
        task = int(re.search(r"part-(\d+)", said)[1])
        if "You are the reviewer" in said:
            return Text(marked("Good.", "noFindings"))
        if "cannot land on main" in said:
            part, line = ("conflict", RESOLVES) if "it conflicts" in said else ("red", RENAMES)
        else:
            part, line = "code", f"{WORK[task]} && git add -A && git commit -qm 'Part {task}'"
        if (part, task) in asked:
            return Text(marked("Done.", "directCommit"))
        asked.append((part, task))
        return shell_call(adapter, line)

    return reply


def nothing_is_left(cli):
    folders = list(Path(cli.env["XDG_STATE_HOME"]).glob("playcall/worktrees/*/*"))
    listed = git(cli.work, "worktree", "list").splitlines()
    return (git(cli.work, "branch"), len(listed), folders) == ("* main", 1, [])


@pytest.mark.parametrize(("coder", "reviewer"), [("claude", "codex")])
def test_real_agents_land_twelve_tasks_and_the_branch_is_always_green(
    cli, tmp_path, coder, reviewer
):
    files = {
        "app.py": "ZERO = 0",
        "lib.py": "greet = print",
        "test_lib.py": "from lib import greet",
    }
    for name, text in files.items():
        (cli.work / name).write_text(f"{text}\n")
    repository(cli.work)
    (cli.work / "NOTES").write_text("mine")
    asked, players = [], {}
    with FakeModel() as coding, FakeModel() as reviewing:
        for role, adapter, fake in ("coder", coder, coding), ("reviewer", reviewer, reviewing):
            fake.intercept = model_for(adapter, asked)
            players[role] = agent_block(adapter, fake, tmp_path / role)
        cli.configure(players=players)
        flags = "--option", f"check={CHECK}", "--trace", "../trace.jsonl", "--json"
        done = cli.finish(cli.start("run", "batch", "Do all twelve", *flags), timeout=900)

    assert (done.code, done.json["declined"], done.json["spend"]["calls"]) == (0, [], 27)
    mends = sorted((part, task // 2) for part, task in asked if part != "code")
    assert mends == [("conflict", 0), ("red", 1)]
    landed = git(cli.work, "rev-list", "main").split()[:-1]
    told = done.json["output"]["landed"].splitlines()
    assert [it.split()[2] for it in told] == [str(n) for n in range(12)]
    assert sorted(git(cli.work, "rev-parse", *(it.split()[0] for it in told)).split()) == sorted(
        landed
    )
    assert len(landed) == 12
    each_commit = f"git clone -q . ../copy && cd ../copy && for at in {' '.join(landed)}; do"
    assert cli.shell(f"set -e; {each_commit} git checkout -q $at; {CHECK}; done").code == 0
    assert sorted(cli.lines("app.py")) == ["ONE = 1", "TWO = 2", "ZERO = 0"]
    assert git(cli.work, "status", "--short") == "?? NOTES"
    assert nothing_is_left(cli)
    assert not running_in(tmp_path)

    check_trace(events := cli.trace("../trace.jsonl"))
    children = {"playbook.call.started": 1, "playbook.call.finished": -1}
    changes = [children.get(it["type"], 0) for it in events if "item" in it["payload"]]
    assert max(sum(changes[:end]) for end in range(len(changes))) == 4


@pytest.mark.parametrize(
    ("test", "status", "why"),
    [(None, "no-check", "--option check="), ("def test(): assert 0", "tests-fail", "1 failed")],
)
def test_batch_calls_no_agent_if_nothing_could_land(cli, test, status, why):
    if test:
        (cli.work / "test_it.py").write_text(test)
    repository(cli.work)
    cli.configure(players={"coder": scripted("No"), "reviewer": scripted("No")})
    done = cli("run", "batch", "Do it", "--json")
    assert (done.code, done.json["output"]["status"], done.json["spend"]["calls"]) == (2, status, 0)
    assert why in done.json["output"]["error"]


def test_batch_sees_a_failure_behind_a_pipe(cli):
    repository(cli.work)
    cli.configure(players={"coder": scripted("No"), "reviewer": scripted("No")})
    done = cli("run", "batch", "Do it", "--option", "check=false | tail", "--json")
    assert done.json["output"]["status"] == "tests-fail"


def commits_with(line, guard="done"):
    commit = "git add -A && git commit -qm Work"
    return program(f"prompt=$(cat); {line}; {commit}; echo '{marked('Done.', guard)}'")


def test_the_manuals_example_ports_every_file(cli):
    for name in "ab":
        (cli.work / name).write_text("old_api\n")
    repository(cli.work)
    (cli.work / "../port.yaml").write_text(blocks("docs/landing.md", "yaml")[0])
    cli.install("make", "exit 0")
    cli.configure(players={"coder": commits_with("set -- $prompt; echo new > $2")})
    assert cli("run", "../port.yaml").code == 0
    assert (cli.lines("a"), cli.lines("b"), nothing_is_left(cli)) == (["new"], ["new"], True)


def test_best_of_three_lands_the_one_that_passes(cli):
    repository(cli.work)
    cli.configure(players={"coder": commits_with('echo "$prompt" > how')})
    example, check = ROOT / "examples/best_of_three.yaml", "check=grep Reshape how | tail"
    assert cli("run", example, "Speed it up", "--option", check).code == 0
    assert git(cli.work, "rev-list", "--count", "main") == "2"
    assert "Reshape" in (cli.work / "how").read_text()


def test_a_backlog_in_a_worktree_lands_on_the_runs_branch_and_keeps_what_failed(cli):
    (cli.work / "BACKLOG.md").write_bytes(b"# To do\r\n- [ ] good\r\n- [x] old\r\n* [ ] bad\r\n")
    start = git(repository(cli.work), "rev-parse", "HEAD")
    (cli.work / "BACKLOG.md").write_text("mine")
    work = """touch $(echo "$prompt" | sed -n 's/.*as it is: //p')"""
    cli.configure(players={"coder": commits_with(work, "directCommit"), "reviewer": APPROVES})
    check = "check=[ ! -e bad ] | tee"
    flags = "--worktree", "--setup", "touch ready", "--option", check, "--json"
    done = cli("run", ROOT / "examples/backlog.yaml", *flags)

    good, bad = done.json["output"]
    assert (done.code, good["status"], bad["status"]) == (2, "succeeded", "failed")
    run = bad["branch"].rpartition("/")[0] + "/run"
    assert git(cli.work, "rev-parse", run, "main").split() == [good["commit"], start]
    assert (f"Worktree: {run}" in done.err, bad["branch"] in done.err) == (True, True)
    assert git(cli.work, "status", "--short") == "M BACKLOG.md"
    assert cli("delete", done.json["sessionId"]).code == 1
    assert cli("delete", done.json["sessionId"], "--force").code == 0
    assert nothing_is_left(cli)


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["Go", "--setup", "true"], "needs --worktree"),
        (["Go", "--worktree", "--setup", "echo no npm; false"], "status 1: no npm"),
        ([" ", "--worktree"], "blank"),
    ],
)
def test_a_run_that_is_refused_leaves_no_worktree(cli, words, why):
    repository(cli.work)
    cli.configure(players={"coder": scripted("No"), "reviewer": scripted("No")})
    done = cli("run", "code", *words)
    assert (done.code, why in done.err, nothing_is_left(cli)) == (1, True, True)


def test_fan_outs_nest_and_an_item_that_asks_lands_after_its_answer(cli):
    repository(cli.work)
    lands = {"worktree": True, "land": {"check": "true"}, "next": "done"}
    inner = {"each": ["x", "y"], "run": "touch $NAME", "env": {"NAME": "{{ task }}{{ item }}"}}
    gate = {"ask": "Go on?", "next": "inner"}
    cli.playbook("child", {"gate": gate, "inner": inner | lands}, input="task")
    cli.playbook("parent", {"outer": {"each": ["a", "b"], "call": "child"} | lands})
    asked = cli("run", "parent.yaml", "--json")
    git(cli.work, "switch", "-qc", "other")
    for question, code in ("outer[1]/gate", 3), ("outer[0]/gate", 0):
        assert cli("reply", asked.json["sessionId"], "Yes", "--question", question).code == code

    git(cli.work, "switch", "-q", "main")
    git(cli.work, "branch", "-qd", "other")
    assert git(cli.work, "ls-files").split() == ["ax", "ay", "bx", "by"]
    assert (git(cli.work, "rev-list", "--count", "main"), nothing_is_left(cli)) == ("3", True)
