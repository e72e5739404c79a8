"""Stop conditions, and the closing report that follows one."""

import pytest

from playcall.agents.contract import Usage
from playcall.harness.computer_use import Observation, Turn
from playcall.harness.resources.budget import Budget
from tests.browser.support import items, stored_text
from tests.computer_use.support import (
    CLICK,
    HANG,
    REPORT,
    USAGE,
    Counter,
    Script,
    Talkative,
    after_clicks,
    do,
    run_loop,
    say,
)

SEEN = Observation(
    url="http://localhost/done?code=77",
    text="Order 991 is in",
    app_state={"cart": [{"paid": True}], "note": None},
)


def state(path, equals):
    return {"appStatePathEquals": {"path": path, "equals": equals}}


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ({"urlIncludes": "code=77"}, True),
        ({"urlPathEquals": "/done", "textIncludes": "Order 991"}, True),
        ({"urlPathEquals": "/done", "textIncludes": "Order 992"}, False),
        ({"urlPathEquals": "/don"}, False),
        (state("cart.0.paid", True), True),
        (state("cart.0.paid", 1), False),
        (state("note", None), True),
        (state("missing", None), False),
    ],
)
async def test_a_rule_can_hold_before_the_first_turn(tmp_path, rule, holds):
    actor = {"stopWhen": {"any": [{"textIncludes": "never"}, rule]}}
    provider = Talkative([say("DID NOT REACH THE GOAL.")])
    trace = await run_loop(tmp_path, provider, Counter(sights=[SEEN]), actor=actor)
    assert trace.completion_reason == ("goal_satisfied" if holds else "gave_up")
    if holds:
        (notice,) = trace.items
        assert (notice.title, notice.status) == ("stopWhen matched: rule-02", "matched")
        assert (trace.debrief.status, provider.requests) == ("skipped", [])
        assert "Order" not in stored_text(tmp_path / "run")


async def test_a_claim_that_no_rule_bears_out_is_no_pass(tmp_path):
    trace = await run_loop(tmp_path, [do(CLICK), say("REACHED THE GOAL.")], actor=after_clicks(2))
    assert (trace.completion_reason, trace.status) == ("step_failed", "failed")


async def test_the_closing_report_is_paid_for_and_kept_but_is_no_turn(tmp_path):
    twice = REPORT | {"frictionReports": REPORT["frictionReports"] * 2}
    provider = Talkative([do(CLICK), Turn(closing_report=twice, usage=USAGE)])
    trace = await run_loop(tmp_path, provider, actor=after_clicks(1))
    (message,) = items(trace, "message")
    assert (trace.debrief.status, trace.debrief.message_id) == ("completed", message.id)
    assert trace.debrief.report.friction_reports == ["The button is dull."]
    assert (trace.counts["turns"], trace.counts["debriefCalls"]) == (1, 1)
    assert (trace.token_usage.input, trace.interaction_usage_incomplete) == (2000, None)
    assert provider.requests[-1].observation.app_state["clicks"] == 1
    assert "clicks" not in provider.requests[-1].instructions


@pytest.mark.parametrize(
    "reply",
    [
        Turn(closing_report=REPORT | {"extra": 1}),
        Turn(closing_report=REPORT | {"summary": " "}),
        Turn(closing_report=REPORT | {"frictionReports": ["a"] * 9}),
        Turn(closing_report=REPORT, actions=[CLICK]),
        RuntimeError("no"),
        HANG,
    ],
)
@pytest.mark.parametrize("timeout_ms", [10_000, 60_000])
async def test_a_report_that_fails_changes_nothing(tmp_path, autojump_clock, reply, timeout_ms):
    provider, app = Talkative([do(CLICK), reply]), Counter()
    trace = await run_loop(tmp_path, provider, app, actor=after_clicks(1), timeout_ms=timeout_ms)
    assert (trace.completion_reason, trace.debrief.status) == ("goal_satisfied", "failed")
    assert (app.done, len(provider.requests), trace.debrief.report) == ([CLICK], 2, None)
    assert trace.duration_ms <= 30_000


async def test_a_free_model_gives_its_report_under_a_cap_of_zero(tmp_path, autojump_clock):
    provider = Talkative([Turn(actions=[CLICK], usage=Usage(1000, 100, cost_usd=0.0))])
    trace = await run_loop(tmp_path, provider, actor=after_clicks(1), budget=Budget(max_usd=0))
    assert trace.counts["debriefCalls"] == 1


@pytest.mark.parametrize(
    ("kind", "given", "excuse"),
    [
        (Script, {}, "cannot ask"),
        (Talkative, {"timeout_ms": 500}, "No time"),
        (Talkative, {"budget": Budget(max_usd=0.008)}, "No budget"),
    ],
)
async def test_no_report_is_asked_for_without_the_means(
    tmp_path, autojump_clock, kind, given, excuse
):
    trace = await run_loop(tmp_path, kind([do(CLICK)]), actor=after_clicks(1), **given)
    assert (trace.completion_reason, trace.debrief.status) == ("goal_satisfied", "skipped")
    assert excuse in trace.debrief.reason
