"""The built-in playbooks in real repositories. There is no Captain, so no judge can help."""

import shlex

import pytest

from playcall.agents.spec import AgentSpec
from playcall.host import open_run, prepare
from tests.host.support import asks, marked
from tests.support.real_agents import clean_env, git, repository

# Each call runs the next of its role's scripts, and keeps its prompt.
PROGRAM = 'n=$(ls "$0" | grep -c prompt); cat > "$0/prompt$n"; . "$0/step$n"'


def step(reply, *files):
    commits = "".join(
        f"echo $n >> {name} && git add {name} && git commit -qm {name} {name} || exit\n"
        for name in files
    )
    return f"{commits}printf %s {shlex.quote(reply)}\n"


APPROVES = step(marked("noFindings"))
OBJECTS = step(marked("hasFindings", "1. No test."))


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.repo = repository(folder / "repo")

    def open(self, playbook, options=None, **steps):
        players = {}
        for role, scripts in steps.items():
            (home := self.folder / role).mkdir()
            for number, script in enumerate(scripts):
                (home / f"step{number}").write_text(script)
            command = ("sh", "-c", PROGRAM, str(home))
            players[role] = AgentSpec("command", command=command, env=clean_env(self.folder))
        return open_run(prepare(playbook, players=players, options=options, cwd=self.repo))

    async def run(self, playbook, options=None, **steps):
        async with self.open(playbook, options, **steps) as run:
            report = await run.start("Add $(touch pwned) it")
        assert not (self.repo / "pwned").exists()
        if report.status in ("succeeded", "ended"):
            assert len(run.calls) == sum(map(len, steps.values()))
        return report

    def prompt(self, role, number):
        return (self.folder / role / f"prompt{number}").read_text()

    def commit(self, name="HEAD"):
        return git(self.repo, "rev-parse", name)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


async def test_code_has_all_its_commits_reviewed_and_its_findings_fixed(project):
    base = project.commit()
    coder = [step(marked("directCommit", "Commit: abc"), "a", "b"), step(marked("committed"), "c")]
    report = await project.run("code", coder=coder, reviewer=[OBJECTS, APPROVES])
    assert report.result.output == {
        "status": "complete",
        "lastCodeCommit": project.commit("HEAD~"),
        "lastCodeOutput": "Commit: abc",
        "approvedCommit": project.commit(),
    }
    first = project.prompt("reviewer", 0)
    assert f"{project.commit('HEAD~2')} a\n{project.commit('HEAD~')} b\n" in first
    assert base not in first
    assert "1. No test." in project.prompt("coder", 1)
    assert "with new commits" in project.prompt("reviewer", 1)


async def test_code_works_through_a_plan_and_calls_review_once(project):
    coder = [
        step(marked("irCommit", irPath="plan.md", irTask="one"), "plan.md"),
        step(marked("moreTasks", irTask="two"), "a"),
        step(marked("finalTask"), "b"),
    ]
    assert (await project.run("code", coder=coder, reviewer=[APPROVES])).status == "succeeded"
    assert "Plan file: plan.md\nTask: two" in project.prompt("coder", 2)


async def test_a_plan_that_never_ends_is_stopped(project):
    first = step(marked("irCommit", irPath="plan.md", irTask="one"), "plan.md")
    more = step(marked("moreTasks", irTask="again"), "a")
    report = await project.run("code", {"tasks": 2}, coder=[first, more, more], reviewer=[])
    assert (report.status, report.result.output["status"]) == ("ended", "plan-unfinished")


async def test_code_starts_from_an_empty_and_dirty_repository(project):
    git(project.repo, "update-ref", "-d", "HEAD")
    (project.repo / "notes.txt").write_text("mine")
    coder = [step(marked("directCommit"), "a")]
    assert (await project.run("code", coder=coder, reviewer=[APPROVES])).status == "succeeded"
    assert "Already changed:\n?? notes.txt" in project.prompt("coder", 0)
    assert f"{project.commit()} a" in project.prompt("reviewer", 0)
    assert git(project.repo, "status", "--short") == "?? notes.txt"


@pytest.mark.parametrize(
    ("second", "reviewer", "status"),
    [
        (step(marked("committed"), "a"), [APPROVES], "complete"),
        (step(marked("alreadyDone")), [APPROVES], "complete"),
        (step(marked("committed")), [], "not-committed"),
    ],
)
async def test_a_commit_is_what_git_shows_and_not_what_is_said(project, second, reviewer, status):
    coder = [step(marked("directCommit")), second]
    report = await project.run("code", coder=coder, reviewer=reviewer)
    assert report.result.output["status"] == status


@pytest.mark.parametrize(("options", "rounds"), [(None, 3), ({"rounds": "1"}, 1)])
async def test_review_ends_in_failure_with_the_open_findings(project, options, rounds):
    coder = [step(marked("directCommit"), "a"), *[step(marked("committed"))] * (rounds - 1)]
    report = await project.run("code", options, coder=coder, reviewer=[OBJECTS] * rounds)
    output = report.result.output
    assert (report.status, output["status"]) == ("ended", "review-failed")
    assert (output["findings"], output["lastCodeCommit"]) == ("1. No test.", project.commit())
    assert "still has findings" in output["error"]["message"]
    assert rounds == 1 or "Git shows no new commit" in project.prompt("reviewer", 1)


async def test_decide_keeps_the_proposals_apart_and_has_the_record_reviewed(project):
    coder = [step(marked("proposed", "Use A.")), step(marked("committed"), "decision.md")]
    reviewer = [step(asks("How big?")), step(marked("proposed", "Use B.")), APPROVES]
    async with project.open("decide", coder=coder, reviewer=reviewer) as run:
        assert (await run.start("A or B")).status == "waiting"
        report = await run.reply("Small")
    assert report.result.output == {"approvedCommit": project.commit(), "noUnsettledFindings": True}
    assert "Use A." not in project.prompt("reviewer", 1)
    assert "Use B." not in project.prompt("coder", 1)
    assert all(text in project.prompt("reviewer", 2) for text in ("Use A.", "Use B."))


@pytest.mark.parametrize("playbook", ["code", "review", "decide"])
async def test_outside_a_repository_no_agent_is_called(project, playbook):
    (project.repo / ".git").rename(project.folder / "elsewhere")
    async with project.open(playbook, coder=[], reviewer=[]) as run:
        report = await run.start("it")
    assert (report.status, run.calls) == ("failed", [])
    assert "exited with status 128" in report.error.message


@pytest.mark.parametrize("playbook", ["code", "review", "decide"])
async def test_what_git_says_on_stderr_is_no_part_of_a_commit_id(project, monkeypatch, playbook):
    monkeypatch.setenv("GIT_TRACE", "1")
    proposal = [step(marked("proposed"))] * (playbook == "decide")
    work = [step(marked("committed" if proposal else "directCommit"), "a")] * (playbook != "review")
    report = await project.run(playbook, coder=proposal + work, reviewer=[*proposal, APPROVES])
    assert report.result.output["approvedCommit"] == project.commit()
