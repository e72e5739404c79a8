"""What goes over the wire to OpenAI and Anthropic, and what is made of their replies."""

import itertools
import json

import pytest

from playcall.harness.computer_use import actions
from tests.browser.support import stored_text
from tests.computer_use.support import (
    CLICK,
    REPORT,
    Counter,
    after_clicks,
    computer_call,
    ending,
    message,
    output_text,
    response,
    run_loop,
    tool_use,
)
from tests.support.fake_model import HttpError
from tests.support.real_agents import KEY

A_CLICK = {"type": "click", "button": "left", "x": 10, "y": 20}
FRAME = {
    "type": "computer_screenshot",
    "image_url": "data:image/png;base64,cG5n",
    "detail": "original",
}


def error(status, headers=None, **details):
    return HttpError(status, headers or {}, {"error": {"message": "vendor-payload", **details}})


async def talk(folder, vendor, script, kind="openai", actor=None, **more):
    vendor.script += script
    app, actor = Counter(frame=b"png"), {"type": f"{kind}-computer-use", **(actor or {})}
    trace = await run_loop(folder, None, app, actor=actor, **more)
    return trace, app.done, [request.body for request in vendor.model_requests]


async def test_openai_gets_a_frame_for_each_call_and_a_strict_last_question(tmp_path, vendor):
    check = {"id": "sc_1", "code": "irrelevant_domain", "message": None}
    look, click = computer_call({"type": "screenshot"}, checks=[check]), computer_call(A_CLICK)
    script = [response(look), response(click), response(output_text(json.dumps(REPORT)))]
    policies = {"approval": {"mode": "pre-grant-allowlist", "allow": ["safety"]}}
    actor = after_clicks(1) | {"maxOutputTokens": 2000}
    trace, _, (first, second, last) = await talk(
        tmp_path, vendor, script, actor=actor, policies=policies
    )
    assert vendor.requests[0].path == "/v1/responses"
    assert vendor.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert [part["type"] for part in first["input"][0]["content"]] == ["input_text", "input_image"]
    output = {"type": "computer_call_output", "call_id": look["call_id"], "output": FRAME}
    assert second == {
        "model": "gpt-5.6-sol",
        "instructions": first["instructions"],
        "tools": [{"type": "computer"}],
        "truncation": "auto",
        "reasoning": {"effort": "medium", "summary": "auto"},
        "max_output_tokens": 2000,
        "previous_response_id": script[0].body["id"],
        "input": [output | {"acknowledged_safety_checks": [check]}],
    }
    assert (first["max_output_tokens"], last["max_output_tokens"]) == (1024, 1024)
    assert (last["tool_choice"], last["input"][0]["call_id"]) == ("none", click["call_id"])
    assert last["text"]["format"]["name"] == "participant_closing_report"
    assert trace.debrief.report.summary == "I joined."
    assert (trace.token_usage.cached_input, trace.token_usage.cost_usd) == (1200, None)
    assert trace.estimated_cost["estimatedCostUsd"] > 0


async def test_openai_actions_become_ours(tmp_path, vendor):
    call = computer_call(
        A_CLICK | {"button": "wheel", "keys": ["SHIFT"]},
        A_CLICK | {"button": "back"},
        {"type": "teleport"},
        {"type": "scroll", "x": 1, "y": 2, "scroll_x": 0, "scroll_y": 300, "keys": None},
        {"type": "drag", "path": [{"x": 1, "y": 2}, {"x": 3, "y": 4}]},
    )
    lone = computer_call() | {"actions": None, "action": {"type": "wait"}}
    _, done, _ = await talk(tmp_path, vendor, [response(call, lone), response()])
    assert done == [
        actions.Click(10, 20, "middle", ("SHIFT",)),
        actions.Keypress(("ALT", "LEFT")),
        actions.Scroll(1, 2, 0, 300),
        actions.Drag((actions.Point(1, 2), actions.Point(3, 4))),
        actions.Wait(),
    ]


def incomplete(reason):
    details = {"reason": reason}
    return response(computer_call(A_CLICK), status="incomplete", incomplete_details=details)


REFUSED = "actor_error", "provider_refused_prompt"
BAD_REPLIES = [
    ("openai", incomplete("max_output_tokens"), ("budget_reached", "provider_output_limit")),
    ("openai", incomplete("novel"), ("harness_error", "provider_incomplete")),
    ("openai", incomplete("content_filter"), REFUSED),
    ("openai", response(status="queued"), ("harness_error", "provider_status")),
    ("openai", response(computer_call({"type": "teleport"})), ("actor_error", None)),
    ("openai", error(400, code="invalid_prompt"), REFUSED),
    ("openai", error(401, code="invalid_api_key"), ("harness_error", None)),
    ("openai", error(429, code="insufficient_quota"), ("harness_error", None)),
    ("anthropic", message(stop_reason="max_tokens"), ("budget_reached", "provider_output_limit")),
    ("anthropic", message(stop_reason="refusal"), REFUSED),
    ("anthropic", message(stop_reason="novel"), ("harness_error", "provider_status")),
    ("anthropic", message(tool_use("zoom")), ("actor_error", None)),
    ("anthropic", error(413, type="request_too_large"), ("budget_reached", "provider_token_limit")),
]


@pytest.mark.parametrize(("kind", "reply", "expected"), BAD_REPLIES)
async def test_a_bad_reply_ends_it_at_once_and_is_not_stored(
    tmp_path, vendor, kind, reply, expected
):
    trace, done, bodies = await talk(tmp_path, vendor, [reply], kind)
    assert (ending(trace), done, len(bodies)) == (expected, [], 1)
    assert bool(trace.token_usage) == (reply.status == 200)
    assert "vendor-payload" not in stored_text(tmp_path / "run")


async def test_a_passing_error_gets_three_retries_and_retry_after_is_obeyed(tmp_path, vendor):
    script = [error(429, {"Retry-After": "0.6"}), error(500), error(408), error(503, code="busy")]
    trace, _, _ = await talk(tmp_path, vendor, script)
    pauses = [after.time - before.time for before, after in itertools.pairwise(vendor.requests)]
    assert all(pause >= least for pause, least in zip(pauses, (0.6, 0.4, 0.8), strict=True))
    assert (trace.reason, trace.exclusion) == ("OpenAI answered HTTP 503 (busy).", "outage")


@pytest.mark.parametrize(("seconds", "exclusion"), [("3600", None), ("86400", "usage_limit")])
async def test_a_limit_is_waited_out_unless_it_is_too_far_off(
    tmp_path, vendor, mock_clock, skip_long_waits, seconds, exclusion
):
    script = [error(429, {"Retry-After": seconds}), response(output_text("REACHED THE GOAL."))]
    trace, _, _ = await talk(tmp_path, vendor, script)
    assert (trace.exclusion, trace.status) == (exclusion, "failed" if exclusion else "passed")


async def test_an_account_that_keeps_nothing_is_sent_the_whole_conversation(tmp_path, vendor):
    call = computer_call(A_CLICK)
    script = [
        error(400, param="reasoning.summary"),
        response(call),
        error(400, message="Previous response cannot be used due to Zero Data Retention."),
        response(computer_call(A_CLICK)),
    ]
    trace, _, bodies = await talk(tmp_path, vendor, script, actor=after_clicks(2))
    assert "previous_response_id" not in bodies[3]
    assert bodies[3]["input"] == [
        *bodies[1]["input"],
        json.loads(json.dumps(call)),
        *bodies[2]["input"],
    ]
    assert bodies[3]["reasoning"] == {"effort": "medium"}
    assert (trace.completion_reason, trace.debrief.status) == ("goal_satisfied", "skipped")


async def test_anthropic_gets_a_result_for_each_call_and_its_thinking_back(tmp_path, vendor):
    calls = [
        tool_use("mouse_move", coordinate=[5, 6]),
        tool_use("right_click", text="ctrl+shift"),
        tool_use("zoom"),
        tool_use("scroll", scroll_direction="up", scroll_amount=3),
        tool_use("key", text="Tab", repeat=2),
        tool_use("left_click_drag", start_coordinate=[1, 2], coordinate=[3, 4]),
        tool_use("wait", duration=2),
        tool_use("screenshot"),
    ]
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "sealed"}
    click = tool_use("left_click", coordinate=[10, 20])
    script = [message(thinking, *calls), message(click), message(json.dumps(REPORT))]
    trace, done, (_, second, last) = await talk(
        tmp_path, vendor, script, "anthropic", after_clicks(1)
    )
    assert done == [
        actions.Move(5, 6),
        actions.Click(5, 6, "right", ("ctrl+shift",)),
        actions.Scroll(5, 6, 0, -300),
        *[actions.Keypress(("Tab",))] * 2,
        actions.Drag((actions.Point(1, 2), actions.Point(3, 4))),
        actions.Wait(2000),
        actions.Screenshot(),
        CLICK,
    ]
    assert (vendor.requests[0].path, vendor.requests[0].headers["x-api-key"]) == (
        "/v1/messages",
        KEY,
    )
    assert second["messages"][1]["content"] == [thinking, *calls]
    results = second["messages"][2]["content"]
    assert [(it["tool_use_id"], it["toolset_name"], it["is_error"]) for it in results] == [
        (call["id"], "computer", call["name"] == "zoom") for call in calls
    ]
    assert results[-1]["content"][0]["source"]["data"] == "cG5n"
    assert last["messages"][:3] == second["messages"]
    assert [it["type"] for it in last["messages"][-1]["content"]] == [
        "tool_result",
        "image",
        "text",
    ]
    assert (last["tool_choice"], trace.debrief.status) == ({"type": "none"}, "completed")
    assert (trace.token_usage.input, trace.token_usage.cached_input) == (3000, 1200)


async def test_a_long_anthropic_conversation_starts_again_from_a_recap(tmp_path, vendor):
    click = tool_use("left_click", coordinate=[10, 20])
    script = [message(f"Note {turn}", click) for turn in range(51)] + [message("Done.")]
    trace, _, bodies = await talk(tmp_path, vendor, script, "anthropic")
    assert [len(body["messages"]) for body in bodies[49:]] == [99, 1, 3]
    recap, frame = bodies[50]["messages"][0]["content"]
    assert ("Note 49\nleft_click" in recap["text"], frame["type"]) == (True, "image")
    assert trace.completion_reason == "goal_satisfied"
