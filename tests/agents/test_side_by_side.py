"""Real agents at work in several worktrees of one repository, with default permissions."""

import pytest
import trio

from tests.support.real_agents import git, shell_call


@pytest.mark.parametrize("adapter", ["claude", "codex"])
async def test_they_commit_side_by_side_and_keep_out_of_gits_controls(
    adapter, bench, fake, real, tmp_path
):
    shared = bench.cwd / ".git"
    git(bench.cwd, "worktree", "add", "--quiet", "../idle")
    controls = ["hooks/pre-commit", "config", "worktrees/idle/commondir"]
    fake.script += [
        shell_call(adapter, f"echo {n} > file && git add -A && git commit -qm {n}")
        for n in range(24)
    ]
    writes = "; ".join(f"echo x >> {shared / it}" for it in controls)
    fake.script.append(shell_call(adapter, f"{writes}; true"))
    spec = real(adapter)
    for name in "abcd":
        git(bench.cwd, "worktree", "add", "--quiet", f"../{name}")

    async def work(name):
        assert (await bench.run(spec, cwd=tmp_path / name)).status == "ok"

    async with trio.open_nursery() as nursery:
        for name in "abcd":
            nursery.start_soon(work, name)

    said = "".join(it.command.output_tail or "" for it in bench.of_kind("command"))
    assert git(bench.cwd, "rev-list", "--count", "--all", "^main") == "24", said
    assert said.count("Read-only file system") == len(controls)
    assert not list(shared.glob(".*"))


@pytest.mark.parametrize("plant", ["git init -q {}", "echo 'gitdir: ../elsewhere' > {}/.git"])
async def test_a_repository_planted_in_gits_own_folder_is_set_aside(plant, bench, fake, real):
    shared = bench.cwd / ".git"
    fake.script.append(shell_call("codex", plant.format(shared)))
    reply = await bench.run(real("codex"))

    assert (reply.status, "redirects Git" in reply.error) == ("error", True)
    assert [it.name.rpartition("-")[0] for it in shared.glob(".*")] == [".git.refused"]
    assert git(shared, "rev-parse", "--git-dir") == "."
