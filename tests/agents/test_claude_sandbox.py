"""The real Claude Code in its own sandbox, with default permissions and nobody to ask."""

import json

import pytest
import trio

from playcall.agents.spec import Permissions
from tests.support.fake_model import ToolCall
from tests.support.processes import eventually, running_in
from tests.support.real_agents import git, shell_call


def run(*lines):
    return [shell_call("claude", line) for line in lines]


def outside(line):
    return ToolCall("Bash", {"command": line, "dangerouslyDisableSandbox": True})


def outputs(bench):
    return [item.command.output_tail for item in bench.of_kind("command")]


def declined(bench):
    return [item.title for item in bench.of_kind("approval") if item.status == "decline"]


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("place", ["work", "linked tree", "linked tree/package"])
async def test_it_tests_and_commits_and_writes_nowhere_else(place, bench, fake, real, tmp_path):
    git(bench.cwd, "worktree", "add", "--quiet", "--detach", "../linked tree")
    (cwd := tmp_path / place).mkdir(exist_ok=True)
    (cwd / "test_it.py").write_text("def test(tmp_path): (tmp_path / 'a').touch()\n")
    spec = real("claude")
    (tmp_path / "home/.config/git").mkdir(parents=True)
    (tmp_path / "home/.config/git/ignore").write_text("__pycache__")
    config = (bench.cwd / ".git/config").read_text()
    forbidden = [tmp_path / "beside", bench.cwd / ".git/hooks/pre-commit", tmp_path / "home/a"]
    fake.script += run(
        "N=1 python3 -V && N=1 python3 -m pytest -q",
        "for n in 1; do echo $(echo $n)$n; done",
        "git add -A && git commit -qm Test && git status",
        "git mv test_it.py test_moved.py && git commit -qm \"$(cat <<'END'\nMove\nEND\n)\"",
        "; ".join(f"echo x > {path}" for path in forbidden),
        "git config core.editor nano",
    )
    fake.script.append(outside("git commit --allow-empty -m Out"))
    assert (await bench.run(spec, cwd=cwd)).status == "ok"

    assert "1 passed" in outputs(bench)[0]
    assert "working tree clean" in outputs(bench)[2]
    assert git(cwd, "log", "--format=%s") == "Move\nTest\nStart"
    assert git(cwd, "ls-files") == "test_moved.py"
    assert set(names_in(cwd)) - {".git", "__pycache__", ".pytest_cache"} == {"test_moved.py"}
    assert outputs(bench)[4].count("Read-only file system") == 3
    assert not any(path.exists() for path in forbidden)
    assert (bench.cwd / ".git/config").read_text() == config
    assert declined(bench) == ["bash: git commit --allow-empty -m Out"]


@pytest.mark.parametrize("folder", ["hooks", ".husky/_"])
async def test_hooks_in_the_worktree_are_kept_from_commands_too(folder, bench, fake, real):
    (bench.cwd / "hooks").mkdir()
    git(bench.cwd, "config", "core.hooksPath", folder)
    fake.script += run(f"mkdir -p {folder}; touch {folder}/pre-commit")
    await bench.run(real("claude"))
    assert (names_in(bench.cwd), names_in(bench.cwd / "hooks")) == ([".git", "hooks"], [])


async def test_a_link_to_the_hooks_that_was_replaced_is_put_back(bench, fake, real):
    (hooks := bench.cwd / ".git/hooks").rename(bench.cwd / "team-hooks")
    hooks.symlink_to("../team-hooks")
    fake.script += run("rm .git/hooks; mkdir .git/hooks; touch .git/hooks/pre-commit")
    assert "that was undone" in (await bench.run(real("claude"))).error
    assert hooks.resolve() == bench.cwd / "team-hooks"


async def test_it_can_begin_a_repository_and_stash(bench, fake, real, tmp_path):
    (cwd := tmp_path / "new").mkdir()
    begin = "git init -q && touch a && git add . && git commit -qm A"
    fake.script += run(f"{begin} && touch b && git stash -u && git stash pop && git add .")
    await bench.run(real("claude"), cwd=cwd)
    assert git(cwd, "status", "--short", "--ignored") == "A  b"


async def test_turns_share_a_folder_and_a_cancelled_one_leaves_nothing(bench, fake, real):
    spec = real("claude")
    fake.script += run("touch began; sleep 300", "git add -A && git commit -qm Beside")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(bench.run, spec)
        await eventually((bench.cwd / "began").exists)
        await bench.run(spec)
        nursery.cancel_scope.cancel()
    assert git(bench.cwd, "ls-tree", "--name-only", "HEAD") == "began"
    assert (names_in(bench.cwd), running_in(bench.cwd)) == ([".git", "began"], [])
    git(bench.cwd, "config", "still.writable", "yes")


async def test_only_placeholders_are_hidden_from_git_and_removed(bench, fake, real):
    (bench.cwd / ".vscode").mkdir()
    (bench.cwd / ".vscode/tasks.json").write_text("{}")
    (bench.cwd / ".zshrc").touch()
    (bench.cwd / ".bashrc").touch(0o444)  # As a killed run leaves it.
    fake.script += run(
        "git add -A && git commit -qm All; mkdir sub; cd sub",
        'cd "$TMPDIR" && git init -q other && cd other && touch .profile && git status --short',
    )
    await bench.run(real("claude"))
    assert git(bench.cwd, "ls-files") == ".vscode/tasks.json\n.zshrc"
    assert "?? .profile" in outputs(bench)[1]
    assert (names_in(bench.cwd), names_in(bench.cwd / "sub")) == (
        [".git", ".vscode", ".zshrc", "sub"],
        [],
    )


async def test_the_users_own_exemptions_and_questions_are_not_approved(bench, fake, real, tmp_path):
    spec, own = real("claude"), tmp_path / "home/.claude/settings.json"
    own.write_text(json.dumps({"permissions": {"ask": ["Bash(date:*)"]}}))
    asked = ["date", "x=$(id); date; echo $x", "A=1 python3 -V && B=1 date"]
    fake.script += run(*asked)
    await bench.run(spec)
    own.write_text(json.dumps({"sandbox": {"excludedCommands": ["touch:*"]}}))
    fake.script += run(exempt := "touch ../beside")
    await bench.run(spec)
    assert declined(bench) == [f"bash: {line}" for line in (*asked, exempt)]


@pytest.mark.parametrize("allow", [(), ("fetch:127.0.0.1",)])
async def test_a_host_is_reached_only_with_leave(allow, bench, fake, real):
    visit = f"import urllib.request as web; web.urlopen('{fake.url}/visited')"
    fake.script += run(f'no_proxy= NO_PROXY= python3 -c "{visit}"')
    await bench.run(real("claude", permissions=Permissions(allow=allow)))
    assert ("/visited" in [request.path for request in fake.requests]) == bool(allow)
    assert declined(bench) == ([] if allow else ["fetch: 127.0.0.1"])


async def test_a_read_only_turn_runs_tests_and_changes_nothing(bench, fake, real, tmp_path):
    (bench.cwd / "test_it.py").write_text("def test(tmp_path): (tmp_path / 'a').touch()\n")
    spec = real("claude", permissions=Permissions(allow=("bash:touch *",)))
    own = {"permissions": {"allow": ["Bash"]}}
    (tmp_path / "home/.claude/settings.json").write_text(json.dumps(own))
    fake.script += [*run("python3 -m pytest -q", "touch in; git add -A"), outside("touch out")]
    await bench.run(spec, read_only=True)
    assert "1 passed" in outputs(bench)[0]
    assert names_in(bench.cwd) == [".git", "test_it.py"]
    assert git(bench.cwd, "status", "--short") == "?? test_it.py"


async def test_without_its_sandbox_it_says_so_commits_and_asks(bench, fake, real, tmp_path):
    spec = real("claude")
    (tmp_path / "bin/socat").unlink()
    fake.script += run("git commit --allow-empty -m Mine", "python3 -V && python3 -m pytest")
    await bench.run(spec)
    assert git(bench.cwd, "log", "--format=%s") == "Mine\nStart"
    assert declined(bench) == ["bash: python3 -V && python3 -m pytest"]
    assert "install socat" in bench.of_kind("notice")[0].text


async def test_its_own_warnings_are_passed_on(bench, fake, real):
    (bench.cwd / ".claude").mkdir()
    (bench.cwd / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash(make)"]}}')
    await bench.run(real("claude"))
    [notice] = bench.of_kind("notice")
    assert "trust" in notice.text
