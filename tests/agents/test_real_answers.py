"""What the real agents make of a model's answers and errors."""

import json

import pytest

from tests.support import fake_dialects
from tests.support.fake_model import HttpError, Stream, Text, ToolCall
from tests.support.real_agents import KEY, shell_call


def codex_says(*messages):
    items = [
        {"type": "message", "id": f"m{number}", "role": "assistant", "phase": phase}
        | {"content": [{"type": "output_text", "text": text}]}
        for number, (phase, text) in enumerate(messages)
    ]
    events = [{"type": "response.output_item.done", "item": item} for item in items]
    return Stream([*events, {"type": "response.completed", "response": {"id": "r"}}])


def codex_fails(code, message):
    error = {"code": code, "message": message}
    return Stream([{"type": "response.failed", "response": {"id": "r", "error": error}}])


async def test_claudes_answer_is_whole_when_it_goes_on_after_the_token_limit(bench, fake, real):
    fake.script += [Text("Let me lo", cut=True), ToolCall("Read", {"file_path": "none"})]
    fake.script += [Text("1. A bug. 2. Ano", cut=True), Text("ther. ", cut=True), Text("3. More.")]
    assert (await bench.run(real("claude"))).text == "1. A bug. 2. Another. 3. More."


@pytest.mark.parametrize("adapter", ["claude", "codex", "opencode"])
async def test_an_answer_that_stays_cut_is_an_error(adapter, bench, fake, real):
    fake.default = Text("Half an ans", cut=True)
    reply = await bench.run(real(adapter))
    assert (reply.status, reply.text, reply.cause) == ("error", None, "other")


@pytest.mark.parametrize(
    ("messages", "answer"),
    [
        ([("commentary", "Hm."), ("partial_answer", "A."), ("final_answer", "B.")], "A.\n\nB."),
        ([("partial_answer", "A."), ("commentary", "Hm."), ("partial_answer", "B.")], "A.\n\nB."),
        ([(None, "A."), (None, "B.")], "A.\n\nB."),
        ([("commentary", "Nothing to do.")], "Nothing to do."),
    ],
)
async def test_codexs_answer_has_all_of_its_parts(messages, answer, bench, fake, real):
    fake.script += [shell_call("codex", "true"), codex_says(*messages)]
    assert (await bench.run(real("codex"))).text == answer


@pytest.mark.parametrize(
    ("code", "message", "cause", "wait"),
    [
        ("rate_limit_exceeded", "Slow down. Please try again in 20s.", "rate_limit", 20),
        ("rate_limit_exceeded", "Slow down.", "rate_limit", None),
        ("server_error", "Something broke.", "outage", None),
        ("context_length_exceeded", "Too much.", "context_too_long", None),
        ("insufficient_quota", "Pay up.", "rate_limit", None),
    ],
)
async def test_codex_tells_errors_in_a_stream_apart(code, message, cause, wait, bench, fake, real):
    fake.default = codex_fails(code, message)
    reply = await bench.run(real("codex"))
    assert (reply.cause, reply.retry_after) == (cause, wait)
    assert "cannot reach" not in reply.error


async def test_codex_rides_out_a_few_errors_in_a_stream(bench, fake, real):
    fake.script += [*[codex_fails("server_error", "Something broke.")] * 3, Text("At last.")]
    assert (await bench.run(real("codex"))).text == "At last."
    assert [item.status for item in bench.of_kind("notice")].count("retrying") == 3


@pytest.mark.parametrize(
    ("login", "charged"),
    [
        (lambda url: {"ANTHROPIC_AUTH_TOKEN": KEY}, True),
        (
            lambda url: {
                "CLAUDE_CODE_USE_FOUNDRY": "1",
                "ANTHROPIC_FOUNDRY_BASE_URL": url,
                "ANTHROPIC_FOUNDRY_API_KEY": KEY,
            },
            True,
        ),
        (lambda url: {"CLAUDE_CODE_OAUTH_TOKEN": KEY}, False),
    ],
    ids=["bearer token", "cloud provider", "subscription"],
)
async def test_claudes_cost_is_kept_unless_a_subscription_pays(login, charged, bench, fake, real):
    spec = real("claude")
    del spec.env["ANTHROPIC_API_KEY"]
    spec.env.update(login(fake.url))
    reply = await bench.run(spec)
    assert (reply.status, bool(reply.usage.cost_usd)) == ("ok", charged)


async def test_claudes_guess_at_the_cost_of_a_local_model_is_not_a_charge(bench, real):
    reply = await bench.run(real("claude", model="qwen3:8b"))
    assert (reply.usage.input, reply.usage.cost_usd) == (100, None)


@pytest.mark.parametrize("adapter", ["claude", "codex", "gemini", "opencode"])
async def test_an_instruction_may_be_longer_than_a_command_line(adapter, bench, fake, real):
    instruction = "Be thorough. " * 12_000
    assert (await bench.run(real(adapter, instruction=instruction))).status == "ok"
    assert instruction.strip() in json.dumps(fake.model_requests[0].body)


async def test_claudes_own_warning_is_passed_on(bench, real):
    (bench.cwd / ".claude").mkdir()
    (bench.cwd / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash(make)"]}}')
    await bench.run(real("claude"))
    [warning] = bench.of_kind("notice")
    assert "this workspace has not been trusted" in warning.text


async def test_codexs_own_warning_is_passed_on(bench, real):
    await bench.run(real("codex", model="home-made"))
    assert [it for it in bench.of_kind("notice") if "home-made" in it.text]


async def test_claude_names_an_overloaded_provider(bench, fake, real):
    spec = real("claude")
    spec.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    fake.default = HttpError(503)
    assert (await bench.run(spec)).cause == "outage"


async def test_geminis_answer_at_the_token_limit_is_an_error(bench, fake, real, monkeypatch):
    monkeypatch.setattr(fake_dialects, "OUTPUT_TOKENS", 65_530)
    fake.script.append(Text("Half an ans", cut=True))
    assert "max_tokens" in (await bench.run(real("gemini"))).error


@pytest.mark.parametrize("before", [[], [shell_call("gemini", "echo a")]])
async def test_half_an_answer_from_geminis_broken_stream_is_an_error(before, bench, fake, real):
    fake.script += before
    half = {"index": 0, "content": {"role": "model", "parts": [{"text": "Half an ans"}]}}
    fake.default = Stream([{"candidates": [half]}])
    reply = await bench.run(real("gemini"))
    assert (reply.status, reply.cause) == ("error", "outage")
