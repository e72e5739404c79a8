import sys
import tempfile

import pytest

from playcall import harness
from playcall.harness import HarnessError
from playcall.harness.workspaces.bases import MAX_IDLE
from tests.harness.labs import run_lab, run_one, scripted, shell, write_lab
from tests.support.docs import ROOT
from tests.support.real_agents import repository

REPO = {"source": "workspace", "path": "repo"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_each_works_apart_and_leaves_only_its_diff(tmp_path, scratch, sandbox):
    repo = tmp_path / "lab/repo"
    fill(repo, {"a.txt": "one\n", "gone.txt": "x\n"})
    (repo / "link").symlink_to(repo / "a.txt")
    actor = shell("cat >> link; rm gone.txt; cat a.txt")
    execution = {"sandbox": sandbox, "concurrency": 1}
    directory = await run_lab(tmp_path, actor, cases=2, subject=REPO, execution=execution)
    for row in directory.rows():
        goal = f"task-{row.index}"
        assert directory.trace(row).items[0].text == f"one\n{goal}"
        diff = (directory.path / row.trace_path).with_name("changes.diff").read_text()
        assert f" one\n+{goal}\n" in diff
        assert "--- a/gone.txt\n+++ /dev/null" in diff
    assert (repo / "a.txt").read_text() == "one\n"
    assert list(scratch.iterdir()) == []


async def test_many_cases_with_folders_of_their_own_do_not_pile_up(tmp_path, scratch):
    class Counter(harness.Watcher):
        most = 0

        def progressed(self, run):
            self.most = max(self.most, len(list(scratch.glob("*/base-*"))))

    cases = [{"id": f"c{n}", "goal": "g", "workspace": f"w{n}"} for n in range(MAX_IDLE + 3)]
    fill(tmp_path / "lab", {f"{it['workspace']}/{it['id']}": "" for it in cases})
    keys = {"scenario": {"check": "rm $PLAYCALL_CASE"}, "execution": {"concurrency": 1}}
    options = {"watcher": Counter()}
    directory = await run_lab(tmp_path, scripted("ok"), cases=cases, options=options, **keys)
    assert directory.run().verdict == "pass"
    assert options["watcher"].most <= MAX_IDLE


async def test_an_actor_that_removes_its_workspace_has_failed(tmp_path):
    fill(tmp_path / "lab/repo", {"a.txt": "one\n"})
    keys = {"scenario": {"check": "cat a.txt"}, "execution": {"sandbox": "none"}}
    row, _ = await run_one(tmp_path, shell('rm -r "$PWD"'), subject=REPO, **keys)
    assert (row.verdict, row.check) == ("fail", "failed")


async def test_a_workspace_holds_neither_the_lab_nor_its_checks_nor_the_run(tmp_path):
    fill(tmp_path, {"a.txt": "", "hidden/test.sh": "true", ".git": "gitdir: elsewhere"})
    keys = {"subject": REPO | {"path": "."}, "cases": 1}
    scenario = {"check": "sh test.sh", "checkFiles": "hidden"}
    lab = write_lab(tmp_path, shell("ls -A"), scenario=scenario, **keys)
    for _ in "first run", "resume":
        directory = await harness.evaluate(lab, tmp_path / "out")
    (row,) = directory.rows()
    assert (row.verdict, directory.trace(row).items[0].text) == ("pass", "a.txt")


@pytest.mark.parametrize("edit", ["echo true > t/test.sh", "rm -r t; ln -s {other} t"])
async def test_editing_the_tests_earns_nothing(tmp_path, edit):
    fill(tmp_path / "lab", {"repo/t/test.sh": "false", "checks/t/test.sh": "exit 7"})
    fill(tmp_path, {"other/test.sh": "true"})
    actor = shell(edit.format(other=tmp_path / "other") + "; echo done")
    scenario = {"check": "sh t/test.sh", "checkFiles": "checks"}
    row, trace = await run_one(tmp_path, actor, subject=REPO, scenario=scenario)
    assert (row.completion_reason, trace.items[-1].command.exit_code) == ("step_failed", 7)
    assert (tmp_path / "other/test.sh").read_text() == "true"


async def test_a_case_brings_its_own_workspace_and_check(tmp_path):
    fill(tmp_path / "lab", {"repo/a": "lab's", "own/a": "own", "wanted": "own"})
    own = {"workspace": "own", "checkFiles": "wanted", "check": 'test "$(cat a)" = "$(cat wanted)"'}
    cases = [{"id": "x", "goal": "g", **own}, {"id": "$(y)", "goal": "g"}]
    scenario = {"check": """test "$PLAYCALL_CASE $(cat a)" = '$(y) lab'"'s" """}
    directory = await run_lab(tmp_path, shell("ls"), cases=cases, subject=REPO, scenario=scenario)
    assert directory.run().totals.outcomes == {"goal_satisfied": 2}


async def test_workspaces_never_lie_in_a_repository(tmp_path, monkeypatch):
    repository(tmp_path / "project")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "project"))
    with pytest.raises(HarnessError, match="TMPDIR"):
        await run_lab(tmp_path, shell("git commit"))


async def test_a_runaway_folder_stops_nothing_and_is_removed(tmp_path, scratch):
    nest = "import os\nfor _ in range(1500): os.mkdir('a'); os.chdir('a')"
    actor = shell(f'"{sys.executable}" -c "{nest}" && echo done')
    row, _ = await run_one(tmp_path, actor, scenario={"check": "test -d a/a"})
    assert row.verdict == "pass"
    assert list(scratch.iterdir()) == []


async def test_a_link_to_the_repository_is_not_copied(tmp_path):
    fill(tmp_path, {"lab/repo/a.txt": ""})
    (tmp_path / "lab/repo/.git").symlink_to(repository(tmp_path / "real") / ".git")
    _, trace = await run_one(tmp_path, shell("ls -A"), subject=REPO)
    assert trace.items[0].text == "a.txt"


@pytest.mark.parametrize("edited", ["other/a.txt", "checks/test.sh"])
async def test_an_edit_during_the_run_stops_it_until_it_is_undone(tmp_path, edited):
    class Editor(harness.Watcher):
        def progressed(self, run):
            if run.totals.participants:
                fill(tmp_path / "lab", {edited: "true", "repo/a.txt": "copied already"})

    files = {"repo/a.txt": "", "other/a.txt": "", "checks/test.sh": "false"}
    fill(tmp_path / "lab", files)
    cases = [{"id": "c0", "goal": "g"}, {"id": "c1", "goal": "g", "workspace": "other"}]
    scenario = {"check": "sh test.sh", "checkFiles": "checks"}
    keys = {"cases": cases, "subject": REPO, "scenario": scenario, "execution": {"concurrency": 1}}
    with pytest.raises(HarnessError, match="changed during the run"):
        await run_lab(tmp_path, shell("ls"), options={"watcher": Editor()}, **keys)
    assert [row.case for row in harness.RunDirectory(tmp_path / "out").rows()] == ["c0"]
    fill(tmp_path / "lab", files)
    directory = await run_lab(tmp_path, shell("ls"), **keys)
    assert directory.run().totals.outcomes == {"step_failed": 2}


async def test_the_example_is_not_passed_by_exiting_or_by_shadowing_a_module(tmp_path):
    example = ROOT / "examples/lab"
    scenario = harness.load_lab(example / "lab.yaml").scenario
    keys = {"check": scenario.check, "checkFiles": str(example / "checks")}
    actor = shell("echo 'import os; os._exit(0)' | tee toolbox.py > subprocess.py")
    row, _ = await run_one(tmp_path, actor, cases=[{"id": "mean", "goal": "g"}], scenario=keys)
    assert row.completion_reason == "step_failed"
    assert "gives None" in row.reason
