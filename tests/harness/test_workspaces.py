import sys
import tempfile
from pathlib import Path

import pytest

from playcall import harness
from playcall.harness import HarnessError
from tests.harness.labs import UNCONFINED, run_lab, run_one, shell, write_lab
from tests.support.docs import ROOT
from tests.support.real_agents import repository

REPO = {"source": "workspace", "path": "repo"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


async def test_each_works_in_a_copy_that_leaves_only_its_diff(tmp_path):
    repo = tmp_path / "lab/repo"
    fill(repo, {"a.txt": "one\n", "gone.txt": "x\n"})
    (repo / "link").symlink_to(repo / "a.txt")
    actor = shell(
        f"cat >> link; rm gone.txt; printf '\\0' > blob; pwd >> {tmp_path}/cwds; cat a.txt"
    )
    directory = await run_lab(tmp_path, actor, cases=2, subject=REPO, execution=UNCONFINED)
    for row in directory.rows():
        goal = f"task-{row.index}"
        assert directory.trace(row).items[0].text == f"one\n{goal}"
        diff = (directory.path / row.trace_path).with_name("changes.diff").read_text()
        assert f" one\n+{goal}\nBinary or large file blob differs\n--- a/gone.txt" in diff
    assert (repo / "a.txt").read_text() == "one\n"
    cwds = set(map(Path, (tmp_path / "cwds").read_text().split()))
    assert len(cwds) == 2
    assert not any(cwd.parent.exists() or cwd.is_relative_to(tmp_path) for cwd in cwds)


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


async def test_a_runaway_folder_stops_nothing_and_is_removed(tmp_path):
    nest = "import os\nfor _ in range(1500): os.mkdir('a'); os.chdir('a')"
    actor = shell(f'pwd > {tmp_path}/cwd; "{sys.executable}" -c "{nest}"; echo done')
    row, _ = await run_one(tmp_path, actor, execution=UNCONFINED)
    assert row.verdict == "pass"
    assert not Path((tmp_path / "cwd").read_text().strip()).parent.exists()


async def test_a_link_to_the_repository_is_not_copied(tmp_path):
    fill(tmp_path, {"lab/repo/a.txt": ""})
    (tmp_path / "lab/repo/.git").symlink_to(repository(tmp_path / "real") / ".git")
    _, trace = await run_one(tmp_path, shell("ls -A"), subject=REPO)
    assert trace.items[0].text == "a.txt"


@pytest.mark.parametrize("edited", ["repo/a.txt", "checks/test.sh"])
async def test_an_edit_during_the_run_stops_it_until_it_is_undone(tmp_path, edited):
    files = {"repo/a.txt": "", "checks/test.sh": "false"}
    fill(tmp_path / "lab", files)
    edit = f"mkdir {tmp_path}/once && echo true > {tmp_path}/lab/{edited}"
    actor = shell(f"grep -q task-1 && {edit}; echo done")
    scenario = {"check": "sh test.sh", "checkFiles": "checks"}
    keys = {
        "cases": 3,
        "subject": REPO,
        "scenario": scenario,
    }
    keys["execution"] = {"concurrency": 1, **UNCONFINED}
    with pytest.raises(HarnessError, match="changed during the run"):
        await run_lab(tmp_path, actor, **keys)
    assert [row.case for row in harness.RunDirectory(tmp_path / "out").rows()] == ["c0"]
    fill(tmp_path / "lab", files)
    assert (await run_lab(tmp_path, actor, **keys)).run().totals.outcomes == {"step_failed": 3}


async def test_the_example_is_not_passed_by_exiting_or_by_shadowing_a_module(tmp_path):
    example = ROOT / "examples/lab"
    scenario = harness.load_lab(example / "lab.yaml").scenario
    keys = {"check": scenario.check, "checkFiles": str(example / "checks")}
    actor = shell("echo 'import os; os._exit(0)' | tee toolbox.py > subprocess.py")
    row, _ = await run_one(tmp_path, actor, cases=[{"id": "mean", "goal": "g"}], scenario=keys)
    assert row.completion_reason == "step_failed"
    assert "gives None" in row.reason


async def test_a_file_of_very_many_lines_is_only_named_in_the_diff(tmp_path):
    actor = shell("yes | head -n 10001 > data")
    row, _ = await run_one(tmp_path, actor)
    diff = (tmp_path / "out" / row.trace_path).with_name("changes.diff")
    assert diff.read_text() == "Binary or large file data differs\n"
