"""Small programs that stand in for agents which misbehave."""

import json
import sys
import textwrap
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playcall.agents.contract import Decision, Turn
from playcall.agents.programs import framing
from playcall.agents.registry import make_agent
from playcall.agents.spec import AgentSpec
from tests.support.processes import running_in

PRELUDE = """
import json, os, signal, subprocess, sys, time
def say(**event): print(json.dumps(event), flush=True)
def hear(): return json.loads(input())
def result(text, **more): say(type="result", subtype="success", result=text, **more)
def respond(**result): say(id=hear()["id"], result=result)
def update(kind, /, **more): say(method="session/update", params={"update": {"sessionUpdate": kind, **more}})
def codex_turn():
    respond(); hear(); respond(thread={"id": "t"}); respond()
    say(method="turn/started", params={"threadId": "t"})
def codex_says(text, thread="t"):
    item = {"type": "agentMessage", "id": "m", "text": text}
    say(method="item/completed", params={"threadId": thread, "item": item})
    say(method="turn/completed", params={"threadId": thread, "turn": {"status": "completed"}})
"""  # noqa: E501

ANSWERS = {
    "claude": "hear(); hear(); NOISE; result(TEXT)",
    "codex": "codex_turn(); NOISE; codex_says(TEXT)",
    "acp": """respond(protocolVersion=1); respond(sessionId="s"); prompt = hear(); NOISE
update("agent_message_chunk", content={"text": TEXT})
say(id=prompt["id"], result={"stopReason": "end_turn"})""",
    "command": "NOISE; print(TEXT)",
}
every_protocol = pytest.mark.parametrize("adapter", ["claude", "codex", "acp"])
every_program = pytest.mark.parametrize("adapter", list(ANSWERS))


def stand_in(adapter, code, **fields):
    program = (sys.executable, "-Sc", PRELUDE + textwrap.dedent(code))
    return AgentSpec(adapter, command=program, **fields)


def answering(adapter, text="'fine'", before="pass", after="", **fields):
    code = ANSWERS[adapter].replace("NOISE", before).replace("TEXT", text)
    return stand_in(adapter, f"{code}\n{after}", **fields)


@given(st.lists(st.binary()), st.integers(1, 9))
def test_lines_come_out_the_same_however_the_bytes_arrive(pieces, size):
    stream, lines = b"\n".join(pieces), framing.Lines()
    chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert [line for chunk in [*chunks, b""] for line in lines.feed(chunk)] == stream.split(b"\n")


async def test_a_20_mb_line_split_inside_characters_arrives_whole(bench):
    code = """
    event = {"type": "result", "subtype": "success", "result": "€\u2028" * 3_500_000}
    data = json.dumps(event, ensure_ascii=False).encode()
    for start in range(0, len(data), 50_000):
        sys.stdout.buffer.write(data[start : start + 50_000]); sys.stdout.flush()
    """
    reply = await bench.run(stand_in("claude", code))
    assert reply.text == "€\u2028" * 3_500_000


@every_program
async def test_output_without_end_is_refused(adapter, bench, monkeypatch):
    monkeypatch.setattr(framing, "MAX_MESSAGE_BYTES", 2**20)
    reply = await bench.run(stand_in(adapter, "while True: sys.stdout.write('x' * 65536)"))
    assert "over 1 MiB" in reply.error


@every_protocol
async def test_noise_and_unknown_or_misshapen_events_are_passed_over(adapter, bench):
    events = [
        {"type": "hologram"},
        {"type": "assistant", "message": {"content": [7, {"type": "text", "text": None}]}},
        {"type": "user", "message": {"content": "plain"}},
        {"method": "future/thing", "params": [1]},
        {"method": "future/question", "id": 1},
        {"method": "item/completed", "params": {"item": {"type": "fileChange", "changes": 3}}},
        {"method": "session/update", "params": {"update": {"sessionUpdate": "tool_call"}}},
    ]
    lines = ["Update available!", "", "[1]", "{broken", "[" * 5000, *map(json.dumps, events)]
    noise = f"print({chr(10).join(lines)!r}, flush=True); os.write(1, b'\\xff\\n')"
    reply = await bench.run(answering(adapter, before=noise))
    assert (reply.status, reply.text) == ("ok", "fine")


@every_protocol
async def test_lone_surrogates_are_replaced(adapter, bench):
    reply = await bench.run(answering(adapter, r"'a\ud83d \U0001f600'"), "half \udc80")
    assert reply.text == "a\ufffd \U0001f600"


@every_protocol
async def test_an_agent_that_answers_and_never_exits_is_ended(adapter, bench):
    reply = await bench.run(answering(adapter, after="time.sleep(300)"))
    assert reply.text == "fine"
    assert running_in(bench.cwd) == []


@every_program
async def test_a_silent_agent_fails_after_its_idle_timeout(adapter, bench):
    reply = await bench.run(stand_in(adapter, "time.sleep(300)", idle_timeout=0.3), "x" * 2**20)
    assert "silent for 0.3 s" in reply.error
    assert "idleTimeout" in reply.error
    assert running_in(bench.cwd) == []


async def test_waiting_for_an_approval_is_not_silence(bench, mock_clock):
    mock_clock.rate = 1
    code = """
    hear(); hear()
    ask = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "make"}}
    say(type="control_request", request_id="r", request=ask)
    result(hear()["response"]["response"]["behavior"])
    """

    async def after_a_day(request):
        mock_clock.jump(86_400)
        return Decision("accept", "at last")

    assert (await bench.run(stand_in("claude", code), approve=after_a_day)).text == "allow"


@every_protocol
@pytest.mark.parametrize("status", [0, 3])
async def test_an_exit_without_a_result_is_an_error_with_the_last_words(adapter, status, bench):
    code = f"sys.stderr.write('noise ' * 10**6 + '\\x1b[31mno licence'); sys.exit({status})"
    reply = await bench.run(stand_in(adapter, code))
    assert f"exited with status {status}" in reply.error
    assert reply.error.endswith("noise no licence")
    assert len(reply.error) < 3000


async def test_an_api_error_with_exit_0_is_an_error(bench):
    reply = await bench.run(stand_in("claude", "result('API Error: 500', is_error=True)"))
    assert (reply.status, reply.text, reply.cause) == ("error", None, "other")
    assert "API Error: 500" in reply.error


async def test_a_subscription_limit_says_when_it_resets_and_charges_nothing(bench):
    code = f"""
    say(type="system", subtype="init", session_id="s", apiKeySource="none")
    limit = dict(status="rejected", resetsAt={time.time() + 3600})
    say(type="rate_limit_event", rate_limit_info=limit)
    say(type="assistant", error="rate_limit")
    result("You've hit your limit", is_error=True, total_cost_usd=0.5)
    """
    reply = await bench.run(stand_in("claude", code))
    assert (reply.status, reply.cause, reply.usage.cost_usd) == ("error", "rate_limit", None)
    assert reply.retry_after == pytest.approx(3600, abs=60)


async def test_an_outage_in_the_middle_of_the_work_is_ridden_out(bench):
    code = """
    say(type="assistant", message={"content": [{"type": "text", "text": "Working."}]})
    for attempt in range(8): say(type="system", subtype="api_retry", error_status=None)
    result("fine")
    """
    assert (await bench.run(stand_in("claude", code))).text == "fine"
    assert len(bench.of_kind("notice")) == 8


async def test_codex_is_left_to_fall_back_from_websockets(bench):
    error = {"message": "403, url: wss://model", "codexErrorInfo": {"x": {"httpStatusCode": 403}}}
    retries = f"[say(method='error', params=dict(willRetry=True, error={error})) for _ in 'abcde']"
    assert (await bench.run(answering("codex", before=retries))).text == "fine"


async def test_codexs_sparse_rate_limit_updates_are_merged(bench):
    code = f"""
    codex_turn()
    week = dict(usedPercent=90, resetsAt={time.time() + 7200})
    for limits in (
        dict(primary=None, secondary=week),
        dict(secondary=dict(usedPercent=100, resetsAt=None)),
        dict(primary=dict(usedPercent=5), secondary=None),
        dict(limitId="another", secondary=dict(usedPercent=1)),
    ):
        say(method="account/rateLimits/updated", params=dict(rateLimits=limits))
    error = dict(message="Spent.", codexErrorInfo="usageLimitExceeded")
    say(method="turn/completed", params=dict(turn=dict(status="failed", error=error)))
    """
    reply = await bench.run(stand_in("codex", code))
    assert reply.retry_after == pytest.approx(7200, abs=60)


async def test_a_subagents_end_is_not_the_turns_end(bench):
    reply = await bench.run(answering("codex", before="codex_says('partial', thread='sub')"))
    assert reply.text == "fine"


async def test_a_repeated_token_count_is_counted_once(bench):
    counts = {"inputTokens": 7, "outputTokens": 2}
    params = {"threadId": "t", "tokenUsage": {"total": counts, "last": counts}}
    twice = f"[say(method='thread/tokenUsage/updated', params={params}) for _ in 'ab']"
    reply = await bench.run(answering("codex", before=twice))
    assert (reply.usage.input, reply.usage.output) == (7, 2)


async def test_an_acp_agent_is_given_its_model_and_effort_and_asks_before_a_command(bench):
    code = """
    respond(protocolVersion=1)
    options = [{"id": "m", "category": "model"}, {"id": "e", "category": "thought_level"}]
    respond(sessionId="s", configOptions=options)
    chosen = []
    for _ in options:
        request = hear(); chosen.append(request["params"]["value"])
        say(id=request["id"], result={"configOptions": options})
    prompt = hear()
    update("tool_call", toolCallId="c", kind="execute", title="bash", rawInput={"command": "make"})
    choices = [{"optionId": kind, "kind": kind} for kind in ("allow_always", "allow_once")]
    ask = {"toolCall": {"toolCallId": "c"}, "options": choices}
    say(id=prompt["id"], method="session/request_permission", params=ask)
    chosen.append(hear()["result"]["outcome"]["optionId"])
    update("agent_message_chunk", content={"text": " ".join(chosen)})
    usage = {"inputTokens": 60, "outputTokens": 15}
    say(id=prompt["id"], result={"stopReason": "end_turn", "usage": usage})
    """
    spec = stand_in("acp", code, model="a/b", effort="high")
    reply = await bench.run(spec, approve=bench.approver("make"))
    assert reply.text == "a/b high allow_once"
    assert (reply.usage.input, reply.usage.output) == (60, 15)


async def test_an_acp_agents_cost_is_this_turns_share_of_its_total(bench):
    code = """
    respond(protocolVersion=1, agentCapabilities={"loadSession": True}); respond(sessionId="s")
    prompt = hear()
    amount, currency = prompt["params"]["prompt"][0]["text"].split()
    update("usage_update", used=1, size=9, cost={"amount": float(amount), "currency": currency})
    say(id=prompt["id"], result={"stopReason": "end_turn"})
    """
    spec = stand_in("acp", code)
    agent, costs = make_agent(spec), []
    for total, resume in ("0.25 USD", None), ("1 USD", "s"), ("0.5 USD", "s"), ("9 JPY", None):
        costs.append((await agent.run(Turn(prompt=total, cwd=bench.cwd, resume=resume))).usage)
    assert [usage.cost_usd for usage in costs] == [0.25, 0.75, 0.5, None]
    assert (await bench.run(spec, "2 USD", resume="s")).usage.cost_usd is None, "no earlier total"


async def test_an_acp_answer_is_whole_across_a_thought(bench):
    before = """update("agent_message_chunk", content={"text": "Let me look."})
update("tool_call", toolCallId="c", status="completed")
update("agent_message_chunk", content={"text": "1. A bug. "})
update("agent_thought_chunk", content={"text": "Hm."})"""
    assert (await bench.run(answering("acp", "'2. More.'", before))).text == "1. A bug. 2. More."


async def test_an_acp_agent_that_cannot_resume_says_so(bench):
    assert (await bench.run(answering("acp"))).resume_token is None
    assert "will not remember" in bench.of_kind("notice")[0].text
    assert "cannot resume" in (await bench.run(answering("acp"), resume="s")).error


async def test_an_acp_turn_that_stops_early_is_an_error(bench):
    code = "respond(protocolVersion=1); respond(sessionId='s'); respond(stopReason='max_tokens')"
    assert "max_tokens" in (await bench.run(stand_in("acp", code))).error


@every_program
async def test_a_callbacks_exception_comes_out_bare(adapter, bench):
    async def broken(item):
        raise LookupError

    said = "say(type='assistant', message={'content': [{'type': 'text', 'text': 'x'}]})"
    with pytest.raises(LookupError):
        await bench.run(answering(adapter, before=said), on_item=broken)
    assert running_in(bench.cwd) == []


@every_program
async def test_a_missing_program_is_an_error_that_names_it(adapter, bench):
    reply = await bench.run(AgentSpec(adapter, command="./no-such-agent"))
    assert "'./no-such-agent'" in reply.error
    assert reply.cause == "agent_missing"


async def test_a_command_gets_instruction_and_prompt_on_stdin(bench):
    reply = await bench.run(
        AgentSpec("command", command="cat", instruction="Be brief."), "é" * 10**6
    )
    assert reply.text == "Be brief.\n\n" + "é" * 10**6
    assert (reply.usage.input, reply.usage.cost_usd) == (None, None)


async def test_a_command_that_exits_nonzero_is_an_error(bench):
    reply = await bench.run(stand_in("command", "print('half'); sys.exit('out of cheese')"))
    assert (reply.status, reply.text) == ("error", None)
    assert reply.error.endswith("exited with status 1: out of cheese")


async def test_a_command_whose_child_keeps_stdout_open_still_answers(bench):
    reply = await bench.run(AgentSpec("command", command=("sh", "-c", "sleep 300 & echo done")))
    assert reply.text == "done"
    assert running_in(bench.cwd) == []


async def test_a_cleared_environment_holds_little_but_env(bench, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "private")
    cleared = AgentSpec("command", "big", command="env", env={"A": "1"}, clear_env=True)
    lines = (await bench.run(cleared)).text.splitlines()
    assert {"A=1", "PLAYCALL_MODEL=big"} <= set(lines)
    assert not [line for line in lines if line.startswith(("SOME_TOKEN=", "HOME="))]
    assert "SOME_TOKEN=private" in (await bench.run(AgentSpec("command", command="env"))).text
