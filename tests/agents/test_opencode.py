"""What is particular to the real OpenCode, against the fake model."""

import json
from pathlib import Path

import pytest

from tests.support.fake_model import HttpError, Text, ToolCall
from tests.support.real_agents import shell_call


def configure(spec, **settings):
    path = Path(spec.env["HOME"], ".opencode/opencode.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def files_in(folder):
    return {path.name for path in folder.iterdir()} - {".git"}


async def test_a_decline_reaches_the_model_and_the_turn_goes_on(bench, fake, real):
    spec = real("opencode")
    configure(spec, permission={"task": "allow", "read": "ask"})
    (outside := bench.cwd.parent / "outside.txt").write_text("kept-out")
    fake.script += [
        shell_call("opencode", "> made"),  # OpenCode itself finds no command here to ask about.
        ToolCall("read", {"filePath": str(outside)}),
        ToolCall("task", {"description": "Help", "prompt": "Go.", "subagent_type": "general"}),
        Text("No luck."),
    ]
    assert (await bench.run(spec)).text == "No luck."
    last = fake.model_requests[-1].body
    assert not files_in(bench.cwd)
    assert "Declined: nobody is there to ask" in json.dumps(last)
    assert "kept-out" not in json.dumps(last)
    assert "task" not in [tool["function"]["name"] for tool in last["tools"]]


async def test_a_patch_is_held_to_each_of_its_files(bench, fake, real):
    spec = real("opencode", model="fake/gpt-5")  # Only such models get this tool.
    provider = {"fake": {"models": {"gpt-5": {}}}}
    spec.env["OPENCODE_CONFIG_CONTENT"] = json.dumps({"provider": provider})
    for names in ("a", ".git/hooks/pre-commit"), ("b",):
        files = "".join(f"*** Add File: {name}\n+x\n" for name in names)
        patch = f"*** Begin Patch\n{files}*** End Patch"
        fake.script.append(ToolCall("apply_patch", {"patchText": patch}))
    reply = await bench.run(spec)
    assert files_in(bench.cwd) == {"b"}
    assert (reply.usage.input, reply.usage.cost_usd) == (300, None), "no price is not free"


async def test_retries_are_shown_and_each_request_is_counted_as_it_ends(bench, fake, real):
    fake.script += [shell_call("opencode", "true"), HttpError(500, {"Retry-After": "0"})]
    reply = await bench.run(real("opencode"))
    assert [item.status for item in bench.of_kind("notice")] == ["retrying"]
    assert [usage.input for usage in bench.usages] == [100, 200]
    assert reply.usage.cost_usd == pytest.approx(2 * (60 * 2 + 40 * 1 + 20 * 10) / 1e6)


async def test_a_stated_wait_is_passed_on(bench, fake, real):
    fake.default = HttpError(429, {"Retry-After": "400"})
    reply = await bench.run(real("opencode"))
    assert (reply.cause, reply.retry_after) == ("rate_limit", pytest.approx(400, abs=60))


async def test_it_does_not_run_without_the_plugin(bench, fake, real):
    spec = real("opencode")
    spec.env["OPENCODE_PURE"] = "1"
    assert "unset OPENCODE_PURE" in (await bench.run(spec)).error
    assert not fake.model_requests
