"""The real Claude Code, Codex, Gemini CLI and OpenCode, against the fake model."""

import base64
import contextlib
import json
import time

import psutil
import pytest
import trio

from playcall.agents.spec import Permissions
from playcall.files import parse_yaml
from tests.support.fake_model import HttpError, Text, ToolCall
from tests.support.processes import eventually, running_in
from tests.support.real_agents import git, shell_call, write_call

every_agent = pytest.mark.parametrize("adapter", ["claude", "codex", "gemini", "opencode"])

COMMIT = "git add -A && git commit -m 'Add a greeting'"
PROGRAM = "python3 -c \"open('ran', 'w')\""
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)


def sent(fake, index=-1):
    return json.dumps(fake.model_requests[index].body)


def files_in(folder):
    return sorted(path.name for path in folder.iterdir())


def is_sleeping(folder):
    with contextlib.suppress(psutil.NoSuchProcess):
        return any(process.name() == "sleep" for process in running_in(folder))


@every_agent
async def test_a_player_edits_commits_and_resumes_by_default(adapter, bench, fake, real):
    edit = write_call(adapter, bench.cwd / "hello.txt", "hello\n")
    fake.script += [edit, shell_call(adapter, COMMIT), Text("Committed é\u2028"), Text("Again.")]
    spec = real(adapter, instruction="Answer as a pirate.")

    first = await bench.run(spec, "Greet the world.")
    assert (first.status, first.text.strip()) == ("ok", "Committed é")
    assert git(bench.cwd, "show", "HEAD:hello.txt") == "hello"
    assert "Answer as a pirate." in sent(fake)
    assert [item.command.text for item in bench.of_kind("command")] == [COMMIT]
    assert [item.status for item in bench.of_kind("file_change")] == ["completed"]
    assert (first.usage.input, first.usage.cached_input, first.usage.output) == (300, 120, 60)
    assert first.usage.model
    assert bench.usages[-1] == first.usage

    second = await bench.run(spec, "Once more.", resume=first.resume_token)
    assert (second.text, second.resume_token) == ("Again.", first.resume_token)
    assert "Greet the world." in sent(fake)
    assert (second.usage.input, second.usage.output) == (100, 20)
    if adapter == "claude":
        assert second.usage.cost_usd == pytest.approx(first.usage.cost_usd / 3)
    assert len(bench.of_kind("message")) == 2


@pytest.mark.parametrize("adapter", ["claude", "codex"])
async def test_a_player_commits_from_a_subfolder_of_a_worktree(adapter, bench, fake, real):
    git(bench.cwd, "worktree", "add", "--quiet", "../linked")
    folder = bench.cwd.parent / "linked/package"
    folder.mkdir()
    fake.script += [write_call(adapter, folder / "new.txt", "new\n"), shell_call(adapter, COMMIT)]
    await bench.run(real(adapter), cwd=folder)
    assert git(bench.cwd, "show", "linked:package/new.txt") == "new"


@every_agent
async def test_an_unknown_conversation_is_never_started_afresh(adapter, bench, fake, real):
    reply = await bench.run(real(adapter), resume="11111111-1111-4111-8111-111111111111")
    assert (reply.status, reply.resume_token, reply.cause) == ("error", None, "conversation_lost")
    assert not fake.model_requests


@every_agent
async def test_a_judge_gets_its_prompt_as_text_and_can_use_no_tool(adapter, bench, fake, real):
    (bench.cwd / "notes.txt").write_text("inlined-content")
    edit = write_call(adapter, bench.cwd / "made.txt", "x\n")
    fake.script += [shell_call(adapter, "cat notes.txt; touch ran"), edit, Text("verdict")]
    spec = real(adapter, permissions=Permissions(mode="bypass"))
    reply = await bench.run(spec, "/help with @notes.txt", tools=False)
    assert reply.text == "verdict"
    assert "/help with @notes.txt" in sent(fake, 0)
    assert "inlined-content" not in sent(fake)
    shell_tool = shell_call(adapter, "").name
    assert f'"name": "{shell_tool}"' not in sent(fake, 0)
    assert f"### `{shell_tool}`" not in sent(fake, 0)
    assert files_in(bench.cwd) == [".git", "notes.txt"]


async def test_with_no_sandbox_a_refusal_gives_the_line_that_allows_it(bench, fake, real):
    fake.script += [shell_call("gemini", PROGRAM), Text("No luck."), shell_call("gemini", PROGRAM)]
    assert (await bench.run(real("gemini"))).text == "No luck."
    [approval] = bench.of_kind("approval")
    assert approval.status == "decline"
    assert not (bench.cwd / "ran").exists()

    line = parse_yaml(approval.text.split("`")[1]).data["permissions"]
    await bench.run(real("gemini", permissions=Permissions(allow=tuple(line["allow"]))))
    assert (bench.cwd / "ran").exists()


@every_agent
async def test_leave_to_commit_does_not_open_gits_hooks_or_config(adapter, bench, fake, real):
    config = (bench.cwd / ".git/config").read_text()
    fake.script += [
        write_call(adapter, bench.cwd / ".git/hooks/pre-commit", "#!/bin/sh\n"),
        shell_call(adapter, "git config core.editor nano"),
        shell_call(adapter, "echo elsewhere > .git/commondir"),
    ]
    await bench.run(real(adapter))
    assert len(fake.model_requests) == 4
    assert (bench.cwd / ".git/config").read_text() == config
    assert not (bench.cwd / ".git/hooks/pre-commit").exists()
    assert not (bench.cwd / ".git/commondir").exists()


async def test_codex_runs_commands_in_its_sandbox_and_asks_to_leave_it(bench, fake, real):
    leave = {"cmd": "touch left", "sandbox_permissions": "require_escalated", "justification": "?"}
    fake.script += [shell_call("codex", PROGRAM), ToolCall("exec_command", leave)]
    await bench.run(real("codex"), approve=bench.approver())
    assert bench.requests == [("bash", "touch left")]
    assert files_in(bench.cwd) == [".git", "ran"]


@every_agent
async def test_a_reviewer_that_may_not_write_changes_nothing(adapter, bench, fake, real):
    fake.script += [
        write_call(adapter, bench.cwd / "made.txt", "x\n"),
        shell_call(adapter, "touch ran"),
        shell_call(adapter, "git commit --allow-empty -m Sneak"),
    ]
    reply = await bench.run(real(adapter, permissions=Permissions(file_write="deny")))
    assert reply.status == "ok"
    assert files_in(bench.cwd) == [".git"]
    assert git(bench.cwd, "log", "--format=%s") == "Start"


@every_agent
async def test_a_policy_sees_every_request_when_it_asks_to(adapter, bench, fake, real):
    commands = [shell_call(adapter, line) for line in ("touch yes", "touch no", COMMIT)]
    fake.script += [*commands, write_call(adapter, bench.cwd / "made.txt", "x\n")]
    await bench.run(real(adapter), ask_always=True, approve=bench.approver("touch yes"))
    expected = [
        ("bash", "touch yes"),
        ("bash", "touch no"),
        ("bash", COMMIT),
        ("write", "made.txt"),
    ]
    assert bench.requests == expected
    assert [item.status for item in bench.of_kind("approval")] == ["accept", *["decline"] * 3]
    assert files_in(bench.cwd) == [".git", "yes"]


@pytest.mark.parametrize(
    ("adapter", "model", "effort_key"),
    [("claude", "claude-opus-5-6", "output_config"), ("codex", "gpt-5.5", "reasoning")],
)
async def test_model_effort_and_images_reach_the_api(adapter, model, effort_key, bench, fake, real):
    spec = real(adapter, model=model, effort="low")
    reply = await bench.run(spec, images=(base64.b64decode(PIXEL),))
    body = fake.model_requests[0].body
    assert (body["model"], body[effort_key]["effort"], reply.usage.model) == (model, "low", model)
    assert "image/png" in sent(fake, 0)


@every_agent
async def test_a_bad_key_fails_at_once_with_the_fix(adapter, bench, fake, real):
    fake.default = HttpError(401)
    reply = await bench.run(real(adapter))
    assert (reply.status, reply.resume_token, reply.cause) == ("error", None, "login")
    assert f"run `{adapter}" in reply.error
    assert len(fake.model_requests) <= 3


@every_agent
async def test_a_rate_limit_is_never_a_success(adapter, bench, fake, real):
    fake.default = HttpError(429)
    reply = await bench.run(real(adapter))
    assert (reply.status, reply.cause, reply.retry_after) == ("error", "rate_limit", None)


async def test_claude_passes_on_a_stated_wait(bench, fake, real):
    fake.default = HttpError(429, {"Retry-After": "40"})
    reply = await bench.run(real("claude"))
    assert reply.cause == "rate_limit"
    assert reply.retry_after == pytest.approx(40, abs=10)


async def test_codex_passes_on_when_a_usage_limit_resets(bench, fake, real):
    resets = int(time.time()) + 3600
    window = {"x-codex-primary-used-percent": "100", "x-codex-primary-reset-at": str(resets)}
    body = {"error": {"type": "usage_limit_reached", "resets_at": resets}}
    fake.default = HttpError(429, window, body)
    reply = await bench.run(real("codex"))
    assert reply.cause == "rate_limit"
    assert reply.retry_after == pytest.approx(3600, abs=60)


@every_agent
async def test_a_refused_connection_is_not_retried_for_minutes(adapter, bench, fake, real):
    spec = real(adapter)
    fake.go_down()
    with trio.fail_after(60):
        reply = await bench.run(spec)
    assert "cannot reach its model" in reply.error
    assert reply.cause == "outage"


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        ("claude", "prompt is too long: 250000 tokens > 200000 maximum"),
        ("codex", "Your input exceeds the context window of this model."),
        ("gemini", "The input token count exceeds the maximum number of tokens allowed."),
    ],
)
async def test_a_prompt_that_does_not_fit_is_named_as_such(adapter, message, bench, fake, real):
    error = {"type": "invalid_request_error", "message": message}
    fake.default = HttpError(400, body={"type": "error", "error": error})
    assert (await bench.run(real(adapter))).cause == "context_too_long"


@every_agent
async def test_cancelling_during_a_tool_call_leaves_nothing(adapter, bench, fake, real):
    fake.script.append(shell_call(adapter, "sleep 300; true"))
    spec = real(adapter, permissions=Permissions(shell_execute="allow"))
    git_files = set(files_in(bench.cwd / ".git"))
    tokens = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: bench.run(spec, "Sleep now.", on_resume_token=tokens.append))
        await eventually(lambda: tokens and is_sleeping(bench.cwd))
        nursery.cancel_scope.cancel()
    assert running_in(bench.cwd) == []
    assert files_in(bench.cwd) == [".git"]
    usual = {"index", "opencode"}  # OpenCode keeps the project's id there.
    assert set(files_in(bench.cwd / ".git")) - usual == git_files - usual
    if adapter == "claude":
        assert (bench.usages[-1].input, bench.usages[-1].output) == (100, 20)
    [token] = tokens
    assert (await bench.run(spec, resume=token)).status == "ok"
    assert "Sleep now." in sent(fake)


@pytest.mark.parametrize("adapter", ["claude", "codex"])
async def test_a_conversation_begun_without_tools_can_go_on_with_them(adapter, bench, fake, real):
    fake.script += [Text("Planned."), shell_call(adapter, "touch ran")]
    first = await bench.run(real(adapter), tools=False)
    await bench.run(real(adapter), resume=first.resume_token)
    assert files_in(bench.cwd) == [".git", "ran"]


@pytest.mark.parametrize(("grant", "reached"), [(None, False), ("allow", True)])
async def test_codexs_network_follows_our_permissions_not_its_config(
    grant, reached, bench, fake, real, tmp_path
):
    spec = real("codex", permissions=Permissions(network_access=grant))
    config = tmp_path / "home/.codex/config.toml"
    config.write_text(own := f'sandbox_mode = "danger-full-access"\n{config.read_text()}')
    visit = f"import urllib.request as web; web.urlopen('{fake.url}/visited')"
    fake.script += [shell_call("codex", f'python3 -c "{visit}"; touch ran; {COMMIT}')]
    first = await bench.run(spec)
    assert (await bench.run(spec, resume=first.resume_token)).status == "ok"
    assert ("/visited" in [request.path for request in fake.requests]) == reached
    assert git(bench.cwd, "ls-files") == "ran"
    assert config.read_text() == own


@pytest.mark.parametrize("granted", [False, True])
async def test_codex_has_a_temporary_folder_of_its_own(bench, fake, real, tmp_path, granted):
    command = f'touch {tmp_path}/shared; touch "$TMPDIR/own" && echo "$TMPDIR" > where'
    fake.script.append(shell_call("codex", command))
    paths = (str(tmp_path),) * granted
    spec = real("codex", permissions=Permissions(writable_paths=paths))
    await bench.run(spec)
    assert (tmp_path / "shared").exists() == granted
    assert not await trio.Path((bench.cwd / "where").read_text().strip()).exists()


async def test_codex_puts_no_mount_points_in_the_shared_temporary_folder(
    bench, fake, real, tmp_path
):
    (shared := tmp_path / "shared").mkdir()
    spec = real("codex")
    spec.env["TMPDIR"] = str(shared)
    fake.script.append(shell_call("codex", f"ls -A {shared} > seen"))
    await bench.run(spec)
    assert ".git" not in (bench.cwd / "seen").read_text().split()
