"""A turn that may change nothing, with the real agents against the fake model."""

import json

import pytest

from playcall.agents.spec import Permissions
from tests.support.fake_model import Text
from tests.support.real_agents import git, shell_call, write_call


@pytest.mark.parametrize("adapter", ["claude", "codex", "gemini"])
@pytest.mark.parametrize("shell", [None, "allow"])
async def test_it_can_look_but_neither_edit_nor_commit(adapter, shell, bench, fake, real):
    head = git(bench.cwd, "rev-parse", "HEAD")
    fake.script += [
        write_call(adapter, bench.cwd / "made.txt", "x\n"),
        shell_call(adapter, "git commit --allow-empty -m Mine"),
        shell_call(adapter, "git log --format=%H"),
        Text("Seen."),
    ]
    spec = real(adapter, permissions=Permissions(shell_execute=shell))
    assert (await bench.run(spec, read_only=True)).text.strip() == "Seen."
    assert head in json.dumps(fake.model_requests[-1].body)
    assert (git(bench.cwd, "rev-parse", "HEAD"), git(bench.cwd, "status", "--short")) == (head, "")
    declined = [it.text for it in bench.of_kind("approval") if it.status == "decline"]
    assert set(declined) == {"this step may change nothing (`changes: none`)"}


async def test_codex_can_still_run_the_tests(bench, fake, real):
    (bench.cwd / "test_it.py").write_text("def test(tmp_path): (tmp_path / 'a').touch()\n")
    fake.script += [shell_call("codex", "python3 -m pytest -q"), Text("Seen.")]
    await bench.run(real("codex"), read_only=True)
    assert "1 passed" in json.dumps(fake.model_requests[-1].body)
