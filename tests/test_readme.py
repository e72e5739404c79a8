"""The README works as it is written."""

import json
import re

import pytest

from tests.cli.conftest import cli  # noqa: F401 (a fixture)
from tests.cli.plays import commits, marked, program, scripted
from tests.support.docs import ROOT, blocks
from tests.support.fake_model import FakeModel, Text
from tests.support.real_agents import agent_block, git, repository, shell_call, write_call

FIXED = "def mean(xs): return sum(xs) / len(xs) if xs else None\n"


@pytest.fixture
def broken(cli):  # noqa: F811
    """A repository with `fix.yaml`, a failing test and no `.gitignore`."""
    [playbook] = blocks("README.md", "yaml")
    (cli.work / "fix.yaml").write_text(playbook)
    (cli.work / "test_mean.py").write_text(
        "from mean import mean\ndef test(): assert not mean([])\n"
    )
    repository(cli.work)
    return cli


@pytest.fixture
def project(cli, broken, fake):  # noqa: F811
    """That, and real agents that will mend it."""
    for adapter in ("claude", "codex"):
        cli.install_real(adapter, fake)
    fake.script += commits("claude", cli.work / "mean.py", FIXED, marked("Handled."))
    fake.script.append(Text(marked("Good.", "approved")))
    yield cli
    assert git(cli.work, "log", "--format=%s") == "Write mean.py\nStart"
    assert len(fake.model_requests) == 4


def test_the_commands_fix_a_repository(project):
    [commands] = blocks("README.md", "sh")
    done = project.shell(f"set -e\n{commands}")
    assert done.code == 0
    assert "✓ The change is approved." in done.out
    assert re.search(r"\bfix +succeeded .* Handle empty input\n$", done.out)


def test_the_program_fixes_a_repository(project):
    [source] = blocks("README.md", "python")
    assert project("init").code == 0
    done = project("-c", source, program=("python",))
    assert done.code == 0
    assert re.fullmatch(r"succeeded [\d,]+ tokens, \$.*\n", done.out)


@pytest.fixture(params=[("claude", "codex"), ("codex", "claude")], ids="-".join)
def team(request, broken, tmp_path):
    """The coder and the reviewer, each as a real adapter with a fake model of its own."""
    with FakeModel() as coding, FakeModel() as reviewing:
        cast = dict(zip(request.param, (coding, reviewing), strict=True))
        agents = [agent_block(adapter, fake, tmp_path / adapter) for adapter, fake in cast.items()]

        def ready(**permissions):
            coder = agents[0] | {"permissions": permissions}
            broken.configure(players={"coder": coder, "reviewer": agents[1]})
            return cast.items()

        coding.default, reviewing.default = Text(marked("Done.")), Text(marked("Ok.", "approved"))
        yield ready


def test_a_fix_that_is_left_uncommitted_is_no_success_until_it_is_in_head(broken, team):
    (coder, coding), (_, reviewing) = team()
    coding.script += [
        write_call(coder, broken.work / "mean.py", FIXED),
        write_call(coder, broken.work / "NOTES.md", "Fixed.\n"),
        shell_call(coder, "git add NOTES.md && git commit -m Notes"),
    ]
    failed = broken("run", "fix.yaml", "Handle empty input", "--json")
    assert (failed.code, failed.json["uncommitted"]) == (2, ["mean.py"])
    assert "! Uncommitted: mean.py\n✗ Failed in fix.implement" in failed.err
    assert "left uncommitted: mean.py" in json.dumps(coding.model_requests[-1].body)
    assert not reviewing.model_requests

    coding.script.append(shell_call(coder, "git add mean.py && git commit -m Fix"))
    done = broken("resume", failed.json["sessionId"], "--json")
    assert (done.code, done.json["uncommitted"]) == (0, [])
    assert git(broken.work, "show", "HEAD:mean.py") == FIXED.strip()


def test_a_fix_that_an_earlier_run_left_uncommitted_passes_no_test(broken, team):
    (coder, coding), (_, reviewing) = team()
    (broken.work / "mean.py").write_text(FIXED)
    coding.script += [
        write_call(coder, broken.work / "NOTES.md", "It was fixed already.\n"),
        shell_call(coder, "git add NOTES.md && git commit -m Notes"),
    ]
    assert broken("run", "fix.yaml", "Handle empty input").code == 2
    assert "No module named 'mean'" in json.dumps(coding.model_requests[-1].body)
    assert not reviewing.model_requests


@pytest.mark.parametrize("page", ["README.md", "docs/playbooks.md", "examples/fix.yaml"])
def test_an_editable_install_does_not_lead_the_tests_to_an_uncommitted_fix(broken, page):
    text = blocks(page, "yaml")[0] if page.endswith(".md") else (ROOT / page).read_text()
    (broken.work / "../fix.yaml").write_text(text)
    (source := broken.work / "src").mkdir()
    (source / "mean.py").write_text("def mean(xs): return sum(xs) / len(xs)\n")
    broken.shell("git add src && git commit -m Mean")
    (source / "mean.py").write_text(FIXED)
    broken.env["PYTHONPATH"] = str(source)
    notes = f"echo more >> NOTES; git add NOTES; git commit -qm Notes; echo '{marked('Done.')}'"
    broken.configure(
        players={"coder": program(notes), "reviewer": scripted(marked("Ok.", "approved"))},
        captain=scripted(*['{"guard": "done"}'] * 3),
    )
    failed = broken("run", "../fix.yaml", "Handle empty input")
    assert (failed.code, failed.err.count("→ broken")) == (2, 3)
    assert "ZeroDivisionError" in failed.err


def test_a_commit_that_is_declined_is_no_success(broken, team):
    (coder, coding), _ = team(shellExecute="ask")
    coding.script += commits(coder, broken.work / "mean.py", FIXED, marked("Committed."))
    failed = broken("run", "fix.yaml", "Handle empty input")
    assert (failed.code, git(broken.work, "log", "--format=%s")) == (2, "Start")
    closing = failed.err.rpartition("\nsession ")[2]
    assert re.search(r"! Declined for coder: bash: .*git commit.*\n! Uncommitted: mean.py", closing)
    assert "has made no commit" in closing


def test_a_reviewer_cannot_change_what_it_approves(broken, team):
    (coder, coding), (reviewer, reviewing) = team()
    coding.script += commits(coder, broken.work / "mean.py", FIXED, marked("Committed."))
    reviewing.script += [
        write_call(reviewer, broken.work / "better.py", "pass\n"),
        shell_call(reviewer, "echo pass > mean.py"),
        shell_call(reviewer, "git commit --allow-empty -am Better"),
    ]
    done = broken("run", "fix.yaml", "Handle empty input", "--json")
    assert (done.code, done.json["uncommitted"]) == (0, [])
    assert git(broken.work, "log", "--format=%s") == "Write mean.py\nStart"
    assert done.json["declined"][0]["request"] == "write: better.py"
    assert (
        broken("show", done.json["sessionId"], "--json").json["declined"] == done.json["declined"]
    )
