"""The machine's tools, and a project's own, work in a sandbox and open nothing else to it."""

import pytest

from tests.harness.labs import run_one, shell
from tests.harness.test_workspaces import REPO
from tests.support.real_agents import repository


async def test_a_lab_among_the_tools_stays_out_of_sight(tmp_path, monkeypatch):
    project = tmp_path / "venv/lib/project"
    for name in "venv/bin", "venv/lib/project/lab":
        (tmp_path / name).mkdir(parents=True)
    for name in "venv/pyvenv.cfg", "venv/lib/tool", "venv/lib/project/solution":
        (tmp_path / name).write_text(name)
    repository(project)
    monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin", prepend=":")
    actor = shell(f"find {tmp_path}/venv/lib -type f | xargs cat")
    _, trace = await run_one(project, actor)
    assert trace.items[0].text == "venv/lib/tool"


@pytest.mark.parametrize("venv", [".venv", "backend/venv", "linked"])
async def test_a_projects_own_environment_works_unactivated(tmp_path, venv):
    """Its Python lies outside the system's folders and off the search path, as uv's does."""
    project, python = tmp_path / "lab/repo", tmp_path / "uv/cpython/bin/python3"
    place = tmp_path / "envs/one" if venv == "linked" else project / venv
    for folder in project, python.parent, place / "bin", tmp_path / "uv/cpython/lib/python3":
        folder.mkdir(parents=True, exist_ok=True)
    python.write_text(f"#!/bin/sh\nls {tmp_path}/uv/cpython/lib && ! cat {tmp_path}/uv/key\n")
    python.chmod(0o755)
    (tmp_path / "uv/key").touch()
    (place / "bin/python").symlink_to(python)
    (place / "pyvenv.cfg").write_text(f"home = {python.parent}\n")
    if venv == "linked":
        (project / venv).symlink_to(place)
    check = f"{venv}/bin/python && {project}/{venv}/bin/python"
    row, _ = await run_one(tmp_path, shell(check), subject=REPO, scenario={"check": check})
    assert row.verdict == "pass", row.reason


async def test_a_projects_links_open_nothing_that_is_no_installation(tmp_path):
    project, private = tmp_path / "lab/repo", tmp_path / "private"
    for folder in project / ".venv/bin", private:
        folder.mkdir(parents=True)
    (private / "key").write_text("forbidden")
    (project / ".venv/pyvenv.cfg").write_text(f"home = {private}")
    (project / ".venv/bin/python").symlink_to(private / "key")
    (project / "node_modules").symlink_to(private)
    _, trace = await run_one(tmp_path, shell(f"cat {private}/key; echo ok"), subject=REPO)
    assert trace.items[0].text == "ok"


async def test_the_chosen_version_of_a_tool_holds_inside(tmp_path, monkeypatch):
    monkeypatch.setenv("RBENV_VERSION", "3.1")
    _, trace = await run_one(tmp_path, shell("echo version $RBENV_VERSION"))
    assert trace.items[0].text == "version 3.1"
