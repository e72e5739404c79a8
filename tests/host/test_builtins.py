"""The built-in playbooks in real repositories. There is no Captain, so no judge can help."""

import shlex

import pytest
import trio

from playcall import GitError, WorktreeBusy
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
    assert f'["{project.commit("HEAD~")}","{project.commit("HEAD~2")}"]' in first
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
    assert "still in it.\nnotes.txt\n" in project.prompt("coder", 0)
    assert f'["{project.commit()}"]' in project.prompt("reviewer", 0)
    assert git(project.repo, "status", "--short") == "?? notes.txt"


@pytest.mark.parametrize(
    ("second", "reviewer", "status"),
    [
        (step(marked("directCommit"), "a"), [APPROVES], "succeeded"),
        (step(marked("alreadyDone")), [APPROVES], "succeeded"),
        (step(marked("directCommit")), [], "failed"),
        ("touch a\n" + step(marked("alreadyDone")), [], "failed"),
    ],
)
async def test_a_commit_is_what_git_shows_and_not_what_is_said(project, second, reviewer, status):
    coder = [step(marked("directCommit")), second]
    report = await project.run("code", coder=coder, reviewer=reviewer)
    assert report.status == status


@pytest.mark.parametrize(
    ("work", "named"),
    [
        ("echo fix > a && echo x > NOTES.md && git add N* && git commit -qm N", "uncommitted: a"),
        ("echo fix > a && git add a && git commit -q --amend -m Mine", "no longer in the history"),
        ("git reset -q --hard HEAD~1", "no longer in the history"),
        ("echo fix > a && git add -A && git commit -qm All", "was committed: scratch.txt"),
    ],
)
@pytest.mark.parametrize("playbook", ["code", "review", "decide"])
async def test_a_careless_coder_fails_the_run(project, playbook, work, named):
    git(project.repo, "commit", "--allow-empty", "-m", "Earlier")
    (project.repo / "scratch.txt").write_text("mine")
    proposal = [step(marked("proposed"))] * (playbook == "decide")
    claim = step(marked("directCommit" if playbook == "code" else "committed"))
    coder = [*proposal, f"{work}\n{claim}", claim]
    report = await project.run(playbook, coder=coder, reviewer=proposal or [OBJECTS])
    assert (report.status, report.error.name) == ("failed", "ChangesBreach")
    assert named in report.error.message


@pytest.mark.parametrize(
    ("first", "named"),
    [(f"echo x >> a\n{APPROVES}", "changed: a"), (step(marked("noFindings"), "a"), "were made")],
)
async def test_a_reviewer_that_changes_the_work_approves_nothing(project, first, named):
    coder = [step(marked("directCommit"), "a")]
    report = await project.run("code", coder=coder, reviewer=[first, APPROVES])
    assert (report.status, report.stack[-1].state_id) == ("failed", "reviewInitial")
    assert named in report.error.message


async def test_the_approved_commit_is_head_though_someone_commits_meanwhile(project):
    reviewer = [step(asks("Why?")), APPROVES, APPROVES]
    async with project.open("review", coder=[], reviewer=reviewer) as run:
        await run.start("it")
        git(project.repo, "commit", "--allow-empty", "-m", "Meanwhile")
        report = await run.reply("Because")
    assert report.result.output["approvedCommit"] == project.commit()
    assert f"Latest commit: {project.commit()}" in project.prompt("reviewer", 2)


async def test_a_second_run_is_refused_while_the_first_is_at_work(project):
    waits = 'until [ -e "$0/go" ]; do sleep 0.05; done\n' + step(marked("directCommit"), "a")
    first = project.open("code", coder=[waits], reviewer=[APPROVES])
    async with first as run, trio.open_nursery() as nursery:
        nursery.start_soon(run.start, "it")
        while not (project.folder / "coder/prompt0").exists():  # noqa: ASYNC110
            await trio.sleep(0.05)
        async with open_run(run.plan) as second:
            with pytest.raises(WorktreeBusy, match=run.session_id):
                await second.start("it")
        (project.folder / "coder/go").touch()
    assert (run.report.status, second.calls) == ("succeeded", [])


@pytest.mark.parametrize(("options", "rounds"), [(None, 3), ({"rounds": "1"}, 1)])
async def test_review_ends_in_failure_with_the_open_findings(project, options, rounds):
    coder = [step(marked("directCommit"), "a"), *[step(marked("rejectedAll"))] * (rounds - 1)]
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
        with pytest.raises(GitError, match="is not in a Git working tree"):
            await run.start("it")
    assert (run.report.status, run.calls) == ("idle", [])


@pytest.mark.parametrize("playbook", ["code", "review", "decide"])
async def test_what_git_says_on_stderr_is_no_part_of_a_commit_id(project, monkeypatch, playbook):
    monkeypatch.setenv("GIT_TRACE", "1")
    proposal = [step(marked("proposed"))] * (playbook == "decide")
    work = [step(marked("committed" if proposal else "directCommit"), "a")] * (playbook != "review")
    report = await project.run(playbook, coder=proposal + work, reviewer=[*proposal, APPROVES])
    assert report.result.output["approvedCommit"] == project.commit()
